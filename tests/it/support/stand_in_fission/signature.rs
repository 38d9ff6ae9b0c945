//! The check of the signature on a call to an internal service.

use axum::{
    Router,
    body::Body,
    extract::{DefaultBodyLimit, Request},
    middleware::{self, Next},
};
use http::{StatusCode, request::Parts};
use ring::{digest, hkdf, hmac};

const MAX_BODY_BYTES: usize = 256 << 20;

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

/// Answers with a bare 401 unless a call is signed with the key of `service`.
pub fn require(routes: Router, master_key: &str, service: &str) -> Router {
    let purpose = format!("fission-internal-v1:{service}");
    let master_key = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(master_key.as_bytes());
    let key = hmac::Key::from(master_key.expand(&[purpose.as_bytes()], hmac::HMAC_SHA256).unwrap());
    let check = move |request: Request, next: Next| {
        let key = key.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
            verify(&key, &head, &body).ok_or(StatusCode::UNAUTHORIZED)?;
            Ok::<_, StatusCode>(next.run(Request::from_parts(head, Body::from(body))).await)
        }
    };
    routes.layer(DefaultBodyLimit::disable()).layer(middleware::from_fn(check))
}

fn verify(key: &hmac::Key, head: &Parts, body: &[u8]) -> Option<()> {
    let header = |name: &str| head.headers.get(name)?.to_str().ok();
    let at: i64 = header("x-fission-auth-timestamp")?.parse().ok()?;
    let signed = format!("{}\n{}\n{}\n{}", head.method, head.uri.path_and_query()?, sha256(body), at / 60 * 60);
    hmac::verify(key, signed.as_bytes(), &hex::decode(header("x-fission-auth-signature")?).ok()?).ok()?;
    (at.abs_diff(jiff::Timestamp::now().as_second()) <= 60).then_some(())
}
