//! Printing: data as text or JSON on stdout, and notes and progress on stderr.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    path::Path,
    time::Duration,
};

use indicatif::ProgressBar;
use serde::Serialize;

use crate::{git::Checkout, sync::TargetView};
use model::{
    platform::{Platform, RepoUrl},
    yaml::Diagnostic,
};
use planner::State;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "yaml")]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print the data
    #[arg(short, long, value_enum, default_value = "text", value_name = "FORMAT")]
    pub output: Format,
}

impl Output {
    /// Prints `data` as JSON, or else as `text` writes it. A closed pipe is ignored, so it changes neither what
    /// the command does next nor its exit code.
    pub fn print<T: Serialize>(self, data: &T, text: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let printed = self.stream(data, text);
        printed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    }

    /// Like [`Self::print`], but fails on a closed pipe, which ends a command that would otherwise print for ever.
    pub fn stream<T: Serialize>(self, data: &T, text: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        match self.output {
            Format::Json => {
                serde_json::to_writer_pretty(&mut out, data).map_err(io::Error::from).and_then(|()| writeln!(out))?
            }
            Format::Text => text(&mut out)?,
        }
        out.flush()
    }
}

pub fn note(text: impl Display) {
    // If stderr is closed, there is nowhere to report that.
    drop(writeln!(io::stderr(), "{text}"));
}

pub fn problems<'a>(problems: impl IntoIterator<Item = &'a Diagnostic>) {
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    problems.into_iter().for_each(|problem| note(format_args!("{}\n", problem.render(colour))));
}

/// Prints a table whose columns are as wide as their contents.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())
    })
}

/// Shows only on a terminal, and clears itself when it is dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message).with_finish(indicatif::ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}

/// Prints a table with one row for each function.
pub fn functions(out: &mut dyn Write, targets: &[TargetView]) -> io::Result<()> {
    let rows = targets.iter().flat_map(|target| {
        target.functions.iter().map(|function| {
            let release = function.release.as_ref().map_or("-".to_owned(), ToString::to_string);
            let detail = function
                .cause
                .as_ref()
                .map(ToString::to_string)
                .or(function.waiting.clone())
                .unwrap_or(function.urls.join(" "));
            let detail = match function.expiry {
                Some(expiry) => format!("{detail} ({expiry})"),
                None if function.state == State::Expired => {
                    "`revive`, or a commit that changes it, brings it back".to_owned()
                }
                None => detail,
            };
            let detail = function.schedule.map_or(detail.clone(), |schedule| format!("{detail} ({schedule})"));
            let health = function.health.map_or("-".to_owned(), |health| health.to_string());
            let hour = function.last_hour.map_or("-".to_owned(), |hour| hour.to_string());
            let name = target.label(Some(&function.name));
            [name, function.state.to_string(), release, health, hour, detail.trim_start().to_owned()]
        })
    });
    // Only a server knows of calls.
    if targets.iter().flat_map(|target| &target.functions).any(|function| function.health.is_some()) {
        return table(out, ["FUNCTION", "STATE", "SERVING", "HEALTH", "LAST HOUR", "DETAIL"], rows);
    }
    let rows = rows.map(|[name, state, release, _, _, detail]| [name, state, release, detail]);
    table(out, ["FUNCTION", "STATE", "SERVING", "DETAIL"], rows)
}

/// Says which branch and commit `target` was read at, and if the work tree around `folder` has something else.
pub fn origin(target: &TargetView, folder: &Path) {
    let Some((branch, commit)) = target.branch.as_ref().zip(target.commit.as_ref()) else { return };
    note(format!("{}: read {branch} at {}", target.label(None), commit.id.short()));
    let checkout = Checkout::around(folder, &commit.id);
    if let Some(checkout) = checkout.filter(|it| it.commit.as_ref() != Some(&commit.id) || it.changes > 0) {
        note(format!("note: that is not what is checked out in {}, which is {checkout}", folder.display()));
    }
}

/// [`origin`] and [`troubles`] for the targets of tenants in `platform`.
pub fn summaries(targets: &[TargetView], platform: &Platform) {
    for target in targets {
        match platform.tenants.get(&target.tenant).map(|tenant| &tenant.repo) {
            Some(RepoUrl::Local(folder)) => origin(target, folder),
            _ => origin(target, Path::new(".")),
        }
        troubles(target);
    }
}

/// Prints each of a target's errors and warnings once, with its hint.
pub fn troubles(target: &TargetView) {
    if let Some(error) = &target.error {
        note(format!("error: {}: {error}", target.label(None)));
    }
    problems(&target.problems);
    for (name, expiry) in target.functions.iter().filter_map(|it| Some((&it.name, it.expiry.filter(|it| it.is_near)?)))
    {
        note(format!("warning: {}/{name} {expiry}", target.tenant));
    }
    let is_in_problems = |cause: &&planner::Cause| {
        target.problems.iter().any(|it| Some(&it.file) == cause.file.as_ref() && it.is_error())
    };
    let mut printed = std::collections::HashSet::new();
    let of_functions =
        target.functions.iter().filter_map(|it| Some((target.label(Some(&it.name)), it.cause.as_ref()?)));
    for (subject, cause) in target.blocked.iter().map(|cause| (target.label(None), cause)).chain(of_functions) {
        if !is_in_problems(&cause) && printed.insert(cause.to_string()) {
            note(format!("error: {subject}: {cause}\nhelp: {}", cause.hint));
        }
    }
    for hold in &target.holds {
        note(format!("hold {}: {}", hold.id, hold.summary()));
    }
}
