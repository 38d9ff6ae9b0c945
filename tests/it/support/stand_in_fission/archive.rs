//! Packs and unpacks archives by Fission's rules, which keep a symlink in packing and refuse it in unpacking.

use std::{
    fs::{self, File, Permissions},
    io::{self, Cursor},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use walkdir::WalkDir;
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

/// A zip becomes the directory `target`. Anything else, or a zip that is to be kept, becomes the file `target`.
pub fn unpack(archive: &[u8], target: &Path, keep_archive: bool) -> io::Result<()> {
    let Some(mut zip) = ZipArchive::new(Cursor::new(archive)).ok().filter(|_| !keep_archive) else {
        return fs::write(target, archive);
    };
    let unpacked = tempfile::tempdir_in(target.parent().unwrap())?;
    for index in 0..zip.len() {
        let mut entry = zip.by_index(index)?;
        let name = entry.name()?.into_owned();
        let refuse = |why: &str| Err(io::Error::other(format!("archive entry {name:?} {why}")));
        if name.starts_with('/') || name.split('/').any(|part| part == "..") {
            return refuse("escapes destination");
        }
        if entry.is_symlink() {
            return refuse("is a symlink; refusing to extract");
        }
        let path = unpacked.path().join(&name);
        if entry.is_dir() {
            fs::create_dir_all(path)?;
        } else {
            fs::create_dir_all(path.parent().unwrap())?;
            io::copy(&mut entry, &mut File::create(&path)?)?;
            fs::set_permissions(path, Permissions::from_mode(entry.unix_mode().unwrap_or(0o644) & 0o777))?;
        }
    }
    fs::rename(unpacked.keep(), target)
}

/// Packs what is in the directory `source`, or else that one file.
pub fn pack(source: &Path) -> io::Result<Vec<u8>> {
    let base = if fs::metadata(source)?.is_dir() { source } else { source.parent().unwrap() };
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for entry in WalkDir::new(source).min_depth(usize::from(base == source)).sort_by_file_name() {
        let entry = entry?;
        let name = entry.path().strip_prefix(base).unwrap().to_string_lossy();
        let mode = entry.metadata()?.permissions().mode();
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).unix_permissions(mode);
        if entry.path_is_symlink() {
            zip.add_symlink(name, fs::read_link(entry.path())?.display(), options)?;
        } else if entry.file_type().is_dir() {
            zip.add_directory(name, options)?;
        } else {
            zip.start_file(name, options)?;
            io::copy(&mut File::open(entry.path())?, &mut zip)?;
        }
    }
    Ok(zip.finish()?.into_inner())
}
