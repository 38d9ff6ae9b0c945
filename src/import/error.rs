//! Why an import could not be written. What concerns only one object goes in the report instead.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("nothing was written, because these are in the way: {}; move them, or choose another --out", .0.join(", "))]
    InTheWay(Vec<String>),
    #[error("cannot write {}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot write YAML")]
    Yaml(#[from] serde_yaml::Error),
}
