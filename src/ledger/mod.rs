//! The ledger: a bare git repo with a commit for each change in the cluster. Every call here blocks.
//!
//! Each commit names the events that it records, so the branch itself shows how far the ledger is. A write counts
//! once the branch has moved, and one that a crash interrupted is done again.

mod account;
mod append;
mod credit;
mod error;
mod file;
mod message;
mod past;
mod remote;
mod repo;
#[cfg(test)]
mod tests;

pub use self::{
    account::Fact,
    error::Error,
    file::Serving,
    past::Past,
    remote::Remote,
    repo::{Depth, Ledger},
};
