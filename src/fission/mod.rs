//! A running Fission: finding it, adding namespaces to it, storing archives with it, and starting functions on it.

mod component;
mod counters;
mod discover;
pub(crate) mod doctor;
mod enroll;
mod error;
mod logs;
mod pods;
mod redact;
mod routers;
mod service;
mod start;
mod storage;

pub(crate) use self::{
    discover::changes,
    logs::LogCursor,
    routers::{RouterPods, Scrape, Scraper, watch_routers},
    service::Services,
    start::{await_builder, start},
    storage::{delete_archive, download_archive, upload_archive},
};
pub use self::{
    discover::discover,
    enroll::{Enroller, withdraw},
    error::Error,
    pods::Pods,
};
