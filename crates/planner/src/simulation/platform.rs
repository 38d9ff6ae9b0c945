//! What an admin can change for a tenant: its runtime's images, and its plan.

use std::sync::Arc;

use fastrand::Rng;
use model::{
    manifest::QueueKind,
    platform::{Catalogue, Platform, QueueRule, RepoUrl, Tenant},
};
use serde_json::Value;

use crate::{json::string, render::Kind};

/// No pod starts with an image of this tag, or under a RuntimeClass of this name.
pub const BROKEN: &str = "broken";
pub const TOPICS: [&str; 2] = ["orders", "refunds"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Terms {
    image: &'static str,
    builder: &'static str,
    pub runtime_class: Option<&'static str>,
    /// Those that the plan's queue rule allows. With none, there is no rule.
    pub topics: &'static [&'static str],
}

impl Terms {
    pub const FIRST: Self = Self { image: "1", builder: "1", runtime_class: None, topics: &TOPICS };

    pub fn edit(&mut self, rng: &mut Rng) {
        match rng.u8(..7) {
            0 | 1 => self.image = rng.choice(["1", "2", "2", BROKEN]).unwrap(),
            2 => self.builder = rng.choice(["1", "2"]).unwrap(),
            3 | 4 => self.runtime_class = rng.choice([None, Some("gvisor"), Some("gvisor"), Some(BROKEN)]).unwrap(),
            _ => self.topics = &TOPICS[..rng.usize(..=TOPICS.len())],
        }
    }

    /// Whether an object of this kind reads a queue that the plan does not allow.
    pub fn forbids(&self, kind: Kind, body: impl FnOnce() -> Value) -> bool {
        kind == Kind::MessageQueueTrigger && !self.topics.contains(&string(&body()["spec"]["topic"]))
    }

    pub fn is_broken(&self) -> bool {
        self.image == BROKEN || self.runtime_class == Some(BROKEN)
    }

    /// Leaves nothing for which a function could rightly fail or be refused.
    pub fn mend(&mut self) {
        self.topics = &TOPICS;
        self.runtime_class.take_if(|class| *class == BROKEN);
        if self.image == BROKEN {
            self.image = "2";
        }
    }

    pub fn tenant(&self, name: &str) -> Tenant {
        let mut tenant = Tenant::new(name.parse().unwrap(), RepoUrl::Local(name.into()));
        let plan = Arc::make_mut(&mut tenant.plan);
        plan.runtime_class = self.runtime_class.map(|class| class.parse().unwrap());
        if !self.topics.is_empty() {
            let topics = self.topics.iter().map(ToString::to_string).collect();
            plan.queues.push(QueueRule { kind: QueueKind::Kafka, topics, brokers: Vec::new() });
        }
        tenant
    }

    pub fn runtimes(&self) -> Arc<Catalogue> {
        let mut runtimes = Platform::default().runtimes;
        for runtime in Arc::make_mut(&mut runtimes).values_mut() {
            runtime.image = format!("runtime:{}", self.image);
            runtime.builder = Some(format!("builder:{}", self.builder));
        }
        runtimes
    }
}
