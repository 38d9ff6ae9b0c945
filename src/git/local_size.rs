//! Checks object sizes before a fetch from a local repo, which would load each object whole into memory.

use std::{collections::HashSet, path::Path};

use git2::{ObjectType, Repository};

use model::limits;

/// Whether `refs` of the repo at `path` lead to an object that `mirror` lacks and that is over the size limit.
pub(super) fn has_huge_object(path: &Path, refs: &[String], mirror: &Repository) -> Result<bool, git2::Error> {
    let source = Repository::open(path)?;
    let theirs = source.odb()?;
    let ours = mirror.odb()?;
    let mut pending: Vec<_> = refs.iter().filter_map(|name| source.refname_to_id(name).ok()).collect();
    let mut seen = HashSet::new();
    while let Some(id) = pending.pop() {
        if !seen.insert(id) || ours.exists_ext(id, git2::OdbLookupFlags::NO_REFRESH) {
            continue;
        }
        // A missing object, as in a shallow clone, is skipped here. The fetch fails if it needs one.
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
