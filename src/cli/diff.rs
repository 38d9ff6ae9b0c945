//! `diff`: what a sync would change.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use serde::Serialize;

use super::{
    Error, Exit,
    output::{self, Output},
    setup::{Home, Scope, State},
    sync::{exit_of, until_all},
};
use crate::sync::{Mode, Report, TargetView};
use model::{
    names::{FunctionName, StageName, TenantName},
    platform::Tenant,
    text::suggest,
};
use planner::{Impact, ObjectChange, Verb};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Show what merging this stage into production would change
    #[arg(long, value_name = "STAGE", requires_all = ["config", "tenant"])]
    from: Option<StageName>,
    #[command(flatten)]
    home: Home,
    // Accepted so that `diff` and `sync` take the same flags; `diff` keeps no state
    #[command(flatten)]
    _state: State,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Diff {
    changes: Vec<Change>,
    /// For each tenant whose serving functions would notice.
    impact: BTreeMap<TenantName, Impact>,
    /// As they would be afterwards.
    tenants: Vec<TargetView>,
}

#[derive(Serialize)]
struct Change {
    tenant: TenantName,
    function: Option<FunctionName>,
    #[serde(flatten)]
    change: ObjectChange,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let spinner = output::spinner("reading the cluster");
    // A server may be using the usual state directory.
    let scratch = tempfile::tempdir()?;
    let state = State::within(scratch.path());
    let state_dir = state.open_dir()?;
    let config = args.scope.source(&state_dir)?;
    let running = state.start(Mode::Look, args.home, state_dir, config).await?;
    let services = &running.services;
    let platform = services.platform.get();
    if let Some((stage, tenant)) = args.from.zip(platform.tenants.values().next()) {
        check_promotion(tenant, stage)?;
    }
    until_all(services, &spinner, |_| true).await?;

    let mut diff = Diff::default();
    let mut exit = Exit::Fine;
    let targets = platform.tenants.values().flat_map(|tenant| tenant.targets().map(move |id| (tenant, id)));
    for (tenant, id) in targets.filter(|(_, id)| args.from.is_none() || id.is_production()) {
        let name = &tenant.name;
        let Some((report, state)) = services.reports.get(name, id).zip(services.tenants.get(name)) else { continue };
        let failed = |error: &dyn ToString| Error::new(Exit::Failed, error.to_string());
        let mut source_state = report.source_state.clone();
        if let Some((stage, base)) = args.from.zip(report.commit()) {
            let merged = services.forecaster.promotion(&services.forges, &state, tenant, stage, base.id.clone());
            source_state.snapshot = Some(merged.await.map_err(|error| failed(&error))?);
        }
        let mut forecast = Default::default();
        if let Some(snapshot) = &source_state.snapshot {
            forecast =
                services.forecaster.forecast(&state, tenant, id, snapshot).await.map_err(|error| failed(&error))?;
        }
        diff.changes.extend(forecast.changes.into_iter().map(|(function, change)| Change {
            tenant: name.clone(),
            function,
            change,
        }));
        let after = Report {
            target: report.target.clone(),
            source_state,
            suspension: report.suspension.clone(),
            degraded: report.degraded.clone(),
            states: forecast.states,
            blocked: forecast.blocked.map(|cause| (cause, None)),
            is_busy: false,
            ..*report
        };
        exit = exit.max(exit_of(&after)).max(if forecast.impact.is_harmful() { Exit::Failed } else { Exit::Fine });
        if forecast.impact != Impact::default() {
            diff.impact.entry(name.clone()).or_default().merge(forecast.impact);
        }
        diff.tenants.push(TargetView::of(&after, platform.router_url.as_ref()));
    }
    running.stop().await;
    drop(spinner);
    args.output.print(&diff, |out| {
        diff.changes.iter().try_for_each(|it| write_change(out, &it.change))?;
        diff.impact.iter().try_for_each(|(tenant, impact)| write_impact(out, tenant, impact))?;
        diff.tenants.iter().try_for_each(|target| write_expiries(out, target))
    })?;
    output::summaries(&diff.tenants, &platform);
    let number = |verb| diff.changes.iter().filter(|it| it.change.verb == verb).count();
    output::note(match [Verb::Create, Verb::Update, Verb::Delete].map(number) {
        [0, 0, 0] => "no changes".to_owned(),
        [create, update, delete] => format!("{create} to create, {update} to change, {delete} to delete"),
    });
    Ok(exit)
}

fn check_promotion(tenant: &Tenant, stage: StageName) -> Result<(), Error> {
    let refuse = |message: String| Error::new(Exit::WrongCall, message);
    if !tenant.stages.contains_key(&stage) {
        let hint = suggest(stage.as_str(), tenant.stages.keys().map(StageName::as_str));
        return Err(refuse(format!("`{}` has no stage `{stage}`", tenant.name)).hint(hint));
    }
    if !tenant.main_target().is_production() {
        let refusal = refuse(format!("the production of `{}` is on another cluster", tenant.name));
        return Err(refusal.hint("run this against that cluster, with its name in --cluster"));
    }
    Ok(())
}

fn write_impact(out: &mut dyn Write, tenant: &TenantName, impact: &Impact) -> io::Result<()> {
    impact.lines().try_for_each(|(effect, what)| writeln!(out, "! {tenant} {effect}: {what}"))
}

fn write_expiries(out: &mut dyn Write, target: &TargetView) -> io::Result<()> {
    let mut expiring = target.functions.iter().filter_map(|function| Some((&function.name, function.expiry?)));
    expiring.try_for_each(|(name, expiry)| writeln!(out, "! {}/{name} {expiry}", target.tenant))
}

fn write_change(out: &mut dyn Write, change: &ObjectChange) -> io::Result<()> {
    let sign = match change.verb {
        Verb::Create => '+',
        Verb::Update => '~',
        Verb::Delete => '-',
    };
    writeln!(out, "{sign} {}", change.object)?;
    change.fields.iter().try_for_each(|field| {
        let [from, to] = [&field.from, &field.to].map(|value| value.as_deref().unwrap_or("(none)"));
        writeln!(out, "    {}: {from} -> {to}", field.path)
    })
}
