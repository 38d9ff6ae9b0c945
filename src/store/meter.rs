//! The stored state of the call meter. Counters and the calls that they add are written together, so each call counts once.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use jiff::Timestamp;

use super::{Error, Store, parsed, time};
use crate::usage::{Callee, Count, Counters, ReleaseId};
use model::{names::TargetId, values::Day};
use planner::Activity;

/// Older stretches are not read back, which can only make an idle clock slower.
const MAX_STRETCHES: i64 = 10_000;

pub struct MeterState {
    /// When metering began.
    pub since: Timestamp,
    /// The time of the last reading that was counted.
    pub read_at: Timestamp,
    /// Each router's counters, by its pod's UID.
    pub routers: BTreeMap<String, Counters>,
}

/// What one reading adds.
#[derive(Default)]
pub struct MeterUpdate {
    pub at: Timestamp,
    /// The pods whose stored counters are of a process that has ended.
    pub ended: Vec<String>,
    /// For each pod, the counters that have moved.
    pub moved: BTreeMap<String, Counters>,
    pub calls: HashMap<Callee, Count>,
    pub watched: Option<Range<Timestamp>>,
}

impl Store {
    /// Reads the meter's state. Metering begins `now` if it never has.
    pub async fn meter(&self, now: Timestamp) -> Result<MeterState, Error> {
        sqlx::query("INSERT INTO meter (id, since, read_at) VALUES (1, $1, $1) ON CONFLICT (id) DO NOTHING")
            .bind(now.as_microsecond())
            .execute(self.pool()?)
            .await?;
        let (since, read_at) = sqlx::query_as("SELECT since, read_at FROM meter").fetch_one(self.pool()?).await?;
        let pods: Vec<(String, i64)> =
            sqlx::query_as("SELECT pod, started FROM routers").fetch_all(self.pool()?).await?;
        let counters = |(pod, started)| (pod, Counters { started: time(started), counts: HashMap::new() });
        let mut routers: BTreeMap<_, _> = pods.into_iter().map(counters).collect();
        let rows: Vec<(String, String, String, i64, i64)> =
            sqlx::query_as("SELECT pod, namespace, name, calls, errors FROM counters").fetch_all(self.pool()?).await?;
        for (pod, namespace, name, calls, errors) in rows {
            let count = Count { calls: calls as u64, errors: errors as u64 };
            routers.entry(pod).and_modify(|router| _ = router.counts.insert(ReleaseId { namespace, name }, count));
        }
        Ok(MeterState { since: time(since), read_at: time(read_at), routers })
    }

    /// The stored activity. It does not say whether the counters can be read now.
    pub async fn activity(&self) -> Result<Activity, Error> {
        let stretches: Vec<(i64, i64)> =
            sqlx::query_as("SELECT since, until FROM watched ORDER BY since DESC LIMIT $1")
                .bind(MAX_STRETCHES)
                .fetch_all(self.pool()?)
                .await?;
        let watched = stretches.into_iter().rev().map(|(since, until)| time(since)..time(until)).collect();
        let mut activity = Activity { watched, ..Activity::default() };
        let calls: Vec<(String, String, i64)> =
            sqlx::query_as("SELECT tenant, function_name, at FROM last_calls").fetch_all(self.pool()?).await?;
        for (tenant, function, at) in calls {
            activity.last_calls.entry(parsed(tenant)?).or_default().insert(parsed(function)?, time(at));
        }
        Ok(activity)
    }

    /// Stores `update`. Returns false, with nothing written, if another process has counted since the reading at `last`.
    pub async fn advance_meter(&self, last: Timestamp, update: &MeterUpdate) -> Result<bool, Error> {
        let mut transaction = self.pool()?.begin().await?;
        let at = update.at.as_microsecond();
        let claim =
            sqlx::query("UPDATE meter SET read_at = $1 WHERE read_at = $2").bind(at).bind(last.as_microsecond());
        if claim.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        for pod in &update.ended {
            for statement in ["DELETE FROM routers WHERE pod = $1", "DELETE FROM counters WHERE pod = $1"] {
                sqlx::query(statement).bind(pod).execute(&mut *transaction).await?;
            }
        }
        for (pod, counters) in &update.moved {
            sqlx::query(
                "INSERT INTO routers (pod, started) VALUES ($1, $2) ON CONFLICT (pod) DO UPDATE SET started = $2",
            )
            .bind(pod)
            .bind(counters.started.as_microsecond())
            .execute(&mut *transaction)
            .await?;
            for (release, count) in &counters.counts {
                sqlx::query(
                    "INSERT INTO counters (pod, namespace, name, calls, errors) VALUES ($1, $2, $3, $4, $5)
                     ON CONFLICT (pod, namespace, name) DO UPDATE SET calls = $4, errors = $5",
                )
                .bind(pod)
                .bind(&release.namespace)
                .bind(&release.name)
                .bind(count.calls as i64)
                .bind(count.errors as i64)
                .execute(&mut *transaction)
                .await?;
            }
        }
        for (callee, count) in &update.calls {
            sqlx::query(
                "INSERT INTO usage (tenant, slot, function_name, day, calls, errors, last_call)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)
                 ON CONFLICT (tenant, day, function_name, slot)
                 DO UPDATE SET calls = usage.calls + $5, errors = usage.errors + $6, last_call = $7",
            )
            .bind(callee.tenant.as_str())
            .bind(callee.target_id.to_string())
            .bind(callee.function.as_str())
            .bind(Day::of(update.at).start().as_microsecond())
            .bind(count.calls as i64)
            .bind(count.errors as i64)
            .bind(at)
            .execute(&mut *transaction)
            .await?;
            if callee.target_id == TargetId::PRODUCTION {
                sqlx::query(
                    "INSERT INTO last_calls (tenant, function_name, at) VALUES ($1, $2, $3)
                     ON CONFLICT (tenant, function_name) DO UPDATE SET at = $3",
                )
                .bind(callee.tenant.as_str())
                .bind(callee.function.as_str())
                .bind(at)
                .execute(&mut *transaction)
                .await?;
            }
        }
        if let Some(stretch) = &update.watched {
            sqlx::query(
                "INSERT INTO watched (since, until) VALUES ($1, $2) ON CONFLICT (since) DO UPDATE SET until = $2",
            )
            .bind(stretch.start.as_microsecond())
            .bind(stretch.end.as_microsecond())
            .execute(&mut *transaction)
            .await?;
        }
        transaction.commit().await?;
        Ok(true)
    }
}
