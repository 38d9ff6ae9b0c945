//! The namespace, its guardrails, and its place in Fission. No new release starts until all are there.

use model::{digest::Digest, values::Span};

use crate::{
    Cause, CauseKind, Condition, Detail, Job, Purpose, RejectionKind, Wait,
    capabilities::{Installation, Tenancy},
    package::BUILD_DEADLINE,
    quota::Fit,
    render::{DesiredObject, Key, Kind, labels},
    status::{Stop, worst},
    steps::Steps,
};

/// Other tenants' builds cause no reconcile of this one, so it looks again after this long.
const LOOK_AGAIN: Span = Span::seconds(2);
/// A tenant that never stops building must not keep others out.
const WAIT_FOR_BUILDS: Span = Span::seconds(300);

pub(crate) fn plan_guardrails(steps: &mut Steps<'_>, fit: &Fit) -> Result<(), Stop> {
    let set_up = ensure_namespace(steps).and_then(|()| {
        steps.inputs.guardrails.access.iter().try_for_each(|access| ensure_guardrail(steps, access))?;
        let contents = steps.inputs.guardrails.contents.iter().filter(|object| !fit.holds(object.key.kind));
        worst(contents.map(|object| ensure_guardrail(steps, object)))
    });
    match set_up.and_then(|()| onboard(steps)) {
        Err(Stop::Wait(Wait::Cluster)) => Err(Stop::Wait(Wait::Guardrails)),
        Err(Stop::Fail(fault)) if fault.cause.kind == CauseKind::Infrastructure => {
            Err(Stop::Wait(Wait::Retry(fault.cause.message)))
        }
        Err(Stop::Fail(fault)) => Err(Stop::held(*fault.cause, None)),
        other => other,
    }
}

fn ensure_namespace(steps: &mut Steps<'_>) -> Result<(), Stop> {
    let guardrails = steps.inputs.guardrails;
    let (name, object) = (&guardrails.name, &guardrails.namespace);
    let refuse = |why: &str, hint: &str| {
        Err(Stop::held(Cause::new(CauseKind::Namespace, format!("the namespace `{name}` {why}"), hint), None))
    };
    if *name == steps.inputs.renderer.installation || *name == steps.inputs.capabilities.namespace {
        return refuse("is the platform's own", "give the tenant another `namespace`");
    }
    let Some(live) = steps.inputs.inventory.get(&object.key) else {
        return steps
            .ensure_as(object, Purpose::Guardrail, |object| object.annotated(labels::CREATED, "true"))
            .map(drop);
    };
    // Our annotations are still on a namespace that has lost our labels.
    let was_ours = live.applied == Some(object.fingerprint)
        || live.owner.as_ref().is_some_and(|it| it.tenant == steps.inputs.renderer.target.tenant);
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
        match steps.job(Job::Survey(name.clone()), Wait::Guardrails) {
            Err(Stop::Fail(fault)) if fault.cause.kind == CauseKind::Namespace => {
                steps.require_approval(Digest::of(&("adopt", &live.uid)), || *fault.cause)?;
            }
            other => other?,
        }
    }
    steps.ensure(object, Purpose::Guardrail).map(drop)
}

fn ensure_guardrail(steps: &mut Steps<'_>, object: &DesiredObject) -> Result<(), Stop> {
    // In an adopted namespace, Fission's chart has already made these.
    let is_fissions = matches!(object.key.kind, Kind::ServiceAccount | Kind::Secret);
    let is_taken = steps.inputs.rejections.get(&object.key).is_some_and(|it| it.kind == RejectionKind::Taken);
    if is_fissions && is_taken { Ok(()) } else { steps.ensure(object, Purpose::Guardrail).map(drop) }
}

fn onboard(steps: &mut Steps<'_>) -> Result<(), Stop> {
    let Some(fission) = &steps.inputs.capabilities.running else { return Ok(()) };
    let guardrails = steps.inputs.guardrails;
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
        let enroll = Job::Enroll(name.clone());
        if !steps.inputs.jobs.contains_key(&enroll.key()) && would_strand_a_build(fission, steps) {
            steps.is_before(LOOK_AGAIN.after(steps.now));
        } else {
            steps.job(enroll, Wait::Onboarding)?;
        }
        return Err(Stop::Wait(Wait::Onboarding));
    }
    if fission.tenancy != Tenancy::Static {
        let existing = steps.inputs.inventory.get(&Key::new(Kind::FissionTenant, name, name.as_str()));
        let live = match (&guardrails.fission_tenant, existing) {
            (_, Some(theirs)) if theirs.applied.is_none() => theirs,
            (Some(object), _) => steps.ensure(object, Purpose::Guardrail)?,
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

/// Before Fission 1.25, a build that is running when the build manager restarts never ends.
fn would_strand_a_build(fission: &Installation, steps: &Steps<'_>) -> bool {
    let has_waited_enough = steps.inputs.unsettled_since.is_some_and(|since| WAIT_FOR_BUILDS.after(since) < steps.now);
    let recent = steps.inputs.inventory.all().filter(|live| steps.now < BUILD_DEADLINE.after(live.created));
    let mut builders = recent.filter_map(|live| live.pending_builder()?.namespace);
    fission.minor().is_none_or(|minor| minor < 25)
        && !has_waited_enough
        && builders.any(|namespace| fission.listed.contains(&namespace))
}
