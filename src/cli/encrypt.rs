//! `encrypt`: writes a secret, for those who do not have `sops`.

use std::io::{self, IsTerminal, Read, Write};

use super::{Error, Exit, output};
use model::{
    limits,
    manifest::DataKey,
    sops::{self, PublicKey, Values},
    text::causes,
};

#[derive(clap::Args)]
#[command(after_help = "Example: fission-gitops encrypt password --to age1… > secrets/db.yaml")]
pub struct Args {
    /// Take all of stdin as the value of this key, less the newline after a single line.
    /// Default: stdin has `key: value` lines
    key: Option<DataKey>,
    /// The public key that `status` shows. Repeat it with your own, to edit the file with `sops` later
    #[arg(long, required = true, value_name = "AGE_KEY")]
    to: Vec<PublicKey>,
}

pub fn run(args: Args) -> Result<Exit, Error> {
    if io::stdin().is_terminal() {
        output::note("type it, and end with Ctrl-D on a line of its own");
    }
    let mut input = Vec::new();
    io::stdin().take(limits::MANIFEST_BYTES + 1).read_to_end(&mut input)?;
    let values = match args.key {
        _ if input.len() as u64 > limits::MANIFEST_BYTES => return Err(too_large()),
        Some(key) => Values::from([(key, one_value(input)?.into())]),
        None => sops::read_plain("stdin", &input).map_err(|problem| Error::Problems(vec![problem]))?,
    };
    let file = sops::encrypt(&values, &args.to, jiff::Timestamp::now());
    let file = file.map_err(|error| Error::new(Exit::Failed, causes(&error)))?;
    if file.len() as u64 > limits::MANIFEST_BYTES {
        return Err(too_large());
    }
    io::stdout().write_all(file.as_bytes())?;
    Ok(Exit::Fine)
}

fn one_value(input: Vec<u8>) -> Result<String, Error> {
    let not_text =
        |_| Error::new(Exit::Failed, "the value is not UTF-8 text").hint("encode it first, as with `base64`");
    let text = String::from_utf8(input).map_err(not_text)?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    // A single line loses the newline that `echo` adds. Several lines keep theirs, as OpenSSH needs it in a key.
    let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).filter(|line| !line.contains('\n'));
    match line.unwrap_or(text) {
        "" => Err(Error::new(Exit::Failed, "there is no value on stdin")),
        value => Ok(value.to_owned()),
    }
}

fn too_large() -> Error {
    let limit = limits::MANIFEST_BYTES / limits::KIB;
    Error::new(Exit::Failed, format!("a secret's file may take up to {limit} KiB")).hint("split it into several")
}
