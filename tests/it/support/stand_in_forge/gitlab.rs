//! GitLab, with the state machine of its statuses and its quick actions.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{Call, TOKEN, USERS, World, append, edit, refuse, user};

pub(super) fn answer(world: &mut World, call: &Call, path: &[&str]) -> Response {
    let path = match path {
        _ if call.token() != TOKEN => return refuse(401, "401 Unauthorized"),
        ["user"] => return Json(user(call.kind, "gitops-bot")).into_response(),
        ["projects", "acme%2Fteam%2Ffunctions", rest @ ..] => rest,
        _ => return refuse(404, "404 Project Not Found"),
    };
    // As the older releases do, which drop carriage returns first and can miss a fence.
    if call.text("body").replace('\r', "").lines().any(|line| line.starts_with('/')) {
        return refuse(400, "this note would have run a quick action");
    }
    match (call.method.as_str(), path) {
        ("POST", ["statuses", sha]) => status(world, call, sha),
        ("GET", ["merge_requests"]) if call.query["state"] == "opened" => call.page(&world.pulls),
        ("GET", ["merge_requests", iid]) => world.pull("iid", iid),
        ("GET", ["merge_requests", _, "notes"]) => call.page(&world.comments.iter().rev().cloned().collect::<Vec<_>>()),
        ("POST", ["merge_requests", _, "notes"]) => {
            Json(world.add_comment(call.kind, "gitops-bot", call.text("body"))).into_response()
        }
        ("PUT", ["merge_requests", _, "notes", id]) => edit(&mut world.comments, id, &call.body),
        ("GET", ["members", "all", id]) => match USERS[id.parse::<usize>().unwrap()] {
            "maintainer" => Json(json!({"access_level": 40})).into_response(),
            "reader" => Json(json!({"access_level": 20})).into_response(),
            _ => refuse(404, "404 Not found"),
        },
        ("GET", ["hooks"]) => call.page(&world.hooks),
        ("POST", ["hooks"]) => world.add_hook(call.body.clone()),
        ("PUT", ["hooks", id]) => edit(&mut world.hooks, id, &call.body),
        _ => refuse(404, "404 Not Found"),
    }
}

fn status(world: &mut World, call: &Call, sha: &str) -> Response {
    let same_job = |job: &&Value| job["sha"] == sha && job["name"] == call.body["name"];
    let previous = world.statuses.iter().rfind(same_job).and_then(|job| job["state"].as_str());
    match (previous, call.text("state")) {
        _ if call.text("ref").is_empty() => refuse(404, "404 References for commit Not Found"),
        _ if ["description", "ref", "target_url"].iter().any(|key| call.text(key).chars().count() > 255) => {
            refuse(400, "is too long (maximum is 255 characters)")
        }
        (Some("pending" | "running"), "pending") | (Some("running"), "running") => {
            refuse(400, "Cannot transition status via :enqueue from :pending")
        }
        (_, "pending" | "running" | "success" | "failed" | "canceled" | "skipped") => {
            let mut job = call.body.clone();
            job["sha"] = sha.into();
            append(&mut world.statuses, job)
        }
        _ => refuse(400, "state does not have a valid value"),
    }
}
