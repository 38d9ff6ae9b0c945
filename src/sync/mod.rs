//! The services behind `serve`, `sync` and `diff`: they watch git and the cluster, reconcile, and report.
//!
//! Each service owns its state and holds handles to only what it uses. `running` creates and connects them.

mod audit_queue;
mod auditor;
mod cache_watcher;
mod commit_reader;
mod config;
mod credentials;
mod debouncer;
mod dependency_cache;
mod dev_watcher;
mod error_collector;
mod execute;
mod fission_watcher;
mod forecast;
mod history;
mod jobs;
mod latest;
mod leadership;
mod ledger_writer;
mod meter;
mod mode;
mod monitor;
mod notify;
mod offboard;
mod operations;
mod pacing;
mod problems;
mod pull;
mod pull_watcher;
mod queue;
mod reconcile;
mod replicas;
mod report;
mod reports;
mod rollout;
mod running;
mod services;
mod source;
mod source_watcher;
mod state_dir;
mod target;
mod tenant;
mod tenant_manager;
mod trials;
mod upkeep;
mod upload;
mod verdicts;
mod view;
mod vitals_view;
mod watch_files;

pub use self::{
    config::ConfigSource,
    mode::Mode,
    offboard::{OffboardError, Offboarder},
    problems::ProblemKind,
    report::Outcome,
    running::{Options, Running, StartError},
    state_dir::StateDir,
    view::{FunctionView, TargetView},
    vitals_view::FunctionHealth,
};
pub(crate) use self::{
    config::{ConfigError, GitConfig, load_file},
    latest::Latest,
    report::Report,
    reports::Reports,
    services::Services,
};
