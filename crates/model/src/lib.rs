//! What people write for fission-gitops, and what it means: `function.yaml`, `platform.yaml`, secrets, and the
//! revisions that a commit declares.
//!
//! Nothing here does I/O, reads a clock or is async.

pub mod checked;
pub mod digest;
pub mod limits;
pub mod manifest;
pub mod names;
pub mod platform;
pub mod read;
pub mod release;
pub mod sops;
pub mod source;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
pub mod values;
pub mod yaml;
