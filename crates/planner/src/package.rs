//! Gets a release's Package made: packed, and built unless its dependencies have been built before.

use std::sync::Arc;

use model::{release::Package, sops::Redactor, source::Data, values::Span};

use crate::{
    Action, Build, Cause, CauseKind, Contents, Job, Observed, Purpose, Upload, Wait,
    budget::Budget,
    diagnose,
    render::{DesiredObject, archive::LITERAL_BYTES},
    status::Stop,
    steps::Steps,
};

pub(crate) const BUILD_DEADLINE: Span = Span::seconds(900);

pub(crate) struct Packager<'a, 'b> {
    pub steps: &'b mut Steps<'a>,
    pub budget: &'b mut Budget,
    /// The function's secrets and configs.
    pub data: &'b [Arc<Data>],
    pub purpose: Purpose,
}

impl<'a> Packager<'a, '_> {
    /// Returns the Package once it can be run.
    pub fn ensure(
        &mut self,
        package: &Arc<Package>,
        object: &DesiredObject,
        builder: Option<&DesiredObject>,
    ) -> Result<&'a Arc<Observed>, Stop> {
        let inputs = self.steps.inputs;
        if inputs.inventory.get(&object.key).is_none() {
            return self.create(package, object, builder).and(Err(Stop::Wait(Wait::Upload)));
        }
        let live = self.steps.ensure(object, self.purpose)?;
        let pinned = self.steps.pin_archives(live).map(|_| live);
        // A build that began before the platform changed finishes in the builder that it began in.
        if let Some(builder) = builder.filter(|builder| live.pending_builder().is_some_and(|key| key == builder.key)) {
            self.steps.ensure(builder, self.purpose)?;
        }
        let deadline = BUILD_DEADLINE.after(live.created);
        match live.build() {
            _ if !inputs.is_running() => Ok(live),
            Build::Ready => pinned,
            Build::Failed { log } => {
                let is_known = |secret| self.data.iter().any(|data| data.reference() == secret);
                let log = match package.build_secrets().all(is_known) {
                    true => Redactor::of(self.data).redact(log),
                    false => {
                        "ERROR: the build failed; its log is not shown, as it may have an earlier secret".to_owned()
                    }
                };
                Err(Stop::Fail(diagnose::build(&log, &package.artifact.recipe)))
            }
            Build::Pending if live.pending_builder().is_none() => Err(Stop::Wait(Wait::Onboarding)),
            Build::Pending if self.steps.is_before(deadline) => Err(Stop::Wait(Wait::Build)),
            // Long past the deadline, the server was probably down or Fission was not installed, so it is retried.
            Build::Pending if self.steps.now > BUILD_DEADLINE.after(deadline) => {
                Err(Stop::fail(Cause::infrastructure("Fission has not built it yet")))
            }
            Build::Pending => {
                let message = format!("the build did not finish in {BUILD_DEADLINE}");
                Err(Stop::fail(Cause::new(CauseKind::Deadline, message, "make the build quicker, or `retry` it")))
            }
        }
    }

    /// `Ok` means that an upload has finished, and the watch is about to report its Package.
    fn create(
        &mut self,
        package: &Arc<Package>,
        object: &DesiredObject,
        builder: Option<&DesiredObject>,
    ) -> Result<(), Stop> {
        let inputs = self.steps.inputs;
        // Code that needs no build packs to the same bytes as it did in the stage.
        if let Some((_, staged)) = inputs.staged(package).first().filter(|_| package.is_promotable()) {
            return self.upload(package, inputs.renderer.prebuilt(package), Contents::CopyOf(Arc::clone(staged)));
        }
        if let Some(dependencies) = self.dependencies(package, builder)? {
            return self.upload(
                package,
                inputs.renderer.prebuilt(package),
                Contents::WithDependencies(dependencies.clone()),
            );
        }
        // Fission fails a Package for good if it comes before its builder.
        if let Some(builder) = builder {
            let live = self.steps.ensure(builder, Purpose::Deploy)?;
            if inputs.is_running() {
                self.steps.job(Job::AwaitBuilder(live.clone()), Wait::Builder)?;
            }
            if !inputs.is_uploading(&object.key) {
                self.budget.take_build(&object.key)?;
            }
        }
        if package.artifact.max_bytes > LITERAL_BYTES {
            return self.upload(package, object.clone(), Contents::Code);
        }
        Err(self.steps.create(Action::Pack(object.clone(), package.clone()), self.purpose))
    }

    /// The built Package of the dependencies. `None` if the whole of `package` has to be built, as when no Fission is
    /// running yet, or it keeps what it builds where we cannot read it.
    fn dependencies(
        &mut self,
        package: &Package,
        builder: Option<&DesiredObject>,
    ) -> Result<Option<&'a Arc<Observed>>, Stop> {
        let inputs = self.steps.inputs;
        let Some(dependencies) = package.of_dependencies().filter(|_| inputs.is_running()) else { return Ok(None) };
        let object = inputs.renderer.package(&dependencies);
        Ok(Some(self.ensure(&Arc::new(dependencies), &object, builder)?).filter(|live| live.build_output().is_some()))
    }

    fn upload(&mut self, package: &Arc<Package>, object: DesiredObject, contents: Contents) -> Result<(), Stop> {
        if !self.steps.inputs.is_uploading(&object.key) {
            self.budget.take_upload(&object.key)?;
        }
        self.steps.job(Job::Upload(Upload { object, package: package.clone(), contents }), Wait::Upload)
    }
}
