//! From a push to the first answer from the new code, on the running Fission that `FISSION_KUBECONFIG` names.

use std::time::Duration;

use crate::{
    inputs::{self, Shape},
    samples::{Samples, table, time},
    setting, spec_apply,
    support::{
        block_on,
        cluster::Cluster,
        process::{Daemon, free_port},
        wait_until,
    },
};

/// Long enough for the warm pool to have a fresh pod.
const LULL: Duration = Duration::from_secs(5);

pub fn run() {
    let cluster = Cluster::with_real_fission().expect("FISSION_KUBECONFIG must name a cluster that runs Fission");
    let (dir, shape) = (tempfile::tempdir().unwrap(), Shape::of(1));
    let router = std::env::var("FISSION_ROUTER_URL").expect("FISSION_ROUTER_URL must say where functions answer");
    let until_answer = |namespace: &str, revision: usize| {
        let answer = async || reqwest::get(format!("{router}/{namespace}/f0")).await?.text().await;
        wait_until("the new code answers", || block_on(answer()).is_ok_and(|text| text == revision.to_string()));
    };
    let pushes = |namespace: &str, prepare: &dyn Fn(usize), deploy: &mut dyn FnMut()| -> Samples {
        until_answer(namespace, 0);
        let push = |revision| {
            prepare(revision);
            std::thread::sleep(LULL);
            time(|| {
                deploy();
                until_answer(namespace, revision);
            })
        };
        (1..=setting("repeats", 3) * 3).map(push).collect()
    };

    let repo = inputs::functions(&dir.path().join("ours"), shape);
    std::fs::write(dir.path().join("platform.yaml"), "tenants: {bench: {repo: ours}}").unwrap();
    let mut serve = inputs::serve(dir.path(), "fission-gitops-bench", &format!("127.0.0.1:{}", free_port()));
    let _server = Daemon::start(serve.env("KUBECONFIG", &cluster.kubeconfig), &dir.path().join("serve.log"));
    let ours =
        pushes("bench", &|revision| drop(inputs::change(&repo, shape, revision)), &mut || drop(repo.commit("Change")));

    let specs = spec_apply::write(&dir.path().join("specs"), shape, "default");
    let command = |verb| spec_apply::command(cluster, &specs, verb).expect("`fission` must be on the PATH");
    spec_apply::succeed(&mut command("apply"));
    let theirs = pushes("default", &|revision| drop(inputs::change(&specs, shape, revision)), &mut || {
        spec_apply::succeed(&mut command("apply"));
    });
    spec_apply::succeed(&mut command("destroy"));
    table("Push to the first answer from the new code", &[("fission-gitops", ours), ("fission spec apply", theirs)]);
    println!("The tenant `bench` is left in the cluster.");
}
