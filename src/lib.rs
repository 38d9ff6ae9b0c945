//! A GitOps reconciler for Fission. `docs/architecture.md` says how the modules fit together.

pub mod cli;
pub mod cluster;
pub mod fission;
pub mod forge;
pub mod git;
pub mod import;
mod ledger;
pub mod server;
pub mod store;
mod supervisor;
pub mod sync;
pub mod tls;
pub mod usage;
pub mod vitals;
