//! Prints how each save has gone, and what the functions print.

use std::{
    io::{self, Write},
    time::Duration,
};

use tokio::{sync::watch, time::sleep};

use super::sender::Saved;
use crate::{
    cli::{
        Error,
        client::{Client, answer},
        logs, output,
    },
    server::api::{
        logs::{Logs, Selection},
        status::{Filter, TenantStatus},
    },
    sync::{Outcome, TargetView},
};
use model::names::TenantName;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A replica may need a moment to learn of the run.
const FAILURES_BEFORE_TELLING: u64 = 3;

pub struct Follower<'a> {
    client: &'a Client,
    /// The tenant's path in the API.
    path: String,
    pub saved: Saved,
}

impl<'a> Follower<'a> {
    pub fn new(client: &'a Client, tenant: &TenantName, saved: Saved) -> Self {
        Self { client, path: format!("/tenants/{tenant}"), saved }
    }

    /// Returns only if stdout is closed. Whatever the server refuses is asked again, since it may be restarting.
    pub async fn run(self, saves: watch::Receiver<Saved>) -> Error {
        tokio::select! {
            Err(error) = self.print_outcomes(saves) => error.into(),
            Err(error) = self.print_logs() => error.into(),
        }
    }

    fn filter(&self) -> Filter {
        Filter { function: None, stage: None, preview: Some(self.saved.preview) }
    }

    async fn print_outcomes(&self, mut saves: watch::Receiver<Saved>) -> io::Result<()> {
        loop {
            let saved = saves.borrow_and_update().clone();
            tokio::select! {
                target = self.outcome_of(&saved) => print_outcome(&target, saved.at.elapsed())?,
                _ = saves.changed() => continue,
            }
            drop(saves.changed().await);
        }
    }

    async fn outcome_of(&self, saved: &Saved) -> TargetView {
        let mut last_wait = None;
        loop {
            sleep((saved.at.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
            let status = self.client.get::<TenantStatus>(&self.path, &self.filter()).await;
            let Some(target) = status.ok().and_then(|status| status.targets.into_iter().next()) else { continue };
            let is_current = target.commit.as_ref().is_some_and(|commit| commit.id == saved.commit);
            if is_current && matches!(target.outcome, Outcome::Success | Outcome::Failure) {
                return target;
            }
            let waits = target.functions.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.waiting.as_ref()?)));
            let wait = target.error.clone().into_iter().chain(waits).next();
            if saved.at.elapsed() > 2 * LONGEST_PAUSE && wait != last_wait {
                wait.iter().for_each(output::note);
                last_wait = wait;
            }
        }
    }

    async fn print_logs(&self) -> io::Result<()> {
        let (mut selection, mut shown, mut failures) = (Selection::default(), Vec::new(), 0);
        loop {
            sleep(LONGEST_PAUSE).await;
            let request = self.client.request(reqwest::Method::GET, &format!("{}/logs", self.path));
            let mut logs = match answer::<Logs>(request.query(&self.filter()).query(&selection)).await {
                Ok(logs) => logs,
                Err(error) => {
                    failures += 1;
                    if failures == FAILURES_BEFORE_TELLING {
                        error
                            .hint("this keeps trying; if the preview has ended, the next save brings it back")
                            .report();
                    }
                    continue;
                }
            };
            failures = 0;
            logs::drop_shown(&mut logs, &mut shown);
            logs::write(&mut io::stdout().lock(), &logs, true)?;
            selection.after = Some(logs.next);
        }
    }
}

fn print_outcome(target: &TargetView, took: Duration) -> io::Result<()> {
    output::troubles(target);
    let mut out = io::stdout().lock();
    for function in &target.functions {
        let note =
            if function.state.is_trouble() && function.release.is_some() { " (an earlier save answers)" } else { "" };
        writeln!(out, "{} {}{note} {}", function.name, function.state, function.urls.join(" "))?;
    }
    let word = if target.outcome == Outcome::Success { "ready" } else { "failed" };
    writeln!(out, "{word} after {:.1} s", took.as_secs_f64())
}
