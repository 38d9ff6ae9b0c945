//! Carries out a plan's steps. It decides nothing.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io::Cursor,
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::{latest::Latest, leadership::Leadership, tenant::TenantState};
use crate::{
    cluster::{self, Api, Writer},
    fission,
    git::Mirror,
    supervisor::Supervisor,
};
use model::{
    limits,
    release::Recipe,
    source::Reader,
    text::{causes, one_line},
};
use planner::{
    Action, Observed, Purpose, Rejection, RejectionKind, Step,
    capabilities::Capabilities,
    render::{
        DesiredObject, Key, Kind,
        archive::{self, Archive},
    },
};

/// How many writes one tenant may have in flight, so that a huge push does not delay the others.
const AT_ONCE: usize = 16;
/// A larger archive is packed only when there is room to send it, and not with the rest of its batch.
const SMALL_ARCHIVE: u64 = 16 * limits::KIB;
const LARGE_ARCHIVES_AT_ONCE: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

type Refusal = (RejectionKind, String);

fn refusal(error: cluster::Error) -> Refusal {
    (error.kind(), error.to_string())
}

async fn pack_in_background(tenant: &Arc<TenantState>, steps: Vec<Step>) -> HashMap<Key, Result<String, String>> {
    if steps.is_empty() {
        return HashMap::new();
    }
    let tenant = tenant.clone();
    tokio::task::spawn_blocking(move || pack_all(&tenant.mirror, &steps)).await.unwrap_or_default()
}

/// The Packages of `steps` with their archives inside, from one opening of the mirror. This call blocks.
fn pack_all(mirror: &Mirror, steps: &[Step]) -> HashMap<Key, Result<String, String>> {
    let objects = mirror.open().map_err(|error| causes(&error));
    let fill = |object: &DesiredObject, recipe: &Recipe| {
        let objects = objects.as_ref()?;
        let root = objects.root(recipe.tree).map_err(|error| causes(&error))?;
        let packed = archive::pack(&Reader::new(&root, objects), recipe, Cursor::new(Vec::new()));
        let packed = packed.map_err(|error| causes(&error))?;
        Ok(archive::fill(object, Archive::Literal(packed.into_inner())).to_string())
    };
    let packs = steps.iter().filter_map(|step| match &step.action {
        Action::Pack(object, package) => Some((object.key.clone(), fill(object, &package.artifact.recipe))),
        _ => None,
    });
    packs.collect()
}

pub(super) struct Executor {
    writer: Writer,
    leadership: Leadership,
    archives: ArchiveCleaner,
    large_archives: Semaphore,
}

impl Executor {
    pub fn new(writer: Writer, leadership: Leadership, archives: ArchiveCleaner) -> Self {
        Self { writer, leadership, archives, large_archives: Semaphore::new(LARGE_ARCHIVES_AT_ONCE) }
    }

    /// Returns the steps that changed something. Those that were rejected go into `rejections`.
    pub async fn execute(
        &self,
        tenant: &Arc<TenantState>,
        steps: Vec<Step>,
        rejections: &mut HashMap<Key, Rejection>,
    ) -> Vec<Step> {
        let in_use = &self.still_in_use(&steps).await;
        // Archives are packed a few at a time, as they are needed, so that memory stays flat.
        let batches = futures::stream::iter(steps).chunks(AT_ONCE).then(async |batch| {
            let is_small =
                |step: &&Step| matches!(&step.action, Action::Pack(_, it) if it.artifact.max_bytes <= SMALL_ARCHIVE);
            let mut packed = pack_in_background(tenant, batch.iter().filter(is_small).cloned().collect()).await;
            futures::stream::iter(batch.into_iter().map(move |step| (packed.remove(step.action.key()), step)))
        });
        let admitted = batches.flatten().take_while(|_| std::future::ready(self.leadership.leads()));
        let attempts =
            admitted.map(|(packed, step)| async move { (self.attempt(tenant, &step, packed, in_use).await, step) });
        let mut done = Vec::new();
        for (outcome, step) in attempts.buffer_unordered(AT_ONCE).boxed().collect::<Vec<_>>().await {
            let earlier = rejections.remove(step.action.key());
            match outcome {
                Ok(has_changed) => done.extend(has_changed.then_some(step)),
                Err(refusal) => drop(rejections.insert(step.action.key().clone(), reject(&step, refusal, earlier))),
            }
        }
        done
    }

