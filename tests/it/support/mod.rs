//! Real servers and small helpers, shared by the tests, the benchmarks and the demo.

pub mod browser;
pub mod chart;
pub mod cluster;
pub mod git_http;
pub mod git_server;
pub mod gitea;
pub mod http;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod repo;
pub mod stand_in_fission;
pub mod stand_in_forge;
pub mod tls;
pub mod tools;
pub mod wheels;

use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(90);

/// Polls `check` until it gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, check)
}

#[track_caller]
pub fn within<T>(patience: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < patience, "gave up waiting until {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

/// For the async parts of otherwise blocking tests.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> = std::sync::LazyLock::new(|| {
        fission_gitops::tls::install();
        tokio::runtime::Runtime::new().unwrap()
    });
    RUNTIME.block_on(future)
}
