//! Tells people how things stand: on a tenant's forge, and in the channels of the platform file.
//!
//! Statuses and comments, together called notices, are derived from reports and queued in the database. Each tenant
//! has its own loop that delivers them, so no deploy waits for a forge, and no tenant for another.
//! Alerts for the channels wait in the same queue.

mod alert_sender;
mod alert_writer;
mod alerts;
mod comment;
mod deliver;
mod markdown;
mod merging;
mod messages;
mod notices;
mod platform_reviewer;
mod review;
mod status;

pub(super) use self::{
    alert_sender::AlertSender, alert_writer::AlertWriter, comment::CommentWriter, deliver::Deliverer,
    platform_reviewer::PlatformReviewer, status::StatusWriter,
};
