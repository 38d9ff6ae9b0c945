//! Keeps one tenant's requests, and requests with wrong tokens, from crowding out the others.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Refusal;
use crate::store::Hashed;
use model::names::TenantName;

const PER_SECOND: u32 = 20;
/// How far ahead of that rate a sender may get.
const BURST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Rates {
    /// When each tenant's requests so far would have been made at the steady rate. `None` stands for unknown tokens.
    paid_until: Mutex<HashMap<Option<TenantName>, Instant>>,
    /// The tokens that were valid when they were last looked up.
    known: Mutex<HashSet<Hashed>>,
}

impl Rates {
    pub fn admit(&self, tenant: &TenantName, now: Instant) -> Result<(), Refusal> {
        self.charge(Some(tenant), now, "a tenant may make")
    }

    /// Whether `token` may be looked up. All unknown ones share one rate, so guesses never slow down a known one.
    pub fn admit_lookup(&self, token: &Hashed, now: Instant) -> Result<(), Refusal> {
        if self.known.lock().contains(token) { Ok(()) } else { self.charge(None, now, "unknown tokens may make") }
    }

    pub fn note_lookup(&self, token: &Hashed, is_valid: bool) {
        let mut known = self.known.lock();
        _ = if is_valid { known.insert(token.clone()) } else { known.remove(token) };
    }

    fn charge(&self, sender: Option<&TenantName>, now: Instant, who_may: &str) -> Result<(), Refusal> {
        let mut paid_until = self.paid_until.lock();
        let until = paid_until.entry(sender.cloned()).or_insert(now);
        if until.duration_since(now) >= BURST {
            let error = format!("{who_may} {PER_SECOND} requests a second");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, error).hint("wait a second"));
        }
        *until = now.max(*until) + Duration::from_secs(1) / PER_SECOND;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_let_through_and_then_the_steady_rate_for_each_tenant() {
        let rates = Rates::default();
        let start = Instant::now();
        let admitted = |tenant: &str, second| {
            (0..1000)
                .filter(|_| rates.admit(&tenant.parse().unwrap(), start + Duration::from_secs(second)).is_ok())
                .count()
        };
        assert_eq!([admitted("a", 0), admitted("a", 1), admitted("b", 1), admitted("a", 60)], [200, 20, 200, 200]);
    }
}
