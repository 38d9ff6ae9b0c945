//! The ledger: a bare git repo with a commit for each change in the cluster. Every call here blocks.
//!
//! Each commit names the events that it tells of, so the branch is its own bookmark: moving it is the one write
//! that counts, and whatever a crash left short of that is simply written again.

mod account;
mod file;
mod message;
mod past;
mod remote;
mod repo;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

pub use account::{Credit, Fact};
pub use file::Serving;
use git2::Oid;
pub use past::{Past, ServedThen};
pub use remote::Remote;
pub use repo::Ledger;

use self::{account::Account, file::File};
use model::{digest::Digest, platform::RepoUrl, text::one_line};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the ledger: {}", .0.message())]
    Git(git2::Error),
    #[error("cannot use the ledger's folder")]
    Folder(#[from] std::io::Error),
    #[error("cannot read or write a file of the ledger")]
    File(#[from] serde_yaml::Error),
    #[error("cannot reach the ledger at {repo}: {cause}")]
    Remote { repo: String, cause: String },
    #[error("the history of {0} has been rewritten; the local ledger goes on, and is pushed once that is undone")]
    Rewritten(String),
}

impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::Git(error)
    }
}

impl Error {
    fn remote(repo: &RepoUrl, cause: &str) -> Self {
        Self::Remote { repo: repo.to_string(), cause: one_line(cause, 200) }
    }
}

impl Ledger {
    /// Adds all of `facts` or none.
    pub fn append(&self, facts: &[Fact]) -> Result<(), Error> {
        let before = self.tip()?;
        let mut tip = before.clone();
        for group in facts.chunk_by(Fact::shares_commit_with) {
            let tree = tip.as_ref().map(git2::Commit::tree).transpose()?;
            let (mut accounts, mut edits) = (Vec::new(), Vec::new());
            for account in group.iter().filter_map(Account::of) {
                // Someone else's edit to a file is in the history, and must not stop what follows it.
                let earlier = tree.as_ref().and_then(|tree| self.read(tree, &account.path).ok()).unwrap_or_default();
                if account.is_news_to(&earlier) {
                    let text = account.apply(earlier).map(|file| serde_yaml::to_string(&file)).transpose()?;
                    edits.push((account.path.clone(), text.map(|text| self.repo.blob(text.as_bytes())).transpose()?));
                    accounts.push(account);
                }
            }
            if let Some(first) = accounts.first() {
                let (author, committer) = message::signatures(first)?;
                let message = message::write(first, &accounts);
                tip = Some(self.commit(tip.as_ref(), &edits, &author, &committer, &message)?);
            }
        }
        let [before, after] = [before, tip].map(|commit| commit.map(|commit| commit.id()));
        after.filter(|_| after != before).map_or(Ok(()), |after| self.advance(after))
    }

    /// The event that was written last.
    pub fn last_event(&self) -> Result<Option<Digest>, Error> {
        Ok(self.tip()?.and_then(|tip| message::events(&tip).last()))
    }

    /// Every event that has been written.
    pub fn events(&self) -> Result<HashSet<Digest>, Error> {
        self.events_of(self.tip()?.map(|tip| tip.id()))
    }

    fn events_of(&self, tip: Option<Oid>) -> Result<HashSet<Digest>, Error> {
        let (mut walk, mut events) = (self.repo.revwalk()?, HashSet::new());
        tip.into_iter().try_for_each(|tip| walk.push(tip))?;
        for id in walk {
            events.extend(message::events(&self.repo.find_commit(id?)?));
        }
        Ok(events)
    }

    fn read(&self, tree: &git2::Tree<'_>, path: &str) -> Result<File, Error> {
        Ok(serde_yaml::from_slice(self.repo.find_blob(tree.get_path(path.as_ref())?.id())?.content())?)
    }
}
