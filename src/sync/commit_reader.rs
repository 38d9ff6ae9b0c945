//! Turns a commit in a mirror into a snapshot of the functions that it declares.

use std::sync::Arc;

use super::{latest::Latest, source::SourceError};
use crate::{
    cluster::Writer,
    git::{self, Objects, Tip},
};
use model::{
    names::{CommitId, TargetId},
    platform::{Platform, Tenant},
    source::{Context, Dir, Opener, ScanError, Scanner, SecretSource},
};
use planner::{Commit, Snapshot, capabilities::Capabilities};

/// Gathers what reading a commit depends on besides its files.
#[derive(Clone)]
pub(super) struct Contexts {
    pub writer: Writer,
    pub platform: Latest<Platform>,
    pub capabilities: Latest<Capabilities>,
}

impl Contexts {
    pub fn of(&self, tenant: &Tenant, target_id: TargetId) -> Context {
        let keys = self.writer.cache.keys(&tenant.name).ok().flatten();
        Context {
            target: tenant.target(target_id),
            runtimes: self.platform.get().runtimes.clone(),
            path: tenant.path.clone(),
            fission_namespace: self.capabilities.get().namespace.clone(),
            opener: keys.and_then(|keys| keys.of(target_id)).map_or(Opener::NoKeyYet, Opener::Key),
            signing_keys: tenant.signing_keys.clone(),
        }
    }
}

/// Reads one target's commits, remembering enough that each costs only what it changed.
#[derive(Default)]
pub(super) struct CommitReader {
    scanner: Option<Scanner>,
    /// The last snapshot, its root, and the root that its secrets came from.
    last: Option<(Arc<Snapshot>, Arc<Dir>, Option<model::names::ObjectId>)>,
    /// The branch or tag that was fetched last.
    pub tip: Option<Tip>,
}

impl CommitReader {
    /// Runs `read`, which may block, outside the async runtime.
    pub async fn on_blocking_thread(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<Arc<Snapshot>, SourceError> + Send + 'static,
    ) -> Result<Arc<Snapshot>, SourceError> {
        let mut reader = std::mem::take(self);
        let job = tokio::task::spawn_blocking(move || (read(&mut reader), reader));
        let (snapshot, reader) = job.await.map_err(|error| SourceError::Unreachable(error.to_string()))?;
        *self = reader;
        snapshot
    }

    /// The snapshot of [`Self::tip`], if reading that commit again would give the same.
    pub fn last_of(&self, context: &Context) -> Option<(&Tip, &Arc<Snapshot>)> {
        let ((snapshot, ..), tip) = self.last.as_ref().zip(self.tip.as_ref())?;
        (tip.commit == snapshot.commit.id && self.scanner.as_ref()?.context() == context).then_some((tip, snapshot))
    }

    /// With no `secrets`, they come from the commit itself. The outer error means that the mirror is damaged.
    pub fn read(
        &mut self,
        objects: &Objects<'_>,
        id: &CommitId,
        context: &Context,
        secrets: Option<SecretSource>,
    ) -> Result<Result<Arc<Snapshot>, SourceError>, git::Error> {
        if self.scanner.take_if(|scanner| scanner.context() != context).is_some() {
            self.last = None;
        }
        let secrets_id = secrets.as_ref().and_then(SecretSource::root).map(|root| root.id);
        if let Some((snapshot, ..)) =
            self.last.as_ref().filter(|(last, _, secrets)| last.commit.id == *id && *secrets == secrets_id)
        {
            return Ok(Ok(snapshot.clone()));
        }
        let (commit, tree) = objects.commit(id)?;
        let commit = Commit { signature: objects.signature(id, &context.signing_keys)?, ..commit };
        let refuse = |commit, cause: &dyn ToString| {
            Ok(Err(SourceError::Refused { commit: Some(Box::new(commit)), cause: cause.to_string() }))
        };
        let root = match objects.root(tree) {
            Err(error @ git::Error::TooLarge(_)) => return refuse(commit, &error),
            root => root?,
        };
        let secrets = secrets.unwrap_or_else(|| SecretSource::Branch(root.clone()));
        let source =
            match self.scanner.get_or_insert_with(|| Scanner::new(context.clone())).scan(&root, &secrets, objects) {
                Ok(source) => source,
                Err(ScanError::Unreadable(error)) => return Err(error.into()),
                Err(error) => return refuse(commit, &error),
            };
        let snapshot = Arc::new(Snapshot { commit, source });
        self.last = Some((snapshot.clone(), root, secrets_id));
        Ok(Ok(snapshot))
    }
}
