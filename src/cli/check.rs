//! `check`: every problem at once.

use serde_json::json;

use super::{
    Error, Exit,
    local::{Folder, Local},
    output::{self, Format, Output},
};
use crate::{names::TenantName, source::Reader, text::count};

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

pub fn run(args: Args) -> Result<Exit, Error> {
    let Local { source, worktree, tenant, .. } = args.folder.read(args.tenant.as_ref())?;
    let warnings = source.hard_coded_mounts(&Reader::new(&worktree.root, &worktree), &tenant.namespace);
    let warnings = warnings.map_err(|error| Error::new(Exit::Failed, error.to_string()))?;
    let problems: Vec<_> = source.problems().into_iter().chain(&warnings).collect();
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    let valid: Vec<_> = source.functions.values().filter(|it| it.definition.is_some()).map(|it| &it.name).collect();
    if args.output.output == Format::Text {
        output::problems(problems.iter().copied());
    }
    args.output.print(&json!({ "valid": valid, "problems": problems }), |out| match errors {
        0 => writeln!(out, "{}, no errors", count(valid.len(), "function")),
        _ => writeln!(out, "{}; {} can ship", count(errors, "error"), count(valid.len(), "function")),
    })?;
    Ok(if errors == 0 { Exit::Fine } else { Exit::Failed })
}
