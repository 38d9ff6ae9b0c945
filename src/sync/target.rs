//! What is kept of one target between passes.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::{Engine, jobs::Jobs};
use crate::cluster::{RecordStore, RecordStoreError};
use model::{
    names::{TargetId, TenantName},
    platform::Tenant,
};
use planner::{
    Inputs, Rejection, Rollout, Snapshot,
    capabilities::Capabilities,
    render::{Key, Renderer, guardrails::Guardrails},
};

/// Up to this many functions render in a few milliseconds. More would hold up other tenants, so they are rendered on
/// the side, and only once.
pub(super) const QUICK_TO_RENDER: usize = 32;

pub(super) struct TargetState {
    pub target_id: TargetId,
    pub record_store: RecordStore,
    pub jobs: Jobs,
    pub rejections: HashMap<Key, Rejection>,
    pub unsettled_since: Option<Timestamp>,
    pub planned: Option<Arc<Snapshot>>,
    rendering: Option<Arc<Rendering>>,
}

/// A target's objects as they should be. It can be made again at any time.
pub(super) struct Rendering {
    tenant: Arc<Tenant>,
    pub capabilities: Arc<Capabilities>,
    pub renderer: Arc<Renderer>,
    pub guardrails: Guardrails,
}

impl TargetState {
    pub fn new(tenant: &TenantName, target_id: TargetId) -> Self {
        Self {
            target_id,
            record_store: RecordStore::new(tenant, target_id),
            jobs: Jobs::default(),
            rejections: HashMap::new(),
            unsettled_since: None,
            planned: None,
            rendering: None,
        }
    }

    /// For the platform file and the Fission of this moment.
    pub fn rendering(&mut self, engine: &Engine, tenant: &Arc<Tenant>) -> Arc<Rendering> {
        let (capabilities, manages_fission) = (engine.capabilities(), engine.platform().fission.manage_namespaces);
        if let Some(kept) = &self.rendering
            && kept.tenant == *tenant
            && Arc::ptr_eq(&kept.capabilities, &capabilities)
            && kept.guardrails.manages_fission == manages_fission
        {
            return kept.clone();
        }
        let target = tenant.target(self.target_id);
        let precedence = capabilities.precedence();
        let guardrails = Guardrails::new(engine.home(), tenant, &target.namespace, &capabilities, manages_fission);
        let renderer = self
            .rendering
            .take()
            .map(|kept| kept.renderer.clone())
            .filter(|kept| kept.target == target && kept.precedence == precedence);
        let renderer = renderer.unwrap_or_else(|| Arc::new(Renderer::new(engine.home().clone(), target, precedence)));
        self.rendering
            .insert(Arc::new(Rendering { tenant: tenant.clone(), capabilities, renderer, guardrails }))
            .clone()
    }

    /// Lets go of the rendering, unless a job is about to bring another pass.
    pub fn rest(&mut self) {
        self.rendering.take_if(|_| self.jobs.states.is_empty());
    }

    pub fn functions(&self) -> usize {
        self.record_store.records.functions.len().max(self.planned.as_ref().map_or(0, |it| it.source.functions.len()))
    }

    /// Gives `decide` everything that is observed, with the cache held still.
    pub fn observe<T>(
        &mut self,
        engine: &Engine,
        rendering: &Rendering,
        rollout: Rollout,
        decide: impl FnOnce(&Inputs<'_>) -> T,
    ) -> Result<T, RecordStoreError> {
        self.jobs.collect();
        let (platform, activity) = (engine.platform(), engine.activity());
        let cache = engine.writer.cache.read();
        self.record_store.refresh(&cache.inventory, engine.home())?;
        self.planned.iter().for_each(|snapshot| self.record_store.records.share_versions(&snapshot.source));
        Ok(decide(&Inputs {
            renderer: &rendering.renderer,
            guardrails: &rendering.guardrails,
            capabilities: &rendering.capabilities,
            inventory: &cache.inventory,
            vanished: &cache.vanished,
            records: &self.record_store.records,
            jobs: &self.jobs.states,
            rejections: &self.rejections,
            rollout,
            reaper: &platform.reaper,
            activity: &activity,
            unsettled_since: self.unsettled_since,
        }))
    }

    pub fn has_planned(&self, snapshot: &Arc<Snapshot>) -> bool {
        self.planned.as_ref().is_some_and(|planned| Arc::ptr_eq(planned, snapshot))
    }

    /// True if `snapshot` has not been planned before.
    pub async fn take_up(&mut self, renderer: &Arc<Renderer>, snapshot: Option<&Arc<Snapshot>>) -> bool {
        let Some(snapshot) = snapshot.filter(|it| !self.has_planned(it)) else { return false };
        (self.planned, self.unsettled_since) = (Some(snapshot.clone()), None);
        renderer.trim(snapshot.source.functions.len());
        if snapshot.source.functions.len() > QUICK_TO_RENDER {
            let (renderer, snapshot) = (renderer.clone(), snapshot.clone());
            let render = move || {
                let definitions = snapshot.source.functions.values().flat_map(|it| &it.definition);
                definitions.for_each(|it| drop(renderer.version(&it.version)));
            };
            drop(tokio::task::spawn_blocking(render).await);
        }
        true
    }
}
