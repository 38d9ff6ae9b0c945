//! Calls by function and day.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::{Error, Store, parsed, time};
use crate::usage::{Count, Grouping, Row};
use model::{
    names::{FunctionName, TargetId, TenantName},
    values::Day,
};

fn count(calls: i64, errors: i64, server_errors: i64) -> Count {
    Count { calls: calls as u64, errors: errors as u64, server_errors: server_errors as u64 }
}

impl Store {
    /// In order of tenant, function, target and day. A day without calls has no row.
    pub async fn usage(
        &self,
        tenant: Option<&TenantName>,
        function: Option<&FunctionName>,
        days: RangeInclusive<Day>,
        grouping: Grouping,
        limit: u32,
    ) -> Result<Vec<Row>, Error> {
        // The tenant is matched by a range, since an `OR` would keep the index from being used.
        let (first, last) = tenant.map_or(("", "z".repeat(64)), |tenant| (tenant.as_str(), tenant.to_string()));
        macro_rules! sums {
            ($shown:literal, $groups:literal) => {
                concat!(
                    "SELECT tenant, ",
                    $shown,
                    ", CAST(SUM(calls) AS BIGINT), CAST(SUM(errors) AS BIGINT),
                     CAST(SUM(server_errors) AS BIGINT), MAX(last_call) FROM usage
                     WHERE tenant BETWEEN $1 AND $2 AND day BETWEEN $3 AND $4 AND ($5 = '' OR function_name = $5)
                     GROUP BY ",
                    $groups,
                    " ORDER BY ",
                    $groups,
                    " LIMIT $6"
                )
            };
        }
        let statement = match grouping {
            Grouping::Tenant => sums!("'', ''", "tenant"),
            Grouping::Function => sums!("function_name, slot", "tenant, function_name, slot"),
            Grouping::Day => sums!("function_name, slot", "tenant, function_name, slot, day"),
        };
        let rows: Vec<(String, String, String, i64, i64, i64, i64)> = sqlx::query_as(statement)
            .bind(first)
            .bind(last)
            .bind(days.start().start().as_microsecond())
            .bind(days.end().start().as_microsecond())
            .bind(function.map_or("", FunctionName::as_str))
            .bind(i64::from(limit))
            .fetch_all(self.pool()?)
            .await?;
        let row = |(tenant, function, target_id, calls, errors, server_errors, last_call)| {
            let unless_summed = |text: String| (grouping != Grouping::Tenant).then_some(text);
            Ok(Row {
                tenant: parsed(tenant)?,
                function: unless_summed(function).map(parsed).transpose()?,
                target_id: unless_summed(target_id).map(parsed).transpose()?,
                day: (grouping == Grouping::Day).then(|| Day::of(time(last_call))),
                count: count(calls, errors, server_errors),
                last_call: time(last_call),
            })
        };
        rows.into_iter().map(row).collect()
    }

    /// The sum of one target's functions, or of one of them, for each day from `first` on that had a call.
    pub async fn daily_usage(
        &self,
        tenant: &TenantName,
        target_id: TargetId,
        function: Option<&FunctionName>,
        first: Day,
    ) -> Result<BTreeMap<Day, Count>, Error> {
        let rows: Vec<(i64, i64, i64, i64)> = sqlx::query_as(
            "SELECT day, CAST(SUM(calls) AS BIGINT), CAST(SUM(errors) AS BIGINT), CAST(SUM(server_errors) AS BIGINT)
             FROM usage WHERE tenant = $1 AND day >= $2 AND slot = $3 AND ($4 = '' OR function_name = $4) GROUP BY day",
        )
        .bind(tenant.as_str())
        .bind(first.start().as_microsecond())
        .bind(target_id.to_string())
        .bind(function.map_or("", FunctionName::as_str))
        .fetch_all(self.pool()?)
        .await?;
        let entry = |(day, calls, errors, server_errors)| (Day::of(time(day)), count(calls, errors, server_errors));
        Ok(rows.into_iter().map(entry).collect())
    }
}
