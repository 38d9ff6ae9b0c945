//! Archives whose bytes depend on nothing but the files in them.

use std::io::{Seek, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use zip::{CompressionMethod, DateTime, ZipWriter, write::SimpleFileOptions};

use super::{DesiredObject, labels, owned_fields::AS_PACKED};
use crate::api;
use model::{
    digest::sha256_hex,
    limits,
    release::Recipe,
    source::{self, Reader, files},
};

/// The most that Fission takes inside a Package.
pub const LITERAL_BYTES: u64 = 256 * limits::KIB;

/// Below this, setting up the compressor costs more than it saves.
const COMPRESS_FROM: u64 = 2 * limits::KIB;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] source::Error),
    #[error("cannot write the archive")]
    Write(#[from] std::io::Error),
}

/// Holds one file in memory at a time.
pub fn pack<W: Write + Seek>(reader: &Reader<'_>, recipe: &Recipe, out: W) -> Result<W, Error> {
    let mut problems = Vec::new();
    let files = files::collect(reader, recipe, &mut problems)?;
    if let Some(problem) = problems.pop() {
        return Err(source::Error::from(problem).into());
    }
    let mut zip = ZipWriter::new(out);
    for (path, file) in files {
        let options = SimpleFileOptions::default()
            .compression_method(if file.size < COMPRESS_FROM {
                CompressionMethod::Stored
            } else {
                CompressionMethod::Deflated
            })
            .last_modified_time(DateTime::default())
            .system(zip::System::Unix)
            .unix_permissions(if file.executable { 0o755 } else { 0o644 });
        zip.start_file(path, options).map_err(std::io::Error::from)?;
        zip.write_all(&reader.blobs.read(file.id).map_err(source::Error::from)?)?;
    }
    Ok(zip.finish().map_err(std::io::Error::from)?)
}

pub enum Archive {
    Literal(Vec<u8>),
    Stored { url: String, sha256: String },
}

/// The Package, with `archive` in the place that was left for it.
pub fn fill(package: &DesiredObject, archive: Archive) -> Value {
    let (sum, mut filled) = match archive {
        Archive::Literal(bytes) => {
            let literal = Some(BASE64_STANDARD.encode(&bytes));
            (sha256_hex(&bytes), api::Archive { kind: "literal".to_owned(), literal, ..Default::default() })
        }
        Archive::Stored { url, sha256 } => {
            (sha256, api::Archive { kind: "url".to_owned(), url: Some(url), ..Default::default() })
        }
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

    #[test]
    fn an_archive_is_reproducible_and_holds_what_was_asked_for() {
        let manifest = "runtime: python\nsource: {include: [../lib], exclude: ['tests/']}";
        let files = [
            ("a/function.yaml", manifest),
            ("a/main.py", "x"),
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
