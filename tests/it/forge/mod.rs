//! Statuses, webhooks and previews.

mod apis;
pub mod hosted;
mod payloads;
mod previews;
mod queue;
mod statuses;
