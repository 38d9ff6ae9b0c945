//! A running Fission: finding it, adding namespaces to it, storing archives with it, and starting functions on it.

mod counters;
mod discover;
pub mod doctor;
mod enroll;
mod logs;
mod pods;
mod redact;
mod routers;
mod service;
mod start;
mod storage;

pub use discover::{changes, discover};
pub use enroll::{Enroller, withdraw};
pub use logs::LogCursor;
pub use pods::Pods;
pub use routers::{RouterPods, Scrape, Scraper, watch_routers};
pub use service::{Error, Services};
pub use start::{await_builder, start};
pub use storage::{delete_archive, download_archive, upload_archive};
