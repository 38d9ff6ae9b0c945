//! What served at a moment in the past.

use git2::{TreeWalkMode, TreeWalkResult};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Ledger, Serving, file, message};
use model::names::{FunctionName, TargetId, TenantName};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Past {
    /// The commit of the ledger that this was read from.
    pub ledger_commit: String,
    pub functions: Vec<ServedThen>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ServedThen {
    #[serde(rename = "slot")]
    pub target_id: TargetId,
    pub function: FunctionName,
    #[serde(flatten)]
    pub serving: Serving,
}

impl Ledger {
    /// `None` if the ledger knows nothing of the tenant by then, which is not to say that nothing served.
    pub fn past(&self, tenant: &TenantName, at: Timestamp) -> Result<Option<Past>, Error> {
        let mut next = self.tip()?;
        while let Some(commit) = next {
            let is_theirs = message::trailers(&commit, "Tenant").any(|name| name == tenant.as_str());
            if is_theirs && message::time(&commit).is_some_and(|time| time <= at) {
                let functions = self.serving(&commit.tree()?, tenant)?;
                return Ok(Some(Past { ledger_commit: commit.id().to_string(), functions }));
            }
            next = commit.parent_ids().next().map(|id| self.repo.find_commit(id)).transpose()?;
        }
        Ok(None)
    }

    fn serving(&self, root: &git2::Tree<'_>, tenant: &TenantName) -> Result<Vec<ServedThen>, Error> {
        let Some(folder) = root.get_name(tenant.as_str()) else { return Ok(Vec::new()) };
        let (folder, mut paths) = (self.repo.find_tree(folder.id())?, Vec::new());
        folder.walk(TreeWalkMode::PreOrder, |within, entry| {
            paths.push(format!("{within}{}", String::from_utf8_lossy(entry.name_bytes())));
            TreeWalkResult::Ok
        })?;
        let mut served = Vec::new();
        for (path, (target_id, function)) in paths.iter().filter_map(|path| Some((path, file::function_at(path)?))) {
            served.extend(self.read(&folder, path)?.serving.map(|serving| ServedThen { target_id, function, serving }));
        }
        Ok(served)
    }
}
