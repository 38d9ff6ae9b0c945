//! Failed calls, in groups that have one cause. They outlast the release and its pods.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Store, parsed, time};
use crate::usage::Callee;
use model::{
    names::{FunctionName, ObjectName, TargetId, TenantName},
    text,
};
use planner::{Cause, diagnose::Traceback};

/// Beyond this many groups in one target, those that were seen longest ago are dropped.
const GROUPS_PER_TARGET: i64 = 200;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ErrorGroup {
    pub function: FunctionName,
    pub release: ObjectName,
    pub cause: Cause,
    /// How often it was seen. A flood of log lines is read only in part, so it may have been more often.
    pub count: u64,
    #[schemars(with = "String")]
    pub first: Timestamp,
    #[schemars(with = "String")]
    pub last: Timestamp,
    /// The latest. It is empty where there is none, as for a timeout.
    pub traceback: String,
}

impl Store {
    /// Adds each of `groups` to the stored one with the same cause.
    pub async fn add_errors(&self, callee: &Callee, groups: &[ErrorGroup]) -> Result<(), Error> {
        let mut transaction = self.pool()?.begin().await?;
        let (tenant, target_id) = (callee.tenant.as_str(), callee.target_id.to_string());
        for group in groups {
            sqlx::query(
                "INSERT INTO errors
                     (tenant, slot, function_name, release_name, digest, calls, first_at, last_at, cause, traceback)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
                 ON CONFLICT (tenant, slot, function_name, release_name, digest)
                 DO UPDATE SET calls = errors.calls + $6, last_at = $8, cause = $9, traceback = $10",
            )
            .bind(tenant)
            .bind(&target_id)
            .bind(group.function.as_str())
            .bind(group.release.as_str())
            .bind(Traceback::group(&group.cause).to_string())
            .bind(group.count as i64)
            .bind(group.first.as_microsecond())
            .bind(group.last.as_microsecond())
            .bind(text::json(&group.cause))
            .bind(&group.traceback)
            .execute(&mut *transaction)
            .await?;
        }
        sqlx::query(
            "DELETE FROM errors WHERE tenant = $1 AND slot = $2 AND (release_name, digest) NOT IN (
                 SELECT release_name, digest FROM errors WHERE tenant = $1 AND slot = $2
                 ORDER BY last_at DESC LIMIT $3)",
        )
        .bind(tenant)
        .bind(&target_id)
        .bind(GROUPS_PER_TARGET)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// The latest first.
    pub async fn errors(
        &self,
        tenant: &TenantName,
        target_id: TargetId,
        function: Option<&FunctionName>,
    ) -> Result<Vec<ErrorGroup>, Error> {
        let rows: Vec<(String, String, i64, i64, i64, String, String)> = sqlx::query_as(
            "SELECT function_name, release_name, calls, first_at, last_at, cause, traceback FROM errors
             WHERE tenant = $1 AND slot = $2 AND ($3 = '' OR function_name = $3) ORDER BY last_at DESC",
        )
        .bind(tenant.as_str())
        .bind(target_id.to_string())
        .bind(function.map_or("", FunctionName::as_str))
        .fetch_all(self.pool()?)
        .await?;
        let group = |(function, release, count, first, last, cause, traceback): (_, _, i64, _, _, String, _)| {
            Ok(ErrorGroup {
                function: parsed(function)?,
                release: parsed(release)?,
                cause: serde_json::from_str(&cause)?,
                count: count as u64,
                first: time(first),
                last: time(last),
                traceback,
            })
        };
        rows.into_iter().map(group).collect()
    }
}
