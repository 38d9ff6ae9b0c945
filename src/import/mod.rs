//! Turns Fission's own objects into function folders, and reports whatever does not fit in one.
//!
//! [`specs`] and [`namespace`] read an [`Inventory`]; [`convert`] is pure; [`write`] puts the result on disk.

mod code;
mod convert;
mod document;
mod environment;
mod error;
mod fields;
mod function;
mod inventory;
mod layout;
pub(crate) mod namespace;
mod package;
mod pod;
mod project;
mod report;
pub mod specs;
mod triggers;
mod write;
mod zip_command;

pub use convert::{Import, convert};
pub(crate) use document::to_yaml;
pub use error::Error;
pub use inventory::Inventory;
pub use project::Sources;
pub(crate) use report::{NewRuntime, Note, Report};
pub(crate) use write::{note_ignored, write};
