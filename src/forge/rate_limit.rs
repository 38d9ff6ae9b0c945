//! Keeps to a forge's rate limits. While a limit is used up, calls fail here without reaching the forge.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use reqwest::{StatusCode, header::HeaderMap};
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{Error, Forges, Repo};

/// GitHub asks for writes to be sent singly and this far apart.
const WRITE_GAP: Duration = Duration::from_secs(1);
/// The first wait when the forge names none. It doubles with each refusal in a row.
const DEFAULT_WAIT_SECONDS: i64 = 60;
/// No forge's window is longer than an hour, so a longer wait is a wrong clock or a wrong header.
const MAX_WAIT_SECONDS: i64 = 3600;

/// One limit for the forge's own credentials, and one for each owner that has installed the App.
#[derive(Default)]
pub(super) struct Limits(Mutex<HashMap<Option<String>, Arc<Limit>>>);

#[derive(Default)]
pub(super) struct Limit {
    pause: Mutex<Pause>,
    last_write: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

#[derive(Default)]
struct Pause {
    until: Timestamp,
    refusals: u32,
    /// How many requests are left, according to the latest answer that said so.
    remaining: Option<i64>,
}

impl Limits {
    pub(super) fn of(&self, owner: Option<&str>) -> Arc<Limit> {
        self.0.lock().entry(owner.map(str::to_owned)).or_default().clone()
    }
}

impl Forges {
    /// How many more requests the tightest of a forge's limits allows.
    pub fn remaining(&self, forge: &model::platform::Forge) -> Option<i64> {
        let session = self.sessions.lock().get(&forge.url)?.clone();
        session.limits.0.lock().values().filter_map(|limit| limit.pause.lock().remaining).min()
    }
}

impl Repo {
    pub(super) fn limit(&self) -> Arc<Limit> {
        self.session.limits.of(self.session.config.app.as_ref().map(|_| self.name.owner_and_name().0))
    }
}

impl Limit {
    pub(super) fn check(&self, now: Timestamp) -> Result<(), Error> {
        let until = self.pause.lock().until;
        if now < until { Err(Error::RateLimited { until }) } else { Ok(()) }
    }

    /// Waits until a write may be sent. No other gets its turn while the guard is held.
    pub(super) async fn turn_to_write(&self) -> Result<OwnedMutexGuard<Option<Instant>>, Error> {
        let mut last_write = Arc::clone(&self.last_write).lock_owned().await;
        self.check(Timestamp::now())?;
        if let Some(last) = *last_write {
            tokio::time::sleep_until(last + WRITE_GAP).await;
        }
        *last_write = Some(Instant::now());
        Ok(last_write)
    }

    /// Updates the limit from an answer's headers, and fails if the answer is itself a rate-limit refusal.
    pub(super) fn observe(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        message: &str,
        now: Timestamp,
    ) -> Result<(), Error> {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
        let until_reset = ["x-ratelimit", "ratelimit"]
            .into_iter()
            .filter(|prefix| number(&format!("{prefix}-remaining")) == Some(0))
            .find_map(|prefix| number(&format!("{prefix}-reset")))
            .map(|reset| reset.saturating_sub(now.as_second()));
        let named_wait = number("retry-after").or(until_reset);
        // GitHub uses 403 both for its limits and for missing rights.
        let refused = status == StatusCode::TOO_MANY_REQUESTS
            || status == StatusCode::FORBIDDEN && (named_wait.is_some() || message.contains("rate limit"));

        let mut pause = self.pause.lock();
        pause.remaining = number("x-ratelimit-remaining").or(number("ratelimit-remaining")).or(pause.remaining);
        let wait =
            if refused { named_wait.or(Some(DEFAULT_WAIT_SECONDS << pause.refusals.min(6))) } else { until_reset };
        pause.refusals = if refused { pause.refusals.saturating_add(1) } else { 0 };
        if let Some(seconds) = wait {
            pause.until = now + SignedDuration::from_secs(seconds.clamp(1, MAX_WAIT_SECONDS));
        }
        if refused { Err(Error::RateLimited { until: pause.until }) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::platform::ForgeKind;

    const NOW: Timestamp = Timestamp::constant(1000, 0);

    /// Whether the answer counts as a refusal, and for how many seconds calls pause after it.
    fn observe(limit: &Limit, status: u16, headers: &[(&str, &str)], message: &str) -> (bool, i64) {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let refused = limit.observe(StatusCode::from_u16(status).unwrap(), &headers, message, NOW).is_err();
        match limit.check(NOW) {
            Err(Error::RateLimited { until }) => (refused, until.as_second() - NOW.as_second()),
            _ => (refused, 0),
        }
    }

    #[test]
    fn the_wait_comes_from_the_answer() {
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1300")];
        let plenty = [("x-ratelimit-remaining", "7"), ("x-ratelimit-reset", "1300")];
        for (status, headers, message, expected) in [
            (429, &[("retry-after", "30")][..], "", (true, 30)),
            (429, &[("retry-after", "9223372036854775807")], "", (true, 3600)),
            (429, &[("ratelimit-remaining", "0"), ("ratelimit-reset", "1020")], "", (true, 20)),
            (403, &spent, "", (true, 300)),
            (200, &spent, "", (false, 300)),
            (403, &plenty, "You have exceeded a secondary rate limit", (true, 60)),
            (403, &plenty, "Resource not accessible", (false, 0)),
        ] {
            assert_eq!(observe(&Limit::default(), status, headers, message), expected, "{status} {headers:?}");
        }
    }

    #[test]
    fn an_unnamed_wait_doubles_until_a_call_succeeds() {
        let limit = Limit::default();
        assert_eq!([(); 3].map(|()| observe(&limit, 429, &[], "").1), [60, 120, 240]);
        observe(&limit, 200, &[], "");
        assert_eq!(observe(&limit, 429, &[], "").1, 60);
    }

    #[test]
    fn what_remains_is_the_last_figure_of_the_tightest_limit() {
        let (forges, forge) = (Forges::default(), crate::forge::tests::forge(ForgeKind::Github, "https://example.com"));
        crate::tls::install();
        let repo = forges.repo(&forge, &"https://example.com/acme/fn".parse().unwrap()).unwrap();
        assert_eq!(forges.remaining(&forge), None);
        for (owner, remaining) in [("a", Some(3)), ("a", Some(40)), ("b", Some(50)), ("a", None)] {
            let headers = remaining.map(|it: u32| ("x-ratelimit-remaining".parse().unwrap(), it.into())).into_iter();
            repo.session.limits.of(Some(owner)).observe(StatusCode::OK, &headers.collect(), "", NOW).unwrap();
        }
        assert_eq!(forges.remaining(&forge), Some(40));
    }
}
