//! Shell completions, and the description that makes this program a plugin of the `fission` command.

use std::io::{self, Write};

use clap::CommandFactory;
use serde::Serialize;

use super::{Cli, Error, Exit};
use model::text;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn completions(args: Args) -> Result<Exit, Error> {
    // The script is buffered, because the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Fine)
}

#[derive(Serialize)]
struct Plugin {
    name: &'static str,
    version: &'static str,
    usage: Option<String>,
}

/// `fission` runs each `fission-*` on the PATH with `--plugin`, and lists what it answers.
pub fn describe_plugin() -> Result<Exit, Error> {
    let usage = Cli::command().get_about().map(ToString::to_string);
    let plugin = Plugin { name: "gitops", version: env!("CARGO_PKG_VERSION"), usage };
    writeln!(io::stdout(), "{}", text::json(&plugin))?;
    Ok(Exit::Fine)
}
