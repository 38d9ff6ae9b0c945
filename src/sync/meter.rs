//! Reads the routers' counters, adds what is new to the usage, and runs the clock by which functions go stale.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::{broadcast, watch};

use super::{latest::Latest, leadership::Leadership, queue::Queue, reports::Reports};
use crate::{
    cluster::Writer,
    fission::{self, RouterPods, Scrape, Scraper},
    store::{self, MeterState, MeterUpdate, Store},
    usage::{Callee, Counters, ReleaseId},
};
use model::{names::TargetId, platform::Platform, read::Read, text::causes};
use planner::{
    Activity, Event, Happening, Rule,
    capabilities::Capabilities,
    render::{Kind, labels::Part},
};

/// If two readings are further apart than the interval plus this, the time between them counts as not watched.
const LATENESS: Duration = Duration::from_secs(30);
/// How soon a process that has taken the Lease starts to read.
const STANDBY_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Meter {
    pub writer: Writer,
    pub store: Store,
    pub leadership: Leadership,
    pub platform: Latest<Platform>,
    pub capabilities: Latest<Capabilities>,
    pub activity: Latest<Activity>,
    pub queue: Arc<Queue>,
    pub reports: Arc<Reports>,
}

/// What is carried from one reading of the counters to the next.
struct Readings<'a> {
    meter: &'a Meter,
    scraper: Scraper,
    /// Outlives each Function by one whole reading, since its last calls show only then.
    callees: HashMap<ReleaseId, Callee>,
    /// `None` whenever the database may hold something else.
    state: Option<MeterState>,
}

impl Meter {
    pub async fn run(self, events: broadcast::Receiver<Event>) {
        let (routers, seen) = watch::channel(Read::Unknown("the router's pods have not been listed yet".to_owned()));
        let scraper = Scraper::new(self.writer.api.express());
        let readings = Readings { callees: self.callees(), meter: &self, scraper, state: None };
        let follow_routers = async {
            let mut capabilities = self.capabilities.subscribe();
            loop {
                let namespace = self.capabilities.get().namespace.clone();
                tokio::select! {
                    () = fission::watch_routers(&self.writer.api, &namespace, &routers) => {}
                    _ = capabilities.wait_for(|now| now.namespace != namespace) => {}
                }
            }
        };
        tokio::join!(follow_routers, readings.run(seen, events));
    }

    fn callees(&self) -> HashMap<ReleaseId, Callee> {
        let inventory = self.writer.cache.inventory();
        let functions = inventory.all().filter(|live| live.key.kind == Kind::Function && live.is_ours);
        let callees = functions.filter_map(|live| {
            let owner = live.owner.as_ref()?;
            let Part::Target(target_id) = owner.part else { return None };
            let release =
                ReleaseId { namespace: live.key.namespace.as_ref()?.to_string(), name: live.key.name.to_string() };
            Some((release, Callee { tenant: owner.tenant.clone(), target_id, function: live.function.clone()? }))
        });
        callees.collect()
    }

    /// Stores `activity`, and reconciles the tenants whose expiries it can change.
    fn publish(&self, activity: Activity) {
        let before = self.activity.replace(activity);
        let now = self.activity.get();
        let has_changed = before.read_at.cause() != now.read_at.cause();
        match now.read_at.cause() {
            Some(cause) if has_changed && self.capabilities.get().running.is_some() => {
                tracing::warn!(cause, "cannot read the call counters; idle clocks stand still")
            }
            None if has_changed => tracing::info!("reading the call counters"),
            _ => {}
        }
        for report in self.reports.all() {
            let tenant = &report.target.tenant;
            let mut idling = report.states.iter().filter_map(|(name, status)| Some((name, status.expiry?)));
            if idling.any(|(name, expiry)| {
                let was_called = before.last_call(tenant, name) != now.last_call(tenant, name);
                let is_pressing = expiry.is_near && now.read_at.complete().is_some();
                has_changed || is_pressing || (was_called && matches!(expiry.rule, Rule::Unused(_)))
            }) {
                self.queue.add(tenant);
            }
        }
    }
}

