//! `status`: what runs, and what is wrong.

use std::{
    io::{self, Write},
    time::Duration,
};

use super::{
    Error, Exit,
    client::{Client, Remote, Subject},
    output::{self, Output},
    target::Target,
};
use crate::{
    server::{
        Health,
        api::{
            outcome::{self, CommitOutcome},
            problems::Problem,
            status::{TenantStatus, TenantSummary},
        },
    },
    sync::{Outcome, TargetView},
};
use model::{text::printable, values::Span};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Without it, one row for each tenant
    #[arg(value_name = "TENANT[/FUNCTION]")]
    subject: Option<Subject>,
    #[command(flatten)]
    target: Target,
    /// Return only when the commit has succeeded or failed, and exit accordingly
    #[arg(long, requires = "subject")]
    wait: bool,
    /// The commit to wait for [default: the latest that the server has fetched]
    #[arg(long, value_name = "ID", requires = "wait")]
    commit: Option<String>,
    /// Stop waiting after this long
    #[arg(long, default_value = "30m", requires = "wait")]
    timeout: Span,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let client = args.remote.clone().connect()?;
    let Some(subject) = &args.subject else {
        warn_of_problems(&client).await?;
        return overview(&client, args.output).await;
    };
    if !args.wait {
        return show(&client, subject, &args).await;
    }
    let settled = wait(&client, subject, &args).await?;
    show(&client, subject, &args).await?;
    let commit = settled.commit.as_ref().map_or("the commit", |commit| commit.short());
    let (word, exit) =
        if settled.outcome == Outcome::Success { ("succeeded", Exit::Fine) } else { ("failed", Exit::Failed) };
    output::note(format!("{commit} {word}: {}", printable(&settled.detail)));
    Ok(exit)
}

async fn warn_of_problems(client: &Client) -> Result<(), Error> {
    for Problem { summary, detail, .. } in client.get::<Vec<Problem>>("/problems", &()).await? {
        let detail = detail.map(|detail| format!(": {}", printable(&detail))).unwrap_or_default();
        output::note(format!("warning: {summary}{detail}"));
    }
    Ok(())
}

/// Waits for the commit's verdict. A server that goes away after its first answer may be restarting, and is waited for.
async fn wait(client: &Client, subject: &Subject, args: &Args) -> Result<CommitOutcome, Error> {
    let (path, filter) = (
        subject.path("/outcome"),
        outcome::Filter { commit: args.commit.clone(), stage: args.target.stage, preview: args.target.preview },
    );
    let mut latest: CommitOutcome = client.get(&path, &filter).await?;
    let spinner = output::spinner("waiting for the commit");
    let settle = async {
        while !matches!(latest.outcome, Outcome::Success | Outcome::Failure) {
            spinner.set_message(format!("waiting for the commit: {}", printable(&latest.detail)));
            tokio::time::sleep(POLL_INTERVAL).await;
            match client.get(&path, &filter).await {
                Err(Error::Message { exit: Exit::Unreachable, message, .. }) => latest.detail = message,
                answer => latest = answer?,
            }
        }
        Ok::<_, Error>(())
    };
    match tokio::time::timeout(args.timeout.duration(), settle).await {
        Ok(settled) => settled.map(|()| latest),
        Err(_) => {
            let message = format!("the commit had no verdict after {}: {}", args.timeout, latest.detail);
            Err(Error::new(Exit::Unreachable, message))
        }
    }
}

async fn show(client: &Client, subject: &Subject, args: &Args) -> Result<Exit, Error> {
    warn_of_problems(client).await?;
    let filter = args.target.filter(subject.function.clone());
    let status: TenantStatus = client.get(&subject.path(""), &filter).await?;
    args.output.print(&status, |out| status.targets.iter().try_for_each(|target| write_target(out, target)))?;
    let Some(target) = status.targets.first() else { return Ok(Exit::Fine) };
    output::origin(target, std::path::Path::new("."));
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
    for function in target.functions.iter().filter(|function| function.is_degraded()) {
        let subject = format!("{}/{}", target.tenant, function.name);
        output::note(format!("error: {subject} fails its calls\nhelp: `fission-gitops errors {subject}` says why"));
    }
    Ok(match target.outcome {
        _ if target.functions.iter().any(|function| function.state.is_trouble() || function.is_degraded()) => {
            Exit::Failed
        }
        Outcome::Failure if subject.function.is_none() => Exit::Failed,
        Outcome::Unknown => Exit::Unreachable,
        _ => Exit::Fine,
    })
}

fn write_target(out: &mut dyn Write, target: &TargetView) -> io::Result<()> {
    if !target.target_id.is_production() {
        write!(out, "\n{}: ", target.target_id.title())?;
    }
    match &target.commit {
        Some(commit) => writeln!(out, "{} {}", commit.id.short(), commit.summary)?,
        None => writeln!(out, "no commit has been read")?,
    }
    output::functions(out, std::slice::from_ref(target))?;
    target.keys.iter().try_for_each(|keys| {
        writeln!(out)?;
        keys.by_folder(&target.target_id).try_for_each(|(folder, key)| writeln!(out, "key for {folder:17} {key}"))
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
        Health::Degraded | Health::Failing | Health::Held | Health::Suspended => Exit::Failed,
        Health::Unreachable => Exit::Unreachable,
    });
    Ok(exits.max().unwrap_or(Exit::Fine))
}
