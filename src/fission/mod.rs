//! A running Fission: finding it, adding namespaces to it, storing archives with it, and starting and calling functions.

mod checks;
mod component;
mod connector;
mod counters;
mod discover;
pub(crate) mod doctor;
mod enroll;
mod error;
mod failures;
mod invoke;
mod logs;
mod network;
mod old_router;
mod pods;
pub(crate) mod probe;
mod redact;
mod routers;
mod service;
mod start;
mod storage;

pub(crate) use self::{
    checks::check,
    connector::await_connector,
    discover::changes,
    failures::{Failure, Release},
    invoke::invoke,
    logs::LogCursor,
    routers::{RouterPods, Scrape, Scraper, watch_routers},
    start::{await_builder, start},
    storage::{Download, download_to, upload_archive},
};
pub use self::{
    discover::discover,
    enroll::{Enroller, withdraw},
    error::Error,
    pods::Pods,
    service::Services,
    storage::delete_archive,
};
