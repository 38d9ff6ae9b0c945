//! What has been seen of functions' use. Idle time is measured on a clock that runs only while calls would be seen.

use std::{collections::HashMap, ops::Range};

use jiff::{SignedDuration, Timestamp};

use model::{
    names::{FunctionName, TenantName},
    read::Read,
    values::Span,
};

#[derive(Debug, Clone)]
pub struct Activity {
    /// The stretches of time in which no call can have gone unseen, oldest first.
    pub watched: Vec<Range<Timestamp>>,
    /// In production. Each is the time of the reading that showed the call.
    pub last_calls: HashMap<TenantName, HashMap<FunctionName, Timestamp>>,
    /// When the counters of all routers were last read, or why they cannot be.
    pub read_at: Read<Timestamp>,
}

impl Default for Activity {
    fn default() -> Self {
        let read_at = Read::Unknown("they have not been read yet".to_owned());
        Self { watched: Vec::new(), last_calls: HashMap::new(), read_at }
    }
}

impl Activity {
    pub fn last_call(&self, tenant: &TenantName, function: &FunctionName) -> Option<Timestamp> {
        self.last_calls.get(tenant)?.get(function).copied()
    }

    /// Adds a stretch that ends after all the others, and returns the one that it has become part of.
    pub fn watch(&mut self, stretch: Range<Timestamp>) -> Range<Timestamp> {
        let start = self.watched.pop_if(|last| last.end >= stretch.start).map_or(stretch.start, |last| last.start);
        self.watched.push(start..stretch.end);
        start..stretch.end
    }

    /// When `idle` will have been watched since `start`, if the clock runs on. `None` if it is stopped short of that.
    pub(super) fn reaches(&self, start: Timestamp, idle: Span) -> Option<Timestamp> {
        let mut left = SignedDuration::try_from(idle.duration()).ok()?;
        for stretch in &self.watched[self.watched.partition_point(|stretch| stretch.end <= start)..] {
            let from = stretch.start.max(start);
            let length = stretch.end.duration_since(from);
            if length >= left {
                return from.checked_add(left).ok();
            }
            left -= length;
        }
        start.max(*self.read_at.complete()?).checked_add(left).ok()
    }
}
