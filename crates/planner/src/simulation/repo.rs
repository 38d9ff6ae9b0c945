//! What tenants push. Each commit goes through the real scanner.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::platform::{TOPICS, Terms};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const UNKNOWN_KEY: &str = "namespace: fn-acme";
const TTL: &str = "ttl: 1d";
const SETTINGS: [&str; 8] = [
    "",
    "",
    "env: {A: b}",
    "configs: [flags]",
    "secrets: [db]\nconfigs: [flags]",
    "env: {A: {secret: db, key: password}}",
    TTL,
    UNKNOWN_KEY,
];
const ROLLOUTS: [&str; 6] =
    ["", "", "rollout: gradual", "rollout: gradual", "rollout: immediate", "rollout: gradual\nchecks: [{}]"];

#[derive(Debug, Clone, Default)]
pub struct Repo {
    /// By folder.
    pub functions: BTreeMap<&'static str, Function>,
    config: u8,
    secret: u8,
    pub confirms_deletion: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Function {
    pub code: Code,
    /// Set if it is not named after its folder.
    name: Option<&'static str>,
    builds: bool,
    triggers: Triggers,
    settings: &'static str,
    rollout: &'static str,
    /// Its `function.yaml` is not YAML.
    garbled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Code {
    Good(u8),
    FailsToBuild,
    BuildsForEver,
    FailsToStart,
    /// It starts, and then fails its checks and its calls.
    Throws,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Triggers {
    OwnRoute,
    RouteAndSchedule,
    /// Fission's own consumer reads this topic, or else KEDA does, and logs in with a secret.
    RouteAndQueue(&'static str),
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
        let settings = pick(rng, &SETTINGS[..SETTINGS.len() - 1]);
        let triggers = if rng.u8(..4) == 0 { Triggers::queue(rng) } else { Triggers::OwnRoute };
        Self { code, name: None, builds, triggers, settings, rollout: pick(rng, &ROLLOUTS), garbled: false }
    }

    fn manifest(&self, name: &str, keda: bool) -> String {
        let queue = |keys| format!("http: [{{path: /{name}}}]\nqueues: [{{type: kafka, {keys}}}]");
        let triggers = match self.triggers {
            Triggers::RouteAndQueue(topic) if !keda => queue(format!("topic: {topic}")),
            Triggers::RouteAndQueue(topic) => {
                queue(format!("topic: {topic}, secret: db, metadata: {{lagThreshold: '5'}}"))
            }
            Triggers::OwnRoute => String::new(),
            Triggers::RouteAndSchedule => format!("http: [{{path: /{name}}}]\nschedule: '@hourly'"),
            Triggers::RouteOf(other) => format!("http: [{{path: /{other}}}]"),
            Triggers::WholePrefix => "http: [{prefix: /}]".to_owned(),
            Triggers::Escaping => "http: [{path: /../acme/a}]".to_owned(),
        };
        let name = self.name.map(|name| format!("name: {name}")).unwrap_or_default();
        let (Self { settings, rollout, .. }, garble) = (self, if self.garbled { "[" } else { "" });
        format!("runtime: python\n{name}\n{triggers}\n{settings}\n{rollout}\n{garble}")
    }
}

impl Triggers {
    fn queue(rng: &mut Rng) -> Self {
        Self::RouteAndQueue(pick(rng, &TOPICS))
    }
}

/// A file with the shape of an encrypted secret. Real encryption is random, and would give a seed other names each time.
fn secret(version: u8) -> String {
    let sealed = format!("ENC[AES256_GCM,data:AA==,iv:{}=,tag:{}==,type:str]", "A".repeat(43), "A".repeat(22));
    let sops = format!("{{age: [{{recipient: someone, enc: key}}], lastmodified: today, mac: '{sealed}'}}");
    format!("password: '{sealed}'\nversion{version}: ''\nsops: {sops}")
}

impl Code {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0 => Self::FailsToBuild,
            1 => Self::BuildsForEver,
            2 => Self::FailsToStart,
            3 | 4 => Self::Throws,
            _ => Self::Good(rng.u8(..4)),
        }
    }
}

impl Repo {
    /// Gives two functions new code, which is good in the first two versions, and new values of the secret and config.
    pub fn release(&mut self, version: u8, rng: &mut Rng) -> String {
        (self.config, self.secret) = (version, version);
        for name in &NAMES[..2] {
            let code = if version > 1 && rng.bool() { Code::Throws } else { Code::Good(version) };
            self.functions.entry(name).or_insert_with(|| Function::random(rng)).code = code;
        }
        format!("{self:?}")
    }

