//! Fission's static list of namespaces. Each change restarts its components, so changes are batched.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::discover::{Component, NAMESPACE_LIST, components};
use crate::cluster::{Api, Error};
use model::names::Namespace;
use planner::json::items;

/// A batch closes when it has been quiet this long, or at the latest after [`LONGEST_BATCH`].
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_BATCH: Duration = Duration::from_secs(30);
const ROUTER_LINGERS_SECONDS: u32 = 8;
const ROLLOUT_DEADLINE: Duration = Duration::from_secs(300);

struct Request {
    home: Namespace,
    namespace: Namespace,
    done: oneshot::Sender<Result<(), Error>>,
}

pub struct Enroller(mpsc::UnboundedSender<Request>);

impl Enroller {
    pub fn new(api: Api) -> Self {
        let (sender, mut requests) = mpsc::unbounded_channel::<Request>();
        tokio::spawn(async move {
            while let Some(first) = requests.recv().await {
                let (home, opened, mut batch) = (first.home.clone(), Instant::now(), vec![first]);
                while let (true, Ok(Some(next))) =
                    (opened.elapsed() < LONGEST_BATCH, timeout(QUIET, requests.recv()).await)
                {
                    batch.push(next);
                }
                batch.retain(|request| !request.done.is_closed());
                let added: Vec<_> = batch.iter().map(|request| request.namespace.clone()).collect();
                let outcome = edit_list(&api, &home, |list| list.extend(added.iter().cloned())).await;
                batch.into_iter().for_each(|request| drop(request.done.send(outcome.clone())));
            }
        });
        Self(sender)
    }

    /// The namespace must already have Fission's roles, or its components will crash when they restart.
    pub async fn enroll(&self, home: Namespace, namespace: Namespace) -> Result<(), Error> {
        let (done, outcome) = oneshot::channel();
        drop(self.0.send(Request { home, namespace, done }));
        outcome.await.unwrap_or_else(|_| Err(Error::Unreachable("the program is stopping".to_owned())))
    }
}

/// Takes namespaces off the list, and waits until no component watches them, so that their roles can go.
pub async fn withdraw(api: &Api, home: &Namespace, namespaces: &[Namespace]) -> Result<(), Error> {
    edit_list(api, home, |list| list.retain(|name| !namespaces.contains(name))).await?;
    let started = Instant::now();
    let is_restarting =
        |it: &Component| it.listed().is_some() && it.json["spec"]["replicas"] != 0 && !it.is_rolled_out();
    while components(api, home).await?.iter().any(is_restarting) {
        if started.elapsed() > ROLLOUT_DEADLINE {
            return Err(Error::Unreachable("Fission's components did not restart in time".to_owned()));
        }
        sleep(QUIET).await;
    }
    Ok(())
}

async fn edit_list(api: &Api, home: &Namespace, edit: impl Fn(&mut BTreeSet<Namespace>)) -> Result<(), Error> {
    for mut component in components(api, home).await? {
        // Its status is written often while it rolls, so a conflict is usual.
        for attempts_left in (0..20).rev() {
            let Some(before) = component.listed() else { break };
            let mut list = before.clone();
            edit(&mut list);
            if list == before {
                break;
            }
            match api.merge_by_name(&component.path, &patch(&component, &list)).await {
                Err(error) if error.code() == Some(409) && attempts_left > 0 => {
                    sleep(QUIET.mul_f64(fastrand::f64())).await;
                    component.json = api.get(&component.path).await?
                }
                outcome => {
                    outcome?;
                    tracing::info!(
                        component = component.name(),
                        namespaces = list.len(),
                        "changed Fission's namespace list"
                    );
                    break;
                }
            }
        }
    }
    Ok(())
}

fn patch(component: &Component, list: &BTreeSet<Namespace>) -> Value {
    let list = list.iter().map(Namespace::as_str).collect::<Vec<_>>().join(",");
    let mut env = vec![json!({ "name": NAMESPACE_LIST, "value": list })];
    if component.name() == "executor" {
        // Otherwise the new executor deletes the pods of every tenant.
        env.push(json!({ "name": "ADOPT_EXISTING_RESOURCES", "value": "true" }));
    }
    let readers =
        component.containers().filter(|container| items(&container["env"]).any(|it| it["name"] == NAMESPACE_LIST));
    let edited = |container: &Value| {
        let mut edited = json!({ "name": container["name"], "env": env });
        if component.name() == "router" && container["lifecycle"]["preStop"].is_null() {
            // The router stops listening at once, while its Service still sends it calls.
            edited["lifecycle"] = json!({ "preStop": { "sleep": { "seconds": ROUTER_LINGERS_SECONDS } } });
        }
        edited
    };
    let containers: Vec<_> = readers.map(edited).collect();
    json!({
        "metadata": { "resourceVersion": component.json["metadata"]["resourceVersion"] },
        "spec": { "template": { "spec": { "containers": containers } } },
    })
}
