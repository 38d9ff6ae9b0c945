//! From a push, or a drift, to the trigger being right.

use std::time::Duration;

use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    flux::{Flux, Tuning},
    inputs::{self, Shape},
    ours::Ours,
    rig::Rig,
    samples::{Samples, peak_mib, table, time},
    setting, spec_apply,
    support::{cluster::name, repo::Repo, wait_until},
};

/// Lets pruning finish before the next push, and keeps two pushes from being taken for one burst.
pub const LULL: Duration = Duration::from_millis(300);

pub fn is_of(function: &str) -> impl Fn(&Value) -> bool {
    move |trigger| trigger["metadata"]["labels"]["fission-gitops.io/function"] == function
}

/// One tenant of ours, deployed.
struct Tenant<'a> {
    ours: Ours<'a>,
    name: String,
    repo: Repo,
    shape: Shape,
}

impl<'a> Tenant<'a> {
    fn onboard(rig: &'a Rig, shape: Shape) -> Self {
        let (ours, name) = (Ours::start(rig), rig.fresh("t"));
        let repo = inputs::functions(&rig.repo(&name).0, shape);
        ours.onboard(std::slice::from_ref(&name), shape.functions);
        Self { ours, name, repo, shape }
    }

    fn pushes(&self, rig: &Rig, revisions: impl Iterator<Item = usize>) -> Samples {
        let mut triggers = rig.watch("fission.io/v1", "httptriggers", &format!("fn-{}", self.name));
        let push = |revision| {
            let (function, commit) = (inputs::change(&self.repo, self.shape, revision), self.repo.commit("Change"));
            wait_until("the last push has settled", || self.ours.is_settled(&self.name));
            std::thread::sleep(LULL);
            time(|| {
                self.ours.notify(&self.name, &commit);
                triggers.until(is_of(&function));
            })
        };
        revisions.map(push).collect()
    }
}

fn flux_pushes(rig: &Rig, shape: Shape, tuning: Tuning, count: usize) -> Samples {
    let (flux, tenant) = (Flux::start(rig, tuning), rig.fresh("t"));
    let source = inputs::functions(&rig.repo(&rig.fresh("source")).0, shape);
    inputs::commit_rendered(rig, &source, &tenant);
    flux.onboard(std::slice::from_ref(&tenant));
    let (mut triggers, mut applied) =
        (rig.watch("fission.io/v1", "httptriggers", &format!("fn-{tenant}")), flux.watch());
    let push = |revision| {
        let (function, commit) =
            (inputs::change(&source, shape, revision), inputs::commit_rendered(rig, &source, &tenant));
        std::thread::sleep(LULL);
        let took = time(|| {
            flux.notify(&tenant, &commit);
            triggers.until(is_of(&function));
        });
        applied.until(|it| {
            it["status"]["lastAppliedRevision"].as_str().is_some_and(|revision| revision.ends_with(&commit))
        });
        took
    };
    (1..=count).map(push).collect()
}

fn spec_applies(rig: &Rig, shape: Shape, count: usize) -> Samples {
    let namespace = rig.fresh("spec");
    let repo = spec_apply::write(&rig.repo(&namespace).0, shape, &namespace);
    let Some(mut apply) = spec_apply::command(&rig.cluster, &repo, "apply") else { return Samples::default() };
    rig.cluster.create("/api/v1/namespaces", &json!({ "metadata": { "name": namespace } }));
    spec_apply::preload(rig, shape, &namespace);
    spec_apply::succeed(&mut apply);
    let apply_change = |revision| {
        inputs::change(&repo, shape, revision);
        let mut said = String::new();
        let took = time(|| said = spec_apply::succeed(&mut apply));
        assert!(said.contains("1 package updated"), "it should write only what changed: {said}");
        took
    };
    (1..=count).map(apply_change).collect()
}

pub fn to_trigger(rig: &Rig) {
    for (shape, peer_pushes) in [(Shape::of(10), 40), (Shape::of(setting("functions", 2000)), setting("repeats", 3))] {
        // First, since it lists whatever the others leave in the cluster.
        let spec_apply = spec_applies(rig, shape, peer_pushes);
        let mut rows = vec![
            ("fission-gitops", Tenant::onboard(rig, shape).pushes(rig, 1..=40)),
            ("fission spec apply", spec_apply),
        ];
        rows.extend(
            Tuning::available().into_iter().map(|tuning| (tuning.name(), flux_pushes(rig, shape, tuning, peer_pushes))),
        );
        table(&format!("Push to trigger moved, 1 function of {} changed", shape.functions), &rows);
    }
}

pub fn drift(rig: &Rig) {
    let tenant = Tenant::onboard(rig, Shape::of(10));
    let namespace = format!("fn-{}", tenant.name);
    let (targets, mut triggers) =
        (rig.cluster.list(Kind::HTTPTrigger, &namespace), rig.watch("fission.io/v1", "httptriggers", &namespace));
    let (mut writes, mut repairs) = (Samples::default(), Samples::default());
    for trigger in targets.iter().cycle().take(100) {
        std::thread::sleep(LULL / 6);
        writes.0.push(time(|| {
            rig.cluster.patch(Kind::HTTPTrigger, &namespace, name(trigger), &json!({ "spec": { "methods": ["PUT"] } }))
        }));
        repairs.0.push(time(|| triggers.until(|it| it["spec"]["methods"] == json!(["GET"]))));
    }
    table("Drift repaired", &[("one plain write", writes), ("fission-gitops", repairs)]);
}

/// Lasts until the first fetches have timed out and been tried again.
pub fn hung(rig: &Rig) {
    let (healthy, tenants) = (Tenant::onboard(rig, Shape::of(10)), setting("hung", 600));
    let usual = healthy.pushes(rig, 1..=30);
    let (_server, hanging) = hung_tenants(tenants);
    healthy.ours.configure(std::slice::from_ref(&healthy.name), &hanging);
    let began = std::time::Instant::now();
    let beside = healthy.pushes(rig, (31..).take_while(|_| began.elapsed().as_secs() < 80));
    let slowest = beside.0.iter().max().copied().unwrap();
    table(&format!("A push beside {tenants} hung git servers"), &[("usual", usual), ("beside them", beside)]);
    println!(
        "The slowest took {slowest:.0?}, and the peak memory was {:.0} MiB.",
        peak_mib(healthy.ours.pid()).unwrap()
    );
}

/// A git server that takes connections into its backlog and never reads them, and the entries of its tenants.
fn hung_tenants(number: usize) -> (std::net::TcpListener, String) {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    (server, (0..number).map(|index| format!("  hung{index}: {{repo: 'http://{address}/{index}'}},\n")).collect())
}

pub fn isolation(rig: &Rig) {
    let healthy = Tenant::onboard(rig, Shape::of(10));
    let usual = healthy.pushes(rig, 1..=30);
    let (_server, hanging) = hung_tenants(20);
    let (large, shape) = (rig.fresh("t"), Shape::of(setting("functions", 2000)));
    inputs::functions(&rig.repo(&large).0, shape);
    healthy.ours.configure(&[healthy.name.clone(), large.clone()], &hanging);
    let is_pushing =
        |_: &usize| rig.cluster.get(Kind::ConfigMap, &healthy.ours.home, &format!("records.{large}.main.0")).is_none();
    let crowded = healthy.pushes(rig, (31..1000).take_while(is_pushing));
    let title = format!("A push beside 20 hung git servers and a push of {} functions", shape.functions);
    table(&title, &[("usual", usual), ("crowded", crowded)]);
}
