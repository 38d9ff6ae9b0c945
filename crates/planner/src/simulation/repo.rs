//! What tenants push. Each commit goes through the real scanner.

use std::collections::BTreeMap;

use fastrand::Rng;

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[derive(Debug, Clone, Default)]
pub struct Repo {
    pub functions: BTreeMap<&'static str, Function>,
    config: u8,
    pub confirms_deletion: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Function {
    pub code: Code,
    builds: bool,
    triggers: Triggers,
    settings: &'static str,
    /// Its `function.yaml` is not YAML.
    garbled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Code {
    Good(u8),
    FailsToBuild,
    BuildsForEver,
    FailsToStart,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Triggers {
    OwnRoute,
    RouteAndSchedule,
    /// The route that is usually this function's.
    RouteOf(&'static str),
    WholePrefix,
    /// Climbs into the other tenant's prefix.
    Escaping,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Function {
    fn random(rng: &mut Rng) -> Self {
        let (code, builds) = (Code::random(rng), rng.u8(..3) == 0);
        Self { code, builds, triggers: Triggers::OwnRoute, settings: "", garbled: false }
    }

    fn manifest(&self, name: &str) -> String {
        let triggers = match self.triggers {
            Triggers::OwnRoute => String::new(),
            Triggers::RouteAndSchedule => format!("http: [{{path: /{name}}}]\nschedule: '@hourly'"),
            Triggers::RouteOf(other) => format!("http: [{{path: /{other}}}]"),
            Triggers::WholePrefix => "http: [{prefix: /}]".to_owned(),
            Triggers::Escaping => "http: [{path: /../acme/a}]".to_owned(),
        };
        format!("runtime: python\n{triggers}\n{}\n{}", self.settings, if self.garbled { "[" } else { "" })
    }
}

impl Code {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0 => Self::FailsToBuild,
            1 => Self::BuildsForEver,
            2 | 3 => Self::FailsToStart,
            _ => Self::Good(rng.u8(..4)),
        }
    }
}

impl Repo {
    /// Makes one change, and says which.
    pub fn edit(&mut self, rng: &mut Rng) -> String {
        self.confirms_deletion = rng.bool();
        let name = if rng.bool() { pick(rng, &NAMES[..2]) } else { pick(rng, &NAMES) };
        let (other, choice) = (pick(rng, &NAMES[..3]), rng.u8(..20));
        match (choice, self.functions.get_mut(name)) {
            (0, _) => self.functions.clear(),
            (1, _) => self.config = rng.u8(..3),
            (2, _) => self.functions.extend(NAMES.map(|name| (name, Function::random(rng)))),
            (_, None) => drop(self.functions.insert(name, Function::random(rng))),
            (3 | 4, _) => drop(self.functions.remove(name)),
            (5, Some(function)) => {
                let heir = Function { triggers: Triggers::RouteOf(name), code: Code::random(rng), ..*function };
                self.functions.remove(name);
                self.functions.insert(other, heir);
            }
            (6 | 7, Some(function)) => function.garbled ^= true,
            (8..=11, Some(function)) => {
                use Triggers::*;
                function.triggers = pick(rng, &[OwnRoute, RouteAndSchedule, RouteOf(other), WholePrefix, Escaping]);
            }
            (12..=14, Some(function)) => {
                function.settings = pick(rng, &["", "configs: [flags]", "env: {A: b}", "namespace: fn-acme"]);
            }
            (_, Some(function)) => function.code = Code::random(rng),
        }
        format!("{self:?}")
    }

    /// Leaves nothing for which a function could rightly fail or be held, a rollback included.
    pub fn mend(&mut self) {
        self.confirms_deletion = true;
        for function in self.functions.values_mut() {
            (function.code, function.garbled) = (Code::Good(u8::MAX), false);
            if function.triggers != Triggers::RouteAndSchedule {
                function.triggers = Triggers::OwnRoute;
            }
            if function.settings.starts_with("namespace") {
                function.settings = "";
            }
        }
    }

    pub fn files(&self) -> Vec<(String, String)> {
        let mut files = vec![("configs/flags.yaml".to_owned(), format!("level: '{}'", self.config))];
        for (name, function) in &self.functions {
            files.push((format!("{name}/function.yaml"), function.manifest(name)));
            files.push((format!("{name}/main.py"), format!("# {name} {:?}", function.code)));
            if function.builds || matches!(function.code, Code::FailsToBuild | Code::BuildsForEver) {
                files.push((format!("{name}/requirements.txt"), String::new()));
            }
        }
        files
    }
}
