//! What many histories share, because it is slow to work out.

use std::{collections::HashMap, sync::Arc};

use model::{
    names::{Namespace, TargetId},
    platform::{Idle, Reaper},
    source::{Context, Scanner, SecretSource, Source, fixture},
};

use super::{
    cluster::{Cluster, Facts},
    platform::Terms,
    repo::Repo,
};
use crate::{
    capabilities::{Capabilities, Installation, Tenancy},
    render::{Renderer, guardrails::Guardrails},
};

/// One tenant's name begins with the other's, and the first has a preview.
pub const TARGETS: [(&str, TargetId); 3] =
    [("acme", TargetId::PRODUCTION), ("acme-corp", TargetId::PRODUCTION), ("acme", TargetId::preview(1))];

pub struct Stage {
    pub home: Namespace,
    pub capabilities: Capabilities,
    pub reaper: Reaper,
    pub facts: Facts,
    /// With every namespace set up, where most histories start.
    pub prepared: Cluster,
    pub tally: Tally,
    /// By the index of the target.
    setups: HashMap<(usize, Terms), (Arc<Setup>, Scanner)>,
    blobs: fixture::Repo,
}

/// One target under one state of the platform.
pub struct Setup {
    pub terms: Terms,
    pub renderer: Renderer,
    pub guardrails: Guardrails,
}

/// How much was played, so that a run shows what it covered.
#[derive(Debug, Default)]
pub struct Tally {
    pub histories: u64,
    pub commits: u64,
    pub platform_changes: u64,
    pub writes: u64,
    pub spoiled_writes: u64,
    pub crashes: u64,
    pub stale_plans: u64,
    pub restores: u64,
    pub expiries: u64,
    /// Of gradual rollouts.
    pub steps: u64,
    pub take_backs: u64,
    /// Those that changed something, by name.
    pub operations: std::collections::BTreeMap<&'static str, u64>,
}

impl Stage {
    /// Fission reads queues either with KEDA or with its own Kafka consumer.
    pub fn new(keda: bool) -> Self {
        let listed = TARGETS.iter().map(|(name, id)| Terms::FIRST.tenant(name).target(*id).namespace).collect();
        let fission =
            Installation { listed, kafka: !keda, keda, prunes_archives: false, ..Installation::plain(Tenancy::Static) };
        let mut stage = Self {
            home: "fission-gitops".parse().unwrap(),
            capabilities: Capabilities { running: Some(Arc::new(fission)), ..Capabilities::assumed(None) },
            reaper: Reaper { idle: Idle::Deploy, ..Reaper::default() },
            facts: Facts::default(),
            prepared: Cluster::default(),
            tally: Tally::default(),
            setups: HashMap::new(),
            blobs: fixture::Repo::default(),
        };
        for target in 0..TARGETS.len() {
            for object in stage.setup(target, Terms::FIRST).guardrails.objects() {
                stage.prepared.model.put(object.key.kind, object.body(), &stage.home, stage.prepared.now);
            }
        }
        stage
    }

    pub fn setup(&mut self, target: usize, terms: Terms) -> Arc<Setup> {
        let make = || {
            let (name, id) = TARGETS[target];
            let tenant = terms.tenant(name);
            let target = tenant.target(id);
            let context = Context { target: target.clone(), runtimes: terms.runtimes(), ..fixture::context(id) };
            let guardrails = Guardrails::new(&self.home, &target, &self.capabilities, true);
            let renderer = Renderer::new(self.home.clone(), target, self.capabilities.precedence());
            (Arc::new(Setup { terms, renderer, guardrails }), Scanner::new(context))
        };
        self.setups.entry((target, terms)).or_insert_with(make).0.clone()
    }

    /// Reads `repo` with the real scanner, and notes what the model of Fission has to know about it.
    pub fn scan(&mut self, target: usize, terms: Terms, repo: &Repo) -> Source {
        let keda = self.capabilities.running.as_ref().unwrap().keda;
        let root = self.blobs.tree(&repo.files(keda));
        let (_, scanner) = self.setups.get_mut(&(target, terms)).unwrap();
        let source = scanner.scan(&root, &SecretSource::Branch(root.clone()), &self.blobs).unwrap();
        for definition in source.functions.values().flat_map(|declared| &declared.definition) {
            let package = definition.revision.package().unwrap();
            let code = repo.functions[package.artifact.recipe.dir.as_str()].code;
            self.facts.code.extend(package.names().map(|name| (name.as_str().into(), code)));
            self.facts.data.extend(definition.data.iter().map(|data| (data.reference(), data.clone())));
        }
        source
    }
}
