//! Writing events to the ledger, and finding which it has.

use std::collections::HashSet;

use git2::Oid;

use super::{
    Error, Ledger,
    account::{Account, Fact},
    file::File,
    message,
};
use model::digest::Digest;

impl Ledger {
    /// Adds all of `facts` or none.
    pub fn append(&self, facts: &[Fact]) -> Result<(), Error> {
        let before = self.tip()?;
        let mut tip = before.clone();
        for group in facts.chunk_by(Fact::shares_commit_with) {
            let tree = tip.as_ref().map(git2::Commit::tree).transpose()?;
            let mut accounts = Vec::new();
            let mut edits = Vec::new();
            for mut account in group.iter().filter_map(Account::of) {
                account.path = self.own_path(&account.path);
                // Someone else's edit to a file is in the history, and must not stop what follows it.
                let earlier = tree.as_ref().and_then(|tree| self.read(tree, &account.path).ok()).unwrap_or_default();
                if account.changes(&earlier) {
                    let text = account.apply(earlier).map(|file| serde_yaml::to_string(&file)).transpose()?;
                    edits.push((account.path.clone(), text.map(|text| self.repo.blob(text.as_bytes())).transpose()?));
                    accounts.push(account);
                }
            }
            if let Some(first) = accounts.first() {
                let (author, committer) = message::signatures(first)?;
                let message = message::write(first, &accounts, self.cluster.as_ref());
                tip = Some(self.commit(tip.as_ref(), &edits, &author, &committer, &message)?);
            }
        }
        let [before, after] = [before, tip].map(|commit| commit.map(|commit| commit.id()));
        after.filter(|_| after != before).map_or(Ok(()), |after| self.advance(after))
    }

    /// The event that was written last.
    pub fn last_event(&self) -> Result<Option<Digest>, Error> {
        let mut next = self.tip()?;
        while let Some(others) = next.take_if(|commit| !self.is_own(commit)) {
            next = others.parent_ids().next().map(|id| self.repo.find_commit(id)).transpose()?;
        }
        Ok(next.and_then(|own| message::events(&own).last()))
    }

    /// Every event that has been written.
    pub fn events(&self) -> Result<HashSet<Digest>, Error> {
        self.events_of(self.tip()?.map(|tip| tip.id()))
    }

    pub(super) fn events_of(&self, tip: Option<Oid>) -> Result<HashSet<Digest>, Error> {
        let mut walk = self.repo.revwalk()?;
        let mut events = HashSet::new();
        if let Some(tip) = tip {
            walk.push(tip)?;
        }
        for id in walk {
            let commit = self.repo.find_commit(id?)?;
            events.extend(message::events(&commit).filter(|_| self.is_own(&commit)));
        }
        Ok(events)
    }

    pub(super) fn read(&self, tree: &git2::Tree<'_>, path: &str) -> Result<File, Error> {
        Ok(serde_yaml::from_slice(self.repo.find_blob(tree.get_path(path.as_ref())?.id())?.content())?)
    }
}
