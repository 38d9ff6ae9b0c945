//! Reads the routers' counters, adds what is new to the usage, and runs the clock by which functions go stale.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::watch;

use super::Engine;
use crate::{
    fission::{self, RouterPods, Scrape, Scraper},
    store::{self, MeterState, MeterUpdate},
    usage::{Callee, Counters, ReleaseId},
};
use model::{names::TargetId, read::Read, text::causes};
use planner::{
    Activity, Event, Happening, Rule,
    render::{Kind, labels::Part},
};

/// Readings further apart than the interval and this are not taken to have seen all that lay between them.
const LATENESS: Duration = Duration::from_secs(30);
/// How soon a process that has taken the Lease starts to read.
const STANDBY_CHECK: Duration = Duration::from_secs(1);

struct Meter {
    engine: Arc<Engine>,
    scraper: Scraper,
    /// Outlives each Function by one whole reading, since its last calls show only then.
    callees: HashMap<ReleaseId, Callee>,
    /// `None` whenever the database may hold something else.
    state: Option<MeterState>,
}

impl Engine {
    pub(super) async fn keep_metering(self: Arc<Self>) {
        let (routers, seen) = watch::channel(Read::Unknown("the router's pods have not been listed yet".to_owned()));
        let scraper = Scraper::new(self.writer.api.express());
        let meter = Meter { callees: self.callees(), engine: self.clone(), scraper, state: None };
        let follow_routers = async {
            let mut capabilities = self.capabilities.subscribe();
            loop {
                let namespace = self.capabilities().namespace.clone();
                tokio::select! {
                    () = fission::watch_routers(&self.writer.api, &namespace, &routers) => {}
                    _ = capabilities.wait_for(|now| now.namespace != namespace) => {}
                }
            }
        };
        tokio::join!(follow_routers, meter.run(seen));
    }

    pub fn activity(&self) -> Arc<Activity> {
        self.activity.read().clone()
    }

    fn callees(&self) -> HashMap<ReleaseId, Callee> {
        let cache = self.writer.cache.read();
        let functions = cache.inventory.all().filter(|live| live.key.kind == Kind::Function && live.is_ours);
        let callees = functions.filter_map(|live| {
            let owner = live.owner.as_ref()?;
            let Part::Target(target_id) = owner.part else { return None };
            let release =
                ReleaseId { namespace: live.key.namespace.as_ref()?.to_string(), name: live.key.name.to_string() };
            Some((release, Callee { tenant: owner.tenant.clone(), target_id, function: live.function.clone()? }))
        });
        callees.collect()
    }

    /// Wakes the tenants for which the new `activity` can change what is done or shown.
    fn adopt_activity(&self, activity: Activity) {
        let (before, now) = (self.activity(), Arc::new(activity));
        *self.activity.write() = now.clone();
        let has_turned = before.read_at.cause() != now.read_at.cause();
        match now.read_at.cause() {
            Some(cause) if has_turned && self.capabilities().running.is_some() => {
                tracing::warn!(cause, "cannot read the call counters; idle clocks stand still")
            }
            None if has_turned => tracing::info!("reading the call counters"),
            _ => {}
        }
        for ((tenant, _), report) in self.reports.read().iter() {
            let mut idling = report.states.iter().filter_map(|(name, status)| Some((name, status.expiry?)));
            if idling.any(|(name, expiry)| {
                let was_called = before.last_call(tenant, name) != now.last_call(tenant, name);
                let is_pressing = expiry.is_near && now.read_at.complete().is_some();
                has_turned || is_pressing || (was_called && matches!(expiry.rule, Rule::Unused(_)))
            }) {
                self.wake(tenant);
            }
        }
    }
}

impl Meter {
    async fn run(mut self, mut routers: watch::Receiver<Read<RouterPods>>) {
        let engine = self.engine.clone();
        let (mut events, mut platforms) = (engine.history.subscribe(), engine.platform.subscribe());
        loop {
            let (leads, pods) = (engine.leads(), routers.borrow_and_update().clone());
            let activity = if leads { self.read(&pods).await } else { self.follow_leader().await };
            engine.adopt_activity(activity.unwrap_or_else(|error| Activity {
                read_at: Read::Unknown(causes(&error)),
                ..Activity::clone(&engine.activity())
            }));
            let mut next = std::pin::pin!(tokio::time::sleep(engine.platform().scrape.duration()));
            while leads == engine.leads() {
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

    /// A release can come and go between two readings.
    fn note_release(&mut self, Event { tenant, target_id, what, .. }: Event) {
        if let (Happening::Deployed { version, .. }, Some(known)) = (what, self.engine.platform().tenants.get(&tenant))
        {
            let (namespace, name) = (known.target(target_id).namespace.to_string(), version.release.name.to_string());
            self.callees.insert(
                ReleaseId { namespace, name },
                Callee { tenant, target_id, function: version.function.clone() },
            );
        }
    }

    fn is_recent(&self, source_state: Timestamp, now: Timestamp) -> bool {
        let longest = self.engine.platform().scrape.duration() + LATENESS;
        Duration::try_from(now.duration_since(source_state)).is_ok_and(|gap| gap <= longest)
    }

    async fn follow_leader(&mut self) -> Result<Activity, store::Error> {
        (self.state, self.callees) = (None, self.engine.callees());
        let activity = self.engine.history.store.activity().await?;
        let latest = activity.watched.last().map(|stretch| stretch.end);
        let latest = latest.filter(|latest| self.is_recent(*latest, Timestamp::now()));
        let unknown = || Read::Unknown("no server that holds the Lease has read them lately".to_owned());
        Ok(Activity { read_at: latest.map_or_else(unknown, Read::Complete), ..activity })
    }

    async fn read(&mut self, pods: &Read<RouterPods>) -> Result<Activity, store::Error> {
        let (store, present) = (self.engine.history.store.clone(), self.engine.callees());
        self.callees.extend(present.clone());
        let (mut state, mut activity) = match self.state.take() {
            Some(state) => (state, Activity::clone(&self.engine.activity())),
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
        counters.into_iter().for_each(|(pod, counters)| self.count(&mut state, &mut update, pod, counters));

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

    /// Adds one router's news to `update`, and moves `state` up to it.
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
