//! Runs one of a release's checks, and explains its failure.

use std::time::Duration;

use super::{
    LogCursor, Services,
    failures::Release,
    invoke::{Answer, invoke},
};
use model::{platform::Prefix, release::Check, text::one_line, values::Span};
use planner::{Cause, CauseKind, Fault, diagnose};

/// The router ends a call at the function's `timeout`. It gets this long to say so.
const GRACE: Duration = Duration::from_secs(5);
/// The router learns of a Function a moment after the executor does, and gives this answer until then. A handler in
/// Go may give it too, so only a check that it would fail is sent again, and only a few times.
const NO_ROUTE: &[u8] = b"404 page not found\n";
const PAUSES_FOR_ROUTE_MS: [u64; 4] = [50, 250, 1000, 3000];
/// A traceback reaches the log a moment after the answer.
const LOG_READS: u32 = 4;
const LOG_PAUSE: Duration = Duration::from_millis(150);
/// How much of an answer a failure's one line quotes.
const QUOTED_CHARS: usize = 100;
const HINT: &str = "fix the code or the check and push, or `retry` it; the log has the whole answer";

pub async fn check(services: &Services, release: &Release<'_>, prefix: &Prefix, check: &Check) -> Result<(), Fault> {
    let timeout = Span::seconds(release.revision.release.spec.timeout_seconds);
    let within = check.within.map_or(timeout.duration() + GRACE, Span::duration);
    let delivery = check.request.deliver(&release.revision.triggers.routes, prefix).map_err(Fault::infrastructure)?;
    let send = async || {
        invoke(services, &release.function.key, &check.request, &delivery, within).await.map_err(Fault::infrastructure)
    };
    let mut answer = send().await?;
    for pause in PAUSES_FOR_ROUTE_MS {
        if check.status == Some(404) || answer.as_ref().is_none_or(|it| it.status != 404 || it.body != NO_ROUTE) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
        answer = send().await?;
    }
    let Some(answer) = answer else {
        let message = format!("the check {} got no answer within {}", check.request, check.within.unwrap_or(timeout));
        return Err(Cause::new(CauseKind::Check, message, HINT).into());
    };
    judge(release, check, &answer).await
}

async fn judge(release: &Release<'_>, check: &Check, answer: &Answer) -> Result<(), Fault> {
    let body = String::from_utf8_lossy(&answer.body);
    let Some(objection) = check.objection(answer.status.as_u16(), &body) else { return Ok(()) };
    let summary = format!("the check {} {objection}", one_line(&check.request.to_string(), QUOTED_CHARS));
    let redactor = release.redactor().await.map_err(Fault::infrastructure)?;
    let body = redactor.redact(&body);
    let start = &body[..body.floor_char_boundary(model::limits::LOG_BYTES / 2)];
    let log = format!("{summary}:\n{start}");
    for _ in 0..if answer.status.is_server_error() { LOG_READS } else { 0 } {
        let failures = release.logged_failures(&redactor, None, &mut LogCursor::default()).await.unwrap_or_default();
        if let Some(failure) = failures.into_iter().max_by_key(|failure| failure.last) {
            let message = format!("{}; {summary}", one_line(&failure.cause.message, 200));
            let cause = Cause::new(CauseKind::Check, message, HINT);
            let cause = Cause { file: failure.cause.file, line: failure.cause.line, ..cause };
            return Err(diagnose::with_log(cause, &format!("{log}\n\n{}", failure.traceback)));
        }
        tokio::time::sleep(LOG_PAUSE).await;
    }
    let message = [summary, one_line(start, QUOTED_CHARS)].join(": ");
    Err(diagnose::with_log(Cause::new(CauseKind::Check, message.trim_end_matches([':', ' ']), HINT), &log))
}
