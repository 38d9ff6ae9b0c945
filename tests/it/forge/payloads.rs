//! Webhook payloads as GitHub and GitLab send them. The published ones are read only with `FORGE_DATA`.

use fission_gitops::forge::{
    FullName, approval_command,
    webhook::{self, Change, Hint, Rejection},
};
use model::platform::ForgeKind::{Github, Gitlab};
use serde_json::json;

use crate::support::stand_in_forge::{StandIn, WEBHOOK_SECRET, commit, forge_data, sign};

async fn deliver(forge: &StandIn, event: &str, body: &[u8]) -> Result<Option<Hint>, Rejection> {
    let signature = format!("sha256={}", sign(WEBHOOK_SECRET, body));
    let headers = match forge.config.kind {
        Gitlab => [("x-gitlab-event", event), ("x-gitlab-token", WEBHOOK_SECRET)],
        _ => [("x-github-event", event), ("x-hub-signature-256", &signature)],
    };
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    webhook::receive(&forge.config, &headers, body).await
}

fn hint(forge: &StandIn, repo: &str, change: Change) -> Option<Hint> {
    let url = format!("{}{repo}", forge.config.url).parse().unwrap();
    Some(Hint { repo: FullName::under(&forge.config, &url).unwrap(), change })
}

#[tokio::test]
#[ignore = "needs FORGE_DATA, a folder of the forges' published payloads"]
async fn published_payloads_name_their_repo_branch_and_pusher() {
    let (github, gitlab) = (StandIn::start(Github).await, StandIn::start(Gitlab).await);
    let push = |commit: &str, pusher: &str| Change::Push {
        branch: "master".into(),
        commit: commit.parse().unwrap(),
        pusher: Some(pusher.into()),
    };
    let pushed =
        hint(&github, "Codertocat/Hello-World", push("6113728f27ae82c7b1a177c8d03f9e96e0adf246", "Codertocat"));
    let pull = hint(&github, "Codertocat/Hello-World", Change::PullRequest);
    let pushed_to_gitlab = hint(&gitlab, "mike/diaspora", push("da1560886d4f094c3e6c9ef40349f7d38b5d27d7", "jsmith"));
    let merge_request = |repo| hint(&gitlab, repo, Change::PullRequest);

    for (forge, event, file, expected) in [
        (&github, "push", "github/webhooks/push.new-branch", pushed.clone()),
        (&github, "push", "github/webhooks/push.no-username", pushed),
        (&github, "push", "github/webhooks/push.tag-deleted", hint(&github, "Codertocat/Hello-World", Change::Tag)),
        (&github, "ping", "github/webhooks/ping.org", None),
        (&github, "pull_request", "github/webhooks/pull_request.opened.null-body", pull.clone()),
        (&github, "pull_request", "github/webhooks/pull_request.synchronize", pull.clone()),
        (&github, "pull_request", "github/derived/pull_request.closed.fork-deleted", pull),
        (&gitlab, "Push Hook", "gitlab/webhooks/push", pushed_to_gitlab),
        (&gitlab, "Tag Push Hook", "gitlab/webhooks/tag_push", hint(&gitlab, "jsmith/example", Change::Tag)),
        (&gitlab, "Merge Request Hook", "gitlab/webhooks/merge_request", merge_request("gitlabhq/gitlab-test")),
        (&gitlab, "Merge Request Hook", "gitlab/webhooks/service_merge_request", merge_request("test/woodpecker")),
    ] {
        let body = forge_data(&format!("{file}.json")).expect("FORGE_DATA must name a folder of payloads");
        assert_eq!(deliver(forge, event, &body).await.unwrap(), expected, "{file}");
    }
}

#[tokio::test]
async fn of_all_comments_only_an_approval_is_a_hint() {
    let (github, gitlab) = (StandIn::start(Github).await, StandIn::start(Gitlab).await);
    for (text, matters) in [(approval_command(&commit(1)), true), ("Looks good".to_owned(), false)] {
        let comment = json!({"repository": {"full_name": "acme/fn"}, "comment": {"body": text}});
        let note = json!({"project": {"path_with_namespace": "acme/fn"}, "object_attributes": {"note": text}});
        for (forge, event, body) in [(&github, "issue_comment", comment), (&gitlab, "Note Hook", note)] {
            let expected = hint(forge, "acme/fn", Change::PullRequest).filter(|_| matters);
            assert_eq!(deliver(forge, event, body.to_string().as_bytes()).await.unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn a_form_body_and_an_empty_secret_are_named_as_the_cause() {
    let github = StandIn::start(Github).await;
    assert!(matches!(deliver(&github, "push", b"payload=%7B%7D").await, Err(Rejection::Body(_))));
    std::fs::write(github.config.webhook_secret_file.as_ref().unwrap(), "\n").unwrap();
    assert!(matches!(deliver(&github, "push", b"{}").await, Err(Rejection::NoSecret(_))));
}
