//! Adds what is new in the routers' counters to the usage and to each function's vitals, and runs the clock by which
//! functions go stale.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::broadcast;

use super::{
    history::History,
    latest::Latest,
    leadership::Leadership,
    monitor::{Monitor, Reading},
    queue::Queue,
    reports::Reports,
};
use crate::{
    cluster::Writer,
    fission::Scrape,
    store::{self, MeterState, MeterUpdate, Store},
    usage::{Callee, Counters, ReleaseId},
    vitals::{AllVitals, Vitals},
};
use model::{names::TargetId, platform::Platform, read::Read, text::causes};
use planner::{Activity, Calls, Event, Happening, Rule, capabilities::Capabilities};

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
    pub vitals: Latest<AllVitals>,
    pub monitor: Arc<Monitor>,
    pub history: Arc<History>,
    pub queue: Arc<Queue>,
    pub reports: Arc<Reports>,
}

/// What is carried from one reading of the counters to the next.
struct Readings<'a> {
    meter: &'a Meter,
    /// Outlives each Function by one whole reading, since its last calls show only then.
    callees: HashMap<ReleaseId, Callee>,
    /// `None` whenever the database may hold something else.
    state: Option<MeterState>,
    /// The time of the newest vitals that have been read from the database.
    vitals_loaded: Timestamp,
}

impl Meter {
    pub async fn run(self, events: broadcast::Receiver<Event>) {
        let callees = self.callees();
        Readings { meter: &self, callees, state: None, vitals_loaded: Timestamp::UNIX_EPOCH }.run(events).await;
    }

    fn callees(&self) -> HashMap<ReleaseId, Callee> {
        let inventory = self.writer.cache.inventory();
        inventory.all().filter_map(|live| Callee::of(live).map(|callee| (ReleaseId::of(&live.key), callee))).collect()
    }

    /// Stores the vitals that have `changed`, and reconciles the tenants whose reports that changes.
    fn publish_vitals(&self, changed: impl IntoIterator<Item = (Callee, Vitals)>) {
        let (mut all, platform) = (AllVitals::clone(&self.vitals.get()), self.platform.get());
        let mut outdated = Vec::new();
        for (callee, vitals) in changed {
            if all.get(&callee).and_then(Vitals::degraded_release) != vitals.degraded_release() {
                outdated.push(callee.tenant.clone());
            }
            all.insert(callee, vitals);
        }
        all.retain_tenants(|tenant| platform.tenants.contains_key(tenant));
        self.vitals.replace(all);
        self.queue.add_all(&outdated);
    }

