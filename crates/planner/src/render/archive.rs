//! Archives whose bytes depend on nothing but the files in them.

use std::{
    cell::Cell,
    collections::HashSet,
    io::{self, Read, Seek, Write},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter, result::ZipError, write::SimpleFileOptions};

use super::{DesiredObject, labels, owned_fields::AS_PACKED};
use crate::api;
use model::{
    digest::sha256_hex,
    limits,
    release::Recipe,
    source::{
        self, Reader,
        files::{self, Files},
    },
};

/// The most that Fission takes inside a Package.
pub const LITERAL_BYTES: u64 = 256 * limits::KIB;

/// Below this, setting up the compressor costs more than it saves.
const COMPRESS_FROM: u64 = 2 * limits::KIB;

/// The level at which dependencies are compressed. A push waits for it, so it is a low one.
const QUICK_COMPRESSION: i64 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] source::Error),
    #[error("cannot write the archive")]
    Write(#[from] io::Error),
    #[error("the installed dependencies have too many files")]
    TooManyFiles,
}

impl From<ZipError> for Error {
    fn from(error: ZipError) -> Self {
        Self::Write(error.into())
    }
}

/// Holds one file in memory at a time.
pub fn pack<W: Write + Seek>(reader: &Reader<'_>, recipe: &Recipe, out: W) -> Result<W, Error> {
    let mut zip = ZipWriter::new(out);
    add_files(&mut zip, reader, &collect(reader, recipe)?)?;
    Ok(zip.finish()?)
}

/// Copies the archive that a build of dependencies gave into a smaller one, an entry at a time.
///
/// Fission does not compress what it builds. It also unpacks files with new dates, so Python never uses the bytecode.
pub fn shrink<W: Write + Seek>(built: impl Read + Seek, out: W) -> Result<W, Error> {
    // Opening an archive takes memory for each entry in its index.
    let allowance = Cell::new(limits::DEPENDENCY_INDEX_BYTES);
    let opened = ZipArchive::new(Metered { inner: built, allowance: &allowance });
    let mut built = if allowance.replace(u64::MAX) == 0 { Err(Error::TooManyFiles)? } else { opened? };
    let mut zip = ZipWriter::new(out);
    for index in 0..built.len() {
        let mut entry = built.by_index_raw(index)?;
        let name = entry.name()?.into_owned();
        if entry.is_symlink() || name.split('/').any(|folder| folder == "__pycache__") {
            continue;
        }
        let size = entry.compressed_size();
        if entry.compression() == CompressionMethod::Stored && size >= COMPRESS_FROM {
            let is_executable = entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
            zip.start_file(name, options(size, is_executable).compression_level(Some(QUICK_COMPRESSION)))?;
            io::copy(&mut entry, &mut zip)?;
        } else {
            zip.raw_copy_file(entry)?;
        }
    }
    Ok(zip.finish()?)
}

/// Packs the code together with `dependencies` that [`shrink`] has given. Their entries are copied as they are, and
/// never unpacked.
pub fn pack_with<W: Write + Seek>(
    reader: &Reader<'_>,
    recipe: &Recipe,
    dependencies: impl Read + Seek,
    out: W,
) -> Result<W, Error> {
    let (files, mut zip) = (collect(reader, recipe)?, ZipWriter::new(out));
    add_files(&mut zip, reader, &files)?;
    let mut dependencies = ZipArchive::new(dependencies)?;
    // As when pip installs beside the code, a file or folder of the code hides a package of the same name.
    let top = |path: &str| path.split('/').next().unwrap_or_default().to_owned();
    let taken: HashSet<_> = files.keys().map(|path| top(path)).collect();
    for index in 0..dependencies.len() {
        let entry = dependencies.by_index_raw(index)?;
        if !taken.contains(&top(&entry.name()?)) {
            zip.raw_copy_file(entry)?;
        }
    }
    Ok(zip.finish()?)
}

/// A reader that fails once it has used up its allowance of bytes.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.allowance.update(|left| left.saturating_sub(read as u64));
        if self.allowance.get() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(read) }
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.inner.stream_position()
    }
}

fn collect(reader: &Reader<'_>, recipe: &Recipe) -> Result<Files, source::Error> {
    let mut problems = Vec::new();
    let files = files::collect(reader, recipe, &mut problems)?;
    problems.into_iter().find(|problem| problem.is_error()).map_or(Ok(files), |problem| Err(problem.into()))
}

fn options(size: u64, is_executable: bool) -> SimpleFileOptions {
    SimpleFileOptions::default()
        .compression_method(if size < COMPRESS_FROM { CompressionMethod::Stored } else { CompressionMethod::Deflated })
        .last_modified_time(DateTime::default())
        .system(zip::System::Unix)
        .unix_permissions(if is_executable { 0o755 } else { 0o644 })
}

