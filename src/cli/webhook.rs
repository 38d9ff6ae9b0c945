//! `webhook`: have a tenant's forge tell us of pushes and pull requests.

use serde::Serialize;
use url::Url;

use super::{
    Error, Exit,
    output::Output,
    setup::{self, Config},
};
use crate::forge::{self, Forges, Registration};
use model::names::TenantName;

#[derive(clap::Args)]
#[command(mut_arg("config", |config| config.required(true)))]
pub struct Args {
    tenant: TenantName,
    /// Where the forge reaches the server [default: the platform file's publicUrl]
    #[arg(long, value_name = "URL")]
    url: Option<Url>,
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Registered {
    webhook: Registration,
    url: Url,
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let platform = args.config.load()?;
    let repo = setup::tenant(&platform, &args.tenant, true)?.repo;
    let (name, forge) = platform.forge_of(&repo).ok_or_else(|| {
        Error::new(Exit::Failed, format!("{repo} is under no forge"))
            .hint("add its host to `forges`, and use its HTTPS URL")
    })?;
    let server = args.url.or(platform.public_url.clone()).ok_or_else(|| {
        Error::new(Exit::WrongCall, "the server's address is not known").hint("set `publicUrl`, or give --url")
    })?;
    let url = forge::join(server, &["hooks", name.as_str()]);
    let webhook = Forges::default().repo(forge, &repo)?.register_webhook(&url).await?;
    let done = if webhook == Registration::Created { "created" } else { "updated" };
    let line = format!("{done} the webhook from {repo} to {url}");
    args.output.print(&Registered { webhook, url }, |out| writeln!(out, "{line}"))?;
    Ok(Exit::Fine)
}
