//! What can happen between two passes.

use std::sync::Arc;

use model::{digest::Digest, values::Span};

use super::{history::History, invariants::Checked, platform::Terms, stage::TARGETS};
use crate::{Commit, Observed, Records, Rollout, Snapshot, render::Kind};

impl History<'_> {
    pub fn happen(&mut self, target: usize) -> Checked {
        let controller = &mut self.controllers[target];
        let what = match self.rng.u8(..40) {
            0 | 1 => {
                controller.git_is_down ^= true;
                format!("git is down: {}", controller.git_is_down)
            }
            2 => {
                self.cluster.router_is_down ^= true;
                format!("the router is down: {}", self.cluster.router_is_down)
            }
            3 => {
                controller.records = Records::default();
                controller.last_called.clear();
                controller.ledger.is_behind = true;
                "the records are lost".to_owned()
            }
            4..=6 => self.drift(target),
            7..=13 => return self.operate(target),
            14..=18 => {
                let mut terms = controller.setup.terms;
                terms.edit(&mut self.rng);
                self.change_platform(target, terms);
                return Ok(());
            }
            19 => {
                controller.rollout = self.rng.choice([Rollout::Go, Rollout::Wait, Rollout::Stopped]).unwrap();
                format!("the rollout says {:?}", controller.rollout)
            }
            20..=22 => {
                let span = if self.rng.bool() { Span::seconds(self.rng.u32(..1200)) } else { Span::days(2) };
                self.cluster.now = span.after(self.cluster.now);
                format!("it is now {}", self.cluster.now)
            }
            23 | 24 => {
                self.watch.fall_behind(&self.cluster);
                "the watch lags".to_owned()
            }
            25..=27 if controller.target().is_temporary => {
                controller.tip = None;
                "the pull request is closed".to_owned()
            }
            _ => {
                self.push(target);
                return Ok(());
            }
        };
        self.emit(target, what);
        Ok(())
    }

    fn drift(&mut self, target: usize) -> String {
        let namespace = Some(&self.controllers[target].target().namespace);
        // Secrets and configs are few among the objects, so they get turns of their own.
        let is_for_data = self.rng.u8(..3) == 0;
        let is_exposed =
            |kind| if is_for_data { matches!(kind, Kind::Secret | Kind::ConfigMap) } else { kind >= Kind::Secret };
        let objects =
            self.cluster.objects(|live| live.key.namespace.as_ref() == namespace && is_exposed(live.key.kind));
        let Some(live) = self.rng.choice(objects) else { return "nothing happens".to_owned() };
        if live.key.kind.is_trigger() && self.rng.bool() {
            let edited = Observed { fingerprint: Digest::of(&()), ..Observed::clone(&live) };
            self.cluster.model.inventory.insert(Arc::new(edited));
            return format!("someone edits {live:?}");
        }
        self.cluster.delete(&live.key);
        format!("someone deletes {live:?}")
    }

    pub fn push(&mut self, target: usize) {
        let repo = self.controllers[target].repo.edit(&mut self.rng);
        self.emit(target, format!("push {repo}"));
        self.commit(target);
    }

    pub fn commit(&mut self, target: usize) {
        self.stage.tally.commits += 1;
        let commit = Commit {
            id: format!("{:040x}", self.rng.u128(..)).parse().unwrap(),
            summary: String::new(),
            author: String::new(),
            confirms_deletion: self.controllers[target].repo.confirms_deletion,
            signature: None,
        };
        self.read(target, commit);
    }

    fn read(&mut self, target: usize, commit: Commit) {
        let controller = &mut self.controllers[target];
        let source = self.stage.scan(target, controller.setup.terms, &controller.repo);
        controller.tip = Some(Arc::new(Snapshot { commit, source }));
    }

    /// Gives new terms to all targets of the tenant that `target` belongs to. Each reads its commit anew.
    pub fn change_platform(&mut self, target: usize, terms: Terms) {
        if terms == self.controllers[target].setup.terms {
            return;
        }
        self.stage.tally.platform_changes += 1;
        self.emit(target, format!("the platform changes to {terms:?}"));
        for other in (0..self.controllers.len()).filter(|other| TARGETS[*other].0 == TARGETS[target].0) {
            let controller = &mut self.controllers[other];
            controller.setup = self.stage.setup(other, terms);
            controller.memory.last_read = None;
            if let Some(tip) = controller.tip.take() {
                self.read(other, tip.commit.clone());
            }
        }
    }
}
