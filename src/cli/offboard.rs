//! `offboard`: show what is left of a tenant, ask, and delete it.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use reqwest::Method;

use super::{
    Error, Exit,
    client::{Remote, answer},
    output::{self, Output},
};
use crate::server::api::offboard::{Belongings, Offboarding};
use model::{names::TenantName, text::count};
use planner::render::Kind;

/// Offboarding is slow: it waits for Fission's finalizers, and a tenant can have thousands of objects.
const DEADLINE: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub struct Args {
    /// The tenant, which must have been removed from the platform file
    tenant: TenantName,
    /// Why; it is recorded with the name of your token
    #[arg(short, long)]
    reason: String,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Args { tenant, reason, yes, remote, output }: Args) -> Result<Exit, Error> {
    let client = remote.connect()?;
    let path = format!("/tenants/{tenant}/offboard");
    let belongings: Belongings = client.get(&path, &()).await?;
    output.print(&belongings, |out| belongings.objects.iter().try_for_each(|object| writeln!(out, "- {object}")))?;
    if belongings.objects.iter().any(|object| object.kind == Kind::Namespace) {
        output::note("a Namespace takes with it everything that is in it, listed here or not");
    }
    let objects = count(belongings.objects.len(), "object");
    if !yes {
        output::note(format!("to delete {objects} and revoke the tenant's tokens, type `{tenant}`:"));
        if io::stdin().lines().next().transpose()?.is_none_or(|line| line.trim() != tenant.as_str()) {
            let declined = Error::new(Exit::Failed, "nothing was deleted");
            return Err(if io::stdin().is_terminal() { declined } else { declined.hint("in a script, pass --yes") });
        }
    }
    let spinner = output::spinner("deleting");
    let offboarding = Offboarding { reason, confirm: belongings.confirm };
    answer::<Belongings>(client.request(Method::POST, &path).json(&offboarding).timeout(DEADLINE)).await?;
    drop(spinner);
    output::note(format!("deleted {objects}"));
    Ok(Exit::Fine)
}
