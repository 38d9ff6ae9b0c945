//! Bringing a release up beside the one that serves, and keeping it up.

use std::sync::Arc;

use super::{
    Action, Build, Cause, CauseKind, Job, JobKey, Observed, Planner, Purpose, Served, State, Stop, Wait,
    budget::take,
    diagnose,
    ensure::{Behalf, worst},
};
use crate::render::{DesiredObject, Key, Kind, Rendered, archive::LITERAL_BYTES};
use model::{
    names::FunctionName,
    release::{Package, Revision},
    source::{Data, DataKind},
    values::Span,
};

const BUILD_DEADLINE: Span = Span::seconds(900);
/// Pushes come in runs, so a builder stays this long after a build has begun.
const BUILDER_LINGERS: Span = Span::seconds(600);

impl<'a> Planner<'a> {
    pub(super) fn live_function(&self, version: &Revision) -> Option<&'a Arc<Observed>> {
        self.observed.inventory.get(&self.observed.renderer.key(Kind::Function, &version.release.name))
    }

    pub(super) fn is_being_made(&self, package: &Package) -> bool {
        let key = self.observed.renderer.key(Kind::Package, &package.name);
        match self.observed.inventory.get(&key) {
            Some(live) => package.build.is_some() && *live.build() == Build::Pending,
            None => self.observed.jobs.contains_key(&JobKey::Upload(key)),
        }
    }

    pub(super) fn has_begun(&self, version: &Revision) -> bool {
        self.live_function(version).is_some() || version.package().is_some_and(|package| self.is_being_made(package))
    }

    /// Keeps whatever there is of a version from being pruned.
    pub(super) fn want_version(&mut self, version: &Revision) {
        let renderer = self.observed.renderer;
        let rendered = renderer.version(version);
        for object in
            rendered.environment.iter().chain([&rendered.function]).chain(&rendered.guards).chain(&rendered.triggers)
        {
            self.want(&object.key);
        }
        let package = rendered.package.as_ref().and_then(|package| self.want_package(&package.key));
        if let Some(builder) = rendered.builder.as_ref().filter(|_| package.is_none_or(|live| self.needs_builder(live)))
        {
            self.want(&builder.key);
        }
        self.want_data(version);
    }

    pub(super) fn want_data(&mut self, version: &Revision) {
        let secrets = version.secrets().map(|name| (DataKind::Secret, name));
        for (kind, name) in secrets.chain(version.configs().map(|name| (DataKind::Config, name))) {
            self.want(&self.observed.renderer.data_key(kind, name));
        }
    }

    pub(super) fn want_package(&mut self, key: &Key) -> Option<&'a Arc<Observed>> {
        let live = self.want(key)?;
        drop(self.pin_archives(live));
        // A build that began before the platform changed finishes in the builder that it began in.
        if let Some(builder) = live.pending_builder() {
            self.want(&builder);
        }
        Some(live)
    }

    fn needs_builder(&mut self, package: &Observed) -> bool {
        *package.build() == Build::Pending || self.is_before(BUILDER_LINGERS.after(package.created))
    }

    /// Gets a candidate as far as running, with no trigger pointing at it.
    pub(super) fn start(
        &mut self,
        name: &FunctionName,
        version: &Arc<Revision>,
        data: &[Arc<Data>],
        is_checked: bool,
        serving: Option<&Served>,
    ) -> Result<(), Stop> {
        let behalf = Behalf { purpose: Purpose::Deploy, function: Some(name) };
        let rendered = self.observed.renderer.version(version);
        self.clear_routes(&rendered)?;
        // The release that serves reads the same secrets and configs, so they change only for one that has been built.
        if let Some((package, object)) = version.package().zip(rendered.package.as_ref()).filter(|_| !data.is_empty()) {
            self.package(package, object, rendered.builder.as_ref(), behalf)?;
        }
        self.provide_data(data, behalf)?;
        let function = self.provide(version, &rendered, behalf)?;
        // Only a release that has started gets triggers, so one of them is as good as a record.
        let inventory = self.observed.inventory;
        let has_trigger = |it: &DesiredObject| inventory.get(&it.key).is_some_and(|live| live.matches(it.fingerprint));
        let was_started = serving.is_none_or(|served| served.checked) && rendered.triggers.iter().any(has_trigger);
        if is_checked || was_started || !self.is_running() {
            return Ok(());
        }
        self.job(Job::Start(function.clone(), version.clone()), Wait::Start)
    }

    /// Puts back whatever has drifted from the version that serves.
    pub(super) fn maintain(&mut self, name: &FunctionName, served: &Served) -> Result<State, Stop> {
        let version = &served.version;
        let behalf = Behalf { purpose: Purpose::Repair, function: Some(name) };
        let rendered = self.observed.renderer.version(version);
        self.want_data(version);
        let is_there = |object: &DesiredObject| self.observed.inventory.get(&object.key).is_some();
        let outcome = match &self.gate {
            // Nothing is recreated outside its guardrails, but a wait for Fission need not hold up a repair.
            Err(stop)
                if !self.has_namespace()
                    || !(matches!(stop, Stop::Wait(Wait::Onboarding)) || is_there(&rendered.function)) =>
            {
                Err(stop.clone())
            }
            _ => self.provide(version, &rendered, behalf).and_then(|_| self.point(&rendered, &served.commit, behalf)),
        };
        if outcome.is_err() {
            self.want_version(version);
        }
        outcome.map(|()| if served.checked && self.is_running() { State::Live } else { State::Applied })
    }

    pub(super) fn provide_data(&mut self, data: &[Arc<Data>], behalf: Behalf<'_>) -> Result<(), Stop> {
        if data.is_empty() || !self.has_namespace() {
            return Ok(());
        }
        worst(data.iter().map(|data| self.ensure_or_take_over(&self.observed.renderer.data(data), behalf)))
    }

    /// The Package, Environment and Function.
    fn provide(
        &mut self,
        version: &Revision,
        rendered: &Rendered,
        behalf: Behalf<'_>,
    ) -> Result<&'a Arc<Observed>, Stop> {
        let environment = rendered.environment.iter().try_for_each(|object| self.ensure(object, behalf).map(drop));
        let package = match version.package().zip(rendered.package.as_ref()) {
            Some((package, object)) => self.package(package, object, rendered.builder.as_ref(), behalf),
            None => Ok(()),
        };
        let parts = worst([environment, package]);
        // Fission acts on a Function at once, and fails it if its parts are not ready.
        if self.is_running() || matches!(parts, Err(Stop::Fail(_))) {
            parts.clone()?;
        }
        if behalf.purpose == Purpose::Deploy && self.live_function(version).is_none() {
            take(&mut self.budget.starts)?;
        }
        let function = self.ensure(&rendered.function, behalf)?;
        parts.map(|()| function)
    }

    fn package(
        &mut self,
        package: &Arc<Package>,
        object: &DesiredObject,
        builder: Option<&DesiredObject>,
        behalf: Behalf<'_>,
    ) -> Result<(), Stop> {
        if self.observed.inventory.get(&object.key).is_none() {
            return Err(self.make_package(package, object, builder, behalf));
        }
        let live = self.ensure(object, behalf)?;
        let pinned = self.pin_archives(live);
        if let Some(builder) = builder.filter(|_| self.needs_builder(live)) {
            match live.build() {
                Build::Pending => drop(self.ensure(builder, behalf)?),
                _ => drop(self.want(&builder.key)),
            }
        }
        match live.build() {
            _ if !self.is_running() => Ok(()),
            Build::Ready => pinned,
            Build::Failed { log } => Err(Stop::Fail(diagnose::build(log, &package.recipe))),
            Build::Pending if builder.is_none() => Err(Stop::Wait(Wait::Onboarding)),
            Build::Pending if self.is_before(BUILD_DEADLINE.after(live.created)) => Err(Stop::Wait(Wait::Build)),
            // We were not there to see its time run out, so it may have waited for Fission to be installed.
            Build::Pending if self.now > BUILD_DEADLINE.after(BUILD_DEADLINE.after(live.created)) => {
                Err(Stop::fail(Cause::infrastructure("Fission has not built it yet")))
            }
            Build::Pending => {
                let message = format!("the build did not finish in {BUILD_DEADLINE}");
                Err(Stop::fail(Cause::new(CauseKind::Deadline, message, "make the build quicker, or `retry` it")))
            }
        }
    }

    fn make_package(
        &mut self,
        package: &Arc<Package>,
        object: &DesiredObject,
        builder: Option<&DesiredObject>,
        behalf: Behalf<'_>,
    ) -> Stop {
        let is_large = package.max_bytes > LITERAL_BYTES;
        if let Some(builder) = builder {
            // Fission fails a Package for good if it comes before its builder.
            let ready = self.ensure(builder, Behalf { purpose: Purpose::Deploy, ..behalf }).and_then(|live| match self
                .is_running()
            {
                true => self.job(Job::AwaitBuilder(live.clone()), Wait::Builder),
                false => Ok(()),
            });
            if let Err(stop) = ready {
                return stop;
            }
        }
        let is_admitted = self.is_being_made(package) || self.planned.contains(&object.key);
        if let Err(stop) =
            if (builder.is_some() || is_large) && !is_admitted { take(&mut self.budget.builds) } else { Ok(()) }
        {
            return stop;
        }
        if is_large {
            self.planned.insert(object.key.clone());
            let uploaded = self.job(Job::Upload(object.clone(), package.clone()), Wait::Upload);
            return uploaded.err().unwrap_or(Stop::Wait(Wait::Upload));
        }
        self.step(Action::Pack(object.clone(), package.clone()), behalf, self.is_missed(&object.key, behalf))
    }

    /// Outside static mode, Fission's pruner deletes archives unless a Package in its default namespace names them.
    fn pin_archives(&mut self, package: &Observed) -> Result<(), Stop> {
        let urls = package.archive_urls();
        let Some(namespace) = self.observed.capabilities.pin_namespace().filter(|_| !urls.is_empty()) else {
            return Ok(());
        };
        let pin = self.observed.renderer.archive_pin(namespace, &package.key, urls);
        self.ensure(&pin, Behalf { purpose: Purpose::Deploy, function: None }).map(drop)
    }
}
