//! Statuses, webhooks and previews.

mod apis;
mod hosted;
mod payloads;
mod previews;
mod queue;
mod statuses;
