//! Reads the routers' counters for everyone who needs them, and remembers how each release has answered lately.
//!
//! It reads only when asked, and those who ask at about the same time share one reading.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, broadcast, watch},
    time::Instant,
};

use super::latest::Latest;
use crate::{
    cluster::Api,
    fission::{self, RouterPods, Scrape, Scraper},
    usage::{Counters, ReleaseId},
};
use model::read::Read;
use planner::{Calls, Recent, capabilities::Capabilities};

const NOT_LISTED: &str = "the router's pods have not been listed yet";
const WAIT_FOR_LISTING: Duration = Duration::from_secs(5);
/// A reading is reused for at least this many times as long as it took, which bounds the load on large routers.
const REST_FACTOR: u32 = 4;
/// A release that no router counts any more is forgotten this long after its last call.
const MEMORY: SignedDuration = SignedDuration::from_hours(24);

pub(super) struct Monitor {
    api: Api,
    capabilities: Latest<Capabilities>,
    routers: watch::Sender<Read<RouterPods>>,
    is_wanted: Notify,
    reader: tokio::sync::Mutex<Reader>,
    tallies: Mutex<Tallies>,
    failures: broadcast::Sender<Arc<[NewFailures]>>,
}

/// Every router, read once.
pub(super) struct Reading {
    pub began: Timestamp,
    pub pods: Read<RouterPods>,
    pub scrape: Scrape,
}

/// Calls of one release that a reading has found, some of which failed.
#[derive(Clone)]
pub(super) struct NewFailures {
    pub release: ReleaseId,
    pub calls: Calls,
    /// When the reading before began.
    pub since: Timestamp,
}

struct Reader {
    scraper: Scraper,
    /// When the last reading began, and how long its slowest answer took.
    last: Option<(Instant, Duration)>,
}

#[derive(Default)]
struct Tallies {
    read_at: Option<Timestamp>,
    /// Each router's last counters, by its pod's UID.
    routers: BTreeMap<String, Arc<Counters>>,
    releases: HashMap<ReleaseId, Tally>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    /// All that the routers have been seen to count, through their restarts.
    pub total: Calls,
    pub recent: Recent,
    last_call: Timestamp,
}

impl Monitor {
    pub fn new(api: Api, capabilities: Latest<Capabilities>) -> Self {
        Self {
            reader: tokio::sync::Mutex::new(Reader { scraper: Scraper::new(api.express()), last: None }),
            routers: watch::Sender::new(Read::Unknown(NOT_LISTED.to_owned())),
            is_wanted: Notify::new(),
            tallies: Mutex::default(),
            failures: broadcast::Sender::new(256),
            api,
            capabilities,
        }
    }

    /// Follows the router's pods, from the first time that they are needed.
    pub async fn run(self: Arc<Self>) {
        self.is_wanted.notified().await;
        let mut capabilities = self.capabilities.subscribe();
        loop {
            let namespace = self.capabilities.get().namespace.clone();
            tokio::select! {
                () = fission::watch_routers(&self.api, &namespace, &self.routers) => {}
                _ = capabilities.wait_for(|now| now.namespace != namespace) => {}
            }
        }
    }

    pub fn routers(&self) -> watch::Receiver<Read<RouterPods>> {
        self.routers.subscribe()
    }

    /// Receives the failed calls that each reading finds.
    pub fn failures(&self) -> broadcast::Receiver<Arc<[NewFailures]>> {
        self.failures.subscribe()
    }

    pub fn tally(&self, release: &ReleaseId) -> Tally {
        self.tallies.lock().releases.get(release).copied().unwrap_or_default()
    }

    pub fn has_read_since(&self, time: Timestamp) -> bool {
        self.tallies.lock().read_at.is_some_and(|at| at >= time)
    }

    /// Whether the routers have been read, and `release` had no call then.
    pub fn is_new(&self, release: &ReleaseId) -> bool {
        let tallies = self.tallies.lock();
        tallies.read_at.is_some() && !tallies.releases.contains_key(release)
    }

    /// Brings the tallies up to date, unless the last reading is younger than `max_age`.
    pub async fn refresh(&self, max_age: Duration) {
        let mut reader = self.reader.lock().await;
        if reader.last.is_none_or(|(began, took)| began.elapsed() >= max_age.max(took * REST_FACTOR)) {
            self.read_with(&mut reader).await;
        }
    }

    pub async fn read(&self) -> Reading {
        self.read_with(&mut *self.reader.lock().await).await
    }

    async fn read_with(&self, reader: &mut Reader) -> Reading {
        self.is_wanted.notify_one();
        let mut routers = self.routers();
        drop(tokio::time::timeout(WAIT_FOR_LISTING, routers.wait_for(|pods| pods.cause() != Some(NOT_LISTED))).await);
        let (pods, began, clock) = (routers.borrow().clone(), Timestamp::now(), Instant::now());
        let scrape = match pods.complete() {
            Some(pods) => reader.scraper.scrape(pods).await,
            None => Scrape::default(),
        };
        reader.last = Some((clock, scrape.took));
        let reading = Reading { began, pods, scrape };
        let failures = self.tallies.lock().add(&reading);
        if !failures.is_empty() {
            drop(self.failures.send(failures.into()));
        }
        reading
    }
}

impl Tallies {
    fn add(&mut self, Reading { began, pods, scrape }: &Reading) -> Vec<NewFailures> {
        let Some(pods) = pods.complete().filter(|_| !scrape.counters.is_empty()) else { return Vec::new() };
        let mut growth = HashMap::<_, Calls>::new();
        for (pod, counters) in &scrape.counters {
            let earlier = self.routers.insert(pod.clone(), counters.clone()).filter(|it| counters.continues(it));
            for (release, calls) in counters.since(earlier.as_deref()) {
                *growth.entry(release.clone()).or_default() += calls;
            }
        }
        self.routers.retain(|pod, _| pods.contains_key(pod));
        for (release, calls) in &growth {
            let tally = self.releases.entry(release.clone()).or_default();
            tally.total += *calls;
            tally.recent.add(*calls);
            tally.last_call = *began;
        }
        let is_counted = |release: &ReleaseId| self.routers.values().any(|it| it.counts.contains_key(release));
        self.releases.retain(|release, tally| began.duration_since(tally.last_call) < MEMORY || is_counted(release));
        // The first reading has all of a router's past, whose failures are no news.
        let Some(since) = self.read_at.replace(*began) else { return Vec::new() };
        let failing = growth.into_iter().filter(|(_, calls)| calls.failures() > 0);
        failing.map(|(release, calls)| NewFailures { release, calls, since }).collect()
    }
}
