//! The admins' own repo, on a real Gitea.

use planner::render::Kind;

use super::hosted::Hosted;
use crate::{
    support::{
        gitea::{Gitea, MAINTAINER, OUTSIDER},
        repo::Repo,
        wait_until,
    },
    world::World,
};

#[test]
fn the_platform_files_commits_and_pull_requests_say_what_they_do_to_each_tenant() {
    let world = World::new();
    let admins = Hosted::create(&world, Gitea::shared());
    let functions = Repo::init(world.file("functions"));
    functions.python("reader", "1", "queues: [{type: kafka, topic: orders}]").commit("Start");
    let (url, tenant) = (&admins.gitea.url, &world.tenant);
    let write = |queues: &str, more: &str| {
        let forges = format!("forges: {{main: {{kind: gitea, url: '{url}', tokenFile: token}}}}");
        let tenants = format!("tenants: {{{tenant}: {{repo: {}}}}}", functions.url());
        let text = format!("poll: 1s\n{forges}\nplans: {{default: {{queues: [{queues}]}}}}\n{tenants}\n{more}\n");
        world.repo.write("platform.yaml", text);
    };
    let orders = "{type: kafka, topics: [orders]}";
    write(orders, "");
    let start = admins.push("main");
    let repo = format!("{url}/{}.git", admins.name());
    let _server =
        world.serve_with(|command| _ = command.args(["--config-repo", &repo, "--config-token-file", "token"]));
    wait_until("the queue is read", || !world.list(Kind::MessageQueueTrigger).is_empty());

    write("", "");
    let outside = admins.push_as(OUTSIDER, &admins.name(), "refs/for/main/agit");
    let revoking = admins.push("topic");
    let number = admins.open_pull(MAINTAINER, "topic");
    admins.comment_says(number, &format!("| {tenant} | revoked | "));
    let status = admins.turns(&revoking, "failure");
    assert_eq!(status["description"], format!("Harms 1 tenant; {tenant} revoked: the queue `orders`"));
    assert_eq!(admins.statuses(&outside).len(), 0, "an outsider learns nothing of the tenants");
    assert_eq!(world.list(Kind::MessageQueueTrigger).len(), 1, "a proposal changes nothing");

    write(orders, "runtimes: {python: {image: 'python:2'}}");
    let harmless = admins.push("topic");
    admins.turns(&harmless, "success");
    assert!(admins.comment_says(number, "| restarted | ").contains("reader"));

    world.repo.git(&["reset", "--hard", &start]);
    write(orders, "tenant: {}");
    let description = admins.turns(&admins.push("main"), "failure")["description"].to_string();
    assert!(description.contains("platform.yaml:5"), "{description}");
    write("", "");
    assert!(admins.turns(&admins.push("main"), "failure")["description"].to_string().contains("Harms 1 tenant"));
}
