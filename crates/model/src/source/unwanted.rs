//! Files that are committed by accident: what a workstation's tools leave behind, and credentials.

use regex::regex;

use super::{
    Blobs, Entry, Reader, Source, Unreadable,
    files::{self, Files},
};
use crate::{
    limits,
    names::{ObjectId, RepoPath},
    release::Recipe,
    yaml::Diagnostic,
};

/// Caches and editors' settings, which no function reads.
const LEFTOVERS: [&str; 12] = [
    ".DS_Store",
    ".git",
    ".idea",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".vscode",
    "Thumbs.db",
    "__pycache__",
    "desktop.ini",
];
/// No file of credentials is larger.
const CREDENTIAL_BYTES: u64 = 32 * limits::KIB;

pub fn is_leftover(name: &str) -> bool {
    LEFTOVERS.contains(&name) || (name.starts_with('.') && name.ends_with(".swp"))
}

/// A Python virtual environment works only on the machine that made it.
pub fn is_virtual_environment(entry: &Entry) -> bool {
    matches!(entry, Entry::Dir(dir) if dir.get("pyvenv.cfg").is_some())
}

/// Whether people list `pattern` in case such a file is ever committed, and not because there is one.
pub fn is_precaution(pattern: &str) -> bool {
    let name = pattern.trim_start_matches("**/").trim_end_matches("/**").trim_matches('/');
    is_leftover(name) || regex!(r"^(\.env.*|\.?venv|node_modules|\*\.(py[co]|log|pem|key|swp|env))$").is_match(name)
}

/// An error for each file that holds credentials, unless a `!` pattern asks for it. Leaving one out unasked could
/// break a function that reads it.
pub fn credentials(files: &Files, recipe: &Recipe, blobs: &dyn Blobs) -> Result<Vec<Diagnostic>, Unreadable> {
    let mut problems = Vec::new();
    for (packed, file) in files.iter().filter(|(path, _)| !path.starts_with("node_modules/")) {
        let is_asked_for =
            || files::exclusions(&recipe.exclude).is_ok_and(|it| it.matched(packed, false).is_whitelist());
        if problems.len() < limits::PROBLEMS && holds_credentials(packed, file.id, blobs)? && !is_asked_for() {
            let hint = format!(
                "move its values to `secrets/` and delete it; or list `/{packed}` in `source.exclude` to leave it out, or `\"!/{packed}\"` to ship it"
            );
            let path = recipe.origin_of(packed).unwrap_or_default();
            problems.push(Diagnostic::error(path.as_str(), "this file looks like credentials").hint(hint));
        }
    }
    Ok(problems)
}

impl Source {
    /// Whether the file at `path` holds credentials, and no function ships it.
    pub fn keeps_back(&self, path: &RepoPath, id: ObjectId, reader: &Reader<'_>) -> Result<bool, Unreadable> {
        let definitions = self.functions.values().flat_map(|function| &function.definition);
        let mut recipes = definitions.filter_map(|it| Some(&it.revision.package()?.artifact.recipe));
        let ships = |recipe| {
            files::collect(reader, recipe, &mut Vec::new()).is_ok_and(|it| it.values().any(|file| file.id == id))
        };
        Ok(holds_credentials(path.as_str(), id, reader.blobs)? && !recipes.any(ships))
    }
}

fn holds_credentials(path: &str, id: ObjectId, blobs: &dyn Blobs) -> Result<bool, Unreadable> {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let is_sample = || ["example", "sample", "template", "dist", "defaults"].iter().any(|word| name.contains(word));
    let evidence = match name.as_str() {
        _ if name == ".envrc" || name.starts_with(".env.") || name.ends_with(".env") => match is_sample() {
            true => return Ok(false),
            false => regex!(r"(?m)^[^#\n=]+=[ \t]*\S"),
        },
        ".npmrc" => regex!(r#"(?m)(_authToken|_auth|_password)\s*=\s*"?[^$"\s]"#),
        ".netrc" | "_netrc" | ".pypirc" => regex!(r"password"),
        ".git-credentials" | ".pgpass" => regex!(r"\S"),
        "credentials" => regex!(r"aws_secret_access_key"),
        _ if name.starts_with("id_") || name.ends_with(".pem") || name.ends_with(".key") => {
            regex!(r"(?m)^-----BEGIN [A-Z ]*PRIVATE KEY-----")
        }
        _ if name.ends_with(".json") && ["account", "credential", "key"].iter().any(|word| name.contains(word)) => {
            regex!(r#""private_key":\s*"-----BEGIN"#)
        }
        _ => return Ok(false),
    };
    Ok(blobs.size(id)? <= CREDENTIAL_BYTES && evidence.is_match(&encoding_rs::UTF_8.decode(&blobs.read(id)?).0))
}
