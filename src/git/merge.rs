//! Computes the commit that merging a pull request would make.

use std::collections::HashMap;

use git2::{ErrorCode, MergeOptions, Signature, Time, Tree};

use super::{Error, Objects};
use model::names::CommitId;

impl Objects<'_> {
    /// Writes the merge of `head` into `base` to the mirror, under no ref. `None` if they conflict.
    pub fn merge(&self, base: &CommitId, head: &CommitId) -> Result<Option<CommitId>, Error> {
        let ours = self.find_commit(self.oid(base)?)?;
        let theirs = self.find_commit(self.oid(head)?)?;
        let ancestor = match self.repo.merge_base(ours.id(), theirs.id()) {
            Err(error) if error.code() == ErrorCode::NotFound => return Ok(None),
            found => self.find_commit(found?)?,
        };
        if ancestor.id() == ours.id() {
            return Ok(Some(head.clone()));
        }
        let trees = [ancestor.tree()?, ours.tree()?, theirs.tree()?];
        self.refuse_if_costly(&trees)?;
        // Looking for renames would load every file that was added or removed.
        let mut index =
            self.repo.merge_trees(&trees[0], &trees[1], &trees[2], Some(MergeOptions::new().find_renames(false)))?;
        if index.has_conflicts() {
            return Ok(None);
        }
        let tree = self.repo.find_tree(index.write_tree_to(&self.repo)?)?;
        // With a fixed time, the same merge is the same commit.
        let us = Signature::new("fission-gitops", "fission-gitops@localhost", &Time::new(0, 0))?;
        Ok(self.repo.commit(None, &us, &us, "Merge", &tree, &[&ours, &theirs])?.to_string().parse().ok())
    }

    /// Checks the limits first, since libgit2 expands all three trees and loads each file that both sides changed.
    fn refuse_if_costly(&self, trees: &[Tree<'_>; 3]) -> Result<(), Error> {
        trees.iter().try_for_each(|tree| self.root(super::object_id(tree.id())).map(drop))?;
        let [ancestor, sides @ ..] = trees;
        let mut changed = HashMap::new();
        for side in sides {
            for delta in self.repo.diff_tree_to_tree(Some(ancestor), Some(side), None)?.deltas() {
                let old = delta.old_file();
                let new = delta.new_file();
                if let Some(other) = changed.insert(new.path_bytes().map(<[u8]>::to_vec), new.id()) {
                    let mut blobs = [old.id(), new.id(), other].into_iter().filter(|id| !id.is_zero());
                    blobs.try_for_each(|id| self.refuse_if_huge(id))?;
                }
            }
        }
        Ok(())
    }
}
