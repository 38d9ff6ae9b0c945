//! Keeps one tenant's requests from crowding out the others'.

use std::{collections::HashMap, time::Duration};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Refusal;
use model::names::TenantName;

const PER_SECOND: u32 = 20;
/// How far ahead of that rate a tenant may get.
const BURST: Duration = Duration::from_secs(10);

/// For each tenant, when its requests so far would have been made at the steady rate.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<TenantName, Instant>>);

impl Rates {
    pub fn admit(&self, tenant: &TenantName, now: Instant) -> Result<(), Refusal> {
        let mut paid_until = self.0.lock();
        let until = paid_until.entry(tenant.clone()).or_insert(now);
        if until.duration_since(now) >= BURST {
            let error = format!("a tenant may make {PER_SECOND} requests a second");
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
