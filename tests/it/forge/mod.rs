//! Statuses, webhooks and previews.

mod apis;
mod dashboard;
pub mod hosted;
mod on_fission;
mod payloads;
mod platform;
mod previews;
mod queue;
mod secrets;
mod stages;
mod statuses;
