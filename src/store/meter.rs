//! The stored state of the call meter. Counters and the calls that they add are written together, so each call counts once.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use jiff::Timestamp;
use sqlx::{Any, any::AnyArguments, query::Query};

use super::{Error, Store, parsed, time};
use crate::{
    usage::{Callee, Counters, ReleaseId},
    vitals::Vitals,
};
use model::{names::TargetId, text, values::Day};
use planner::{Activity, Calls};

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

/// A call that a check makes, with the answer that it expects. It is not usage.
pub struct CheckCall {
    pub release: ReleaseId,
    pub at: Timestamp,
    pub calls: Calls,
}

/// What one reading adds.
#[derive(Default)]
pub struct MeterUpdate {
    pub at: Timestamp,
    /// The pods whose stored counters are of a process that has ended.
    pub ended: Vec<String>,
    /// For each pod, the counters that have moved.
    pub moved: BTreeMap<String, Counters>,
    pub calls: HashMap<Callee, Calls>,
    /// The calls of checks that were left out of `calls`.
    pub left_out: Vec<CheckCall>,
    pub vitals: HashMap<Callee, Vitals>,
    pub watched: Option<Range<Timestamp>>,
}

impl CheckCall {
    fn removal(&self) -> Query<'static, Any, AnyArguments> {
        let query = sqlx::query("DELETE FROM check_calls WHERE namespace = $1 AND name = $2 AND at = $3");
        query.bind(&self.release.namespace).bind(&self.release.name).bind(self.at.as_microsecond())
    }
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
        let rows: Vec<(String, String, String, String)> =
            sqlx::query_as("SELECT pod, namespace, name, body FROM counters").fetch_all(self.pool()?).await?;
        for (pod, namespace, name, body) in rows {
            let calls = serde_json::from_str(&body)?;
            routers.entry(pod).and_modify(|router| _ = router.counts.insert(ReleaseId { namespace, name }, calls));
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

    pub async fn add_check_call(&self, call: &CheckCall) -> Result<(), Error> {
        let query = sqlx::query("INSERT INTO check_calls (namespace, name, at, body) VALUES ($1, $2, $3, $4)");
        let query = query.bind(&call.release.namespace).bind(&call.release.name).bind(call.at.as_microsecond());
        query.bind(text::json(&call.calls)).execute(self.pool()?).await?;
        Ok(())
    }

    pub async fn remove_check_call(&self, call: &CheckCall) -> Result<(), Error> {
        call.removal().execute(self.pool()?).await?;
        Ok(())
    }

    /// The calls of checks that no reading has left out yet.
    pub async fn check_calls(&self) -> Result<Vec<CheckCall>, Error> {
        let rows: Vec<(String, String, i64, String)> =
            sqlx::query_as("SELECT namespace, name, at, body FROM check_calls").fetch_all(self.pool()?).await?;
        let call = |(namespace, name, at, body): (_, _, _, String)| {
            Ok(CheckCall { release: ReleaseId { namespace, name }, at: time(at), calls: serde_json::from_str(&body)? })
        };
        rows.into_iter().map(call).collect()
    }

    /// The vitals that have changed after `since`, each with the time of its change.
    pub async fn vitals(&self, since: Timestamp) -> Result<Vec<(Callee, Timestamp, Vitals)>, Error> {
        let query = sqlx::query_as("SELECT tenant, slot, function_name, at, body FROM vitals WHERE at > $1");
        let rows: Vec<(String, String, String, i64, String)> =
            query.bind(since.as_microsecond()).fetch_all(self.pool()?).await?;
        let entry = |(tenant, target_id, function, at, body): (_, _, _, _, String)| {
            let callee = Callee { tenant: parsed(tenant)?, target_id: parsed(target_id)?, function: parsed(function)? };
            Ok((callee, time(at), serde_json::from_str(&body)?))
        };
        rows.into_iter().map(entry).collect()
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
                    "INSERT INTO counters (pod, namespace, name, body) VALUES ($1, $2, $3, $4)
                     ON CONFLICT (pod, namespace, name) DO UPDATE SET body = $4",
                )
                .bind(pod)
                .bind(&release.namespace)
                .bind(&release.name)
                .bind(text::json(count))
                .execute(&mut *transaction)
                .await?;
            }
        }
        for (callee, count) in &update.calls {
            sqlx::query(
                "INSERT INTO usage (tenant, slot, function_name, day, calls, errors, last_call, server_errors)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
                 ON CONFLICT (tenant, day, function_name, slot)
                 DO UPDATE SET calls = usage.calls + $5, errors = usage.errors + $6, last_call = $7,
                               server_errors = usage.server_errors + $8",
            )
            .bind(callee.tenant.as_str())
            .bind(callee.target_id.to_string())
            .bind(callee.function.as_str())
            .bind(Day::of(update.at).start().as_microsecond())
            .bind(count.total as i64)
            .bind(count.errors as i64)
            .bind(at)
            .bind(count.server_errors as i64)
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
        for (callee, vitals) in &update.vitals {
            sqlx::query(
                "INSERT INTO vitals (tenant, slot, function_name, at, body) VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (tenant, slot, function_name) DO UPDATE SET at = $4, body = $5",
            )
            .bind(callee.tenant.as_str())
            .bind(callee.target_id.to_string())
            .bind(callee.function.as_str())
            .bind(at)
            .bind(text::json(vitals))
            .execute(&mut *transaction)
            .await?;
        }
        for call in &update.left_out {
            call.removal().execute(&mut *transaction).await?;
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
