//! Following every target's reports without missing how one ends up.

use std::{collections::VecDeque, sync::Arc};

use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::{Engine, Report};

/// Gives each target's latest report and then every new one. After falling behind, it starts over from the latest.
pub(super) struct Follower<'a> {
    engine: &'a Engine,
    new: Receiver<Arc<Report>>,
    backlog: VecDeque<Arc<Report>>,
}

impl<'a> Follower<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self { engine, new: engine.subscribe(), backlog: engine.reports.read().values().cloned().collect() }
    }

    pub async fn next(&mut self) -> Option<Arc<Report>> {
        while self.backlog.is_empty() {
            match self.new.recv().await {
                Err(RecvError::Lagged(_)) => *self = Self::new(self.engine),
                received => return received.ok(),
            }
        }
        self.backlog.pop_front()
    }
}
