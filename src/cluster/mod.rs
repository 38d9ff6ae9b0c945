//! Access to Kubernetes: API requests, the watch cache, the leader's Lease, and the stored records and keys.

mod api;
mod cache;
mod error;
mod keyring;
mod lease;
mod outbox;
mod record_store;
mod secret_watches;
mod state;
mod watch;
mod write;

pub use api::{Api, collection_path, object_path};
pub use cache::{Cache, Touched};
pub use error::Error;
pub(crate) use keyring::{Keys, PublicKeys};
pub use lease::{Lease, LeaseError};
pub(crate) use outbox::Outbox;
pub use record_store::{RecordStore, RecordStoreError};
pub(crate) use secret_watches::{SecretWatches, tenant_access};
pub(crate) use state::state_config_map;
pub use watch::{RawObject, changes};
pub(crate) use write::Writer;
