//! Which secrets reach a preview, on a real Gitea and a real API server.

use base64::{Engine, prelude::BASE64_STANDARD};
use planner::render::Kind;
use serde_json::Value;

use super::hosted::Hosted;
use crate::{
    secrets::{encrypt, onboard},
    support::{
        gitea::{Gitea, MAINTAINER, OUTSIDER},
        wait_until,
    },
    world::World,
};

#[test]
fn only_the_tracked_branchs_preview_secrets_reach_a_preview_and_none_reach_outside_code() {
    let world = World::new();
    let (hosted, repo) = (Hosted::create(&world, Gitea::shared()), &world.repo);
    let [production_key, preview_key] = onboard(&world);
    let seal = |file: &str, key: &str, value: &str| repo.write(file, encrypt(key, &format!("password: {value}\n")));
    seal("secrets/db.yaml", &production_key, "for-production");
    seal("secrets/preview/db.yaml", &preview_key, "for-previews").python("orders", "1", "secrets: [db]");
    let tracked = hosted.push("main");
    let _server = hosted.serve_with_webhook();
    let passwords = |number| {
        let decode = |secret: &Value| BASE64_STANDARD.decode(secret["data"]["password"].as_str().unwrap()).unwrap();
        hosted.in_preview(number, Kind::Secret).iter().map(decode).collect::<Vec<_>>()
    };

    seal("secrets/preview/db.yaml", &preview_key, "from-the-pull-request");
    hosted.push("topic");
    let inside = hosted.open_pull(MAINTAINER, "topic");
    hosted.comment_says(inside, "1 applied");
    assert_eq!(passwords(inside), [b"for-previews"]);

    let (head, outside) = (hosted.push_as(OUTSIDER, &hosted.name(), "refs/for/main/agit"), inside + 1);
    hosted.say(MAINTAINER, outside, &format!("/preview {head}"));
    hosted.comment_says(outside, "1 applied");
    assert!(passwords(outside).is_empty());

    repo.git(&["checkout", "--quiet", &tracked]);
    seal("secrets/preview/db.yaml", &preview_key, "rotated");
    hosted.push("main");
    wait_until("the preview has the new secret", || passwords(inside).contains(&b"rotated".to_vec()));
    hosted.comment_says(inside, "does not merge cleanly");
}
