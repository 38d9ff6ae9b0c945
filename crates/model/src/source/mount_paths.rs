//! Finds code that reads its secrets or configs from another namespace's folder.

use super::{Reader, Source, Unreadable, files};
use crate::{
    limits,
    names::Namespace,
    yaml::{Diagnostic, Position},
};

/// Fission's guides spell out the folders of the namespace `default`.
const FOLDERS: [(&str, &str); 2] = [("/secrets/default/", "SECRETS_DIR"), ("/configs/default/", "CONFIGS_DIR")];

impl Source {
    /// Warnings, one for each file and folder. This reads every source file, so only `check` does it.
    pub fn hard_coded_mounts(&self, reader: &Reader<'_>, namespace: &Namespace) -> Result<Vec<Diagnostic>, Unreadable> {
        let definitions = self.functions.values().flat_map(|function| &function.definition);
        let mut recipes: Vec<_> = definitions.filter_map(|it| Some(&it.revision.package()?.artifact.recipe)).collect();
        recipes.dedup();
        let mut warnings = Vec::new();
        for recipe in recipes {
            for (packed, file) in files::collect(reader, recipe, &mut Vec::new()).unwrap_or_default() {
                let is_code = file.size <= limits::MANIFEST_BYTES && !packed.ends_with(".md");
                let Some(path) = recipe.origin_of(&packed).filter(|_| is_code) else { continue };
                let Ok(text) = String::from_utf8(file.read(reader.blobs)?) else { continue };
                for (folder, variable) in FOLDERS {
                    let Some(position) = find(&text, folder) else { continue };
                    let missed = if namespace.as_str() == "default" { "in previews" } else { "outside `default`" };
                    let warning = Diagnostic::error(path.as_str(), format!("`{folder}` does not exist {missed}"));
                    let hint = format!("start the path with the variable `{variable}`");
                    warnings.push(warning.warning().at(position, &text).hint(hint));
                }
            }
        }
        warnings.sort_by(|a, b| (&a.file, a.position).cmp(&(&b.file, b.position)));
        warnings.dedup();
        Ok(warnings)
    }
}

fn find(text: &str, wanted: &str) -> Option<Position> {
    text.lines().zip(1..).find_map(|(text, line)| {
        let column = text[..text.find(wanted)?].chars().count() + 1;
        Some(Position { line, column, length: wanted.len() })
    })
}
