//! `history`: what happened.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::{
    Error, Exit,
    client::{Client, Remote, Subject},
    output::{self, Output},
};
use crate::{
    ledger::Past,
    server::api::{
        history::{Entry, Filter},
        past,
    },
};
use model::{names::CommitId, text::printable};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TENANT[/FUNCTION]")]
    subject: Subject,
    /// How many entries to show
    #[arg(short = 'n', long, default_value_t = 30, value_name = "NUMBER")]
    limit: usize,
    /// Show what served at this moment instead, as in "2027-06-30 14:00" (UTC) or 2027-06-30T16:00+02:00
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "limit")]
    at: Option<Timestamp>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(in_utc).ok_or("write it as in \"2027-06-30 14:00\", which is UTC, or add an offset")
}

async fn served_at(client: &Client, subject: Subject, at: Timestamp, output: Output) -> Result<Exit, Error> {
    let past: Past =
        client.get(&subject.path("/past"), &past::Filter { at, function: subject.function.clone() }).await?;
    let rows = past.functions.iter().map(|served| {
        let serving = &served.serving;
        [
            served.function.to_string(),
            served.target_id.to_string(),
            serving.release.to_string(),
            serving.commit.as_ref().map_or("-", CommitId::short).to_owned(),
            format!("{:.0}", serving.since),
            printable(serving.credit.who().unwrap_or(if serving.late { "unknown" } else { "the platform" })),
            printable(&serving.routes.join(", ")),
        ]
    });
    let header = ["FUNCTION", "TARGET", "RELEASE", "COMMIT", "SINCE", "BY", "ROUTES"];
    output.print(&past, |out| output::table(out, header, rows))?;
    Ok(Exit::Fine)
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let client = args.remote.connect()?;
    let filter = Filter { function: args.subject.function.clone() };
    if let Some(at) = args.at {
        return served_at(&client, args.subject, at, args.output).await;
    }
    let entries: Vec<Entry> = client.list(&args.subject.path("/history"), &filter, args.limit).await?;
    let rows = entries.iter().map(|entry| {
        [
            format!("{:.0}", entry.at),
            entry.target_id.to_string(),
            entry.commit.as_ref().map_or("-", CommitId::short).to_owned(),
            entry.function.as_ref().map_or("-".to_owned(), ToString::to_string),
            entry.description.message.clone(),
        ]
    });
    args.output.print(&entries, |out| output::table(out, ["TIME", "TARGET", "COMMIT", "FUNCTION", "WHAT"], rows))?;
    Ok(Exit::Fine)
}
