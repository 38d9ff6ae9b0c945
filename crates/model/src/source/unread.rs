//! Warnings for secrets and configs that nothing reads, since a misspelt one leaves a stage with production's values.

use std::{collections::HashSet, sync::Arc};

use super::{Context, Dir, Entry, Source};
use crate::{
    names::{RepoPath, StageName},
    release::DataKind,
    text::suggest,
    yaml::Diagnostic,
};

const MAX_WARNINGS: usize = 20;

/// The names of the folders in `folder`, and of everything else in it.
fn list(root: &Arc<Dir>, folder: &RepoPath) -> (Vec<String>, Vec<String>) {
    let Some(Entry::Dir(dir)) = root.find(folder) else { return Default::default() };
    let entries =
        |wants_folders| dir.entries().filter(move |(_, entry)| matches!(entry, Entry::Dir(_)) == wants_folders);
    [true, false].map(|wants_folders| entries(wants_folders).map(|(name, _)| name.to_owned()).collect()).into()
}

pub(super) fn find(root: &Arc<Dir>, context: &Context, source: &Source) -> Vec<Diagnostic> {
    let folders = ["configs", "secrets"].map(|name| context.path.child(name));
    let of_no_stage = folders.iter().flat_map(|folder| folders_of_no_stage(root, context, folder));
    of_no_stage.chain(unused_overrides(root, context, source)).map(Diagnostic::warning).take(MAX_WARNINGS).collect()
}

fn folders_of_no_stage(root: &Arc<Dir>, context: &Context, folder: &RepoPath) -> impl Iterator<Item = Diagnostic> {
    list(root, folder).0.into_iter().filter_map(move |name| {
        let name = name.as_str();
        let unread = |message: &str| Diagnostic::error(folder.child(name).as_str(), message.to_owned());
        if matches!(name, "production" | "main") {
            return Some(unread("production does not read this folder").hint(format!("move its files to {folder}")));
        }
        let known = context.target.stages.as_ref()?.iter().map(StageName::as_str).chain(["preview"]);
        let is_known = known.clone().any(|stage| stage == name);
        (!is_known).then(|| unread("the tenant has no stage of this name").hint(suggest(name, known)))
    })
}

/// The configs in this target's own folder that override none, and that no function names.
fn unused_overrides(root: &Arc<Dir>, context: &Context, source: &Source) -> Vec<Diagnostic> {
    let shared = context.folder(DataKind::Config);
    let Some(own) = context.target.id.variant().map(|variant| shared.child(variant)) else { return Vec::new() };
    let ((_, shared_files), (_, own_files)) = (list(root, &shared), list(root, &own));
    let stem = |file| str::rsplit_once(file, '.').filter(|(_, end)| matches!(*end, "yaml" | "yml" | "json"));
    let data = source.functions.values().flat_map(|function| &function.definition).flat_map(|it| &it.data);
    let named = data.filter(|it| it.kind == DataKind::Config).map(|it| it.name.as_str());
    let known: HashSet<_> = shared_files.iter().filter_map(|file| Some(stem(file)?.0)).chain(named).collect();
    let unused = own_files.iter().filter(|file| stem(file).is_some_and(|(name, _)| !known.contains(name)));
    let warn = |file: &String| {
        Diagnostic::error(own.child(file).as_str(), "this overrides no config, and no function names it")
            .hint(format!("give it the name of a file in {shared}"))
    };
    unused.take(MAX_WARNINGS).map(warn).collect()
}
