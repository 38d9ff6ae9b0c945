//! `usage`: prints how often functions were called.

use std::io::{self, Write};

use super::{
    Error, Exit,
    client::{Remote, Subject},
    output::{self, Output},
};
use crate::{
    server::api::usage::{Filter, Usage},
    usage::{Grouping, Row},
};
use model::values::Day;

const COLUMNS: [&str; 8] = ["tenant", "function", "slot", "day", "calls", "errors", "last_call", "server_errors"];

#[derive(clap::Args)]
pub struct Args {
    /// Without it, every tenant that the token may see
    #[arg(value_name = "TENANT[/FUNCTION]")]
    subject: Option<Subject>,
    /// The first day, in UTC [default: 29 days before the last]
    #[arg(long, value_name = "DAY")]
    from: Option<Day>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "DAY")]
    to: Option<Day>,
    /// What each row stands for
    #[arg(long, value_enum, default_value = "function", value_name = "WHAT")]
    by: Grouping,
    #[command(flatten)]
    remote: Remote,
    /// How to print the data
    #[arg(short, long, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let path = args.subject.as_ref().map_or("/usage".to_owned(), |subject| subject.path("/usage"));
    let function = args.subject.and_then(|subject| subject.function);
    let filter = Filter { from: args.from, to: args.to, by: Some(args.by), function };
    let usage: Usage = args.remote.connect()?.get(&path, &filter).await?;
    let output =
        Output { output: if args.output == Format::Json { output::Format::Json } else { output::Format::Text } };
    output.print(&usage, |out| if args.output == Format::Csv { csv(out, &usage) } else { table(out, &usage) })?;
    if args.output == Format::Text {
        let calls: u64 = usage.rows.iter().map(|row| row.count.calls).sum();
        output::note(format!("{} from {} to {}", model::text::count(calls as usize, "call"), usage.from, usage.to));
    }
    Ok(Exit::Fine)
}

fn cells(row: &Row) -> [Option<String>; 8] {
    [
        Some(row.tenant.to_string()),
        row.function.as_ref().map(ToString::to_string),
        row.target_id.map(|target_id| target_id.to_string()),
        row.day.map(|day| day.to_string()),
        Some(row.count.calls.to_string()),
        Some(row.count.errors.to_string()),
        Some(format!("{:.0}", row.last_call)),
        Some(row.count.server_errors.to_string()),
    ]
}

fn table(out: &mut dyn Write, usage: &Usage) -> io::Result<()> {
    let header = COLUMNS.map(|column| column.replace('_', " ").to_uppercase());
    let rows = usage.rows.iter().map(|row| cells(row).map(|cell| cell.unwrap_or_else(|| "-".to_owned())));
    output::table(out, header.each_ref().map(String::as_str), rows)
}

/// Every cell is a DNS label, a number or a time by its type, so none can start a formula or need quotes.
fn csv(out: &mut dyn Write, usage: &Usage) -> io::Result<()> {
    writeln!(out, "{}", COLUMNS.join(","))?;
    usage.rows.iter().try_for_each(|row| writeln!(out, "{}", cells(row).map(Option::unwrap_or_default).join(",")))
}
