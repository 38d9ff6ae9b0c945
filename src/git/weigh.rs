//! Fetching from a local repo reads each object whole, so their sizes are looked at first.

use std::{collections::HashSet, path::Path};

use git2::{ObjectType, Repository};

use model::limits;

/// Whether `refs` of the repo at `path` lead to an object that `mirror` lacks and that is past the limit.
pub(super) fn has_huge_object(path: &Path, refs: &[String], mirror: &Repository) -> Result<bool, git2::Error> {
    let source = Repository::open(path)?;
    let (theirs, ours) = (source.odb()?, mirror.odb()?);
    let mut pending: Vec<_> = refs.iter().filter_map(|name| source.refname_to_id(name).ok()).collect();
    let mut seen = HashSet::new();
    while let Some(id) = pending.pop() {
        if !seen.insert(id) || ours.exists_ext(id, git2::OdbLookupFlags::NO_REFRESH) {
            continue;
        }
        // What is missing, as in a shallow clone, is for the fetch to judge.
        match theirs.read_header(id) {
            Ok((size, _)) if size as u64 > limits::OBJECT_BYTES => return Ok(true),
            Ok((_, ObjectType::Commit)) => {
                let commit = source.find_commit(id)?;
                pending.extend(commit.parent_ids().chain([commit.tree_id()]));
            }
            Ok((_, ObjectType::Tree)) => pending.extend(source.find_tree(id)?.iter().map(|entry| entry.id())),
            _ => {}
        }
    }
    Ok(false)
}
