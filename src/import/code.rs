//! The files inside a Package's archive.

use std::{
    collections::BTreeMap,
    io::{Cursor, Read},
    sync::Arc,
};

use bytes::Bytes;

use model::limits::{MIB, SOURCE_BYTES, SOURCE_FILES};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct File {
    pub bytes: Bytes,
    pub executable: bool,
}

impl File {
    pub fn plain(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), executable: false }
    }
}

/// Files by their path, which is relative and separated by `/`.
pub type Files = BTreeMap<String, File>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Code {
    /// A lone file, which Fission hands to the runtime without its name. A cluster no longer knows the name.
    Single {
        name: Option<String>,
        file: File,
    },
    Tree(Arc<Files>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodeError {
    #[error("its archive includes `{0}`, which is not there")]
    Missing(String),
    #[error("its archive includes `{0}`, which is outside the project")]
    Outside(String),
    #[error("its archive holds `{0}`, which is a symbolic link or leaves the archive")]
    UnsafeEntry(String),
    #[error("its archive holds two files named `{0}`")]
    Duplicate(String),
    #[error("its archive is over the limit of {} MiB or {SOURCE_FILES} files", SOURCE_BYTES / MIB)]
    TooLarge,
    #[error("its archive could not be read: {0}")]
    Unreadable(String),
}

impl CodeError {
    pub fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

impl Code {
    /// Like Fission's fetcher, tells a zip from a lone file by its content.
    pub fn unpack(name: Option<String>, file: File) -> Result<Self, CodeError> {
        if !file.bytes.starts_with(b"PK\x03\x04") {
            return Ok(Self::Single { name, file });
        }
        let mut zip = zip::ZipArchive::new(Cursor::new(file.bytes)).map_err(CodeError::unreadable)?;
        let mut tree = Collector::default();
        for index in 0..zip.len() {
            let entry = zip.by_index(index).map_err(CodeError::unreadable)?;
            let name = entry.name().map_err(CodeError::unreadable)?.into_owned();
            if entry.is_symlink() {
                return Err(CodeError::UnsafeEntry(name));
            }
            if entry.is_file() {
                let executable = entry.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
                tree.add(&name, executable, entry)?;
            }
        }
        Ok(Self::Tree(tree.finish().into()))
    }
}

/// Gathers files within the limits, and only at paths that stay inside their folder.
#[derive(Default)]
pub struct Collector {
    files: Files,
    bytes: u64,
}

impl Collector {
    pub fn add(&mut self, path: &str, executable: bool, content: impl Read) -> Result<(), CodeError> {
        let steps: Vec<&str> = path.split('/').filter(|step| *step != ".").collect();
        if steps.is_empty() || steps.iter().any(|step| matches!(*step, "" | "..") || step.contains(['\\', '\0'])) {
            return Err(CodeError::UnsafeEntry(path.into()));
        }
        // Git cannot track these, and one written into a working tree could make git run hooks.
        if steps.iter().any(|step| step.eq_ignore_ascii_case(".git")) {
            return Ok(());
        }
        let mut bytes = Vec::new();
        content.take(SOURCE_BYTES - self.bytes + 1).read_to_end(&mut bytes).map_err(CodeError::unreadable)?;
        self.bytes += bytes.len() as u64;
        if self.bytes > SOURCE_BYTES || self.files.len() == SOURCE_FILES {
            return Err(CodeError::TooLarge);
        }
        let file = File { bytes: bytes.into(), executable };
        match self.files.insert(steps.join("/"), file.clone()) {
            Some(other) if other != file => Err(CodeError::Duplicate(path.into())),
            _ => Ok(()),
        }
    }

    pub fn finish(self) -> Files {
        self.files
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use zip::write::SimpleFileOptions;

    use super::*;

    fn unpack(entries: &[(&str, u32)]) -> Result<Code, CodeError> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, mode) in entries {
            zip.start_file(*name, SimpleFileOptions::default().unix_permissions(*mode)).unwrap();
            zip.write_all(b"text").unwrap();
        }
        Code::unpack(None, File::plain(zip.finish().unwrap().into_inner()))
    }

    #[test]
    fn a_zip_keeps_its_paths_and_modes_but_no_git_folder() {
        let code = unpack(&[("./build.sh", 0o755), ("lib/a.py", 0o644), (".git/hooks/pre-commit", 0o755)]);
        let Ok(Code::Tree(files)) = code else { panic!("{code:?}") };
        let listed: Vec<_> = files.iter().map(|(path, file)| (path.as_str(), file.executable)).collect();
        assert_eq!(listed, [("build.sh", true), ("lib/a.py", false)]);
    }

    #[test]
    fn an_entry_that_leaves_the_archive_is_refused() {
        for name in ["../up.py", "/root.py", "a/../../up.py", "a\\..\\up.py"] {
            assert_eq!(unpack(&[(name, 0o644)]), Err(CodeError::UnsafeEntry(name.into())));
        }
    }

    #[test]
    fn an_endless_file_stops_at_the_limit() {
        assert_eq!(Collector::default().add("zeros", false, std::io::repeat(0)), Err(CodeError::TooLarge));
    }
}
