//! `serve`: reconciles continuously, and answers HTTP.

use std::time::Duration;

use tokio::net::TcpListener;

use super::{
    Error, Exit,
    setup::{self, Config, Home, State},
};
use crate::{server, store::Hashed, sync::Mode};

/// Requests in flight get this long to finish, once the Lease has been handed over.
const GRACE: Duration = Duration::from_secs(2);
const ADMIN_TOKEN: &str = "FISSION_GITOPS_ADMIN_TOKEN";
const MIN_TOKEN_LENGTH: usize = 16;

#[derive(clap::Args)]
#[command(mut_arg("config", |config| config.required(true)))]
pub struct Args {
    #[command(flatten)]
    config: Config,
    /// The address to answer on
    #[arg(long, env = "FISSION_GITOPS_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDR")]
    listen: String,
    #[command(flatten)]
    home: Home,
    #[command(flatten)]
    state: State,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let mut interrupted = std::pin::pin!(setup::interruption()?);
    let admin_token = admin_token()?;
    let listener = TcpListener::bind(&args.listen).await;
    let listener =
        listener.map_err(|error| Error::new(Exit::WrongCall, format!("cannot listen on {}: {error}", args.listen)))?;
    let state_dir = args.state.open_dir()?;
    let config = args.config.source(&state_dir)?;
    let running = tokio::select! {
        running = args.state.start(Mode::Serve, args.home, state_dir, config) => running?,
        () = &mut interrupted => return Ok(Exit::Fine),
    };
    let services = &running.services;
    tracing::info!(address = %listener.local_addr()?, tenants = services.platform.get().tenants.len(), "serving");
    let router = server::start(services.clone(), admin_token);
    let mut server = tokio::spawn(server::listen(listener, router, services.leadership.stopping.clone()));
    let outcome = tokio::select! {
        () = interrupted => Ok(Exit::Fine),
        death = services.supervisor.death() => Err(death.into()),
        _ = &mut server => Err(Error::new(Exit::Failed, "the HTTP server died")),
    };
    tracing::info!("stopping");
    running.stop().await;
    if !server.is_finished() {
        drop(tokio::time::timeout(GRACE, server).await);
    }
    outcome
}

/// The token is never taken from a flag, which every user of the machine could read.
fn admin_token() -> Result<Option<Hashed>, Error> {
    match std::env::var(ADMIN_TOKEN).unwrap_or_default().trim() {
        "" => {
            tracing::warn!("{ADMIN_TOKEN} is not set, so only tokens that were created earlier are let in");
            Ok(None)
        }
        token if token.len() < MIN_TOKEN_LENGTH || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            let message = format!("{ADMIN_TOKEN} needs at least {MIN_TOKEN_LENGTH} ASCII characters, and no spaces");
            Err(Error::new(Exit::WrongCall, message).hint("make one with `openssl rand -hex 32`"))
        }
        token => Ok(Some(Hashed::of(token))),
    }
}