fn add_files(zip: &mut ZipWriter<impl Write + Seek>, reader: &Reader<'_>, files: &Files) -> Result<(), Error> {
    for (path, file) in files {
        zip.start_file(path, options(file.size, file.executable))?;
        zip.write_all(&file.read(reader.blobs).map_err(source::Error::from)?)?;
    }
    Ok(())
}

pub enum Archive {
    Literal(Vec<u8>),
    Stored { url: String, sha256: String },
}

impl Archive {
    pub fn sha256(&self) -> String {
        match self {
            Self::Literal(bytes) => sha256_hex(bytes),
            Self::Stored { sha256, .. } => sha256.clone(),
        }
    }
}

/// The Package, with `archive` in the place that was left for it.
pub fn fill(package: &DesiredObject, archive: Archive) -> Value {
    let sum = archive.sha256();
    let mut filled = match archive {
        Archive::Literal(bytes) => api::Archive {
            kind: "literal".to_owned(),
            literal: Some(BASE64_STANDARD.encode(bytes)),
            ..Default::default()
        },
        Archive::Stored { url, .. } => api::Archive { kind: "url".to_owned(), url: Some(url), ..Default::default() },
    };
    filled.checksum = Some(api::Checksum { kind: "sha256".to_owned(), sum: sum.clone() });
    let mut body = package.body();
    let place = if body["spec"]["source"] == AS_PACKED { "source" } else { "deployment" };
    body["spec"][place] = json!(filled);
    body["metadata"]["annotations"][labels::ARCHIVE] = sum.into();
    body
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;
    use model::source::fixture::{Repo, scan};

    fn with_dependencies(names: impl Iterator<Item = String>) -> Result<Vec<String>, Error> {
        let mut built = ZipWriter::new(Cursor::new(Vec::new()));
        built.add_symlink("link", "/etc", SimpleFileOptions::default()).unwrap();
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).unix_permissions(0o755);
        for name in names {
            built.start_file(&name, options).unwrap();
            built.write_all(&vec![b'x'; if name.starts_with("bin/") { 100_000 } else { 0 }]).unwrap();
        }
        let shrunk = shrink(built.finish().unwrap(), Cursor::new(Vec::new()))?;
        assert!(shrunk.get_ref().len() < 2_000);
        let mut repo = Repo::default();
        let root = repo.tree(&[("main.py", "x"), ("tests/mine.py", "y")]);
        let recipe = Recipe::of(root.id, Default::default());
        let packed = pack_with(&Reader::new(&root, &repo), &recipe, shrunk, Cursor::new(Vec::new()));
        let mut zip = ZipArchive::new(packed?).unwrap();
        let indices = 0..zip.len();
        let entry =
            |index| zip.by_index(index).map(|it| format!("{} {:o}", it.name().unwrap(), it.unix_mode().unwrap()));
        Ok(indices.map(entry).map(Result::unwrap).collect())
    }

    #[test]
    fn dependencies_keep_their_modes_and_never_replace_the_code() {
        let names = ["main.py", "tests/theirs.py", "bin/tool", "a/__pycache__/a.pyc"].map(str::to_owned);
        let expected = ["main.py 100644", "tests/mine.py 100644", "bin/tool 100755"];
        assert_eq!(with_dependencies(names.into_iter()).unwrap(), expected);
        let many = (0..9_000).map(|number| format!("{number:01000}"));
        assert!(matches!(with_dependencies(many), Err(Error::TooManyFiles)));
    }

    #[test]
    fn an_archive_is_reproducible_and_holds_what_was_asked_for() {
        let manifest = "runtime: python\nsource: {include: [../lib], exclude: ['tests/']}";
        let files = [
            ("a/function.yaml", manifest),
            ("a/main.py", "main = str"),
            ("a/run", "#!"),
            ("a/tests/t.py", ""),
            ("lib/l.py", "y"),
        ];
        let mut repo = Repo::default();
        let root = repo.tree(&files);
        let revision = scan(&files).functions.pop_first().unwrap().1.definition.clone().unwrap().revision;
        let package = &revision.package().unwrap().artifact;
        let [first, second] =
            [(); 2].map(|()| pack(&Reader::new(&root, &repo), &package.recipe, Cursor::new(Vec::new())).unwrap());
        assert_eq!(first, second);
        assert!(first.get_ref().len() as u64 <= package.max_bytes);
        let mut zip = zip::ZipArchive::new(first).unwrap();
        let entries: Vec<_> = (0..zip.len())
            .map(|index| {
                zip.by_index(index)
                    .map(|file| format!("{} {:o}", file.name().unwrap(), file.unix_mode().unwrap()))
                    .unwrap()
            })
            .collect();
        assert_eq!(entries, ["lib/l.py 100644", "main.py 100644", "run 100755"]);
    }
}
