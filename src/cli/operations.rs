//! `rollback`, `suspend`, `resume`, `approve`, `retry`, `revive`, `promote` and `abort`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use super::{
    Error, Exit,
    client::{Client, Remote, Subject},
    output::{self, Output},
    target::Target,
};
use crate::server::api::{
    operations::{Step, Taken},
    status::{Filter, TenantStatus},
};
use model::values::Span;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TENANT[/FUNCTION]")]
    subject: Subject,
    /// Why; it is recorded with the name of your token
    #[arg(short, long)]
    reason: String,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Rollback {
    #[command(flatten)]
    args: Args,
    /// A release, the commit that deployed it, or `git` to end the rollback [default: the one before]
    #[arg(long, value_name = "RELEASE")]
    to: Option<String>,
    /// Keep today's secrets and configs, in place of those that the release had
    #[arg(long)]
    current_secrets: bool,
    /// Stop waiting for it to serve after this long
    #[arg(long, default_value = "5m")]
    timeout: Span,
}

#[derive(clap::Args)]
pub struct Suspend {
    #[command(flatten)]
    args: Args,
    /// When it ends by itself: a length such as 2h, or a time such as 2027-06-30T08:00:00Z
    #[arg(long, alias = "for", value_name = "TIME")]
    until: Option<String>,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    args: Args,
    /// The id of a hold, from `status`. Without it, each hold is shown and you are asked
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    hold: Vec<String>,
}

impl Args {
    fn filter(&self) -> Filter {
        self.target.filter(self.subject.function.clone())
    }
}

/// An operation that takes no more than a reason.
pub async fn run(control: &str, args: Args) -> Result<Exit, Error> {
    take(control, args, Step::default()).await.map(|_| Exit::Fine)
}

pub async fn suspend(Suspend { args, until }: Suspend) -> Result<Exit, Error> {
    take("suspend", args, Step { until, ..Step::default() }).await.map(|_| Exit::Fine)
}

pub async fn approve(Approve { args, mut hold }: Approve) -> Result<Exit, Error> {
    if hold.is_empty() && io::stdin().is_terminal() {
        hold = ask_for_holds(&args).await?;
    }
    let hold = (!hold.is_empty()).then(|| hold.join(","));
    take("approve", args, Step { hold, ..Step::default() }).await.map(|_| Exit::Fine)
}

/// Shows what each hold would do, and returns the ids of those that the user accepts.
async fn ask_for_holds(args: &Args) -> Result<Vec<String>, Error> {
    let status: TenantStatus = args.remote.clone().connect()?.get(&args.subject.path(""), &args.filter()).await?;
    let holds: Vec<_> = status.targets.into_iter().take(1).flat_map(|target| target.holds).collect();
    let mut accepted = Vec::new();
    for hold in &holds {
        output::note(format!("hold {}: {}\nApprove it? [y/N]", hold.id, hold.summary()));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            accepted.push(hold.id.clone());
        }
    }
    if accepted.is_empty() && !holds.is_empty() {
        return Err(Error::new(Exit::Failed, "nothing was approved"));
    }
    Ok(accepted)
}

pub async fn rollback(Rollback { args, to, current_secrets, timeout }: Rollback) -> Result<Exit, Error> {
    let (path, filter) = (args.subject.path(""), args.filter());
    let (client, taken) = take("rollback", args, Step { to, current_secrets, ..Step::default() }).await?;
    if taken.iter().all(|step| step.told.release.is_none()) {
        return Ok(Exit::Fine);
    }
    let spinner = output::spinner("waiting for the earlier release to serve");
    let serves = async {
        loop {
            // The pause comes first, so that the report is from after the step.
            tokio::time::sleep(LOOK_EVERY).await;
            let status: TenantStatus = client.get(&path, &filter).await?;
            let functions = status.targets.iter().take(1).flat_map(|target| &target.functions);
            let mut open = functions.filter(|function| {
                let step = taken.iter().find(|step| step.function.as_ref() == Some(&function.name));
                step.is_some_and(|step| step.told.release != function.release || !function.state.is_settled())
            });
            let Some(function) = open.next() else { return Ok(()) };
            if let Some(cause) = function.cause.as_ref().filter(|_| function.rollback.is_some()) {
                return Err(Error::new(Exit::Failed, format!("{}: {cause}", function.name)).hint(&cause.hint));
            }
        }
    };
    let late = || {
        let message = format!("the rollback is recorded, but did not serve within {timeout}");
        Err(Error::new(Exit::Unreachable, message).hint("`status` says what it waits for"))
    };
    tokio::time::timeout(timeout.duration(), serves).await.unwrap_or_else(|_| late())?;
    drop(spinner);
    output::note("it serves now, until a commit changes the function's own files or you run `rollback --to git`");
    Ok(Exit::Fine)
}

async fn take(control: &str, args: Args, step: Step) -> Result<(Client, Vec<Taken>), Error> {
    let Args { subject, reason, target: Target { stage, preview }, remote, output } = args;
    let (client, step) =
        (remote.connect()?, Step { reason, function: subject.function.clone(), stage, preview, ..step });
    let taken: Vec<Taken> = client.post(&subject.path(&format!("/{control}")), &step).await?;
    output.print(&taken, |out| {
        taken.iter().try_for_each(|Taken { function, told }| match function {
            Some(function) => writeln!(out, "{}/{function}: {}", subject.tenant, told.message),
            None => writeln!(out, "{}: {}", subject.tenant, told.message),
        })
    })?;
    if taken.is_empty() {
        output::note("that is already so; nothing was changed");
    }
    Ok((client, taken))
}
