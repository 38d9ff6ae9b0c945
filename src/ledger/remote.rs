//! The ledger's copy in `ledger.repo`. No commit is ever dropped, there or in the local ledger.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use git2::{AutotagOption, Delta, FetchOptions, Oid, PushOptions, RemoteCallbacks, Sort};

use super::{Error, Ledger, message, repo::BRANCH};
use crate::git::Access;
use model::{digest::Digest, platform::RepoUrl};

const DEADLINE: Duration = Duration::from_secs(600);
const FETCHED: &str = "refs/fetched";

#[derive(Clone)]
pub struct Remote {
    pub repo: RepoUrl,
    pub access: Access,
}

impl Remote {
    /// The ref for the last commit that this remote is known to have had.
    fn known(&self) -> String {
        format!("refs/pushed/{}", Digest::of(&self.repo))
    }

    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let mut callbacks = self.access.callbacks(&self.repo);
        let started = Instant::now();
        callbacks.transfer_progress(move |_| started.elapsed() < DEADLINE);
        callbacks.sideband_progress(move |_| started.elapsed() < DEADLINE);
        callbacks
    }

    fn failed(&self) -> impl Fn(git2::Error) -> Error {
        |error| Error::remote(&self.repo, error.message())
    }
}

impl Ledger {
    /// Fails if the remote has commits that are not here.
    pub fn push(&self, remote: &Remote) -> Result<(), Error> {
        let Some(tip) = self.target(BRANCH)? else { return Ok(()) };
        let refusal = RefCell::new(None);
        let mut callbacks = remote.callbacks();
        callbacks.push_update_reference(|_, status| {
            refusal.replace(status.map(str::to_owned));
            Ok(())
        });
        let mut options = PushOptions::new();
        options.remote_callbacks(callbacks);
        let mut connection = self.repo.remote_anonymous(&remote.repo.to_string()).map_err(remote.failed())?;
        connection.push(&[format!("{tip}:{BRANCH}")], Some(&mut options)).map_err(remote.failed())?;
        if let Some(refusal) = refusal.take() {
            return Err(Error::remote(&remote.repo, &refusal));
        }
        self.repo.reference(&remote.known(), tip, true, "")?;
        Ok(())
    }

    /// Returns the remote's tip, if it has one, for [`Self::adopt`]. It can run beside a writer.
    pub fn fetch(&self, remote: &Remote) -> Result<Option<Oid>, Error> {
        let mut options = FetchOptions::new();
        options.remote_callbacks(remote.callbacks()).download_tags(AutotagOption::None).update_fetchhead(false);
        let mut connection = self.repo.remote_anonymous(&remote.repo.to_string()).map_err(remote.failed())?;
        connection.fetch(&[format!("+{BRANCH}:{FETCHED}")], Some(&mut options), None).map_err(remote.failed())?;
        Ok(connection.list()?.iter().find(|head| head.name() == BRANCH).map(|head| head.oid()))
    }

    /// Goes on from `theirs`. What only we have is put on top of it, less the events that it has already.
    pub fn adopt(&self, remote: &Remote, theirs: Oid) -> Result<(), Error> {
        let contains = |tip, commit| Ok::<_, Error>(tip == commit || self.repo.graph_descendant_of(tip, commit)?);
        let mut walk = self.repo.revwalk()?;
        let mut tip = self.repo.find_commit(theirs)?;
        if let Some(ours) = self.target(BRANCH)? {
            if contains(ours, theirs)? {
                return Ok(());
            }
            walk.push(ours)?;
        }
        if let Some(known) = self.target(&remote.known())?
            && !contains(theirs, known)?
        {
            return Err(Error::Rewritten(remote.repo.to_string()));
        }
        walk.hide(theirs)?;
        walk.set_sorting(Sort::TOPOLOGICAL | Sort::REVERSE)?;
        let only_ours = walk.collect::<Result<Vec<_>, _>>()?;
        let recorded = self.events_of((!only_ours.is_empty()).then_some(theirs))?;
        for id in only_ours {
            let commit = self.repo.find_commit(id)?;
            if message::events(&commit).all(|event| recorded.contains(&event)) {
                continue;
            }
            let base = commit.parents().next().map(|parent| parent.tree()).transpose()?;
            let diff = self.repo.diff_tree_to_tree(base.as_ref(), Some(&commit.tree()?), None)?;
            let edits = diff.deltas().filter_map(|delta| {
                let file = delta.new_file();
                let is_kept = delta.status() != Delta::Deleted;
                Some((file.path()?.to_str()?.to_owned(), is_kept.then(|| file.id())))
            });
            let edits: Vec<_> = edits.collect();
            let message = String::from_utf8_lossy(commit.message_bytes());
            tip = self.commit(Some(&tip), &edits, &commit.author(), &commit.committer(), &message)?;
        }
        self.advance(tip.id())?;
        self.repo.reference(&remote.known(), theirs, true, "")?;
        Ok(())
    }
}
