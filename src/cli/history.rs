//! `history`: what happened.

use super::{
    Error, Exit,
    client::{Remote, Subject},
    output::{self, Output},
};
use crate::{
    names::CommitId,
    server::api::history::{Entry, Filter},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TENANT[/FUNCTION]")]
    subject: Subject,
    /// How many entries to show
    #[arg(short = 'n', long, default_value_t = 30, value_name = "NUMBER")]
    limit: usize,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let (client, filter) = (args.remote.connect()?, Filter { function: args.subject.function.clone() });
    let entries: Vec<Entry> = client.list(&args.subject.path("/history"), &filter, args.limit).await?;
    let rows = entries.iter().map(|entry| {
        [
            format!("{:.0}", entry.at),
            entry.slot.to_string(),
            entry.commit.as_ref().map_or("-", CommitId::short).to_owned(),
            entry.function.as_ref().map_or("-".to_owned(), ToString::to_string),
            entry.told.message.clone(),
        ]
    });
    args.output.print(&entries, |out| output::table(out, ["TIME", "SLOT", "COMMIT", "FUNCTION", "WHAT"], rows))?;
    Ok(Exit::Fine)
}
