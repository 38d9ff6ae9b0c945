//! What a target with a host of its own has besides its functions: a guard, and perhaps an Ingress or HTTPRoutes.

use model::names::FunctionName;

use crate::{
    Cause, CauseKind, Condition, Detail, Inputs, Purpose,
    host_guard::host_guard,
    needs::{Needed, Needs, Spare},
    render::{DesiredObject, Kind},
    status::{Stop, worst},
    steps::Steps,
};

#[derive(Default)]
pub(crate) struct Host {
    objects: Vec<DesiredObject>,
    /// A function serves whose record is lost. Its routes are unknown, so what is there is not changed.
    has_unknown_routes: bool,
}

impl Host {
    /// For every public route that serves or is about to.
    pub fn of(needs: &[(FunctionName, Needs)], inputs: &Inputs<'_>) -> Self {
        let Inputs { renderer, capabilities, inventory, .. } = inputs;
        if renderer.target.prefix.host.is_none() {
            return Self::default();
        }
        let revisions = needs.iter().flat_map(|(_, needs)| needs.running()).filter(|it| !it.triggers.private);
        let routes: Vec<_> = revisions.flat_map(|revision| &revision.triggers.routes).collect();
        let has_route = |name: &FunctionName| {
            let mut owned = inventory.owned_by(&renderer.owner());
            owned.any(|live| live.key.kind == Kind::HTTPTrigger && live.function.as_ref() == Some(name))
        };
        let mut unrecorded = needs.iter().filter(|(_, it)| it.spare != Spare::Nothing && it.running().next().is_none());
        Self {
            objects: [host_guard(&routes, renderer), renderer.domain(&capabilities.namespace, &routes)].concat(),
            has_unknown_routes: unrecorded.any(|(name, _)| has_route(name)),
        }
    }

    pub fn ensure(&self, steps: &mut Steps<'_>) -> Result<(), Stop> {
        let refuse = |message: String, hint| Err(Stop::fail(Cause::new(CauseKind::Domain, message, hint)));
        worst(self.objects.iter().filter(|_| !self.has_unknown_routes).map(|object| {
            if object.key.kind == Kind::HTTPRoute && !steps.inputs.capabilities.gateway_api {
                return refuse(
                    "the cluster has no Gateway API".into(),
                    "ask an admin to install it, or to use `ingress`",
                );
            }
            match steps.ensure(object, Purpose::Guardrail).map(|live| &live.detail) {
                Ok(Detail::HttpRoute { accepted: Condition::False { message, .. } }) => refuse(
                    format!("the Gateway refused the tenant's routes: {message}"),
                    "ask an admin to mend its `gateway`",
                ),
                Err(Stop::Fail(fault)) => refuse(fault.cause.message, "ask an admin to mend the tenant's `host`"),
                other => other.map(drop),
            }
        }))
    }

    /// A domain goes on being served as it was until all of its new objects are there.
    pub fn keep(&self, needed: &mut Needed, inputs: &Inputs<'_>) {
        self.objects.iter().filter_map(|object| inputs.inventory.get(&object.key)).for_each(|live| needed.insert(live));
        if self.has_unknown_routes || !self.objects.iter().all(|object| inputs.has(object)) {
            let owned = inputs.inventory.owned_by(&inputs.renderer.owner());
            owned.filter(|live| live.key.kind.is_domain()).for_each(|live| needed.insert(live));
        }
    }
}
