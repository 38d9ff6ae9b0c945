//! The files that are made while an archive is packed, and are not in the repo.

use super::{
    Blobs, Error,
    files::{File, Files},
    requirements,
};
use crate::{
    release::{ADAPTER_SETTINGS, Adapter, AdapterKind, Extra, Recipe},
    text,
};

pub fn apply(extra: &Extra, files: &mut Files, recipe: &Recipe, blobs: &dyn Blobs) -> Result<(), Error> {
    match extra {
        Extra::Requirements => files.extend(requirements::derive(files, recipe, blobs)?.into_files()),
        Extra::Script(path) => {
            if let Some(file) = files.get_mut(path) {
                *file = runnable(file, blobs)?;
            }
        }
        Extra::Adapter(adapter) => files.extend(adapter_files(adapter)),
    }
    Ok(())
}

/// `file` with its run bit, and without what an editor on Windows adds to a script.
pub fn runnable(file: &File, blobs: &dyn Blobs) -> Result<File, super::Unreadable> {
    let bytes = if file.is_small() { file.read(blobs)? } else { Vec::new() };
    let script = str::from_utf8(&bytes).unwrap_or_default();
    // Beside line feeds, a lone carriage return is the script's own data.
    let line_end = if script.contains('\n') { "\r\n" } else { "\r" };
    let clean = script.trim_start_matches('\u{feff}').replace(line_end, "\n");
    let mut runnable = if clean == script { file.clone() } else { File::made(clean) };
    runnable.executable = true;
    Ok(runnable)
}

pub fn adapter_files(adapter: &Adapter) -> Vec<(String, File)> {
    let settings = (ADAPTER_SETTINGS.to_owned(), File::made(text::json(adapter)));
    let code = match adapter.kind {
        AdapterKind::Python => include_str!("adapters/adapter.py"),
        AdapterKind::Node => include_str!("adapters/adapter.mjs"),
        AdapterKind::Shell => {
            // A shell cannot read JSON, so the program's name is quoted into the script.
            let program = format!("program='{}'", adapter.module.replace('\'', r"'\''"));
            let script = include_str!("adapters/adapter.sh").replacen("program=main.sh", &program, 1);
            return vec![(adapter.kind.file().to_owned(), File::made(script))];
        }
    };
    vec![settings, (adapter.kind.file().to_owned(), File::made(code.to_owned()))]
}
