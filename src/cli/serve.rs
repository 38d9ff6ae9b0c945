//! `serve`: the loop, and its HTTP server.

use std::time::Duration;

use tokio::net::TcpListener;

use super::{
    Error, Exit,
    setup::{self, Config, Home, State},
};
use crate::{server, sync::Mode};

/// Requests in flight get this long to finish, once the Lease has been handed over.
const GRACE: Duration = Duration::from_secs(2);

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
    let listener = TcpListener::bind(&args.listen).await;
    let listener =
        listener.map_err(|error| Error::new(Exit::WrongCall, format!("cannot listen on {}: {error}", args.listen)))?;
    let state_dir = args.state.open_dir()?;
    let config = args.config.source(&state_dir)?;
    let running = tokio::select! {
        running = args.state.start(Mode::Serve, args.home, state_dir, config) => running?,
        () = &mut interrupted => return Ok(Exit::Fine),
    };
    let engine = running.engine.clone();
    tracing::info!(address = %listener.local_addr()?, tenants = engine.platform().tenants.len(), "serving");
    let stopping = engine.stopping.clone().cancelled_owned();
    let server =
        tokio::spawn(axum::serve(listener, server::router(engine)).with_graceful_shutdown(stopping).into_future());
    interrupted.await;
    tracing::info!("stopping");
    running.stop().await;
    drop(tokio::time::timeout(GRACE, server).await);
    Ok(Exit::Fine)
}
