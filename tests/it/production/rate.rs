//! One tenant's flood of requests is refused, and no one else's are.

use http::StatusCode;

use crate::{support::block_on, world::World};

#[test]
fn a_tenant_that_asks_too_often_is_told_to_wait() {
    let world = World::new();
    let server = world.serve_api();
    let (token, client) = (server.token(&world.tenant).1, reqwest::Client::new());
    let ask = |_| {
        block_on(async { client.get(format!("{}/api/v1/tenants", server.url)).bearer_auth(&token).send().await })
            .unwrap()
    };
    let (served, refusal) = (0..2000).map(ask).enumerate().find(|(_, it)| it.status() != StatusCode::OK).unwrap();
    assert!(served >= 200, "only {served} were served");
    assert_eq!(
        (refusal.status(), refusal.headers()["retry-after"].to_str().unwrap()),
        (StatusCode::TOO_MANY_REQUESTS, "1")
    );
    server.run(&["token", "list"]).exits(0);
}
