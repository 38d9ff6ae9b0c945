//! Follows the references between objects, and accounts for each object at the end.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Error, Inventory, Report,
    code::{File, Files},
    document::to_yaml,
    environment::{self, Inherited},
    function,
    inventory::{Index, Reference},
    layout::{self, Converted},
    package::{self, Contents},
    pod::looks_like_a_credential,
    triggers,
};
use model::{names::FunctionName, platform::Catalogue, release::EnvValue};

pub struct Import {
    pub files: Files,
    pub report: Report,
}

/// `prefix` is the tenant's route prefix, with no final slash. It is taken off each route, as deploying adds it.
pub fn convert(inventory: Inventory, catalogue: &Catalogue, prefix: &str) -> Result<Import, Error> {
    let mut conversion = Conversion {
        index: Index::of(&inventory.objects),
        names: BTreeSet::new(),
        inventory,
        catalogue,
        report: Report::default(),
        environments: BTreeMap::new(),
        packages: BTreeMap::new(),
        functions: BTreeMap::new(),
        carried: BTreeSet::new(),
        reported: BTreeSet::new(),
    };
    for (title, note) in std::mem::take(&mut conversion.inventory.notes) {
        conversion.report.advise(&title, note);
    }
    for index in conversion.indices(&["Function"]) {
        let outcome = conversion.convert_function(index);
        conversion.record_outcome(index, outcome, Report::leave_out);
    }
    for index in conversion.indices(&triggers::KINDS) {
        let outcome = conversion.convert_trigger(index, prefix);
        conversion
            .record_outcome(index, outcome, |report, title, reason| report.lose(title, format!("all of it: {reason}")));
    }
    let mut files = conversion.copy_configs()?;
    conversion.report_leftovers();
    files.extend(layout::lay_out(conversion.functions.into_values().collect(), &mut conversion.report)?);
    Ok(Import { files, report: conversion.report })
}

/// A conversion in progress. Objects are identified by their index in the inventory.
struct Conversion<'a> {
    inventory: Inventory,
    index: Index,
    /// The names of the functions that have been converted.
    names: BTreeSet<FunctionName>,
    catalogue: &'a Catalogue,
    report: Report,
    environments: BTreeMap<usize, Option<Inherited>>,
    packages: BTreeMap<usize, Result<Contents, String>>,
    functions: BTreeMap<usize, Converted>,
    /// Objects that were converted. Any fields that they still hold were not, and will be reported.
    carried: BTreeSet<usize>,
    /// Objects that were left out, and whose reason is already in the report.
    reported: BTreeSet<usize>,
}

