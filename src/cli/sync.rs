//! `sync`: deploy once, and wait for every function to settle.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use tokio::sync::broadcast::error::RecvError;

use super::{
    Error, Exit,
    output::{self, Output},
    setup::{self, Home, Scope, State},
};
use crate::sync::{Mode, Outcome, Report, Services, TargetView};
use model::{
    names::{TargetId, TenantName},
    platform::Platform,
    text::count,
    values::Span,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Stop waiting after this long
    #[arg(long, default_value = "30m")]
    timeout: Span,
    #[command(flatten)]
    home: Home,
    #[command(flatten)]
    state: State,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Synced {
    tenants: Vec<TargetView>,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let spinner = output::spinner("reading the cluster");
    let interrupted = setup::interruption()?;
    let mut cut_short = std::pin::pin!(async {
        let message = tokio::select! {
            () = tokio::time::sleep(args.timeout.duration()) => format!("not everything had settled after {}", args.timeout),
            () = interrupted => "interrupted before everything had settled".to_owned(),
        };
        Error::new(Exit::Unreachable, message).hint("run it again to carry on")
    });
    let state_dir = args.state.open_dir()?;
    let config = args.scope.source(&state_dir)?;
    let running = tokio::select! {
        running = args.state.start(Mode::Once, args.home, state_dir, config) => running?,
        error = &mut cut_short => return Err(error),
    };
    let services = running.services.clone();
    let cut_short = tokio::select! {
        done = until_all(&services, &spinner, Report::is_settled) => done.err(),
        error = cut_short => Some(error),
    };
    let platform = services.platform.get();
    let reports: Vec<_> = targets(&platform).filter_map(|(tenant, id)| services.reports.get(&tenant, id)).collect();
    running.stop().await;
    drop(spinner);

    let tenants = reports.iter().map(|report| TargetView::of(report, platform.router_url.as_ref())).collect();
    let synced = Synced { tenants };
    args.output.print(&synced, |out| output::functions(out, &synced.tenants))?;
    output::summaries(&synced.tenants, &platform);
    let exit = reports.iter().map(|report| exit_of(report)).max().unwrap_or(Exit::Fine);
    cut_short.map_or(Ok(exit), Err)
}

pub fn exit_of(report: &Report) -> Exit {
    match report.outcome() {
        Outcome::Success => Exit::Fine,
        Outcome::Failure => Exit::Failed,
        Outcome::Pending | Outcome::Unknown => Exit::Unreachable,
    }
}

fn targets(platform: &Platform) -> impl Iterator<Item = (TenantName, TargetId)> {
    platform.tenants.values().flat_map(|tenant| tenant.targets().map(|id| (tenant.name.clone(), id)))
}

/// Waits until `is_done` holds for the latest report of every tenant's production and stages.
pub async fn until_all(
    services: &Services,
    spinner: &indicatif::ProgressBar,
    is_done: fn(&Report) -> bool,
) -> Result<(), Error> {
    let mut reports = services.reports.subscribe();
    let platform = services.platform.get();
    let is_open =
        |(tenant, id): &(TenantName, TargetId)| services.reports.get(tenant, *id).is_none_or(|it| !is_done(&it));
    let all_open = || targets(&platform).filter(is_open).map(|target| (target, None)).collect();
    let mut waiting: BTreeMap<_, Option<Arc<Report>>> = all_open();
    while let Some(((tenant, _), latest)) = waiting.first_key_value() {
        let mut states = latest.iter().flat_map(|report| &report.states);
        let doing = states.find_map(|(name, status)| Some(format!("{tenant}/{name}: {}", status.wait.as_ref()?)));
        spinner.set_message(format!(
            "{} to go; {}",
            count(waiting.len(), "target"),
            doing.unwrap_or_else(|| format!("{tenant}: reading its repo"))
        ));
        let received = tokio::select! {
            received = reports.recv() => received,
            death = services.supervisor.death() => return Err(death.into()),
        };
        match received {
            Ok(report) if report.target.id.preview_id().is_some() => {}
            Ok(report) if is_done(&report) => {
                waiting.remove(&(report.target.tenant.clone(), report.target.id));
                // The required stage may have ended a hold, so production is planned again, and reports once more.
                let required = platform
                    .tenants
                    .get(&report.target.tenant)
                    .filter(|it| it.main_target().is_production())
                    .and_then(|tenant| tenant.require_stage);
                if required.is_some_and(|stage| report.target.id == stage.into()) {
                    waiting.insert((report.target.tenant.clone(), TargetId::PRODUCTION), None);
                }
            }
            Ok(report) => drop(waiting.insert((report.target.tenant.clone(), report.target.id), Some(report))),
            Err(RecvError::Lagged(_)) => waiting = all_open(),
            Err(RecvError::Closed) => break,
        }
    }
    Ok(())
}
