//! `check`: reports every problem in a folder of functions.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Error, Exit,
    local::Folder,
    output::{self, Format, Output},
};
use model::{
    names::{FunctionName, TenantName},
    source::Source,
    text::count,
    values::Cron,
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
    schedules: &'a [Schedule<'a>],
}

#[derive(Serialize)]
struct Schedule<'a> {
    function: &'a FunctionName,
    cron: &'a Cron,
    next: Vec<Timestamp>,
}

/// Each schedule with its next runs, which show a misreading sooner than its fields do.
fn schedules(source: &Source, now: Timestamp) -> Vec<Schedule<'_>> {
    let revisions = source.functions.values().flat_map(|function| &function.definition).map(|it| &it.revision);
    let crons =
        revisions.flat_map(|revision| revision.triggers.schedules.iter().map(|cron| (&revision.function, cron)));
    let next =
        |cron: &Cron| std::iter::successors(cron.next_after(now), |time| cron.next_after(*time)).take(3).collect();
    crons.map(|(function, cron)| Schedule { function, cron, next: next(cron) }).collect()
}

pub fn run(args: Args) -> Result<Exit, Error> {
    let local = args.folder.read(args.tenant.as_ref())?;
    let source = &local.source;
    let mut problems = local.problems()?;
    let mut known: BTreeSet<_> = problems.iter().map(ToString::to_string).collect();
    let mut valid: Vec<_> = source.functions.values().filter(|it| it.definition.is_some()).map(|it| &it.name).collect();
    for stage in local.stages() {
        let found = args.folder.clone().in_stage(Some(stage)).read(args.tenant.as_ref())?;
        valid.retain(|name| found.source.functions.get(*name).is_some_and(|it| it.definition.is_some()));
        let own = found.source.problems().into_iter().filter(|problem| known.insert(problem.to_string()));
        problems
            .extend(own.map(|it| Diagnostic { message: format!("in {stage}: {}", it.message).into(), ..it.clone() }));
    }
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    local.note_origin();
    if args.output.output == Format::Text {
        output::problems(&problems);
    }
    let schedules = schedules(source, Timestamp::now());
    args.output.print(&Checked { valid: &valid, problems: &problems, schedules: &schedules }, |out| {
        for Schedule { function, cron, next } in &schedules {
            let times: Vec<_> = next.iter().map(|time| time.strftime("%a %F %T").to_string()).collect();
            writeln!(out, "{function}: `{cron}` next runs on {} UTC", times.join(", "))?;
        }
        match errors {
            0 => writeln!(out, "{}, no errors", count(valid.len(), "function")),
            _ => writeln!(out, "{}; {} can ship", count(errors, "error"), count(valid.len(), "function")),
        }
    })?;
    Ok(if errors == 0 { Exit::Fine } else { Exit::Failed })
}
