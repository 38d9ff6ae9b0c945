//! `invoke`: calls a function once, and prints its answer.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use reqwest::Method;

use super::{
    Error, Exit,
    client::{Remote, Subject, answer},
    output::{self, Output},
    target::Target,
};
use crate::server::api::invoke::{Invocation, Invoked};
use model::{
    text::printable,
    values::{self, HeaderName, HeaderValue, RequestPath},
};

/// A little more than the longest `timeout` that a function may have.
const DEADLINE: Duration = Duration::from_mins(62);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "TENANT/FUNCTION")]
    subject: Subject,
    /// A path that one of its routes matches, without the tenant's prefix [default: its first route]
    path: Option<RequestPath>,
    /// The method [default: the route's first]
    #[arg(short = 'X', long, value_parser = method)]
    method: Option<values::Method>,
    /// A header, as in 'Content-Type: application/json'
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The request's body
    #[arg(short, long, value_name = "TEXT")]
    data: Option<String>,
    /// Call it as its schedule does, which is the default for a function with no route
    #[arg(long, conflicts_with_all = ["path", "method"])]
    schedule: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

fn method(text: &str) -> Result<values::Method, serde_json::Error> {
    serde_json::from_value(text.to_uppercase().into())
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), Box<dyn std::error::Error + Send + Sync>> {
    let (name, value) = text.split_once(':').ok_or("write it as 'Name: value'")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

pub async fn run(args: Args) -> Result<Exit, Error> {
    let Args { subject, path, method, header, data, schedule, target: Target { stage, preview }, remote, output } =
        args;
    let unnamed = || Error::new(Exit::WrongCall, "name one function").hint(format!("as in {}/hello", subject.tenant));
    let function = subject.function.clone().ok_or_else(unnamed)?;
    let (headers, body) = (header.into_iter().collect(), data.unwrap_or_default());
    let call = Invocation { function, stage, preview, schedule, path, method, headers, body };
    let request = remote.connect()?.request(Method::POST, &subject.path("/invoke")).timeout(DEADLINE);
    let invoked: Invoked = answer(request.json(&call)).await?;
    output.print(&invoked, |out| match io::stdout().is_terminal() {
        true => writeln!(out, "{}", printable(invoked.body.trim_end_matches('\n'))),
        false => write!(out, "{}", invoked.body),
    })?;
    let cut = if invoked.is_cut { "; the body is cut short" } else { "" };
    output::note(format!("{} answered {} in {:.0}ms{cut}", invoked.release, invoked.status, invoked.seconds * 1000.0));
    Ok(if invoked.status < 400 { Exit::Fine } else { Exit::Failed })
}
