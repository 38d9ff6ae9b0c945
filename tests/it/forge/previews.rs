//! Pull-request previews, on a real Gitea and a real API server.

use planner::render::Kind;
use reqwest::Method;
use serde_json::json;

use super::hosted::Hosted;
use crate::{
    support::{
        cluster::{Cluster, name},
        gitea::{BOT, Gitea, MAINTAINER, OUTSIDER},
        wait_until,
    },
    world::World,
};

#[test]
fn a_preview_follows_its_pull_request_with_one_comment_and_leaves_production_alone() {
    let world = World::new();
    let (hosted, repo, tenant) = (Hosted::create(&world, Gitea::shared()), &world.repo, &world.tenant);
    let _server = hosted.serve_with_webhook();
    let start = repo.git(&["rev-parse", "HEAD"]);
    repo.python("newer", "1", "");
    hosted.turns(&hosted.push("main"), "success");
    let production = || world.revisions().into_iter().filter(|(key, _)| !key.contains(".pr-")).collect::<Vec<_>>();
    let before = production();

    repo.git(&["checkout", "--quiet", &start]);
    repo.python("orders", "preview", "").python("report", "1", "schedule: '@daily'\nhttp: [{path: /report}]");
    let opened = hosted.push("topic");
    let one = hosted.open_pull(MAINTAINER, "topic");
    assert_eq!(hosted.turns(&opened, "success")["context"], format!("fission-gitops/{tenant}/preview"));
    let comment = hosted.comment_says(one, "2 applied");
    for expected in [
        &format!("| `orders` | applied | <https://fn.example.com/pr/{tenant}/{one}/orders> |"),
        "- Changes `orders`\n",
        &format!("- Adds `report`, +`GET /{tenant}/report`"),
        "would use 3 of 2000 functions",
    ] {
        assert!(comment.contains(expected), "no `{expected}` in the comment");
    }
    assert!(!comment.contains("newer"), "merging does not undo what reached the branch meanwhile");
    assert!(hosted.in_preview(one, Kind::TimeTrigger).is_empty());
    assert_eq!(world.cluster.list(Kind::ResourceQuota, &format!("fn-{tenant}-preview")).len(), 1);

    repo.git(&["push", "--quiet", &hosted.gitea.remote(MAINTAINER, &hosted.name()), "HEAD:refs/heads/twin"]);
    let two = hosted.open_pull(MAINTAINER, "twin");
    hosted.comment_says(two, "2 applied");
    let twin = hosted.in_preview(two, Kind::Function);
    assert_eq!((hosted.in_preview(one, Kind::Function).len(), twin.len()), (2, 2));

    repo.python("orders", "preview", "'``` @outsider': 1").remove("report");
    hosted.turns(&hosted.push("topic"), "failure");
    let comment = hosted.comment_says(one, "(an earlier commit answers)");
    assert!(comment.contains("**Error:** `orders/function.yaml:2 ") && !comment.contains("```"));

    repo.remove("orders").python("renamed", "1", "");
    let updated = hosted.push("topic");
    hosted.turns(&updated, "success");
    hosted.comment_says(one, &format!("- Removes `orders`, −`GET /{tenant}/orders`"));
    let [route] = &hosted.in_preview(one, Kind::HTTPTrigger)[..] else { panic!("not exactly one route") };
    assert_eq!(route["spec"]["relativeurl"], format!("/pr/{tenant}/{one}/renamed"));

    hosted.close_pull(one);
    hosted.comment_says(one, "no longer has a preview");
    let kinds = [Kind::HTTPTrigger, Kind::Function, Kind::Package, Kind::Environment];
    wait_until("nothing is left of it", || kinds.iter().all(|kind| hosted.in_preview(one, *kind).is_empty()));
    assert_eq!(hosted.in_preview(two, Kind::Function), twin);
    assert_eq!(production(), before);

    let merge = || {
        hosted.gitea.try_call(
            MAINTAINER,
            Method::POST,
            &hosted.path(&format!("pulls/{two}/merge")),
            json!({"Do": "merge"}),
        )
    };
    wait_until("Gitea has found it mergeable", || merge().is_ok());
    hosted.preview_goes(two);
    wait_until("production has what was merged", || world.routed("report").is_some());
}

