//! Keeps one tenant's requests, and requests with wrong tokens, from crowding out the others.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Refusal;
use crate::store::{Hashed, Store};
use model::names::TenantName;

const PER_SECOND: u32 = 20;
/// How far ahead of that rate a sender may get.
const BURST: Duration = Duration::from_secs(10);
const BETWEEN_LISTINGS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Rates {
    /// When each tenant's requests so far would have been made at the steady rate. `None` stands for wrong tokens.
    paid_until: Mutex<HashMap<Option<TenantName>, Instant>>,
    /// Every valid token, as listed the last time that wrong ones came too fast.
    valid: tokio::sync::Mutex<Option<(Instant, HashSet<Hashed>)>>,
}

impl Rates {
    pub fn admit(&self, tenant: &TenantName, now: Instant) -> Result<(), Refusal> {
        self.charge(Some(tenant), now, "a tenant may make")
    }

    /// Whether `token` may be looked up. All wrong ones share one rate, and a valid one is let in beyond it.
    pub async fn admit_lookup(&self, token: &Hashed, store: &Store) -> Result<(), Refusal> {
        let Err(refusal) = self.charge(None, Instant::now(), "wrong tokens may make") else { return Ok(()) };
        let mut valid = self.valid.lock().await;
        if valid.as_ref().is_none_or(|(read_at, _)| read_at.elapsed() > BETWEEN_LISTINGS) {
            *valid = Some((Instant::now(), store.valid_hashes().await?));
        }
        if valid.as_ref().is_some_and(|(_, hashes)| hashes.contains(token)) { Ok(()) } else { Err(refusal) }
    }

    /// Takes back the charge for the lookup of a token that was valid.
    pub fn refund_lookup(&self) {
        self.paid_until.lock().entry(None).and_modify(|until| *until -= Duration::from_secs(1) / PER_SECOND);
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
