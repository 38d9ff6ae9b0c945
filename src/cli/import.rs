//! `import`: converts existing Fission objects to function folders.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;

use super::{
    Error, Exit,
    local::Folder,
    output::{self, Format, Output},
    setup,
};
use crate::{
    cluster::Api,
    fission::{self, Services},
    import::{self, Import, Inventory, NewRuntime, Note, Report},
};
use model::{
    names::{Namespace, RuntimeName},
    platform::Platform,
    text::{self, count},
    values::RoutePath,
    yaml::Diagnostic,
};

#[derive(clap::Args)]
pub struct Args {
    /// A `fission spec` directory
    #[arg(required_unless_present = "from_namespace", conflicts_with = "from_namespace")]
    specs: Option<PathBuf>,
    /// Read the objects in this namespace, in place of SPECS
    #[arg(long, value_name = "NAMESPACE")]
    from_namespace: Option<Namespace>,
    /// The repo to write the function folders into. No file in it is replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Take the code of an archive from this folder. NAME is that of a function, a Package, an archive or its zip
    #[arg(long, value_name = "NAME=DIR", value_parser = source, conflicts_with = "from_namespace")]
    source: Vec<(String, PathBuf)>,
    /// The tenant's `prefix`, which is taken off each route so that its URL stays the same
    #[arg(long, value_name = "PATH")]
    prefix: Option<RoutePath>,
    /// The platform file, to use the runtimes that it already has
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

fn source(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, folder) = text.split_once('=').ok_or("write it as NAME=DIR")?;
    if Path::new(folder).is_dir() { Ok((name.to_owned(), folder.into())) } else { Err("there is no such folder") }
}

#[derive(Serialize)]
struct Imported {
    #[serde(flatten)]
    report: Report,
    /// What `check` says of the result, once the admin has done what is asked.
    problems: Vec<Diagnostic>,
}

/// A platform file that has only the runtimes to ask the admin for.
#[derive(Serialize)]
struct RuntimesOnly<'a> {
    runtimes: &'a BTreeMap<RuntimeName, NewRuntime>,
    tenants: BTreeMap<String, ()>,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let platform = setup::platform(args.config.as_ref())?;
    let inventory = match (&args.specs, &args.from_namespace) {
        (_, Some(namespace)) => read_namespace(namespace, &platform).await?,
        (specs, None) => {
            import::specs::read(&specs.clone().unwrap_or_default(), &args.source.iter().cloned().collect())
                .map_err(Error::Problems)?
        }
    };
    let prefix = args.prefix.as_ref().map_or("", |prefix| prefix.as_str().trim_end_matches('/'));
    let Import { files, mut report } = import::convert(inventory, &platform.runtimes, prefix)?;
    import::write(&args.out, &files)?;
    import::note_ignored(&args.out, &files, &mut report)?;

    let imported = Imported { problems: check(&args.out, platform, &report)?, report };
    args.output.print(&imported, |out| write_report(out, &imported.report, &args.out))?;
    if args.output.output == Format::Text {
        output::problems(&imported.problems);
    }
    let has_failed = !imported.report.left_out.is_empty()
        || imported.report.has_lost_trigger
        || imported.problems.iter().any(Diagnostic::is_error);
    Ok(if has_failed { Exit::Failed } else { Exit::Fine })
}

async fn read_namespace(namespace: &Namespace, platform: &Platform) -> Result<Inventory, Error> {
    let _spinner = output::spinner("reading the namespace");
    let api = Api::connect().await?;
    let capabilities = Arc::new(fission::discover(&api, platform).await?);
    let inventory = import::namespace::read(&Services { api, capabilities }, namespace).await?;
    if inventory.objects.is_empty() {
        return Err(Error::new(
            Exit::Failed,
            format!("the namespace `{namespace}` has no Fission objects to import, other than any that come from git"),
        ));
    }
    Ok(inventory)
}

/// Runs `check` on the result, as if the admin had added the runtimes that the report asks for.
fn check(out: &Path, mut platform: Platform, report: &Report) -> Result<Vec<Diagnostic>, Error> {
    if report.imported.is_empty() {
        return Ok(Vec::new());
    }
    let asked = text::json(&RuntimesOnly { runtimes: &report.ask_admin.runtimes, tenants: BTreeMap::new() });
    let asked = Platform::parse("the runtimes to ask for", asked.as_bytes(), out).map_err(Error::Problems)?;
    let new = asked.runtimes.iter().filter(|(name, _)| report.ask_admin.runtimes.contains_key(name));
    Arc::make_mut(&mut platform.runtimes).extend(new.map(|(name, runtime)| (name.clone(), runtime.clone())));
    Folder::at(out).read_for(&platform, None)?.problems()
}

fn write_report(out: &mut dyn Write, report: &Report, folder: &Path) -> io::Result<()> {
    writeln!(out, "Imported {} into {}", count(report.imported.len(), "function"), folder.display())?;
    for (name, folder) in &report.imported {
        writeln!(out, "  {name}: {folder}/function.yaml")?;
    }
    write_notes(out, "Not imported", &report.left_out)?;
    write_notes(out, "Written without its code", &report.without_code)?;
    write_notes(out, "Not carried over", &report.not_carried_over)?;
    write_notes(out, "Before you push", &report.advice)?;
    if !report.ask_admin.is_empty() {
        writeln!(out, "\nAsk an admin to add this to platform.yaml (`queues` goes in your plan):")?;
        let entries = import::to_yaml(&report.ask_admin).map_err(io::Error::other)?;
        entries.lines().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    Ok(())
}

fn write_notes(out: &mut dyn Write, heading: &str, notes: &BTreeSet<Note>) -> io::Result<()> {
    if !notes.is_empty() {
        writeln!(out, "\n{heading}:")?;
    }
    notes.iter().try_for_each(|Note { object, message }| writeln!(out, "  {object}: {message}"))
}
