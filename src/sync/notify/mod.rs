//! Notifies a tenant, on its forge, of how its commits and pull requests are doing.
//!
//! Statuses and comments, together called notices, are derived from reports and queued in the database. Each tenant
//! has its own loop that delivers them, so no deploy waits for a forge, and no tenant for another.

mod comment;
mod deliver;
mod markdown;
mod merging;
mod notices;
mod status;

pub(super) use self::{comment::CommentWriter, deliver::Deliverer, status::StatusWriter};
