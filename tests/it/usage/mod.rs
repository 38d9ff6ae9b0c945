//! Calls are counted, and functions that have none expire.

mod expiry;
mod meter;
mod on_fission;
pub mod router;

use serde_json::Value;

use crate::{
    support::eventually,
    world::{Server, World},
};

/// Reads the counters and runs the reaper often enough for a `ttl` of seconds.
const BRISK: &str = "poll: 1h\nscrape: 200ms\nreaper: {schedule: '@every 1s'}";

impl Server {
    /// Waits until `holds` for the function as `status` gives it, and returns that.
    #[track_caller]
    pub fn function(&self, world: &World<'_>, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("`{name}` is as expected"), || {
            let status = self.run(&["status", &format!("{}/{name}", world.tenant), "-o", "json"]);
            Some(serde_json::from_str::<Value>(&status.stdout).ok()?["targets"][0]["functions"][0].take())
                .filter(&holds)
        })
    }

    /// A function's calls and errors.
    pub fn count(&self, world: &World<'_>, name: &str) -> [u64; 2] {
        let usage = self.run(&["usage", &format!("{}/{name}", world.tenant), "-o", "json"]).exits(0).json();
        ["calls", "errors"].map(|key| usage["rows"][0][key].as_u64().unwrap_or(0))
    }
}

pub fn is_warned(function: &Value) -> bool {
    function["expiry"]["isNear"] == true
}

pub fn is_expired(function: &Value) -> bool {
    function["state"] == "expired"
}

fn is_counted(function: &Value) -> bool {
    function["expiry"]["isStopped"] == false
}

fn delete_database(world: &World<'_>) {
    std::fs::remove_file(world.file("state/fission-gitops.db")).unwrap();
    ["wal", "shm"]
        .iter()
        .for_each(|ending| drop(std::fs::remove_file(world.file(&format!("state/fission-gitops.db-{ending}")))));
}