    async fn attempt(
        &self,
        tenant: &Arc<TenantState>,
        step: &Step,
        packed: Option<Result<String, String>>,
        in_use: &Result<HashSet<Key>, cluster::Error>,
    ) -> Result<bool, Refusal> {
        match &step.action {
            Action::Create(object) => self.writer.create(&object.key, object.json().to_owned()).await.map_err(refusal),
            Action::Pack(object, _) => {
                let (_permit, packed) = match packed {
                    Some(packed) => (None, Some(packed)),
                    None => (
                        self.large_archives.acquire().await.ok(),
                        pack_in_background(tenant, vec![step.clone()]).await.remove(&object.key),
                    ),
                };
                if !self.leadership.leads() {
                    return Ok(false);
                }
                let body = packed.unwrap_or_else(|| Err("the program is stopping".to_owned()));
                let body =
                    body.map_err(|cause| (RejectionKind::Passing, format!("cannot pack the archive: {cause}")))?;
                self.writer.create(&object.key, body).await.map_err(refusal)
            }
            Action::Update(object, live) => self.writer.update(object, live).await.map_err(refusal),
            Action::Delete(live) => {
                if live.key.kind == Kind::Function
                    && in_use.as_ref().map_err(|error| refusal(error.clone()))?.contains(&live.key)
                {
                    return Err((RejectionKind::Passing, "a trigger still points at it".to_owned()));
                }
                self.writer.delete(live).await.map_err(refusal)?;
                // An edited Package may name archives that are not its own.
                if step.purpose == Purpose::Prune {
                    self.archives.discard(live);
                }
                Ok(true)
            }
        }
    }

    /// The Functions that triggers point at, wherever `steps` would delete one.
    async fn still_in_use(&self, steps: &[Step]) -> Result<HashSet<Key>, cluster::Error> {
        let doomed = steps.iter().filter(|step| matches!(step.action, Action::Delete(_))).map(|step| step.action.key());
        let namespaces: BTreeSet<_> =
            doomed.filter(|key| key.kind == Kind::Function).filter_map(|key| key.namespace.clone()).collect();
        let mut in_use = HashSet::new();
        for namespace in namespaces {
            in_use.extend(
                self.writer
                    .functions_in_use(&namespace)
                    .await?
                    .iter()
                    .map(|name| Key::new(Kind::Function, &namespace, name)),
            );
        }
        Ok(in_use)
    }
}

/// Deletes archives from Fission's storage service.
#[derive(Clone)]
pub(super) struct ArchiveCleaner {
    pub supervisor: Supervisor,
    pub api: Api,
    pub capabilities: Latest<Capabilities>,
}

impl ArchiveCleaner {
    /// Deletes the stored archives of a Package that has been deleted, in the background.
    pub fn discard(&self, package: &Observed) {
        let Some(namespace) = package.key.namespace.as_ref().filter(|_| !package.is_pin()) else { return };
        let is_as_written = package.has_own_archive();
        for url in package.archive_urls().iter().filter(|_| is_as_written) {
            let url = url.clone();
            let services = fission::Services { api: self.api.clone(), capabilities: self.capabilities.get() };
            let namespace = namespace.clone();
            drop(self.supervisor.finishing("delete an archive", async move {
                if let Err(error) = fission::delete_archive(&services, &namespace, &url).await {
                    tracing::warn!(error = causes(&error), url, "cannot delete an archive");
                }
            }));
        }
    }
}

fn reject(step: &Step, (kind, message): Refusal, earlier: Option<Rejection>) -> Rejection {
    let fingerprint = step.action.object().map(|object| object.fingerprint);
    let attempts = earlier.filter(|earlier| earlier.fingerprint == fingerprint).map_or(0, |earlier| earlier.attempts);
    let first_pause = Duration::from_secs(if kind == RejectionKind::Passing { 1 } else { 5 });
    let pauses = ExponentialBuilder::new().with_min_delay(first_pause).with_max_delay(LONGEST_PAUSE);
    let pause = pauses.with_max_times(16).build().nth(attempts as usize).unwrap_or(LONGEST_PAUSE);
    let message = one_line(&message, 400);
    if kind != RejectionKind::Taken {
        tracing::warn!(object = %step.action.key(), error = message, "a write did not go through; next try in {pause:.0?}");
    }
    Rejection { fingerprint, kind, message, attempts: attempts + 1, retry_at: Timestamp::now() + pause }
}
