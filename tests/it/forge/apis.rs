//! The seam against stand-ins for GitHub, GitLab and Forgejo.

use axum::response::IntoResponse;
use fission_gitops::forge::{Annotation, Error, Forges, Origin, Registration, State, Status, approval_command, quote};
use futures::future::join_all;
use model::platform::ForgeKind::{self, Gitea, Github, Gitlab};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::support::stand_in_forge::{StandIn, WEBHOOK_SECRET, commit, forge_data, refuse};

async fn on_each(kinds: &[ForgeKind], test: impl AsyncFn(StandIn)) {
    join_all(kinds.iter().map(async |&kind| test(StandIn::start(kind).await).await)).await;
}

fn status(state: State) -> Status {
    Status {
        commit: commit(1),
        branch: "main".into(),
        context: "fission-gitops/acme".into(),
        state,
        description: format!("orders/main.py:3 SyntaxError: 🎉\n{}", "é".repeat(300)),
        link: Some("https://gitops.example.com/".parse().unwrap()),
        annotations: (0..60)
            .map(|line| Annotation { path: "orders/main.py".into(), line, message: "no".into() })
            .collect(),
    }
}

fn column(rows: &[Value], key: &str) -> Vec<String> {
    rows.iter().map(|row| row[key].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn statuses_use_each_forges_words_and_fit_its_limits() {
    on_each(&[Github, Gitlab, Gitea], async |forge| {
        let repo = forge.repo();
        for state in [State::Pending, State::Pending, State::Failure, State::Success, State::Cancelled] {
            repo.set_status(&status(state)).await.unwrap();
        }
        let expected = match forge.config.kind {
            Gitlab => &["pending", "failed", "success", "canceled"][..],
            Github | Gitea => &["pending", "pending", "failure", "success", "error"],
        };
        assert_eq!(column(&forge.world().statuses, "state"), expected);
        assert!(column(&forge.world().statuses, "description")[0].starts_with("orders/main.py:3 SyntaxError"));
    })
    .await;
}

#[tokio::test]
async fn an_app_annotates_lines_and_renews_a_revoked_token() {
    let forge = StandIn::github_app().await;
    let repo = forge.repo();
    repo.set_status(&status(State::Failure)).await.unwrap();
    let output = forge.world().check_runs[0]["output"].clone();
    assert_eq!(output["annotations"][3]["start_line"], 3);
    assert_eq!(output["summary"], "Errors shown on their lines: 50 of 60.");

    assert_eq!(forge.world().issued_tokens.len(), 1, "one token serves every call");

    forge.world().issued_tokens.clear();
    let first = repo.put_comment(1, "ours", "one", None).await.unwrap();
    assert_eq!(repo.put_comment(1, "ours", "two", None).await.unwrap(), first, "an App knows its own comment");
}

#[tokio::test]
async fn an_app_that_is_rate_limited_still_has_a_token_to_fetch_with() {
    let (forge, forges) = (StandIn::github_app().await, Forges::default());
    let repo = forges.repo(&forge.config, &forge.url()).unwrap();
    let spent = ([("retry-after", "600")], refuse(403, "API rate limit exceeded")).into_response();
    forge.world().faults.extend([None, None, Some(spent)]);
    assert!(matches!(repo.open_pull_requests(&["main"], &[]).await, Err(Error::RateLimited { .. })));

    let token = forges.git_token(&forge.config, &forge.url()).await.unwrap().unwrap();
    assert_eq!(forge.world().issued_tokens.last().unwrap(), token.secret.expose_secret());
}

#[tokio::test]
async fn a_listing_is_complete_or_an_error() {
    on_each(&[Github, Gitlab, Gitea], async |forge| {
        (1..=230).for_each(|number| forge.open_pull(number, number == 7));
        let open = forge.repo().open_pull_requests(&["main"], &[]).await.unwrap();
        assert_eq!(open.iter().map(|pull| pull.number).collect::<Vec<_>>(), Vec::from_iter(1..=230));
        let outside: Vec<_> = open.iter().filter(|pull| pull.origin == Origin::Outside).collect();
        assert_eq!((outside.len(), &outside[0].head), (1, &commit(7)));
        assert_eq!(forge.repo().open_pull_requests(&["release"], &[]).await.unwrap(), []);

        for second_page in [refuse(502, "Bad Gateway"), "<html>Sign in</html>".into_response()] {
            forge.world().faults.extend([None, Some(second_page)]);
            assert!(!forge.repo().open_pull_requests(&["main"], &[]).await.unwrap_err().is_final());
        }
    })
    .await;
}

#[tokio::test]
async fn a_pull_request_that_the_listing_missed_is_not_taken_for_closed() {
    on_each(&[Github, Gitlab, Gitea], async |forge| {
        (1..=2).for_each(|number| forge.open_pull(number, false));
        {
            let mut world = forge.world();
            world.unlisted_pulls = std::mem::replace(&mut world.pulls, vec![Value::Null]);
            world.unlisted_pulls[1]["state"] = "closed".into();
        }
        let open = forge.repo().open_pull_requests(&["main"], &[1, 2, 3]).await.unwrap();
        assert_eq!(open.iter().map(|pull| pull.number).collect::<Vec<_>>(), [1]);
    })
    .await;
}

#[tokio::test]
async fn an_unchanged_github_listing_is_free_and_hides_no_new_page() {
    let forge = StandIn::start(Github).await;
    let repo = forge.repo();
    (1..=100).for_each(|number| forge.open_pull(number, false));
    repo.open_pull_requests(&["main"], &[]).await.unwrap();
    forge.open_pull(101, false);
    for _ in 0..2 {
        assert_eq!(repo.open_pull_requests(&["main"], &[]).await.unwrap().len(), 101);
    }
    assert_eq!(forge.world().answers, [200, 304, 200, 304, 304]);
}

#[tokio::test]
async fn only_a_writer_who_names_the_head_approves() {
    on_each(&[Github, Gitlab, Gitea], async |forge| {
        let repo = forge.repo();
        forge.open_pull(1, true);
        let pull = repo.open_pull_requests(&["main"], &[]).await.unwrap().remove(0);
        forge.comment_as("outsider", &approval_command(&pull.head));
        forge.comment_as("reader", &approval_command(&pull.head));
        forge.comment_as("maintainer", &approval_command(&commit(2)));
        forge.comment_as("maintainer", &approval_command(&pull.head));
        forge.world().comments.last_mut().unwrap()["updated_at"] = "2027-01-01T00:05:00Z".into();
        assert_eq!(repo.approver(&pull).await.unwrap(), None);

        forge.comment_as("maintainer", &approval_command(&pull.head));
        assert_eq!(repo.approver(&pull).await.unwrap().as_deref(), Some("maintainer"));

        forge.world().faults.extend([None, Some(refuse(403, "Forbidden"))]);
        assert!(repo.approver(&pull).await.is_err(), "a failed lookup approves nothing");
    })
    .await;
}

#[tokio::test]
async fn there_is_one_comment_of_ours_whatever_we_remember() {
    on_each(&[Github, Gitlab, Gitea], async |forge| {
        let repo = forge.repo();
        forge.comment_as("outsider", "<!-- ours -->\na copy of the marker");
        let id = repo.put_comment(1, "ours", &quote::block("x\r/merge\n```\n/close", 100), None).await.unwrap();
        assert_eq!(repo.put_comment(1, "ours", "remembered", Some(id)).await.unwrap(), id);
        assert_eq!(repo.put_comment(1, "ours", "forgotten", None).await.unwrap(), id);
        let expected = ["<!-- ours -->\na copy of the marker", "<!-- ours -->\nforgotten"];
        assert_eq!(column(&forge.world().comments, "body"), expected);

        forge.world().comments.pop();
        assert_ne!(repo.put_comment(1, "ours", "forgotten", Some(id)).await.unwrap(), id);
        assert_eq!(column(&forge.world().comments, "body"), expected);
    })
    .await;
}

#[tokio::test]
async fn nothing_is_sent_while_a_rate_limit_lasts() {
    on_each(&[Github, Gitlab, Gitea], async |forge| {
        let repo = forge.repo();
        forge.world().faults.push_back(Some(([("retry-after", "1")], refuse(429, "Slow down")).into_response()));
        for _ in 0..5 {
            assert!(matches!(repo.set_status(&status(State::Success)).await, Err(Error::RateLimited { .. })));
        }
        tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
        repo.set_status(&status(State::Success)).await.unwrap();
        assert_eq!(forge.world().answers, [429, 201]);
    })
    .await;
}

#[tokio::test]
async fn a_redirect_takes_the_token_nowhere() {
    let (forge, other) = (StandIn::start(Gitlab).await, StandIn::start(Gitlab).await);
    forge
        .world()
        .faults
        .push_back(Some(axum::response::Redirect::temporary(other.config.url.as_str()).into_response()));
    assert!(matches!(forge.repo().set_status(&status(State::Success)).await, Err(Error::Moved { .. })));
    assert!(other.world().answers.is_empty());
}

#[tokio::test]
async fn registering_twice_leaves_one_webhook() {
    on_each(&[Github, Gitlab], async |forge| {
        let (repo, target) = (forge.repo(), "https://gitops.example.com/hooks/main".parse().unwrap());
        assert_eq!(repo.register_webhook(&target).await.unwrap(), Registration::Created);
        assert_eq!(repo.register_webhook(&target).await.unwrap(), Registration::Updated);
        let [hook] = &forge.world().hooks[..] else { panic!("not exactly one hook") };
        assert_eq!(hook.pointer("/config/secret").or(hook.get("token")), Some(&json!(WEBHOOK_SECRET)));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs FORGE_DATA, a folder of the forges' published payloads"]
async fn published_pull_requests_are_told_apart_by_origin() {
    let forge = StandIn::start(Github).await;
    for (file, origin) in [
        ("webhooks/pull_request.opened.json", Origin::Inside),
        ("webhooks/pull_request.opened.null-body.json", Origin::Inside),
        ("derived/pull_request.opened.from-fork.json", Origin::Outside),
        ("derived/pull_request.closed.fork-deleted.json", Origin::Outside),
    ] {
        let payload = forge_data(&format!("github/{file}")).expect("FORGE_DATA must name a folder of payloads");
        let mut pull = serde_json::from_slice::<Value>(&payload).unwrap()["pull_request"].take();
        pull["state"] = "open".into();
        forge.world().pulls = vec![pull];
        assert_eq!(forge.repo().open_pull_requests(&["master"], &[]).await.unwrap()[0].origin, origin, "{file}");
    }
}
