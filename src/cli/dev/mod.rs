//! `dev`: runs the working tree as a personal preview, again at each save.

mod follow;
mod sender;

use std::{path::PathBuf, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use self::{follow::Follower, sender::Sender};
use super::{
    Error, Exit,
    client::{Client, Remote},
    output, setup,
};
use crate::server::api::status::TenantSummary;
use model::limits;

#[derive(clap::Args)]
pub struct Args {
    /// The repo, or one function's folder in it
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

/// A save that raised no file event, or that could not be sent, is taken up after this long.
const POLL: Duration = Duration::from_secs(2);

pub async fn run(args: Args) -> Result<Exit, Error> {
    let interrupted = setup::interruption()?;
    let client = args.remote.connect()?;
    let TenantSummary { name: tenant, path, .. } = tenant_of(&client).await?;
    let mut sender = Sender::new(&client, &tenant, &args.dir, path)?;
    // What goes wrong the first time is unlikely to pass, so it ends the command.
    let first = sender.save().await?.ok_or_else(|| Error::new(Exit::Failed, "there is nothing to run"))?;
    output::note(format!("running as the preview {} of {tenant}; Ctrl-C ends it", first.preview));
    let follower = Follower::new(&client, &tenant, first);
    let outcome = tokio::select! {
        outcome = keep_running(&mut sender, follower) => outcome,
        () = interrupted => Ok(()),
    };
    sender.end().await?;
    output::note("the preview has ended");
    outcome.map(|()| Exit::Fine)
}

/// A developer's token is for one tenant.
async fn tenant_of(client: &Client) -> Result<TenantSummary, Error> {
    let tenants: Vec<TenantSummary> = client.list("/tenants", &(), 1).await?;
    let none = || Error::new(Exit::WrongCall, "the token's tenant is not in the platform file");
    tenants.into_iter().next().ok_or_else(none)
}

/// Returns once nothing has been saved for [`limits::DEV_IDLE`].
async fn keep_running(sender: &mut Sender<'_>, follower: Follower<'_>) -> Result<(), Error> {
    let (saves, latest) = tokio::sync::watch::channel(follower.saved.clone());
    let send = async {
        let mut idle_at = Instant::now() + limits::DEV_IDLE.duration();
        let mut last_error = None;
        loop {
            tokio::select! {
                () = sender.changed() => {}
                () = sleep(POLL) => {}
                () = sleep_until(idle_at) => return output::note(format!("nothing was saved for {}", limits::DEV_IDLE)),
            }
            match sender.save().await {
                Ok(saved) => {
                    last_error = None;
                    if let Some(saved) = saved {
                        idle_at = Instant::now() + limits::DEV_IDLE.duration();
                        saves.send_replace(saved);
                    }
                }
                Err(error) if last_error.as_ref() == Some(&error) => {}
                Err(error) => drop(last_error.insert(error).clone().report()),
            }
        }
    };
    tokio::select! {
        () = send => Ok(()),
        error = follower.run(latest) => Err(error),
    }
}
