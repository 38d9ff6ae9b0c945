//! Fitting into other programs: a shell's completions, and the `fission` command's plugins.

use std::io::{self, Write};

use clap::CommandFactory;
use serde_json::json;

use super::{Cli, Error, Exit};

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn completions(args: Args) -> Result<Exit, Error> {
    // Through memory, because the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Fine)
}

/// `fission` runs each `fission-*` on the PATH with `--plugin`, and lists what it answers.
pub fn describe_plugin() -> Result<Exit, Error> {
    let usage = Cli::command().get_about().map(ToString::to_string);
    writeln!(io::stdout(), "{}", json!({ "name": "gitops", "version": env!("CARGO_PKG_VERSION"), "usage": usage }))?;
    Ok(Exit::Fine)
}
