//! Kubernetes: requests with deadlines, the watch cache, the Lease, and the records.

mod api;
mod cache;
mod keyring;
mod lease;
mod record_store;
mod watch;
mod write;

pub use api::{Api, Error, collection_path, object_path};
pub use cache::{Cache, Touched};
pub use keyring::{KeyringError, Keys, PublicKeys};
pub use lease::{Lease, LeaseError};
pub use record_store::{RecordStore, RecordStoreError};
pub use watch::{RawObject, changes};
pub use write::{WriteError, Writer};
