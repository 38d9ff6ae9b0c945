//! A disposable bare copy of some of a remote's refs. Every call here blocks.

use std::{cell::Cell, collections::BTreeMap, io::Write, path::PathBuf, time::Instant};

use git2::{AutotagOption, ErrorClass, FetchOptions, ObjectFormat, Repository, RepositoryInitOptions};
use parking_lot::Mutex;

use super::{Access, Error, FETCH_DEADLINE, Objects, Tip, local_size, objects::Folders};
use model::{
    limits,
    names::CommitId,
    platform::{Branch, RepoUrl, Tracked},
    text::one_line,
};

/// libgit2 cannot repack, and each fetch adds a pack and its index.
const MAX_PACK_FILES: usize = 400;

pub struct Mirror {
    path: PathBuf,
    writing: Mutex<()>,
    folders: Mutex<Folders>,
}

impl Mirror {
    pub fn new(path: PathBuf) -> Self {
        super::configure();
        Self { path, writing: Mutex::default(), folders: Mutex::default() }
    }

    pub fn open(&self) -> Result<Objects<'_>, Error> {
        Ok(Objects::new(Repository::open_bare(&self.path)?, &self.folders))
    }

    /// Fetches what is `tracked`, and gives its tip to `read`. If the mirror proves damaged, does it all again in a
    /// fresh one.
    pub fn with_tip<T>(
        &self,
        repo: &RepoUrl,
        tracked: &Tracked,
        access: &Access,
        mut read: impl FnMut(&Objects<'_>, Tip) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let reference = match tracked {
            Tracked::Branch(branch) => format!("refs/heads/{branch}"),
            Tracked::Tag(_) => Tip::ask(repo, tracked, access)?.reference,
        };
        let mut attempt = || {
            let (objects, mut tips) = self.fetch(repo, std::slice::from_ref(&reference), access)?;
            let commit = tips.remove(&reference).map(|id| objects.peel(&id)).transpose()?.flatten();
            let commit = commit.ok_or_else(|| Error::missing(tracked))?;
            read(&objects, Tip { reference: reference.clone(), commit })
        };
        if self.is_overgrown() {
            self.discard();
        }
        attempt().or_else(|error| {
            let Error::Damaged(cause) = error else { return Err(error) };
            tracing::warn!(%repo, cause, "fetching into a fresh mirror");
            self.discard();
            attempt()
        })
    }

    /// Fetches `refs`, wherever they have been moved, and returns the tips of those that the remote has.
    pub fn fetch(
        &self,
        repo: &RepoUrl,
        refs: &[String],
        access: &Access,
    ) -> Result<(Objects<'_>, BTreeMap<String, CommitId>), Error> {
        let _writing = self.writing.lock();
        let mirror =
            if self.path.exists() { Repository::open_bare(&self.path)? } else { self.create(ObjectFormat::Sha1)? };
        let (mirror, tips) = match fetch_into(&mirror, repo, refs, access) {
            Err(Unfinished::OtherFormat(format)) => {
                drop(std::fs::remove_dir_all(&self.path));
                let mirror = self.create(format)?;
                let tips = fetch_into(&mirror, repo, refs, access);
                (mirror, tips)
            }
            tips => (mirror, tips),
        };
        match tips {
            Ok(tips) => Ok((Objects::new(mirror, &self.folders), tips)),
            Err(Unfinished::Failed(error)) => Err(error),
            Err(Unfinished::OtherFormat(_)) => {
                Err(Error::Damaged("the remote keeps changing its object format".to_owned()))
            }
        }
    }

    /// Adds objects that did not come from the remote, with no ref. Returns whether it is a pack that brings `commit`.
    pub fn add_pack(&self, pack: &[u8], commit: &CommitId) -> Result<bool, Error> {
        // A pack's header ends with the number of its objects.
        let count = pack.get(8..12).and_then(<[u8]>::as_array).map_or(u32::MAX, |count| u32::from_be_bytes(*count));
        let _writing = self.writing.lock();
        let objects = self.open()?;
        let database = objects.repo.odb()?;
        let mut writer = database.packwriter()?;
        let is_written =
            u64::from(count) <= limits::REPO_ENTRIES && writer.write_all(pack).is_ok() && writer.commit().is_ok();
        Ok(is_written && objects.has(commit))
    }

    /// Whether the remote says that what is `tracked` is still at `tip`. Cheaper than a fetch, which opens the mirror.
    pub fn is_current(&self, repo: &RepoUrl, tracked: &Tracked, tip: &Tip, access: &Access) -> bool {
        self.path.exists() && Tip::ask(repo, tracked, access).is_ok_and(|now| now == *tip)
    }

    /// Where `branch` was at the last fetch.
    pub fn tip(&self, branch: &Branch) -> Option<CommitId> {
        self.open().ok()?.repo.refname_to_id(&format!("refs/heads/{branch}")).ok()?.to_string().parse().ok()
    }

    pub fn discard(&self) {
        let _writing = self.writing.lock();
        if let Err(error) = std::fs::remove_dir_all(&self.path) {
            tracing::debug!(%error, "cannot remove the mirror");
        }
    }

    fn create(&self, format: ObjectFormat) -> Result<Repository, git2::Error> {
        Repository::init_opts(
            &self.path,
            RepositoryInitOptions::new().bare(true).external_template(false).object_format(format),
        )
    }

    /// Whether so many packs have piled up that a fresh mirror is better.
    fn is_overgrown(&self) -> bool {
        let packs = std::fs::read_dir(self.path.join("objects/pack")).into_iter().flatten().flatten();
        let sizes: Vec<u64> = packs.filter_map(|pack| Some(pack.metadata().ok()?.len())).collect();
        sizes.len() > MAX_PACK_FILES || sizes.iter().sum::<u64>() > 2 * limits::PACK_BYTES
    }
}

