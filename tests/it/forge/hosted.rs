//! A tenant whose repo is on a real Gitea.

use std::fs;

use planner::render::Kind;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    support::{
        eventually,
        gitea::{BOT, Gitea, MAINTAINER, OUTSIDER},
        wait_until,
    },
    world::{Server, World},
};

pub const SECRET: &str = "webhook-secret";

pub struct Hosted<'a> {
    pub world: &'a World<'a>,
    pub gitea: &'a Gitea,
}

impl<'a> Hosted<'a> {
    /// Makes a private repo that the outsider may read, and pushes a function `orders` to it.
    pub fn create(world: &'a World<'a>, gitea: &'a Gitea) -> Self {
        let hosted = Self { world, gitea };
        gitea.post(MAINTAINER, "user/repos", json!({"name": world.tenant, "private": true, "default_branch": "main"}));
        hosted.grant(BOT, "admin");
        hosted.grant(OUTSIDER, "read");
        fs::write(world.file("token"), &gitea.token).unwrap();
        fs::write(world.file("hook"), SECRET).unwrap();
        // Far longer than any test waits, so whatever happens was woken by a webhook.
        hosted.configure("1h", "{}");
        world.repo.python("orders", "production", "");
        hosted.push("main");
        wait_until("Gitea has taken in the push", || gitea.get(&format!("repos/{}", hosted.name()))["empty"] == false);
        hosted
    }

    pub fn configure(&self, poll: &str, previews: &str) {
        self.world.write_platform(&self.platform(poll, previews, ""));
    }

    /// A platform file, with more `keys` for the tenant.
    pub fn platform(&self, poll: &str, previews: &str, keys: &str) -> String {
        let (url, tenant, name) = (&self.gitea.url, &self.world.tenant, self.name());
        format!(
            "poll: {poll}\npublicUrl: https://gitops.example.com\nrouterUrl: https://fn.example.com\n\
             forges:\n  main: {{kind: gitea, url: '{url}', tokenFile: token, webhookSecretFile: hook}}\n\
             plans:\n  default: {{previews: {previews}}}\n\
             tenants:\n  {tenant}: {{repo: '{url}/{name}.git', {keys}}}\n"
        )
    }

    pub fn serve_with_webhook(&self) -> Server {
        let server = self.world.serve();
        self.register(&server).says("created the webhook");
        server
    }

    pub fn register(&self, server: &Server) -> crate::world::Run {
        self.world.run(&["webhook", &self.world.tenant, "--config", "platform.yaml", "--url", &server.url]).exits(0)
    }

    pub fn name(&self) -> String {
        format!("{MAINTAINER}/{}", self.world.tenant)
    }

    pub fn path(&self, below: &str) -> String {
        format!("repos/{}/{below}", self.name())
    }

    pub fn grant(&self, user: &str, permission: &str) {
        let path = self.path(&format!("collaborators/{user}"));
        self.gitea.call(MAINTAINER, Method::PUT, &path, json!({"permission": permission}));
    }

    /// Commits what has been written, pushes it to `branch`, and returns the commit.
    pub fn push(&self, branch: &str) -> String {
        self.push_as(MAINTAINER, &self.name(), &format!("refs/heads/{branch}"))
    }

    pub fn push_as(&self, user: &str, repo: &str, reference: &str) -> String {
        let commit = self.world.repo.commit(&format!("Change {reference}"));
        self.world.repo.git(&["push", "--quiet", &self.gitea.remote(user, repo), &format!("HEAD:{reference}")]);
        commit
    }

    /// Gitea learns of a pushed branch a moment after the push has ended.
    pub fn open_pull(&self, user: &str, head: &str) -> u64 {
        self.open_pull_against("main", user, head)
    }

    pub fn open_pull_against(&self, base: &str, user: &str, head: &str) -> u64 {
        let open = || {
            self.gitea.try_call(
                user,
                Method::POST,
                &self.path("pulls"),
                json!({"title": "Change", "base": base, "head": head}),
            )
        };
        eventually("the pull request opens", || open().ok())["number"].as_u64().unwrap()
    }

    pub fn close_pull(&self, number: u64) {
        self.gitea.call(MAINTAINER, Method::PATCH, &self.path(&format!("pulls/{number}")), json!({"state": "closed"}));
    }

    /// Returns the new comment.
    pub fn say(&self, user: &str, number: u64, text: &str) -> Value {
        self.gitea.post(user, &self.path(&format!("issues/{number}/comments")), json!({"body": text}))
    }

    /// Every status that `commit` has been given, oldest first.
    pub fn statuses(&self, commit: &str) -> Vec<Value> {
        let listed = self.gitea.get(&self.path(&format!("statuses/{commit}")));
        let mut statuses = listed.as_array().cloned().unwrap_or_default();
        statuses.sort_by_key(|status| status["id"].as_u64());
        statuses
    }

    /// Waits until `commit`'s latest status is `state`, and returns that status.
    #[track_caller]
    pub fn turns(&self, commit: &str, state: &str) -> Value {
        eventually(&format!("{commit} is {state}"), || self.statuses(commit).pop().filter(|it| it["status"] == state))
    }

    /// Like [`Self::turns`], for the status of one name.
    #[track_caller]
    pub fn turns_as(&self, name: &str, commit: &str, state: &str) -> Value {
        let latest = || self.statuses(commit).into_iter().rfind(|it| it["context"] == name);
        eventually(&format!("{name} of {commit} is {state}"), || latest().filter(|it| it["status"] == state))
    }

    /// Merges with a merge commit, and returns that.
    pub fn merge_pull(&self, number: u64) -> String {
        let path = self.path(&format!("pulls/{number}"));
        let merge = || self.gitea.try_call(MAINTAINER, Method::POST, &format!("{path}/merge"), json!({"Do": "merge"}));
        wait_until("Gitea has found that it merges", || merge().is_ok());
        self.gitea.get(&path)["merge_commit_sha"].as_str().unwrap().to_owned()
    }

    /// Waits until our comment has `text` in it, and returns it all. There must never be a second one.
    #[track_caller]
    pub fn comment_says(&self, number: u64, text: &str) -> String {
        let mut last = None;
        eventually(&format!("the comment says `{text}`"), || {
            let comments = self.gitea.get(&self.path(&format!("issues/{number}/comments")));
            let mut ours = comments.as_array().unwrap().iter().filter(|comment| comment["user"]["login"] == BOT);
            let body = ours.next()?["body"].as_str().unwrap().to_owned();
            assert_eq!(ours.next(), None, "a second comment");
            if last.replace(body.clone()).as_ref() != Some(&body) {
                eprintln!("{body}");
            }
            body.contains(text).then_some(body)
        })
    }

    pub fn in_preview(&self, number: u64, kind: Kind) -> Vec<Value> {
        let mut objects = self.world.cluster.list(kind, &format!("{}-preview", self.world.namespace));
        objects.retain(|it| it["metadata"]["labels"]["fission-gitops.io/preview"] == number.to_string().as_str());
        objects
    }

    #[track_caller]
    pub fn preview_goes(&self, number: u64) {
        wait_until("the preview's routes are gone", || self.in_preview(number, Kind::HTTPTrigger).is_empty());
    }
}