impl Conversion<'_> {
    fn indices(&self, kinds: &[&str]) -> Vec<usize> {
        let objects = self.inventory.objects.iter().enumerate();
        objects.filter(|(_, object)| kinds.contains(&object.kind.as_str())).map(|(index, _)| index).collect()
    }

    fn record_outcome(
        &mut self,
        index: usize,
        outcome: Result<(), String>,
        report_failure: fn(&mut Report, &str, String),
    ) {
        match outcome {
            Ok(()) => self.carried.insert(index),
            Err(reason) => {
                report_failure(&mut self.report, &self.inventory.objects[index].title(), reason);
                self.reported.insert(index)
            }
        };
    }

    fn convert_function(&mut self, index: usize) -> Result<(), String> {
        let object = &mut self.inventory.objects[index];
        let environment = object.take_reference("spec.environment");
        let package = object.take_reference("spec.package.packageref");
        let entrypoint = object.fields.text("spec.package.functionName");
        object.fields.take("spec.package.packageref");
        let name: FunctionName = object.name.parse().map_err(|invalid| format!("{invalid}"))?;
        if self.names.contains(&name) {
            return Err("another function has the same name; import each namespace into a repo of its own".into());
        }
        let mut gap = None;
        let code = if function::is_container(object) {
            None
        } else {
            let inherited = self.environment(&environment.ok_or("it names no Environment")?)?;
            let contents = self.package(package.as_ref().ok_or("it names no Package")?)?;
            let folder = contents.lay_out(&inherited, entrypoint)?;
            gap = contents
                .gap
                .as_ref()
                .map(|why| format!("{why}; put the code in its folder, or pass `--source {name}=DIR`"));
            Some((inherited, folder))
        };
        let inherited = code.as_ref().map(|(inherited, _)| inherited);
        let mut document = function::convert(&mut self.inventory.objects[index], inherited, &mut self.report)?;
        let mut files = Default::default();
        if let Some((_, folder)) = code {
            files = folder.files;
            document.entrypoint = folder.entrypoint;
            document.build = folder.build;
        }
        if let Some(gap) = &gap {
            self.report.lack_code(&format!("Function {name}"), gap);
        }
        self.names.insert(name.clone());
        self.functions.insert(index, Converted { name, document, files, gap, package: package.map(|it| it.name) });
        Ok(())
    }

    fn environment(&mut self, wanted: &Reference) -> Result<Inherited, String> {
        let Some(index) = self.index.find("Environment", wanted) else {
            let named_alike = wanted.name.parse().ok().and_then(|name| self.catalogue.get_key_value(&name));
            let (name, runtime) = named_alike.ok_or_else(|| format!("its Environment `{}` is missing", wanted.name))?;
            self.report.advise(&format!("Environment {name}"), "is missing, so the runtime of that name is used");
            return Ok(Inherited::of_runtime(name.clone(), runtime.conventions));
        };
        self.carried.insert(index);
        let convert = || environment::convert(&mut self.inventory.objects[index], self.catalogue, &mut self.report);
        self.environments
            .entry(index)
            .or_insert_with(convert)
            .clone()
            .ok_or_else(|| "its Environment has no image".into())
    }

    fn package(&mut self, wanted: &Reference) -> Result<&Contents, String> {
        let Inventory { objects, archives, .. } = &mut self.inventory;
        let index =
            self.index.find("Package", wanted).ok_or_else(|| format!("its Package `{}` is missing", wanted.name))?;
        let urls = ["source", "deployment"].map(|archive| objects[index].fields.peek(&format!("spec.{archive}.url")));
        for name in urls.iter().flatten().filter_map(|url| url.strip_prefix("archive://")) {
            self.carried
                .extend(self.index.find("ArchiveUploadSpec", &Reference { name: name.into(), namespace: None }));
        }
        self.carried.insert(index);
        let contents = self.packages.entry(index).or_insert_with(|| package::convert(&mut objects[index], archives));
        contents.as_ref().map_err(Clone::clone)
    }

    fn convert_trigger(&mut self, index: usize, prefix: &str) -> Result<(), String> {
        let trigger = &mut self.inventory.objects[index];
        if trigger.fields.has("spec.functionref.functionweights") {
            return Err("it splits its traffic among functions".into());
        }
        if ["alias", "version"].iter().any(|key| trigger.fields.has(&format!("spec.functionref.{key}"))) {
            return Err("it calls an alias or an earlier version, and only a function's latest code is imported".into());
        }
        trigger.fields.take("spec.functionref.type");
        let wanted = trigger.take_reference("spec.functionref").ok_or("it names no function")?;
        let function = self.index.find("Function", &wanted).and_then(|index| self.functions.get_mut(&index));
        let function = function.ok_or_else(|| format!("its function `{}` was not imported", wanted.name))?;
        let attached =
            triggers::attach(&mut self.inventory.objects[index], &mut function.document, prefix, &mut self.report);
        attached.inspect_err(|_| self.report.has_lost_trigger = true)
    }

    /// Copies the configs that functions name. Secrets are never read.
    fn copy_configs(&mut self) -> Result<Files, Error> {
        let documents = || self.functions.values().map(|function| &function.document);
        for document in documents() {
            let in_variables = document.env.values().filter_map(|value| match value {
                EnvValue::Secret(key) => Some(&key.secret),
                EnvValue::Text(_) => None,
            });
            let in_queues = document.queues.iter().filter_map(|queue| queue.secret.as_ref());
            for name in document.secrets.iter().chain(in_variables).chain(in_queues) {
                let advice = format!("is not copied; keep it in the namespace, or encrypt it as secrets/{name}.yaml");
                self.report.advise(&format!("Secret {name}"), advice);
            }
        }
        let mut files = Files::new();
        let Inventory { objects, configs, .. } = &mut self.inventory;
        let nearby = Index::of(configs);
        let mut wanted = BTreeMap::new();
        for (place, function) in &self.functions {
            wanted.extend(function.document.configs.iter().map(|name| (name, objects[*place].namespace.clone())));
        }
        for (name, namespace) in wanted {
            let wanted = Reference { name: name.to_string(), namespace };
            let title = format!("ConfigMap {name}");
            let index = self.index.find("ConfigMap", &wanted).or_else(|| {
                objects.push(configs[nearby.find("ConfigMap", &wanted)?].clone());
                Some(objects.len() - 1)
            });
            let Some(index) = index else {
                let why = "it is missing, or only other namespaces have one";
                self.report.lose(&title, format!("all of it: {why}; write configs/{name}.yaml"));
                continue;
            };
            self.carried.insert(index);
            let values = objects[index].fields.text_map("data");
            for (key, _) in values.iter().filter(|(key, value)| looks_like_a_credential(key, value)) {
                self.report
                    .advise(&title, format!("`{key}` looks like a credential; move it to a secret before you push"));
            }
            files.insert(format!("configs/{name}.yaml"), File::plain(to_yaml(&values)?));
        }
        Ok(files)
    }

    fn report_leftovers(&mut self) {
        for (index, object) in std::mem::take(&mut self.inventory.objects).into_iter().enumerate() {
            let title = object.title();
            if self.carried.contains(&index) {
                object.remaining().iter().for_each(|path| self.report.lose(&title, describe(path)));
            } else if !self.reported.contains(&index) {
                let reason = match object.kind.as_str() {
                    "Environment" | "Package" | "ArchiveUploadSpec" | "ConfigMap" => "no imported function uses it",
                    _ => "function.yaml has nothing like it",
                };
                self.report.lose(&title, format!("all of it: {reason}"));
            }
        }
    }
}

/// The field's path, and for those that people ask about, what happens without it.
fn describe(path: &str) -> String {
    const EXPLAINED: [(&str, &str); 12] = [
        ("serviceAccountName", "functions run with no service account of their own"),
        ("tolerations", "a function cannot choose its nodes"),
        ("nodeSelector", "a function cannot choose its nodes"),
        ("hpaMetrics", "custom metrics: `scale` follows CPU use"),
        ("poolsize", "the plan's `poolSize` sets it"),
        ("requests", "a pod now requests its whole limit"),
        ("maxReplicaCount", "a queue has up to 10 consumers"),
        ("concurrency", "the plan's quota limits the number of pods"),
        ("host", "ask an admin for a `host:` on the tenant"),
        ("createingress", "no Ingress is made; routes answer on the router"),
        ("routeConfig", "no Ingress is made; routes answer on the router"),
        ("exclude", "Fission never applied it; see `source.exclude`"),
    ];
    let explained = EXPLAINED.iter().find(|(key, _)| path.split('.').any(|step| step.eq_ignore_ascii_case(key)));
    explained.map_or_else(|| path.into(), |(_, why)| format!("{path} ({why})"))
}
