//! The objects of a [host's guard](crate::host_guard).

use std::collections::BTreeMap;

use model::{digest::Digest, names::ObjectName};

use super::{DesiredObject, Key, Kind, Renderer, labels};
use crate::{
    api::{ExecutionStrategy, FunctionReference, FunctionSpec, HttpTriggerSpec, InvokeStrategy, Reference, Resource},
    host_guard::Refusal,
};

/// The name of the Function, and the `part` label of all the objects.
const NAME: &str = "fission-gitops-host-guard";

impl Renderer {
    pub(crate) fn host_guard(&self, refusals: &BTreeMap<Refusal, Vec<&str>>) -> Vec<DesiredObject> {
        let namespace = &self.target.namespace;
        let execution_strategy = ExecutionStrategy {
            executor_type: "poolmgr".to_owned(),
            specialization_timeout: 120,
            ..ExecutionStrategy::default()
        };
        let function = FunctionSpec {
            environment: Reference { name: NAME.to_owned(), namespace: namespace.to_string() },
            invoke_strategy: InvokeStrategy { strategy_type: "execution".to_owned(), execution_strategy },
            // The router goes on asking for a pod until this has passed.
            function_timeout: 1,
            idletimeout: 120,
            concurrency: 1,
            requests_per_pod: 1,
            ..FunctionSpec::default()
        };
        let trigger = |(refusal, segments): (&Refusal, &Vec<&str>)| {
            let path = match &refusal.around {
                Some(segment) => format!("/{segment}"),
                None => format!("/{{other:{}}}", segments.join("|").replace('.', "[.]")),
            };
            let spec = HttpTriggerSpec {
                functionref: FunctionReference::named(NAME),
                host: self.target.prefix.host.as_ref().map(ToString::to_string),
                prefix: refusal.is_below.then(|| format!("{path}/")),
                relativeurl: if refusal.is_below { String::new() } else { path },
                methods: Some(refusal.methods.iter().map(ToString::to_string).collect()),
                ..HttpTriggerSpec::default()
            };
            let name = ObjectName::digested(NAME, Digest::of(&(namespace, refusal)), 16);
            self.object(self.key(Kind::HTTPTrigger, &name), None, Resource::new(spec).with_label(labels::PART, NAME))
        };
        let function = Resource::new(function).with_label(labels::PART, NAME);
        let function = self.object(Key::new(Kind::Function, namespace, NAME), None, function);
        [function].into_iter().chain(refusals.iter().map(trigger)).collect()
    }
}

/// Whether an object with this `part` label belongs to a host's guard.
pub(crate) fn is_host_guard(part: &str) -> bool {
    part == NAME
}
