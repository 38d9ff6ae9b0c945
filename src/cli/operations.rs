//! `rollback`, `suspend`, `resume`, `approve`, `retry` and `revive`.

use std::time::Duration;

use super::{
    Error, Exit,
    client::{Client, Remote, Subject},
    output::{self, Output},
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
    /// The preview of this pull request, in place of production
    #[arg(long, value_name = "NUMBER")]
    preview: Option<u32>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Rollback {
    #[command(flatten)]
    args: Args,
    /// A release, or the commit that deployed it [default: the one before]
    #[arg(long, value_name = "RELEASE")]
    to: Option<String>,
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

/// A step that takes no more than a reason.
pub async fn run(control: &str, args: Args) -> Result<Exit, Error> {
    take(control, args, Step::default()).await.map(|_| Exit::Fine)
}

pub async fn suspend(Suspend { args, until }: Suspend) -> Result<Exit, Error> {
    take("suspend", args, Step { until, ..Step::default() }).await.map(|_| Exit::Fine)
}

pub async fn rollback(Rollback { args, to, timeout }: Rollback) -> Result<Exit, Error> {
    let (path, filter) =
        (args.subject.path(""), Filter { function: args.subject.function.clone(), preview: args.preview });
    let (client, taken) = take("rollback", args, Step { to, ..Step::default() }).await?;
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
    output::note("it serves now, until a commit changes the function");
    Ok(Exit::Fine)
}

async fn take(control: &str, args: Args, step: Step) -> Result<(Client, Vec<Taken>), Error> {
    let Args { subject, reason, preview, remote, output } = args;
    let (client, step) = (remote.connect()?, Step { reason, function: subject.function.clone(), preview, ..step });
    let taken: Vec<Taken> = client.post(&subject.path(&format!("/{control}")), &step).await?;
    output.print(&taken, |out| {
        taken.iter().try_for_each(|Taken { function, told }| match function {
            Some(function) => writeln!(out, "{}/{function}: {}", subject.tenant, told.message),
            None => writeln!(out, "{}: {}", subject.tenant, told.message),
        })
    })?;
    Ok((client, taken))
}