#[test]
fn a_fork_runs_only_the_commit_that_a_writer_approved_and_without_secrets() {
    let world = World::new();
    let (hosted, repo) = (Hosted::create(&world, Gitea::shared()), &world.repo);
    let _server = hosted.serve_with_webhook();
    let fork = format!("{OUTSIDER}/{}", world.tenant);
    wait_until("the repo can be forked", || {
        hosted.gitea.try_call(OUTSIDER, Method::POST, &hosted.path("forks"), json!({})).is_ok()
    });
    repo.python("orders", "outside", "secrets: [db]\nenv: {PASSWORD: {secret: db, key: password}}");
    let first = hosted.push_as(OUTSIDER, &fork, "refs/heads/topic");
    let number = hosted.open_pull(OUTSIDER, &format!("{OUTSIDER}:topic"));
    let approval = format!("/preview {first}");
    hosted.comment_says(number, &approval);

    // Gitea keeps the author of a comment that someone else edits, and gives its times in whole seconds.
    let remark = hosted.say(MAINTAINER, number, "I will read it tomorrow");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let remark = hosted.path(&format!("issues/comments/{}", remark["id"]));
    hosted.gitea.call(BOT, Method::PATCH, &remark, json!({"body": approval}));

    // With the right to look up others' rights taken away, the comment shows when the approval has been examined.
    hosted.grant(BOT, "write");
    hosted.say(OUTSIDER, number, &approval);
    hosted.comment_says(number, "Approvals cannot be checked");
    hosted.grant(BOT, "admin");
    hosted.say(OUTSIDER, number, &approval);
    wait_until("it has been examined", || !hosted.comment_says(number, "needs approval").contains("cannot be checked"));
    assert!(world.cluster.get(Kind::Namespace, "", &format!("{}-preview", world.namespace)).is_none());

    hosted.say(MAINTAINER, number, &approval);
    hosted.turns(&first, "success");
    hosted.comment_says(number, "Approved by `maintainer`");
    for object in [Kind::Function, Kind::Environment].map(|kind| hosted.in_preview(number, kind).remove(0)) {
        assert!(!object["spec"].to_string().contains("-db\""), "{} names the secret", name(&object));
    }

    repo.python("unreviewed", "1", "");
    let second = hosted.push_as(OUTSIDER, &fork, "refs/heads/topic");
    hosted.comment_says(number, &format!("/preview {second}"));
    hosted.preview_goes(number);
    assert!(hosted.statuses(&second).is_empty());
    hosted.say(MAINTAINER, number, &format!("/preview {second}"));
    hosted.comment_says(number, "2 applied");

    let agit = hosted.push_as(OUTSIDER, &hosted.name(), "refs/for/main/agit");
    hosted.comment_says(number + 1, &format!("/preview {agit}"));
    assert!(hosted.in_preview(number + 1, Kind::Function).is_empty());
}

#[test]
fn outside_code_never_runs_on_a_fission_that_would_hand_it_secrets() {
    let cluster = Cluster::start();
    cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": "fission"}}));
    let labels = json!({"svc": "executor", "chart": "fission-all-v1.27.0"});
    let env = json!([{"name": "FETCHER_IMAGE", "value": "fetcher:v1.27.0"}]);
    let containers = json!([{"name": "executor", "image": "fission-bundle:v1.27.0", "env": env}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let executor = json!({"metadata": {"name": "executor", "labels": labels}, "spec": spec});
    cluster.create("/apis/apps/v1/namespaces/fission/deployments", &executor);

    let world = World::on(&cluster);
    let hosted = Hosted::create(&world, Gitea::shared());
    let _server = hosted.serve_with_webhook();
    hosted.turns(&world.repo.git(&["rev-parse", "HEAD"]), "pending");
    let head = hosted.push_as(OUTSIDER, &hosted.name(), "refs/for/main/agit");
    hosted.say(MAINTAINER, 1, &format!("/preview {head}"));
    hosted.comment_says(1, "cannot keep secrets from it");
    world.run(&["doctor", "--config", "platform.yaml"]).exits(1).says("`internalAuth.enabled: true`");
}

#[test]
fn previews_are_capped_and_an_expired_one_stays_gone_until_the_next_push() {
    let world = World::new();
    let hosted = Hosted::create(&world, Gitea::shared());
    hosted.configure("1s", "{max: 1}");
    let server = world.serve();
    let [one, two] = [("one", "1 applied"), ("two", "The plan allows 1 preview")].map(|(branch, expected)| {
        hosted.push(branch);
        let number = hosted.open_pull(MAINTAINER, branch);
        hosted.comment_says(number, expected);
        number
    });
    assert!(hosted.in_preview(two, Kind::Function).is_empty());
    hosted.close_pull(one);
    hosted.comment_says(two, "1 applied");

    hosted.configure("1s", "{max: 1, ttl: 4s}");
    hosted.comment_says(two, "expired");
    hosted.preview_goes(two);

    drop(server);
    let _server = world.serve();
    hosted.push("three");
    hosted.comment_says(hosted.open_pull(MAINTAINER, "three"), "applied");
    assert!(hosted.in_preview(two, Kind::HTTPTrigger).is_empty(), "a restart does not bring it back");
    hosted.close_pull(two + 1);
    hosted.push("two");
    hosted.comment_says(two, "1 applied");
}
