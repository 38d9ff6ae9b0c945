//! Which folder each function gets. Functions with the same files share one, and so one Package and one build.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    Report,
    code::{File, Files},
    document::{Document, to_yaml},
};
use model::{manifest::FILE_NAMES, names::FunctionName, text::one_line};

/// The first line of a manifest whose code is missing.
pub const GAP_HEADING: &str = "# The code is missing. While this line is here, importing again replaces this file.\n";

pub struct Converted {
    pub name: FunctionName,
    pub document: Document,
    /// Empty for a container.
    pub files: Arc<Files>,
    /// Why its code is missing, and what to do.
    pub gap: Option<String>,
    pub package: Option<String>,
}

pub fn lay_out(functions: Vec<Converted>, report: &mut Report) -> Result<Files, serde_yaml::Error> {
    let mut groups = Vec::<Vec<Converted>>::new();
    let mut places = HashMap::new();
    for function in functions {
        let place = *places.entry(function.files.clone()).or_insert(groups.len());
        match groups.get_mut(place).filter(|_| !function.files.is_empty()) {
            Some(group) => group.push(function),
            None => groups.push(vec![function]),
        }
    }
    let mut taken = HashSet::from(["secrets".to_owned(), "configs".to_owned()]);
    let mut files = Files::new();
    for group in groups {
        let mut folder = folder_name(&group);
        while taken.contains(&folder) {
            folder += "-fn";
        }
        let documents = group.iter().map(|function| to_yaml(&function.document)).collect::<Result<Vec<_>, _>>()?;
        let gap = group[0].gap.as_ref().map(|gap| format!("{GAP_HEADING}# {}.\n", one_line(gap, 400)));
        let manifest = gap.unwrap_or_default() + &documents.join("---\n");
        files.insert(format!("{folder}/{}", FILE_NAMES[0]), File::plain(manifest));
        let code = group[0].files.iter();
        files.extend(code.map(|(path, file)| (format!("{folder}/{path}"), file.clone())));
        report.imported.extend(group.into_iter().map(|function| (function.name, folder.clone())));
        taken.insert(folder);
    }
    Ok(files)
}

/// A shared folder is named after its Package, without the UUID that the Fission CLI appends.
fn folder_name(group: &[Converted]) -> String {
    const UUID: usize = "-00000000-0000-0000-0000-000000000000".len();
    let first = &group[0];
    let package = first.package.as_deref().filter(|_| group.len() > 1).map(|name| {
        let (stem, end) = name.split_at_checked(name.len().saturating_sub(UUID)).unwrap_or((name, ""));
        let is_uuid = end.len() == UUID && end.bytes().all(|c| c == b'-' || c.is_ascii_hexdigit());
        if is_uuid { stem } else { name.trim_end_matches("-pkg") }
    });
    package.and_then(|name| FunctionName::from_folder(name).ok()).unwrap_or_else(|| first.name.clone()).to_string()
}
