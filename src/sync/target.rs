//! What the reconciler keeps of one target, and how it gathers the inputs of a plan.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::RoleBinding;

use super::{jobs::Jobs, latest::Latest};
use crate::cluster::{Cache, Keys, RecordStore, RecordStoreError};
use model::{
    names::{Namespace, StageName, TargetId, TenantName},
    platform::{Platform, Tenant},
    release::PrivateAddress,
};
use planner::{
    Activity, Inputs, Inventory, JobKey, Rejection, Repairs, Rollout, Snapshot, StageRecords,
    capabilities::Capabilities,
    render::{
        Key, Renderer,
        guardrails::{Guardrails, access},
    },
};

/// Up to this many functions render in a few milliseconds. More would hold up other tenants, so they are rendered on
/// another thread, and the result is kept.
pub(super) const QUICK_TO_RENDER: usize = 32;

pub(super) struct TargetState {
    pub target_id: TargetId,
    pub record_store: RecordStore,
    pub jobs: Jobs,
    pub rejections: HashMap<Key, Rejection>,
    pub repairs: Repairs,
    pub unsettled_since: Option<Timestamp>,
    /// The commit that was planned last.
    pub planned: Option<Arc<Snapshot>>,
    /// The id of the restore from a backup that was last emitted.
    pub emitted_restore: Option<Arc<str>>,
    /// For production, the records of the stages.
    stages: BTreeMap<StageName, RecordStore>,
    /// The address stays the same while the tenant's keys are missing.
    private: Option<PrivateAddress>,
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
            repairs: Repairs::default(),
            unsettled_since: None,
            planned: None,
            emitted_restore: None,
            stages: BTreeMap::new(),
            private: None,
            rendering: None,
        }
    }

    /// Frees the rendering, unless a job is about to cause another reconcile.
    pub fn drop_rendering(&mut self) {
        self.rendering.take_if(|_| self.jobs.states.keys().all(|job| matches!(job, JobKey::Trial(..))));
    }

    pub fn functions(&self) -> usize {
        self.record_store.records.functions.len().max(self.planned.as_ref().map_or(0, |it| it.source.functions.len()))
    }

    pub fn has_planned(&self, snapshot: &Arc<Snapshot>) -> bool {
        self.planned.as_ref().is_some_and(|planned| Arc::ptr_eq(planned, snapshot))
    }

    /// Gets ready to plan `snapshot`, and returns whether it is new.
    pub async fn prepare(&mut self, renderer: &Arc<Renderer>, snapshot: Option<&Arc<Snapshot>>) -> bool {
        let Some(snapshot) = snapshot.filter(|it| !self.has_planned(it)) else { return false };
        self.planned = Some(snapshot.clone());
        self.unsettled_since = None;
        renderer.trim(snapshot.source.functions.len());
        if snapshot.source.functions.len() > QUICK_TO_RENDER {
            let renderer = renderer.clone();
            let snapshot = snapshot.clone();
            let render = move || {
                for definition in snapshot.source.functions.values().flat_map(|it| &it.definition) {
                    drop(renderer.revision(&definition.revision));
                }
            };
            drop(tokio::task::spawn_blocking(render).await);
        }
        true
    }
}

/// Reads what a plan depends on besides the target's source.
#[derive(Clone)]
pub(super) struct Observer {
    pub cache: Arc<Cache>,
    pub platform: Latest<Platform>,
    pub capabilities: Latest<Capabilities>,
    pub activity: Latest<Activity>,
    /// See [`tenant_access`](crate::cluster::tenant_access).
    pub access: Option<Arc<RoleBinding>>,
}

