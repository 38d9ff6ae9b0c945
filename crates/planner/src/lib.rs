//! Decides what to write to a cluster. Everything here is a pure function of what is desired, what is observed, the
//! records and the time.
//!
//! [`resolve`] decides what each function should be doing, and [`plan`] gives the next steps towards that. A plan holds
//! only the steps whose preconditions are already observed. Carrying them out changes the observations, and the next
//! plan goes further, until one is empty. A crash at any point therefore needs no recovery of its own.

mod action;
mod activity;
pub mod api;
pub mod audit;
mod budget;
mod calls;
mod canary;
pub mod capabilities;
mod cause;
mod commit;
mod compact;
mod deploy;
pub mod diagnose;
mod drain;
mod event;
mod expiry;
pub mod forecast;
mod function;
pub mod gap;
mod gates;
mod guardrails;
mod hold;
mod host;
mod host_guard;
mod impact;
mod inputs;
mod intent;
mod inventory;
pub mod json;
mod needs;
mod observed;
pub mod operation;
mod origin;
mod package;
mod plan;
mod policy;
pub mod previews;
mod promotion;
mod prune;
mod quota;
mod record;
mod removal;
pub mod render;
mod repairs;
mod resolve;
mod routes;
mod sharded;
mod share;
#[cfg(test)]
mod simulation;
mod status;
mod steps;
#[cfg(test)]
mod tests;
mod transition;
mod trial;
mod verdict;
mod watch;

pub use action::{Action, Contents, Job, JobKey, JobState, Purpose, Rejection, RejectionKind, Step, Upload, Verb};
pub use activity::Activity;
pub use calls::{Calls, LATENCY_BOUNDS};
pub use cause::{Cause, CauseKind, Fault};
pub use commit::{Commit, Desired, Signature, Snapshot};
pub use compact::Compact;
pub use event::{Event, Happening, Late, ObjectChange, Origin};
pub use expiry::{Expiry, Rule};
pub use hold::Hold;
pub use impact::Impact;
pub use inputs::{Inputs, Rollout, RolloutProgress};
pub use intent::Intents;
pub use inventory::Inventory;
pub use observed::{Build, Claim, Condition, Detail, Observed, QuotaUse};
pub use operation::Operation;
pub use plan::{Plan, plan};
pub use promotion::{Provenance, StageRecords};
pub use record::{
    Canary, Candidate, Change, Changes, Ending, Follows, Head, Manual, Phase, Pin, Record, Records, Served, Suspension,
    Traffic, Watch,
};
pub use repairs::{Repair, Repairs};
pub use resolve::resolve;
pub use share::Share;
pub use status::{State, Status, Wait};
pub use trial::{Counts, Evidence, Finding, Recent, Trial};
pub use verdict::{Aspect, FunctionChange, Trouble, Verdict};
