//! Keeps the database from growing for ever. The ledger is the lasting record.

use jiff::{SignedDuration, Timestamp};

use super::{Error, Store};

const EVENTS_KEPT: SignedDuration = SignedDuration::from_hours(400 * 24);
const LOGS_KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);
/// For the last run of a rare schedule, and for an alert that is not to be sent again.
const REMEMBERED: SignedDuration = SignedDuration::from_hours(90 * 24);
const LOGS_PER_TENANT: i64 = 500;

impl Store {
    pub async fn forget_old(&self, now: Timestamp) -> Result<(), Error> {
        let before = |age: SignedDuration| now.as_microsecond() - age.as_micros() as i64;
        sqlx::query(
            "DELETE FROM pushes WHERE $1 > (
                 SELECT MAX(at) FROM events WHERE events.tenant = pushes.tenant AND events.commit_id = pushes.commit_id)",
        )
        .bind(before(EVENTS_KEPT))
        .execute(self.pool()?)
        .await?;
        // A function's last old deploy or removal stays, since it says what ran when the history that is kept begins.
        // So does the newest event, from which the next takes its number.
        sqlx::query(
            r#"DELETE FROM events WHERE at < $1 AND seq < (SELECT MAX(seq) FROM events) AND seq NOT IN (
                   SELECT MAX(seq) FROM events
                   WHERE at < $1 AND slot = 'main' AND (body LIKE '%"what":{"kind":"deployed"%'
                       OR body LIKE '%"what":{"kind":"removed"%' OR body LIKE '%"what":{"kind":"expired"%')
                   GROUP BY tenant, function_name)"#,
        )
        .bind(before(EVENTS_KEPT))
        .execute(self.pool()?)
        .await?;
        sqlx::query(
            "DELETE FROM logs WHERE at < $1 OR event_id IN (
                 SELECT id FROM (
                     SELECT id, ROW_NUMBER() OVER (PARTITION BY tenant ORDER BY seq DESC) AS place
                     FROM logs JOIN events ON id = event_id) AS ranked
                 WHERE place > $2)",
        )
        .bind(before(LOGS_KEPT))
        .bind(LOGS_PER_TENANT)
        .execute(self.pool()?)
        .await?;
        for (statement, age) in [
            ("DELETE FROM usage WHERE day < $1", EVENTS_KEPT),
            ("DELETE FROM errors WHERE last_at < $1", LOGS_KEPT),
            ("DELETE FROM vitals WHERE at < $1", REMEMBERED),
            ("DELETE FROM notices WHERE tenant LIKE '#%' AND queued_at < $1", REMEMBERED),
            ("DELETE FROM check_calls WHERE at < $1", SignedDuration::from_hours(24)),
        ] {
            sqlx::query(statement).bind(before(age)).execute(self.pool()?).await?;
        }
        Ok(())
    }
}
