//! `check`: reports every problem in a folder of functions.

use serde::Serialize;

use super::{
    Error, Exit,
    local::Folder,
    output::{self, Format, Output},
};
use model::{
    names::{FunctionName, TenantName},
    text::count,
    yaml::Diagnostic,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: Folder,
    /// With --config, check against this tenant's plan
    #[arg(long)]
    tenant: Option<TenantName>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Checked<'a> {
    valid: &'a [&'a FunctionName],
    problems: &'a [Diagnostic],
}

pub fn run(args: Args) -> Result<Exit, Error> {
    let local = args.folder.read(args.tenant.as_ref())?;
    let source = &local.source;
    let problems = local.problems()?;
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    let valid: Vec<_> = source.functions.values().filter(|it| it.definition.is_some()).map(|it| &it.name).collect();
    if args.output.output == Format::Text {
        output::problems(&problems);
    }
    args.output.print(&Checked { valid: &valid, problems: &problems }, |out| match errors {
        0 => writeln!(out, "{}, no errors", count(valid.len(), "function")),
        _ => writeln!(out, "{}; {} can ship", count(errors, "error"), count(valid.len(), "function")),
    })?;
    Ok(if errors == 0 { Exit::Fine } else { Exit::Failed })
}