    /// Makes one change, and says which.
    pub fn edit(&mut self, rng: &mut Rng) -> String {
        self.confirms_deletion = rng.bool();
        let name = if rng.bool() { pick(rng, &NAMES[..2]) } else { pick(rng, &NAMES) };
        let (other, choice) = (pick(rng, &NAMES[..3]), rng.u8(..25));
        match (choice, self.functions.get_mut(name)) {
            (0, _) => self.functions.clear(),
            (1 | 20, _) => self.config = rng.u8(..3),
            (21 | 22, _) => self.secret = rng.u8(..3),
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
                let choices = [OwnRoute, RouteAndSchedule, Triggers::queue(rng), RouteOf(other), WholePrefix, Escaping];
                function.triggers = pick(rng, &choices);
            }
            (12..=14, Some(function)) => function.settings = pick(rng, &SETTINGS),
            (15, Some(function)) => function.rollout = pick(rng, &ROLLOUTS),
            (23 | 24, Some(function)) => {
                function.name = pick(rng, &[None, Some(other), Some("g")]);
                if rng.bool() {
                    function.settings = UNKNOWN_KEY;
                }
            }
            (_, Some(function)) => function.code = Code::random(rng),
        }
        format!("{self:?}")
    }

    /// Leaves nothing for which a function could rightly fail or be held, a rollback included.
    pub fn mend(&mut self) {
        self.confirms_deletion = true;
        for function in self.functions.values_mut() {
            (function.code, function.name, function.garbled) = (Code::Good(u8::MAX), None, false);
            if matches!(function.triggers, Triggers::RouteOf(_) | Triggers::WholePrefix | Triggers::Escaping) {
                function.triggers = Triggers::OwnRoute;
            }
            if [TTL, UNKNOWN_KEY].contains(&function.settings) {
                function.settings = "";
            }
        }
    }

    /// The folders whose manifests declare `name`, or would if they could be read.
    pub fn folders_of(&self, name: &str) -> impl Iterator<Item = &'static str> {
        self.functions.iter().filter(move |(folder, it)| it.name.unwrap_or(folder) == name).map(|(folder, _)| *folder)
    }

    pub fn is_partly_unreadable(&self) -> bool {
        self.functions.values().any(|function| function.garbled)
    }

    /// Whether the manifest in `folder` has an error of its own, or a name that another has too.
    pub fn is_in_error(&self, folder: &str, terms: &Terms) -> bool {
        let Some(function) = self.functions.get(folder) else { return false };
        let has_bad_trigger = match function.triggers {
            Triggers::RouteAndQueue(topic) => !terms.topics.contains(&topic),
            triggers => triggers == Triggers::Escaping,
        };
        let namesakes = self.folders_of(function.name.unwrap_or(folder)).filter(|it| !self.functions[it].garbled);
        function.garbled || function.settings == UNKNOWN_KEY || has_bad_trigger || namesakes.count() > 1
    }

    pub fn files(&self, keda: bool) -> Vec<(String, String)> {
        let mut files = vec![("configs/flags.yaml".to_owned(), format!("level: '{}'", self.config))];
        files.extend(["secrets/db.yaml", "secrets/preview/db.yaml"].map(|path| (path.to_owned(), secret(self.secret))));
        for (name, function) in &self.functions {
            files.push((format!("{name}/function.yaml"), function.manifest(name, keda)));
            files.push((format!("{name}/main.py"), format!("def main(): pass # {name} {:?}", function.code)));
            // Functions with the same dependencies share their build, and one that installs itself is built whole.
            let requirements = match function.code {
                Code::FailsToBuild | Code::BuildsForEver => Some(format!("{:?}", function.code)),
                _ => function.builds.then(|| "library".to_owned()),
            };
            let whole = if name.ends_with(['a', 'c']) { "" } else { "\n-e ." };
            files.extend(requirements.map(|it| (format!("{name}/requirements.txt"), it + whole)));
        }
        files
    }
}
