//! `errors`: prints why calls have failed.

use std::io::{self, Write};

use super::{
    Error, Exit,
    client::{Remote, Subject},
    output::{self, Output},
    target::Target,
};
use crate::store::ErrorGroup;
use model::text::{count, printable};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TENANT[/FUNCTION]")]
    subject: Subject,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let filter = args.target.filter(args.subject.function.clone());
    let groups: Vec<ErrorGroup> = args.remote.connect()?.get(&args.subject.path("/errors"), &filter).await?;
    // The latest comes last, where a terminal shows it.
    args.output.print(&groups, |out| groups.iter().rev().try_for_each(|group| write(out, group)))?;
    if groups.is_empty() {
        output::note("no failed call is known");
    }
    Ok(Exit::Fine)
}

fn write(out: &mut dyn Write, group: &ErrorGroup) -> io::Result<()> {
    let ErrorGroup { function, release, cause, first, last, traceback, .. } = group;
    writeln!(out, "==> {function} ({release}): {}", printable(&cause.to_string()))?;
    writeln!(out, "seen {}, first at {first:.0} and last at {last:.0}", count(group.count as usize, "time"))?;
    printable(traceback).lines().chain([""]).try_for_each(|line| writeln!(out, "{line}"))
}