/// Why a fetch into an existing mirror did not finish.
enum Unfinished {
    /// The remote uses another hash, SHA-1 or SHA-256, so the mirror must be made again.
    OtherFormat(ObjectFormat),
    Failed(Error),
}

fn fetch_into(
    mirror: &Repository,
    repo: &RepoUrl,
    refs: &[String],
    access: &Access,
) -> Result<BTreeMap<String, CommitId>, Unfinished> {
    let huge_object = || {
        Error::TooLarge(format!(
            "its history has a file over {} MiB; rewrite it out",
            limits::OBJECT_BYTES / limits::MIB
        ))
    };
    // If the local repo cannot be read, the fetch below reports that.
    if matches!(repo, RepoUrl::Local(path) if local_size::has_huge_object(path, refs, mirror).unwrap_or(false)) {
        return Err(Unfinished::Failed(huge_object()));
    }
    let started = Instant::now();
    let is_too_large = Cell::new(false);
    let mut callbacks = access.callbacks(repo);
    callbacks.transfer_progress(|progress| {
        is_too_large.set(
            progress.received_bytes() as u64 > limits::PACK_BYTES || progress.total_objects() > limits::PACK_OBJECTS,
        );
        !is_too_large.get() && started.elapsed() < FETCH_DEADLINE
    });
    callbacks.sideband_progress(|_| started.elapsed() < FETCH_DEADLINE);
    let mut options = FetchOptions::new();
    options.remote_callbacks(callbacks).download_tags(AutotagOption::None).update_fetchhead(false);

    let unreachable = |cause: &str| Error::Unreachable { repo: repo.to_string(), cause: one_line(cause, 200) };
    if matches!(repo, RepoUrl::Local(path) if !path.exists()) {
        return Err(Unfinished::Failed(unreachable("there is no such folder")));
    }
    let mut remote =
        mirror.remote_anonymous(&repo.to_string()).map_err(|error| Unfinished::Failed(unreachable(error.message())))?;
    let refspecs: Vec<_> = refs.iter().map(|name| format!("+{name}:{name}")).collect();
    let fetched = remote.fetch(&refspecs, Some(&mut options), None);
    let heads = remote.list().unwrap_or_default();
    if let Some(format) =
        heads.first().map(|head| head.oid().object_format()).filter(|it| *it != mirror.object_format())
    {
        return Err(Unfinished::OtherFormat(format));
    }
    let error = match fetched {
        Ok(()) if heads.is_empty() => Error::Empty,
        Ok(()) => {
            let wanted = heads.iter().filter(|head| refs.iter().any(|name| name == head.name()));
            return Ok(wanted
                .filter_map(|head| Some((head.name().to_owned(), head.oid().to_string().parse().ok()?)))
                .collect());
        }
        Err(_) if is_too_large.get() => Error::TooLarge(format!(
            "a fetch may bring {} MiB in {} objects",
            limits::PACK_BYTES / limits::MIB,
            limits::PACK_OBJECTS
        )),
        Err(error) if ["object too large", "overly large object"].iter().any(|it| error.message().contains(it)) => {
            huge_object()
        }
        Err(_) if started.elapsed() >= FETCH_DEADLINE => unreachable("it took too long"),
        // Once the remote has answered, an error that is not a network error probably means a damaged mirror.
        Err(error)
            if !heads.is_empty()
                && !matches!(error.class(), ErrorClass::Net | ErrorClass::Http | ErrorClass::Ssh | ErrorClass::Ssl) =>
        {
            error.into()
        }
        Err(error) => unreachable(error.message()),
    };
    Err(Unfinished::Failed(error))
}
