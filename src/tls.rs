//! The TLS provider, and whom it trusts.

/// Picks the provider. Building a client before this has been called panics.
#[expect(deprecated, reason = "ring is the provider that kube and sqlx use, and one is enough")]
pub fn install() {
    // It fails only if this has been done already.
    drop(rustls::crypto::ring::default_provider().install_default());
}

/// The system's authorities, if `SSL_CERT_FILE` is set. A client would otherwise trust that file in place of them.
pub fn displaced_roots() -> impl Iterator<Item = reqwest::Certificate> {
    let folder = std::env::var_os("SSL_CERT_FILE").and_then(|_| openssl_probe::candidate_cert_dirs().next());
    let roots = rustls_native_certs::load_certs_from_paths(None, folder).certs;
    roots.into_iter().filter_map(|root| reqwest::Certificate::from_der(&root).ok())
}
