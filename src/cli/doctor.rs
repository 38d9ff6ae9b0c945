//! `doctor`: checks the cluster, Fission and the forges, and prints a fix for each problem.

use super::{
    Error, Exit,
    output::{self, Output},
    setup::{Config, Home},
};
use crate::{
    cluster::Api,
    fission::{
        doctor::{self, Verdict},
        probe,
    },
    forge,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    home: Home,
    /// Also start pods in scratch namespaces, and show what a tenant can really reach
    #[arg(long)]
    probe: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let platform = args.config.load()?;
    let api = Api::connect().await?;
    let mut findings = doctor::examine(&api, &args.home.namespace, &platform).await?;
    if args.probe {
        let _spinner = output::spinner("starting the probe's pods");
        findings.extend(probe::run(&api, &platform).await);
    }
    findings.extend(forge::doctor::examine(&platform).await);
    args.output.print(&findings, |out| {
        findings.iter().try_for_each(|finding| {
            let verdict = format!("{:?}", finding.verdict).to_lowercase();
            writeln!(out, "{verdict:8} {}: {}", finding.check, finding.detail)?;
            finding.fix.iter().try_for_each(|fix| writeln!(out, "{:8} fix: {}", "", fix.replace('\n', "\n           ")))
        })
    })?;
    Ok(if findings.iter().any(|finding| finding.verdict == Verdict::Problem) { Exit::Failed } else { Exit::Fine })
}
