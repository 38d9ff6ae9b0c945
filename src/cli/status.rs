//! `status`: what runs, and what is wrong.

use std::io::{self, Write};

use super::{
    Error, Exit,
    client::{Client, Remote, Subject},
    output::{self, Output},
};
use crate::{
    server::{
        Health,
        api::{
            problems::Problem,
            status::{Filter, TenantStatus, TenantSummary},
        },
    },
    sync::{Outcome, TargetView},
};
use model::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Without it, one row for each tenant
    #[arg(value_name = "TENANT[/FUNCTION]")]
    subject: Option<Subject>,
    /// Only the preview of this pull request
    #[arg(long, value_name = "NUMBER", requires = "subject")]
    preview: Option<u32>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let client = args.remote.connect()?;
    for Problem { summary, detail, .. } in client.get::<Vec<Problem>>("/problems", &()).await? {
        let detail = detail.map(|detail| format!(": {}", printable(&detail))).unwrap_or_default();
        output::note(format!("warning: {summary}{detail}"));
    }
    let Some(subject) = args.subject else { return overview(&client, args.output).await };
    let filter = Filter { function: subject.function.clone(), preview: args.preview };
    let status: TenantStatus = client.get(&subject.path(""), &filter).await?;
    args.output.print(&status, |out| status.targets.iter().try_for_each(|target| write_target(out, target)))?;
    let Some(target) = status.targets.first() else { return Ok(Exit::Fine) };
    output::troubles(target);
    if target.functions.iter().any(|function| function.expiry.is_some_and(|expiry| expiry.is_stopped)) {
        output::note(
            "warning: the call counters cannot be read, so the idle clocks are stopped\nhelp: `fission-gitops doctor` and the server's log say why",
        );
    }
    for (name, manual) in target.functions.iter().filter_map(|it| Some((&it.name, it.rollback.as_ref()?))) {
        output::note(format!(
            "note: {name} differs from git, since it was rolled back by {}: {}",
            manual.by, manual.reason
        ));
        let command = format!("fission-gitops rollback {}/{name} --to git --reason ...", target.tenant);
        output::note(format!("help: it gets no new secret or config until its own files change, or `{command}`"));
    }
    Ok(match target.outcome {
        _ if target.functions.iter().any(|function| function.state.is_trouble()) => Exit::Failed,
        Outcome::Failure if subject.function.is_none() => Exit::Failed,
        Outcome::Unknown => Exit::Unreachable,
        _ => Exit::Fine,
    })
}

fn write_target(out: &mut dyn Write, target: &TargetView) -> io::Result<()> {
    if let Some(number) = target.target_id.pull_request() {
        write!(out, "\npull request {number}: ")?;
    }
    match &target.commit {
        Some(commit) => writeln!(out, "{} {}", commit.id.short(), commit.summary)?,
        None => writeln!(out, "no commit has been read")?,
    }
    output::functions(out, std::slice::from_ref(target))?;
    target.keys.iter().try_for_each(|keys| {
        writeln!(out, "\nkey for secrets/          {}\nkey for secrets/preview/  {}", keys.production, keys.preview)
    })
}

async fn overview(client: &Client, output: Output) -> Result<Exit, Error> {
    let tenants: Vec<TenantSummary> = client.list("/tenants", &(), usize::MAX).await?;
    let rows = tenants.iter().map(|tenant| {
        let commit = tenant.commit.as_ref();
        [
            tenant.name.to_string(),
            tenant.health.to_string(),
            tenant.functions.values().sum::<usize>().to_string(),
            commit.map_or("-", |commit| commit.id.short()).to_owned(),
            tenant.trouble.as_ref().or(commit.map(|commit| &commit.summary)).cloned().unwrap_or_default(),
        ]
    });
    output.print(&tenants, |out| output::table(out, ["TENANT", "HEALTH", "FUNCTIONS", "COMMIT", "DETAIL"], rows))?;
    let exits = tenants.iter().map(|tenant| match tenant.health {
        Health::Healthy | Health::Deploying => Exit::Fine,
        Health::Failing | Health::Held | Health::Suspended => Exit::Failed,
        Health::Unreachable => Exit::Unreachable,
    });
    Ok(exits.max().unwrap_or(Exit::Fine))
}
