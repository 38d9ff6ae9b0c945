//! The namespace, its guardrails, and its place in Fission. No new release starts until all are there.

use super::{
    Cause, CauseKind, Condition, Detail, Job, Planner, Purpose, RejectionKind, Stop, Wait,
    ensure::{Behalf, worst},
};
use crate::{
    capabilities::Tenancy,
    render::{DesiredObject, Key, Kind, labels},
};
use model::digest::Digest;

const GUARDRAIL: Behalf<'static> = Behalf { purpose: Purpose::Guardrail, function: None };

impl Planner<'_> {
    pub(super) fn guardrails(&mut self) -> Result<(), Stop> {
        let set_up = self.namespace().and_then(|()| {
            let guardrails = self.observed.guardrails;
            worst(guardrails.contents.iter().map(|object| self.guardrail(object)))
        });
        match set_up.and_then(|()| self.onboard()) {
            Err(Stop::Wait(Wait::Cluster)) => Err(Stop::Wait(Wait::Guardrails)),
            Err(Stop::Fail(fault)) if fault.cause.kind == CauseKind::Infrastructure => {
                Err(Stop::Wait(Wait::Retry(fault.cause.message)))
            }
            Err(Stop::Fail(fault)) => Err(Stop::held(*fault.cause, None)),
            other => other,
        }
    }

    /// Whether functions' objects can be written at all.
    pub(super) fn has_namespace(&self) -> bool {
        let live = self.observed.inventory.get(&self.observed.guardrails.namespace.key);
        live.is_some_and(|live| live.is_ours && !live.terminating)
    }

    fn namespace(&mut self) -> Result<(), Stop> {
        let guardrails = self.observed.guardrails;
        let (name, object) = (&guardrails.name, &guardrails.namespace);
        let refuse = |why: &str, hint: &str| {
            Err(Stop::held(Cause::new(CauseKind::Namespace, format!("the namespace `{name}` {why}"), hint), None))
        };
        if *name == self.observed.renderer.installation || *name == self.observed.capabilities.namespace {
            return refuse("is the platform's own", "give the tenant another `namespace`");
        }
        let Some(live) = self.observed.inventory.get(&object.key) else {
            return self.ensure_as(object, GUARDRAIL, |object| object.annotated(labels::CREATED, "true")).map(drop);
        };
        // Our annotations are still on a namespace that has lost our labels.
        let was_ours = live.applied == Some(object.fingerprint)
            || live.owner.as_ref().is_some_and(|it| it.tenant == self.observed.renderer.target.tenant);
        if live.terminating {
            return refuse("is being deleted", "it is made again once it is gone");
        } else if !was_ours {
            if live.owner.is_none() && live.owned_fields()["metadata"]["labels"][labels::INSTALLATION].is_string() {
                return refuse("belongs to another installation", "give the tenant another `namespace`");
            }
            if !guardrails.may_adopt {
                return refuse(
                    "exists, and someone else made it",
                    &format!("to adopt it, set `namespace: {name}` for the tenant"),
                );
            }
            match self.job(Job::Survey(name.clone()), Wait::Guardrails) {
                Err(Stop::Fail(fault)) if fault.cause.kind == CauseKind::Namespace => {
                    self.approved(Digest::of(&("adopt", &live.uid)), || *fault.cause)?;
                }
                other => other?,
            }
        }
        self.ensure(object, GUARDRAIL).map(drop)
    }

    fn guardrail(&mut self, object: &DesiredObject) -> Result<(), Stop> {
        // In an adopted namespace, Fission's chart has already made these.
        let is_fissions = matches!(object.key.kind, Kind::ServiceAccount | Kind::Secret);
        let is_taken = self.observed.rejections.get(&object.key).is_some_and(|it| it.kind == RejectionKind::Taken);
        if is_fissions && is_taken { Ok(()) } else { self.ensure(object, GUARDRAIL).map(drop) }
    }

    fn onboard(&mut self) -> Result<(), Stop> {
        let Some(fission) = &self.observed.capabilities.running else { return Ok(()) };
        let guardrails = self.observed.guardrails;
        let name = &guardrails.name;
        let unserved = || {
            let hint = "`fission.manageNamespaces` is off; `fission-gitops doctor` prints what to add to Fission";
            Err(Stop::held(
                Cause::new(CauseKind::Namespace, format!("Fission does not serve the namespace `{name}`"), hint),
                None,
            ))
        };
        if fission.tenancy == Tenancy::Static && !fission.listed.contains(name) {
            if !guardrails.manages_fission {
                return unserved();
            }
            self.job(Job::Enroll(name.clone()), Wait::Onboarding)?;
            return Err(Stop::Wait(Wait::Onboarding));
        }
        if fission.tenancy != Tenancy::Static {
            let existing = self.observed.inventory.get(&Key::new(Kind::FissionTenant, name, name.as_str()));
            let live = match (&guardrails.fission_tenant, existing) {
                (_, Some(theirs)) if theirs.applied.is_none() => theirs,
                (Some(object), _) => self.ensure(object, GUARDRAIL)?,
                (None, Some(live)) => live,
                (None, None) if fission.tenancy == Tenancy::Dynamic => return unserved(),
                (None, None) => return Err(Stop::Wait(Wait::Onboarding)),
            };
            match &live.detail {
                Detail::FissionTenant { ready: Condition::True } => {}
                Detail::FissionTenant { ready: Condition::False { message, .. } } => {
                    return Err(Stop::Wait(Wait::Retry(message.to_string())));
                }
                _ => return Err(Stop::Wait(Wait::Onboarding)),
            }
        }
        if fission.rolled_out { Ok(()) } else { Err(Stop::Wait(Wait::Onboarding)) }
    }
}
