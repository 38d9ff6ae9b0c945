//! `token`: create, list and revoke.

use reqwest::Method;

use super::{
    Error, Exit,
    client::{Remote, answer},
    output::{self, Output},
};
use crate::{
    server::api::tokens::{CreatedToken, ID_LENGTH, NewToken, TenantRole},
    store::{Role, Token},
};
use model::names::TenantName;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a token, and print it this once
    Create {
        /// The one tenant that it may see and operate
        #[arg(required_unless_present = "admin")]
        tenant: Option<TenantName>,
        /// Let it see and operate every tenant, and manage tokens
        #[arg(long, conflicts_with = "tenant")]
        admin: bool,
        /// What it may do with its tenant [default: operator]
        #[arg(long, value_enum, conflicts_with = "admin")]
        role: Option<TenantRole>,
        /// Who or what will hold it; operations are recorded under this name
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// List the tokens, without their secrets
    List(Common),
    /// End a token, and every sign-in that was made with it
    Revoke {
        /// As `token list` shows it
        #[arg(value_parser = token_id)]
        id: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

/// Keeps a secret that was pasted by mistake out of the URL, and so out of any proxy's log.
fn token_id(text: &str) -> Result<String, &'static str> {
    let is_id = text.len() == ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| text.to_lowercase()).ok_or("give the id that `token list` shows")
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    match args.command {
        Command::Create { tenant, admin, role, name, common: Common { remote, output } } => {
            let created: CreatedToken =
                remote.connect()?.post("/tokens", &NewToken { tenant, admin, role, name }).await?;
            output.print(&created, |out| writeln!(out, "{}", created.secret))?;
            output::note(format!("created the token {}; it will not be shown again", created.token.id));
        }
        Command::List(Common { remote, output }) => {
            let mut tokens: Vec<Token> = remote.connect()?.list("/tokens", &(), usize::MAX).await?;
            tokens.sort_by_key(|token| token.created_at);
            let rows = tokens.iter().map(|token| {
                let (scope, role) = match &token.role {
                    Role::Admin => ("(all)", "admin"),
                    Role::Operator(tenant) => (tenant.as_str(), "operator"),
                    Role::Developer(tenant) => (tenant.as_str(), "developer"),
                };
                let state = if token.revoked { "revoked" } else { "valid" };
                [&token.id, &token.name, scope, &format!("{:.0}", token.created_at), state, role].map(str::to_owned)
            });
            output
                .print(&tokens, |out| output::table(out, ["ID", "NAME", "TENANT", "CREATED", "STATE", "ROLE"], rows))?;
        }
        Command::Revoke { id, common: Common { remote, output } } => {
            let token: Token = answer(remote.connect()?.request(Method::DELETE, &format!("/tokens/{id}"))).await?;
            output.print(&token, |out| writeln!(out, "revoked {} ({})", token.id, token.name))?;
        }
    }
    Ok(Exit::Fine)
}
