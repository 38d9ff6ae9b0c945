//! GitHub Enterprise Server, whose routes Forgejo shares.

use std::{path::Path, process::Command};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use model::platform::ForgeKind;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use serde_json::{Value, json};

use super::{APP_ID, Call, TOKEN, World, append, edit, refuse, user};

pub(super) fn answer(world: &mut World, call: &Call, path: &[&str]) -> Response {
    if !call.headers.contains_key("user-agent") {
        return refuse(403, "Please make sure your request has a User-Agent header");
    }
    if is_app_jwt(call.token(), &world.app_public_key).is_some() {
        return answer_app(world, call, path);
    }
    let installed = world.issued_tokens.iter().any(|token| token == call.token());
    if !installed && call.token() != TOKEN {
        return refuse(401, "Bad credentials");
    }
    let login = if installed { "gitops-app[bot]" } else { "gitops-bot" };
    let path = match path {
        ["user"] if installed => return refuse(403, "Resource not accessible by integration"),
        ["user"] => return Json(user(call.kind, login)).into_response(),
        ["repos", "acme", "functions", rest @ ..] => rest,
        _ => return refuse(404, "Not Found"),
    };
    match (call.method.as_str(), path) {
        ("POST", ["statuses", _]) => status(world, call),
        ("POST", ["check-runs"]) if !installed => refuse(403, "You must authenticate via a GitHub App"),
        ("POST", ["check-runs"]) if call.body["output"]["annotations"][50].is_object() => refuse(422, "Over 50"),
        ("POST", ["check-runs"]) => append(&mut world.check_runs, call.body.clone()),
        ("GET", ["pulls"]) => call.page(&world.pulls),
        ("GET", ["pulls", number]) => world.pull("number", number),
        ("POST" | "PATCH", ["issues", ..]) if call.text("body").chars().count() > 65_536 => refuse(422, "Too long"),
        ("GET", ["issues", _, "comments"]) => call.page(&world.comments),
        ("POST", ["issues", _, "comments"]) => {
            Json(world.add_comment(call.kind, login, call.text("body"))).into_response()
        }
        ("PATCH", ["issues", "comments", id]) => edit(&mut world.comments, id, &call.body),
        ("GET", ["collaborators", login, "permission"]) => {
            Json(json!({"permission": if *login == "maintainer" { "write" } else { "read" }})).into_response()
        }
        ("GET", ["hooks"]) => call.page(&world.hooks),
        ("POST", ["hooks"]) => world.add_hook(call.body.clone()),
        ("PATCH", ["hooks", id]) => edit(&mut world.hooks, id, &call.body),
        _ => refuse(404, "Not Found"),
    }
}

fn status(world: &mut World, call: &Call) -> Response {
    let description = call.text("description");
    let unfit = description.chars().count() > 140 || description.chars().any(|c| c.len_utf8() == 4);
    if !["pending", "success", "failure", "error"].contains(&call.text("state")) {
        refuse(422, "state is not included in the list")
    } else if unfit && call.kind == ForgeKind::Github {
        refuse(422, "description is too long, or has 4-byte Unicode")
    } else {
        append(&mut world.statuses, call.body.clone())
    }
}

fn answer_app(world: &mut World, call: &Call, path: &[&str]) -> Response {
    let reply = match (call.method.as_str(), path) {
        ("GET", ["app"]) => json!({"slug": "gitops-app"}),
        ("GET", ["repos", "acme", "functions", "installation"]) => json!({"id": 7}),
        ("POST", ["app", "installations", "7", "access_tokens"]) => {
            if call.body["repositories"] != json!(["functions"]) {
                return refuse(422, "this stand-in issues only tokens that are narrowed to its repository");
            }
            world.last_id += 1;
            world.issued_tokens.push(format!("ghs_{APP_ID}_{}", world.last_id));
            let expires_at = Timestamp::now() + SignedDuration::from_hours(1);
            json!({"token": world.issued_tokens.last(), "expires_at": expires_at})
        }
        _ => return refuse(401, "Bad credentials"),
    };
    Json(reply).into_response()
}

fn is_app_jwt(token: &str, public_key: &[u8]) -> Option<()> {
    let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
    let parse = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
    let (message, signature) = token.rsplit_once('.')?;
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, public_key);
    key.verify(message.as_bytes(), &decode(signature)?).ok()?;
    let (header, claims) = message.split_once('.')?;
    let (header, claims, now) = (parse(header)?, parse(claims)?, Timestamp::now().as_second());
    let timely = claims["iat"].as_i64()? <= now && (now..=now + 600).contains(&claims["exp"].as_i64()?);
    (timely && header["alg"] == "RS256" && claims["iss"].as_str()?.parse() == Ok(APP_ID)).then_some(())
}

/// Writes a private key in the form that GitHub hands out, and returns the public key.
pub(super) fn generate_key(file: &Path) -> Vec<u8> {
    let openssl = |arguments: &str| {
        let output = Command::new("openssl").args(arguments.split(' ')).arg(file).output();
        let output = output.expect("openssl is on PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    openssl("genrsa -traditional -out");
    openssl("rsa -RSAPublicKey_out -outform DER -in")
}
