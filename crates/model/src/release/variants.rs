//! Revisions that are made from another one and not from a commit. They keep its artifact, so none needs a build.

use std::sync::Arc;

use super::{DataKind, Draft, Mounts, Revision, Workload};
use crate::{
    digest::Digest,
    manifest::{Queue, Scale},
    names::{DataName, ObjectId, TargetId},
    platform::TargetSpec,
};

/// The scale of a function that would have run in a warm pool, had there been room for one.
const WITHOUT_POOL: Scale = Scale { min: 0, max: Some(10) };

impl Revision {
    /// This revision without the queues that the target's plan does not allow. `None` if it allows them all.
    pub fn without_forbidden_queues(&self, target: &TargetSpec) -> Option<Self> {
        let is_allowed = |queue: &Queue| target.allows(queue);
        if self.triggers.queues.iter().all(is_allowed) {
            return None;
        }
        let mut triggers = self.triggers.clone();
        triggers.queues.retain(is_allowed);
        let secrets = triggers.queues.iter().filter_map(|queue| queue.secret.as_ref());
        triggers.versions = secrets.map(|name| self.triggers.versions.get(DataKind::Secret, name)).collect();
        Some(Self { id: Self::id_of(&self.release.name, &triggers), triggers, ..self.clone() })
    }

    pub fn has_runtime_class_of(&self, target: &TargetSpec) -> bool {
        self.pod().runtime_class == target.plan.runtime_class
    }

    /// This revision under the RuntimeClass of the target's plan. `None` if it has that class already.
    pub fn in_runtime_class(&self, target: &TargetSpec) -> Option<Self> {
        if self.has_runtime_class_of(target) {
            return None;
        }
        let class = &target.plan.runtime_class;
        let mut draft = Draft::of(self, target.id);
        draft.edit_pod(|pod| pod.runtime_class.clone_from(class));
        if let Workload::Code { package, .. } = &mut draft.settings.workload
            && let Some(builder) = &mut Arc::make_mut(package).builder
        {
            let mut spec = builder.spec.clone();
            spec.pod.runtime_class.clone_from(class);
            *builder = spec.named(target.id);
        }
        Some(draft.finish())
    }

    /// This revision with the versions of its secrets and configs that `version_of` gives.
    pub fn with_data(&self, target: TargetId, version_of: impl Fn(DataKind, &DataName) -> Option<ObjectId>) -> Self {
        let files: Mounts = self.release.spec.mounts.iter().chain(self.pod().volumes.iter()).collect();
        let mut draft = Draft::of(self, target);
        draft.bind_data(&files, version_of);
        draft.finish()
    }

    /// This revision with `PRIVATE_URL`. That is the tenant's doing, as a change to a shared secret is.
    pub(crate) fn with_private_url(&self, target: TargetId) -> Self {
        let mut draft = Draft::of(self, target);
        draft.edit_pod(|pod| pod.private_url = true);
        draft.authored = Digest::of(&(self.authored, "PRIVATE_URL"));
        draft.finish()
    }

    /// This revision in a Deployment that scales from zero, which takes no quota while it is idle.
    pub(crate) fn without_pool(&self, target: TargetId) -> Self {
        let mut draft = Draft::of(self, target);
        if let Workload::Code { environment, .. } = &mut draft.settings.workload {
            let mut spec = environment.spec.clone();
            draft.settings.scale = Some(WITHOUT_POOL);
            draft.settings.resources = std::mem::take(&mut spec.resources);
            spec.pool_size = 0;
            *environment = spec.named(target);
        }
        draft.finish()
    }
}