impl Readings<'_> {
    async fn run(mut self, mut routers: watch::Receiver<Read<RouterPods>>, mut events: broadcast::Receiver<Event>) {
        let meter = self.meter;
        let mut platforms = meter.platform.subscribe();
        loop {
            let leads = meter.leadership.leads();
            let pods = routers.borrow_and_update().clone();
            let activity = if leads { self.read(&pods).await } else { self.follow_leader().await };
            meter.publish(activity.unwrap_or_else(|error| Activity {
                read_at: Read::Unknown(causes(&error)),
                ..Activity::clone(&meter.activity.get())
            }));
            let mut next = std::pin::pin!(tokio::time::sleep(meter.platform.get().scrape.duration()));
            while leads == meter.leadership.leads() {
                tokio::select! {
                    () = &mut next => break,
                    _ = routers.changed() => break,
                    _ = platforms.changed() => break,
                    Ok(event) = events.recv() => self.note_release(event),
                    () = tokio::time::sleep(STANDBY_CHECK), if !leads => {}
                }
            }
        }
    }

    /// Remembers whose a release is, since it can come and go between two readings.
    fn note_release(&mut self, Event { tenant, target_id, what, .. }: Event) {
        if let (Happening::Deployed { version, .. }, Some(known)) =
            (what, self.meter.platform.get().tenants.get(&tenant))
        {
            let namespace = known.target(target_id).namespace.to_string();
            let name = version.release.name.to_string();
            self.callees.insert(
                ReleaseId { namespace, name },
                Callee { tenant, target_id, function: version.function.clone() },
            );
        }
    }

    fn is_recent(&self, reading: Timestamp, now: Timestamp) -> bool {
        let longest = self.meter.platform.get().scrape.duration() + LATENESS;
        Duration::try_from(now.duration_since(reading)).is_ok_and(|gap| gap <= longest)
    }

    async fn follow_leader(&mut self) -> Result<Activity, store::Error> {
        self.state = None;
        self.callees = self.meter.callees();
        let activity = self.meter.store.activity().await?;
        let latest = activity.watched.last().map(|stretch| stretch.end);
        let latest = latest.filter(|latest| self.is_recent(*latest, Timestamp::now()));
        let unknown = || Read::Unknown("no server that holds the Lease has read them lately".to_owned());
        Ok(Activity { read_at: latest.map_or_else(unknown, Read::Complete), ..activity })
    }

    async fn read(&mut self, pods: &Read<RouterPods>) -> Result<Activity, store::Error> {
        let store = &self.meter.store;
        let present = self.meter.callees();
        self.callees.extend(present.clone());
        let (mut state, mut activity) = match self.state.take() {
            Some(state) => (state, Activity::clone(&self.meter.activity.get())),
            None => (store.meter(Timestamp::now()).await?, store.activity().await?),
        };
        let (began, pods) = match pods {
            Read::Complete(pods) => (Timestamp::now(), pods),
            Read::Unknown(cause) => {
                self.state = Some(state);
                return Ok(Activity { read_at: Read::Unknown(cause.clone()), ..activity });
            }
        };
        let Scrape { counters, gap } = self.scraper.scrape(pods).await;
        let mut update = MeterUpdate { at: Timestamp::now(), ..MeterUpdate::default() };
        // With no router in sight we may be looking in the wrong place, and one that came back would count twice.
        let gone = state.routers.extract_if(.., |pod, _| !pods.is_empty() && !pods.contains_key(pod));
        update.ended.extend(gone.map(|(pod, _)| pod));
        for (pod, counters) in counters {
            self.count(&mut state, &mut update, pod, counters);
        }

        // A router that has ended took its last calls with it, so the time since it was read was not watched.
        let last = activity.read_at.complete().copied().filter(|last| self.is_recent(*last, began));
        if let Some(last) = last.filter(|_| gap.is_none() && update.ended.is_empty()) {
            update.watched = Some(activity.watch(last..began));
        }
        if !update.moved.is_empty() || !update.ended.is_empty() || update.watched.is_some() {
            if !store.advance_meter(state.read_at, &update).await? {
                return Ok(Activity {
                    read_at: Read::Unknown("another server is reading them".to_owned()),
                    ..activity
                });
            }
            state.read_at = update.at;
        }
        for Callee { tenant, function, .. } in
            update.calls.into_keys().filter(|callee| callee.target_id == TargetId::PRODUCTION)
        {
            activity.last_calls.entry(tenant).or_default().insert(function, update.at);
        }
        if gap.is_none() {
            self.callees = present;
        }
        self.state = Some(state);
        Ok(Activity { read_at: gap.map_or(Read::Complete(began), Read::Unknown), ..activity })
    }

    /// Adds the growth of one router's counters to `update`, and stores them in `state`.
    fn count(&self, state: &mut MeterState, update: &mut MeterUpdate, pod: String, counters: Counters) {
        let mut earlier = state.routers.remove(&pod);
        // What a router counted before metering began belongs to days that are not known.
        let is_baseline = earlier.is_none() && counters.started < state.since;
        if earlier.take_if(|earlier| !counters.continues(earlier)).is_some() {
            update.ended.push(pod.clone());
        }
        let mut moved = Counters { started: counters.started, counts: HashMap::new() };
        for (release, growth) in counters.since(earlier.as_ref()) {
            moved.counts.insert(release.clone(), counters.counts[release]);
            if let Some(callee) = self.callees.get(release).filter(|_| !is_baseline) {
                *update.calls.entry(callee.clone()).or_default() += growth;
            }
        }
        if earlier.is_none_or(|earlier| earlier != counters) {
            update.moved.insert(pod.clone(), moved);
        }
        state.routers.insert(pod, counters);
    }
}
