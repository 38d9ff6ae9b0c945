//! The integration tests: one binary, one module for each behaviour.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test's helpers fail by panicking, as tests do")]

mod client;
mod lab;
#[allow(dead_code, reason = "the benchmarks and the demo use parts that the tests do not")]
mod support;
mod world;

mod access;
mod adoption;
mod api;
mod audit;
mod checks;
mod contract_on_fission;
mod dependencies;
mod deploy;
mod dev;
mod domains;
mod drift;
mod every_key;
mod forge;
mod git;
mod health;
mod import;
mod isolation;
mod ledger;
mod monitoring;
mod notifications;
mod offline;
mod on_fission;
mod onboarding;
mod operations;
mod operations_on_fission;
mod outages;
mod platform_changes;
mod private;
mod production;
mod projects;
mod queues;
mod release_data;
mod requests;
mod rollbacks;
mod rollouts;
mod secrets;
mod secrets_on_fission;
mod signatures;
mod stages;
mod upgrade;
mod usage;
