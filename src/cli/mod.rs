//! The command line. Data goes to stdout, and everything else to stderr.

mod check;
mod client;
mod dev;
mod diff;
mod doctor;
mod encrypt;
mod error;
mod errors;
mod history;
mod import;
mod init;
mod invoke;
mod local;
mod logs;
mod offboard;
mod operations;
mod output;
mod render;
mod serve;
mod setup;
mod shell;
mod status;
mod sync;
mod target;
mod token;
mod usage;
mod webhook;

use std::{io::IsTerminal, process::ExitCode};

use clap::{Parser, Subcommand};
use error::{Error, Exit};
use tracing_subscriber::EnvFilter;

/// Push a folder to git, and get a function on Fission.
#[derive(Parser)]
#[command(name = "fission-gitops", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a working function to start from
    Init(init::Args),
    /// Report every problem in a folder of functions
    Check(check::Args),
    /// Run the working tree as a personal preview, again at each save
    Dev(dev::Args),
    /// Print the Kubernetes objects that a folder would become
    Render(render::Args),
    /// Turn a `fission spec` directory, or a live namespace, into function folders
    Import(import::Args),
    /// Encrypt a secret from stdin, in the format of SOPS
    Encrypt(encrypt::Args),
    /// Show what a sync would change, field by field
    Diff(diff::Args),
    /// Deploy once, and return when every function has its outcome
    Sync(sync::Args),
    /// Deploy every push, repair drift, and answer over HTTP
    Serve(serve::Args),
    /// Say what is wrong with the cluster or its Fission, and how to fix it
    Doctor(doctor::Args),
    /// Show what runs, and what is wrong
    Status(status::Args),
    /// Show what happened, newest first
    History(history::Args),
    /// Show how often functions were called
    Usage(usage::Args),
    /// Show why a release did not build or start, and what the running one prints
    Logs(logs::Args),
    /// Show why calls have failed, with their tracebacks
    Errors(errors::Args),
    /// Call a function once, or run its schedule now
    Invoke(invoke::Args),
    /// Finish a gradual rollout now
    Promote(operations::Args),
    /// End a gradual rollout, and take its traffic back
    Abort(operations::Args),
    /// Go back to an earlier release, until a commit changes the function
    Rollback(operations::Rollback),
    /// Stop deploying and repairing drift; running functions keep serving
    Suspend(operations::Suspend),
    /// End a suspension
    Resume(operations::Args),
    /// Approve a change that is held
    Approve(operations::Approve),
    /// Try failed releases again; one that was taken back is then not watched
    Retry(operations::Args),
    /// Bring back a function that has expired, without a build
    Revive(operations::Args),
    /// Delete a tenant that has left the platform file, after showing what would go
    Offboard(offboard::Args),
    /// Create, list and revoke tokens
    Token(token::Args),
    /// Print a shell's completions
    Completions(shell::Args),
    #[command(long_flag = "plugin", hide = true)]
    Plugin,
    /// Register the server's webhook with a tenant's repo
    Webhook(webhook::Args),
}

pub fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    crate::tls::install();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "with an arena for each thread, a server holds a quarter more memory")]
    // SAFETY: it takes two integers, and no other thread has started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2)
    };
    let default_level =
        if matches!(command, Command::Serve(_)) { "warn,fission_gitops=info,kube=off" } else { "error,kube=off" };
    let filter = EnvFilter::try_from_env("FISSION_GITOPS_LOG").unwrap_or_else(|_| default_level.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    let outcome = match command {
        Command::Init(args) => init::run(args),
        Command::Check(args) => check::run(args),
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Render(args) => render::run(args),
        Command::Import(args) => block_on(import::run(args)),
        Command::Encrypt(args) => encrypt::run(args),
        Command::Diff(args) => block_on(diff::run(args)),
        Command::Sync(args) => block_on(sync::run(args)),
        Command::Serve(args) => block_on(serve::run(args)),
        Command::Webhook(args) => block_on(webhook::run(args)),
        Command::Doctor(args) => block_on(doctor::run(args)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Usage(args) => block_on(usage::run(args)),
        Command::History(args) => block_on(history::run(args)),
        Command::Logs(args) => block_on(logs::run(args)),
        Command::Errors(args) => block_on(errors::run(args)),
        Command::Invoke(args) => block_on(invoke::run(args)),
        Command::Promote(args) => block_on(operations::run("promote", args)),
        Command::Abort(args) => block_on(operations::run("abort", args)),
        Command::Rollback(args) => block_on(operations::rollback(args)),
        Command::Suspend(args) => block_on(operations::suspend(args)),
        Command::Resume(args) => block_on(operations::run("resume", args)),
        Command::Approve(args) => block_on(operations::approve(args)),
        Command::Revive(args) => block_on(operations::run("revive", args)),
        Command::Retry(args) => block_on(operations::run("retry", args)),
        Command::Offboard(args) => block_on(offboard::run(args)),
        Command::Token(args) => block_on(token::run(args)),
        Command::Completions(args) => shell::completions(args),
        Command::Plugin => shell::describe_plugin(),
    };
    ExitCode::from(outcome.unwrap_or_else(Error::report) as u8)
}

/// A fetch from a hung server holds its thread, so every tenant must be able to have one. They start only as needed.
const MAX_THREADS: usize = 16_384;

fn block_on(command: impl Future<Output = Result<Exit, Error>>) -> Result<Exit, Error> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(MAX_THREADS).build()?;
    let outcome = runtime.block_on(command);
    // A fetch from a hung server cannot be interrupted, and is not worth waiting for.
    runtime.shutdown_background();
    outcome
}
