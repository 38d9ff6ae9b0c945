//! Turns Fission's own objects into function folders, and reports whatever does not fit in one.
//!
//! [`specs`] and [`namespace`] read an [`Inventory`]; [`convert`] is pure; [`write`] puts the result on disk.

mod code;
mod convert;
mod document;
mod environment;
mod fields;
mod function;
mod inventory;
mod layout;
pub mod namespace;
mod package;
mod pod;
mod report;
pub mod specs;
mod triggers;
mod write;

pub use convert::{Import, convert};
pub use document::to_yaml;
pub use inventory::Inventory;
pub use report::{Note, Report};
pub use write::{WriteError, note_ignored, write};
