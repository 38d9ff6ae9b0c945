//! No route or page gives anything away to someone who should not have it.

use fission_gitops::server::{api, pages};
use reqwest::{Method, header};
use serde_json::json;

use crate::{
    client::ADMIN_TOKEN,
    support::{
        http::{Identity, client, send},
        repo::Repo,
    },
    world::World,
};

/// Taken from the server's own tables, so that a new route is walked without anyone adding it here.
fn routes() -> Vec<(Method, String)> {
    let description = api::description();
    let of_api = description["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().keys();
        methods.map(move |method| (method.to_uppercase().parse().unwrap(), format!("{}{path}", api::ROOT)))
    });
    let method = |path: &str| if path.contains("/steps/") { Method::POST } else { Method::GET };
    of_api.chain(pages::paths().map(|path| (method(path), path.to_owned()))).collect()
}

#[test]
fn no_token_another_tenants_and_a_revoked_one_learn_nothing_not_even_a_name() {
    let world = World::new();
    let (owner, other) = (&*world.tenant, format!("other-{:04x}", fastrand::u16(..)));
    let (repo, other_repo) = (world.repo.url(), Repo::init(world.file("other")));
    world
        .write_platform(&format!("tenants:\n  {owner}: {{repo: {repo}}}\n  {other}: {{repo: {}}}\n", other_repo.url()));
    let server = world.serve_api();
    let commit = world.repo.python("payroll", "1", "").commit("A confidential subject");
    server.settled(owner, &commit);
    server.settled(&other, &other_repo.python("hello", "1", "").commit("Add hello"));
    let ((kept_id, _), (revoked_id, revoked), (_, foreign)) =
        (server.token(owner), server.token(owner), server.token(&other));
    let [admin, revoked, foreign] = [ADMIN_TOKEN, &revoked, &foreign].map(|it| Identity::sign_in(&server.url, it));
    server.run(&["token", "revoke", &revoked_id]).exits(0);
    let before = world.revisions();

    // Of the same lengths, so that even Content-Length must agree.
    let (no_tenant, no_commit) = ("z".repeat(owner.len()), "e".repeat(40));
    let (real, made_up) = ([owner, "payroll", &commit, &kept_id], [&*no_tenant, "nonsuch", &no_commit, "ffffffffff"]);
    let client = client();
    let ask = |who: &Identity, method: &Method, path: &str, names: [&str; 4]| {
        let captures = ["{tenant}", "{function}", "{commit}", "{id}", "{control}"]
            .into_iter()
            .zip(names.into_iter().chain(["suspend"]));
        let path = captures.fold(path.to_owned(), |path, (capture, name)| path.replace(capture, name));
        assert!(!path.contains('{'), "{path} has a capture that this test does not know");
        let request = who.request(&client, method.clone(), &format!("{}{path}", server.url));
        let mut answer = send(match *method {
            Method::POST if path.ends_with("/tokens") => request.json(&json!({ "tenant": names[0] })),
            Method::POST if path.starts_with(api::ROOT) => {
                request.json(&json!({ "reason": "x", "function": names[1] }))
            }
            Method::POST => request.form(&[("reason", "x"), ("function", names[1])]),
            _ if path.ends_with("/past") => request.query(&[("at", "2100-01-01T00:00:00Z")]),
            _ => request,
        });
        answer.headers.remove(header::DATE);
        // The sign-in form leads back to what was asked for, which its visitor knows already.
        answer.body = answer.body.replace(&format!("value=\"{path}\""), "");
        answer
    };
    let routes = routes();
    for (method, path) in &routes {
        for (who, has_token) in [(&Identity::default(), false), (&revoked, false), (&foreign, true)] {
            let answer = ask(who, method, path, real);
            assert_eq!(answer, ask(who, method, path, made_up), "{method} {path}");
            let told = format!("{answer:?}");
            assert!(!real.iter().chain(&["confidential"]).any(|name| told.contains(name)), "{method} {path}: {told}");
            let is_refused = if has_token { matches!(answer.status, 403 | 404) } else { answer.status == 401 };
            let is_about_itself = has_token && !path.contains('{') && !path.ends_with("/tokens");
            assert!(is_refused || is_about_itself, "{method} {path}: {told}");
        }
        // The names are real, and the route would have told them from the others.
        if *method == Method::GET && path.contains("{tenant}") && !path.ends_with("/live") {
            let (known, unknown) = (ask(&admin, method, path, real), ask(&admin, method, path, made_up));
            assert_ne!(known, unknown, "{path}");
        }
    }
    eprintln!("walked {} routes", routes.len());
    // Nor can the other tenant reach them below its own name.
    for page in ["/tenants/{tenant}/commits/{commit}", "/tenants/{tenant}/functions/{function}"] {
        assert_eq!(ask(&foreign, &Method::GET, page, [&other, "payroll", &commit, ""]).status, 404);
        assert_eq!(ask(&admin, &Method::GET, page, real).status, 200);
    }
    let by_tenant = |who| ask(who, &Method::GET, "/metrics/tenants", real).body.contains("payroll");
    assert_eq!([&admin, &foreign, &revoked].map(by_tenant), [true, false, false]);
    for open in ["/metrics", "/healthz", "/readyz", "/sign-in"] {
        let body = send(client.get(format!("{}{open}", server.url))).body;
        assert!(!body.is_empty() && !real.iter().any(|name| body.contains(name)), "{open}");
    }
    assert_eq!(world.revisions(), before);
}

#[test]
fn a_sign_in_is_a_guarded_cookie_that_works_only_from_the_dashboards_own_pages() {
    let world = World::new();
    let (server, client) = (world.serve_api(), client());
    server.settled(&world.tenant, &world.repo.python("hello", "1", "").commit("Add hello"));
    let url = |path: &str| format!("{}{path}", server.url);
    let sign_in = |token, next| client.post(url("/sign-in")).form(&[("token", token), ("next", next)]);
    assert_eq!(send(sign_in("wrong", "")).status, 401);
    let answer = send(sign_in(ADMIN_TOKEN, "//elsewhere.example.com").header("origin", "https://gitops.example.com"));
    let cookie = answer.headers[header::SET_COOKIE].to_str().unwrap();
    assert!(
        ["__Host-", "; HttpOnly", "; SameSite=Lax", "; Secure"].iter().all(|part| cookie.contains(part)),
        "{cookie}"
    );
    assert!(!cookie.contains(ADMIN_TOKEN) && answer.headers[header::LOCATION] == "/");

    let cookie = Identity::sign_in(&server.url, ADMIN_TOKEN).cookie;
    let with_cookie = |method, path: &str| client.request(method, url(path)).header(header::COOKIE, &cookie);
    let page = send(with_cookie(Method::GET, "/"));
    assert!(
        page.status == 200
            && page.headers[header::CONTENT_SECURITY_POLICY].as_bytes().starts_with(b"default-src 'none'")
    );
    assert_eq!(send(with_cookie(Method::GET, "/api/v1/tenants")).status, 401);
    let suspend =
        || with_cookie(Method::POST, &format!("/tenants/{}/steps/suspend", world.tenant)).form(&[("reason", "x")]);
    assert_eq!(send(suspend().header("sec-fetch-site", "same-site")).status, 403);
    assert_eq!(send(suspend()).status, 303);
    send(with_cookie(Method::POST, "/sign-out"));
    assert_eq!(send(with_cookie(Method::GET, "/")).status, 401);
}
