//! Keeps a number of pods for each workload, and says in a ReplicaSet when the API server refuses one.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    super::{Fission, complain, json::Json},
    Kind, Owner, Pod,
};

const RETRY: Duration = Duration::from_secs(1);

pub struct Workload {
    pub namespace: String,
    /// It is unique in the cluster. A workload's template is read once, so a new template needs a new name.
    pub name: String,
    pub replicas: u64,
    pub template: Value,
    /// The Function whose Deployment this is.
    pub function: Option<Arc<Value>>,
}

#[derive(Default)]
pub struct ReplicaSets(BTreeMap<String, ReplicaSet>);

struct ReplicaSet {
    workload: Workload,
    /// It is `None` if the API server refused the template.
    object: Option<Value>,
    refused_at: Option<Instant>,
}

fn pods(fission: &Fission, name: &str) -> Vec<Arc<Pod>> {
    let owner = Owner::ReplicaSet(name.to_owned());
    fission.node.pods().into_iter().filter(|pod| pod.state.lock().owner == owner).collect()
}

impl ReplicaSets {
    pub async fn reconcile(&mut self, fission: &Fission, wanted: Vec<Workload>) {
        let is_over = |name: &String, set: &mut ReplicaSet| {
            wanted.iter().all(|it| it.name != *name) && !set.awaits_successor(fission, &wanted)
        };
        let over: Vec<_> = self.0.extract_if(.., is_over).collect();
        for (name, set) in over {
            for pod in pods(fission, &name) {
                fission.node.delete(&pod).await;
            }
            if let Some(object) = &set.object {
                fission.api.delete(&Kind::REPLICA_SET.path(object)).await;
            }
        }
        for workload in wanted {
            let name = workload.name.clone();
            if !self.0.contains_key(&name) {
                self.0.insert(name.clone(), ReplicaSet::create(fission, workload).await);
            }
            self.0.get_mut(&name).unwrap().fill(fission).await;
        }
    }
}

impl ReplicaSet {
    async fn create(fission: &Fission, workload: Workload) -> Self {
        let labels = &workload.template["metadata"]["labels"];
        let object = json!({
            "metadata": { "name": workload.name, "namespace": workload.namespace, "labels": labels },
            "spec": { "replicas": workload.replicas, "selector": { "matchLabels": labels }, "template": workload.template },
        });
        let object = fission.api.create(Kind::REPLICA_SET, &object).await.inspect_err(|error| complain(error)).ok();
        Self { workload, object, refused_at: None }
    }

    /// A rolling update keeps a Function's old pods until a new one is ready.
    fn awaits_successor(&self, fission: &Fission, wanted: &[Workload]) -> bool {
        let Some(function) = &self.workload.function else { return false };
        let current = fission.cache.get(Kind::FUNCTION, function.namespace(), function.name());
        let mut successors =
            wanted.iter().filter(|it| it.function.as_ref().is_some_and(|it| it.uid() == function.uid()));
        current.is_some_and(|it| it.uid() == function.uid() && !it.is_deleted())
            && !successors.any(|it| pods(fission, &it.name).iter().any(|pod| pod.is_ready()))
    }

    async fn fill(&mut self, fission: &Fission) {
        let (workload, Some(object)) = (&self.workload, &self.object) else { return };
        if self.refused_at.is_some_and(|at| at.elapsed() < RETRY) {
            return;
        }
        for _ in pods(fission, &workload.name).len() as u64..workload.replicas {
            let mut pod = workload.template.clone();
            pod["metadata"]["namespace"] = json!(workload.namespace);
            pod["metadata"]["generateName"] = json!(format!("{}-", workload.name));
            let created = fission.node.create(pod, workload.function.clone()).await;
            if created.is_err() || self.refused_at.is_some() {
                let failure = created.as_ref().err().map(|message| {
                    [json!({ "type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message })]
                });
                fission.api.patch_status(Kind::REPLICA_SET, object, &json!({ "conditions": failure })).await;
            }
            self.refused_at = created.is_err().then(Instant::now);
            if created.is_err() {
                break;
            }
        }
    }
}