    /// Adds one release's new calls to `update`, and returns the event of any change of health in production.
    fn add_calls(&self, update: &mut MeterUpdate, callee: &Callee, release: &ReleaseId, calls: Calls) -> Option<Event> {
        *update.calls.entry(callee.clone()).or_default() += calls;
        let known = || self.vitals.get().get(callee).cloned().unwrap_or_default();
        let vitals = update.vitals.entry(callee.clone()).or_insert_with(known);
        vitals.add(calls, update.at);
        let report = self.reports.get(&callee.tenant, callee.target_id)?;
        let serving = &report.status(&callee.function)?.serving()?.revision.release.name;
        let change = (serving.as_str() == release.name).then(|| vitals.judge(serving, &calls, update.at))??;
        let event = Event::new(&report.target, Some(&callee.function), change, &"health", update.at);
        callee.target_id.preview_id().is_none().then_some(event)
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
    async fn run(mut self, mut events: broadcast::Receiver<Event>) {
        let meter = self.meter;
        let (mut platforms, mut routers) = (meter.platform.subscribe(), meter.monitor.routers());
        loop {
            let leads = meter.leadership.leads();
            routers.mark_unchanged();
            let activity = if leads { self.read().await } else { self.follow_leader().await };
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

    /// Takes in the vitals that another process has stored.
    async fn load_vitals(&mut self) -> Result<(), store::Error> {
        let stored = self.meter.store.vitals(self.vitals_loaded).await?;
        self.vitals_loaded = stored.iter().map(|(_, at, _)| *at).max().unwrap_or(self.vitals_loaded);
        self.meter.publish_vitals(stored.into_iter().map(|(callee, _, vitals)| (callee, vitals)));
        Ok(())
    }

    async fn follow_leader(&mut self) -> Result<Activity, store::Error> {
        self.state = None;
        self.callees = self.meter.callees();
        self.load_vitals().await?;
        let activity = self.meter.store.activity().await?;
        let latest = activity.watched.last().map(|stretch| stretch.end);
        let latest = latest.filter(|latest| self.is_recent(*latest, Timestamp::now()));
        let unknown = || Read::Unknown("no server that holds the Lease has read them lately".to_owned());
        Ok(Activity { read_at: latest.map_or_else(unknown, Read::Complete), ..activity })
    }

    async fn read(&mut self) -> Result<Activity, store::Error> {
        let meter = self.meter;
        let store = &meter.store;
        // The trials and the error collector need this reading even while the database is away.
        let Reading { began, pods, scrape: Scrape { counters, gap, .. } } = meter.monitor.read().await;
        let present = self.meter.callees();
        self.callees.extend(present.clone());
        let (mut state, mut activity) = match self.state.take() {
            Some(state) => (state, Activity::clone(&self.meter.activity.get())),
            None => {
                self.load_vitals().await?;
                (store.meter(began).await?, store.activity().await?)
            }
        };
        let pods = match pods {
            Read::Complete(pods) => pods,
            Read::Unknown(cause) => {
                self.state = Some(state);
                return Ok(Activity { read_at: Read::Unknown(cause), ..activity });
            }
        };
        let mut update = MeterUpdate { at: Timestamp::now(), ..MeterUpdate::default() };
        // With no router in sight we may be looking in the wrong place, and one that came back would count twice.
        let gone = state.routers.extract_if(.., |pod, _| !pods.is_empty() && !pods.contains_key(pod));
        update.ended.extend(gone.map(|(pod, _)| pod));
        let mut growth = HashMap::new();
        for (pod, counters) in counters {
            count(&mut state, &mut update, &mut growth, pod, &counters);
        }
        if growth.values().any(|calls| calls.unrouted > 0) {
            for call in store.check_calls().await? {
                if let Some(calls) = growth.get_mut(&call.release).filter(|calls| calls.unrouted > 0) {
                    *calls = *calls - call.calls;
                    update.left_out.push(call);
                }
            }
        }
        let mut events = Vec::new();
        for (release, calls) in growth.into_iter().filter(|(_, calls)| calls.total > 0) {
            let Some(callee) = self.callees.get(&release) else { continue };
            events.extend(meter.add_calls(&mut update, callee, &release, calls));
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
        meter.publish_vitals(update.vitals);
        for event in events {
            meter.history.emit(&event.tenant.clone(), vec![event]).await;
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
}

/// Adds what is new in one router's counters to `growth`, and stores them in `state` and `update`.
fn count(
    state: &mut MeterState,
    update: &mut MeterUpdate,
    growth: &mut HashMap<ReleaseId, Calls>,
    pod: String,
    counters: &Counters,
) {
    let mut earlier = state.routers.remove(&pod);
    // What a router counted before metering began belongs to days that are not known.
    let is_baseline = earlier.is_none() && counters.started < state.since;
    if earlier.take_if(|earlier| !counters.continues(earlier)).is_some() {
        update.ended.push(pod.clone());
    }
    let mut moved = Counters { started: counters.started, counts: HashMap::new() };
    for (release, calls) in counters.since(earlier.as_ref()) {
        moved.counts.insert(release.clone(), counters.counts[release]);
        if !is_baseline {
            *growth.entry(release.clone()).or_default() += calls;
        }
    }
    if earlier.is_none_or(|earlier| earlier != *counters) {
        update.moved.insert(pod.clone(), moved);
    }
    state.routers.insert(pod, counters.clone());
}