impl Observer {
    /// The target's rendering for the current platform file and Fission. The last one is reused if it still applies.
    pub fn rendering(&self, target: &mut TargetState, tenant: &Arc<Tenant>) -> Arc<Rendering> {
        let capabilities = self.capabilities.get();
        let manages_fission = self.platform.get().fission.manage_namespaces;
        let private = self.private_address(target, &tenant.name, &capabilities.namespace);
        if let Some(kept) = &target.rendering
            && kept.renderer.private == private
            && kept.tenant == *tenant
            && Arc::ptr_eq(&kept.capabilities, &capabilities)
            && kept.guardrails.manages_fission == manages_fission
        {
            return kept.clone();
        }
        let home = &self.cache.installation;
        let spec = tenant.target(target.target_id);
        let precedence = capabilities.precedence();
        let mut guardrails = Guardrails::new(home, &spec, &capabilities, manages_fission);
        guardrails.access = self.access.as_ref().map(|binding| access(home, &tenant.name, &spec.namespace, binding));
        let renderer = match target.rendering.take() {
            Some(kept)
                if (&kept.renderer.target, kept.renderer.precedence, &kept.renderer.private)
                    == (&spec, precedence, &private) =>
            {
                kept.renderer.clone()
            }
            _ => Arc::new(Renderer::new(home.clone(), spec, precedence).with_private(private)),
        };
        let rendering = Rendering { tenant: tenant.clone(), capabilities, renderer, guardrails };
        target.rendering.insert(Arc::new(rendering)).clone()
    }

    /// Until the tenant has keys, the address is a random one, since none may ever be guessed.
    fn private_address(&self, target: &mut TargetState, tenant: &TenantName, fission: &Namespace) -> PrivateAddress {
        let address = |keys: Keys| keys.private_address(fission, target.target_id);
        let stored = self.cache.keys(tenant).ok().flatten().map(address);
        let address = stored.or(target.private.take()).unwrap_or_else(|| address(Keys::generate()));
        target.private.insert(address).clone()
    }

    /// The records of the stages that `target` may take code from. One whose records cannot be read has none to give.
    fn stages(&self, target: &mut TargetState, tenant: &Tenant, inventory: &Inventory) -> Vec<StageRecords> {
        let names = tenant.targets().filter_map(TargetId::stage).filter(|_| target.target_id.is_production());
        let read = |name: StageName| {
            let store = target.stages.entry(name).or_insert_with(|| RecordStore::new(&tenant.name, name.into()));
            store.refresh(inventory, &self.cache.installation).ok()?;
            Some(StageRecords {
                name,
                namespace: tenant.stages.get(&name)?.namespace.clone(),
                records: store.records.clone(),
            })
        };
        names.filter_map(read).collect()
    }

    /// Calls `decide` with a copy of the cache, so that planning holds up neither the watches nor other tenants.
    /// A preview is planned with its tenant's `production` in view.
    pub fn observe<T>(
        &self,
        target: &mut TargetState,
        mut production: Option<&mut TargetState>,
        rendering: &Rendering,
        rollout: Rollout,
        decide: impl FnOnce(&Inputs<'_>) -> T,
    ) -> Result<T, RecordStoreError> {
        target.jobs.collect();
        let (inventory, vanished) = self.cache.snapshot();
        target.record_store.refresh(&inventory, &self.cache.installation)?;
        if let Some(production) = &mut production {
            production.record_store.refresh(&inventory, &self.cache.installation)?;
        }
        if let Some(snapshot) = &target.planned {
            target.record_store.records.share_revisions(&snapshot.source);
        }
        let stages = self.stages(target, &rendering.tenant, &inventory);
        Ok(decide(&Inputs {
            stages: &stages,
            renderer: &rendering.renderer,
            guardrails: &rendering.guardrails,
            capabilities: &rendering.capabilities,
            inventory: &inventory,
            vanished: &vanished,
            records: &target.record_store.records,
            production: production.map(|it| &it.record_store.records),
            jobs: &target.jobs.states,
            rejections: &target.rejections,
            rollout,
            reaper: &self.platform.get().reaper,
            activity: &self.activity.get(),
            unsettled_since: target.unsettled_since,
        }))
    }
}
