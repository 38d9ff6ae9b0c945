//! A GitOps reconciler for Fission. `docs/architecture.md` says how the modules fit together.

pub mod capabilities;
pub mod checked;
pub mod cli;
pub mod cluster;
pub mod digest;
pub mod fission;
pub mod forge;
pub mod git;
pub mod import;
pub mod json;
pub mod ledger;
pub mod limits;
pub mod manifest;
pub mod names;
pub mod plan;
pub mod platform;
pub mod read;
pub mod release;
pub mod render;
pub mod server;
pub mod sops;
pub mod source;
pub mod store;
pub mod sync;
#[cfg(test)]
mod testing;
pub mod text;
pub mod tls;
pub mod usage;
pub mod values;
pub mod yaml;
