//! Puts the imported files on disk, without replacing anything.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use super::{
    Error, Report,
    code::{File, Files},
    layout::GAP_HEADING,
};
use crate::git::Worktree;
use model::manifest::FILE_NAMES;

/// Writes `files` under `out`. A file that is already there with the same content is fine, so an
/// import can be repeated once a missing archive has been built.
pub fn write(out: &Path, files: &Files) -> Result<(), Error> {
    let blocked: Vec<String> =
        files.iter().filter(|(path, file)| is_blocked(out, path, file)).map(|(path, _)| path.clone()).collect();
    if !blocked.is_empty() {
        return Err(Error::InTheWay(blocked));
    }
    for (path, file) in files {
        let path = out.join(path);
        let room = if is_gap(&path) { fs::remove_file(&path) } else { Ok(()) };
        if !path.exists() || room.is_err() {
            room.and_then(|()| create(&path, file)).map_err(|source| Error::Write { path, source })?;
        }
    }
    Ok(())
}

/// Warns of files that git ignores. They would be missing from the function, with no error until it is called.
pub fn note_ignored(out: &Path, files: &Files, report: &mut Report) -> io::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let out = out.canonicalize()?;
    let (top, within) = Worktree::locate(&out, &out);
    let seen = Worktree::read(top, std::slice::from_ref(&within)).map_err(io::Error::other)?.root;
    let is_ignored = |path: &&String| within.join(path).is_some_and(|path| seen.find(&path).is_none());
    let ignored: Vec<_> = files.keys().filter(is_ignored).filter_map(|path| path.split_once('/')).collect();
    for in_folder in ignored.chunk_by(|a, b| a.0 == b.0) {
        let (folder, first) = in_folder[0];
        let number = in_folder.len();
        let advice = format!("git ignores {number} of its files, such as `{first}`; use `git add --force {folder}`");
        report.advise(folder, advice);
    }
    Ok(())
}

fn is_blocked(out: &Path, path: &str, file: &File) -> bool {
    let found = |path: &Path| out.join(path).symlink_metadata().ok();
    let path = Path::new(path);
    let mut folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
    folders.any(|folder| found(folder).is_some_and(|entry| !entry.is_dir()))
        || found(path)
            .is_some_and(|_| !is_gap(&out.join(path)) && !fs::read(out.join(path)).is_ok_and(|it| it == file.bytes))
}

/// Whether an earlier import wrote this file for a function whose code was missing.
fn is_gap(path: &Path) -> bool {
    path.ends_with(FILE_NAMES[0]) && fs::read(path).is_ok_and(|bytes| bytes.starts_with(GAP_HEADING.as_bytes()))
}

fn create(path: &Path, file: &File) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mode = if file.executable { 0o755 } else { 0o644 };
    OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?.write_all(&file.bytes)
}
