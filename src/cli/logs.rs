//! `logs`: prints why a release did not build or start, and the output of the release that serves.

use std::{
    io::{self, Write},
    time::Duration,
};

use reqwest::Method;

use super::{
    Error, Exit,
    client::{Remote, Subject, answer},
    output::{self, Format, Output},
    target::Target,
};
use crate::server::api::logs::{Logs, ReleaseLog, Selection};
use model::{
    names::ObjectName,
    text::{count, json},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TENANT[/FUNCTION]")]
    subject: Subject,
    #[command(flatten)]
    target: Target,
    /// The build log of the release that serves
    #[arg(long)]
    build: bool,
    /// Only the lines from then on: a length such as 10m, or a time such as 2027-06-30T08:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "build")]
    since: Option<String>,
    /// Only this release, which may be one that is rolling out or has just been replaced
    #[arg(long, conflicts_with = "build")]
    release: Option<ObjectName>,
    /// Only the lines that have this text, in any letter case
    #[arg(long, value_name = "TEXT")]
    grep: Option<String>,
    /// Keep printing, through new pods and releases; with -o json, one object on each line
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let client = args.remote.connect()?;
    let path = args.subject.path("/logs");
    let filter = args.target.filter(args.subject.function);
    let mut selection =
        Selection { build: args.build, after: None, since: args.since, release: args.release, grep: args.grep };
    let mut shown = Vec::new();
    loop {
        let mut logs: Logs = answer(client.request(Method::GET, &path).query(&filter).query(&selection)).await?;
        drop_shown(&mut logs, &mut shown);
        let is_empty = logs.releases.is_empty() && logs.lines.is_empty();
        let is_first = selection.after.is_none();
        match args.output.output {
            Format::Json if args.follow && is_empty => {}
            Format::Json if args.follow => writeln!(io::stdout(), "{}", json(&logs))?,
            _ => args.output.stream(&logs, |out| write(out, &logs, filter.function.is_none()))?,
        }
        if is_first && is_empty {
            output::note(match selection.grep.is_some() || selection.since.is_some() {
                true => "no line matches",
                false if args.build => "no release that serves was built",
                false => "no pod has printed anything",
            });
        }
        if is_first && logs.omitted > 0 {
            output::note(format!("{} left out; name a function", count(logs.omitted, "more log")));
        }
        if !args.follow {
            return Ok(Exit::Fine);
        }
        selection.after = Some(logs.next);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Leaves in `logs` the failures and builds that the answer before did not have.
pub fn drop_shown(logs: &mut Logs, shown: &mut Vec<ReleaseLog>) {
    let earlier = std::mem::replace(shown, logs.releases.clone());
    logs.releases.retain(|release| !earlier.contains(release));
}

pub fn write(out: &mut dyn Write, logs: &Logs, names_functions: bool) -> io::Result<()> {
    for release in &logs.releases {
        let what = release.failure.as_ref().map_or("was built".to_owned(), |cause| format!("failed: {cause}"));
        writeln!(out, "==> {} ({}) {what}\n{}\n", release.function, release.release, release.log.trim_end())?;
    }
    logs.lines.iter().try_for_each(|line| match names_functions {
        true => writeln!(out, "{:.3} {} {}", line.at, line.function, line.text),
        false => writeln!(out, "{:.3} {}", line.at, line.text),
    })
}
