//! Many open pull requests on a real Gitea, each with a preview, and what they do to a push to production.

use std::fs;

use reqwest::Method;
use serde_json::json;

use crate::{
    inputs::{self, Shape},
    ours::{HOOK_SECRET, Ours},
    push::{LULL, is_of},
    rig::Rig,
    samples::{Samples, peak_mib, table, time},
    setting,
    support::{
        eventually,
        gitea::{BOT, Gitea, MAINTAINER},
        stand_in_forge::sign,
        wait_until,
    },
};

pub fn run(rig: &Rig) {
    let (gitea, ours, tenant) = (Gitea::start(), Ours::start(rig), rig.fresh("t"));
    let (count, shape, name) = (setting("pulls", 50), Shape::of(10), format!("{MAINTAINER}/{tenant}"));
    gitea.post(MAINTAINER, "user/repos", json!({ "name": tenant, "default_branch": "main" }));
    gitea.call(MAINTAINER, Method::PUT, &format!("repos/{name}/collaborators/{BOT}"), json!({ "permission": "write" }));
    let (repo, remote) = (inputs::functions(&rig.repo(&tenant).0, shape), gitea.remote(MAINTAINER, &name));
    repo.git(&["push", "--quiet", &remote, "main"]);
    fs::write(ours.dir.join("token"), &gitea.token).unwrap();
    let forge = json!({ "kind": "gitea", "url": gitea.url, "tokenFile": "token", "webhookSecretFile": "hook" });
    ours.write_platform(
        &json!({
            "forges": { "main": forge },
            "plans": { "default": { "previews": { "max": count } } },
            "tenants": { &tenant: { "repo": format!("{}/{name}.git", gitea.url) } },
        })
        .to_string(),
    );
    // Gitea's own deliveries wait in a queue, which is not ours to time.
    let deliver = |event: &str, commit: &str| {
        let body = json!({ "ref": "refs/heads/main", "after": commit, "repository": { "full_name": name } });
        let signature = sign(HOOK_SECRET, body.to_string().as_bytes());
        ours.deliver([("X-Gitea-Event", event), ("X-Gitea-Signature", &signature)], &body);
    };
    let pushes = |revisions: std::ops::Range<usize>| -> Samples {
        wait_until("production has settled", || ours.is_settled(&tenant));
        let mut triggers = rig.watch("fission.io/v1", "httptriggers", &format!("fn-{tenant}"));
        let push = |revision| {
            let (function, commit) = (inputs::change(&repo, shape, revision), repo.commit("Change"));
            repo.git(&["push", "--quiet", &remote, "main"]);
            std::thread::sleep(4 * LULL);
            time(|| {
                deliver("push", &commit);
                triggers.until(is_of(&function));
            })
        };
        revisions.map(push).collect()
    };
    let alone = pushes(1..21);

    let branches: Vec<_> = (0..count).map(|index| format!("topic-{index}")).collect();
    for branch in &branches {
        repo.git(&["checkout", "--quiet", "-b", branch, "main"]);
        repo.write("f0/note.txt", branch).commit("Propose");
    }
    repo.git(&["checkout", "--quiet", "main"]);
    repo.git(&["push", "--quiet", "--all", &remote]);
    for branch in &branches {
        let pull = json!({ "title": "Change", "base": "main", "head": branch });
        let open = || gitea.try_call(MAINTAINER, Method::POST, &format!("repos/{name}/pulls"), pull.clone());
        eventually("the pull request opens", || open().ok());
    }
    let mut triggers = rig.watch("fission.io/v1", "httptriggers", &format!("fn-{tenant}-preview"));
    let routed = time(|| {
        deliver("pull_request", "");
        triggers.until_many(count * shape.functions, |_| true);
    });
    let told = time(|| {
        for number in 1..=count {
            let comments = || gitea.get(&format!("repos/{name}/issues/{number}/comments")).to_string();
            wait_until("its comment has the outcome", || comments().contains("10 applied"));
        }
    });
    let title = format!("A push to production on Gitea, with {count} previews of {} functions", shape.functions);
    table(&title, &[("no pull request", alone), ("all open", pushes(21..41))]);
    let (commented, peak) = (routed + told, peak_mib(ours.pid()).unwrap());
    println!("every preview was routed after {routed:.1?}, and had its comment after {commented:.1?}; {peak:.0} MiB");
}
