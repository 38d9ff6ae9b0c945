//! The parts of Kubernetes that an API server alone lacks, as far as Fission needs them.

mod api;
mod cache;
pub mod kubelet;
mod log;
pub mod namespaces;
mod node;
mod pod;
pub mod quotas;
mod replica_sets;
mod volumes;

pub use api::{Api, Kind};
pub use cache::Cache;
pub use node::Node;
pub use pod::{Owner, Pod};
pub use replica_sets::{ReplicaSets, Workload};
pub use volumes::contents;
