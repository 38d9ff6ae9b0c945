//! Reads from the ledger what served at a moment in the past, and what serves now.

use std::collections::BTreeMap;

use git2::{TreeWalkMode, TreeWalkResult};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Ledger, Serving, file, message};
use model::names::{FunctionName, TargetId, TenantName};
use planner::audit::{Deployment, Present};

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

/// A function's file.
struct Listed {
    path: String,
    target_id: TargetId,
    function: FunctionName,
}

impl Ledger {
    /// `None` if the ledger knows nothing of the tenant by then, which is not to say that nothing served.
    pub fn past(&self, tenant: &TenantName, at: Timestamp) -> Result<Option<Past>, Error> {
        let mut found_later = Vec::new();
        let mut next = self.tip()?;
        while let Some(commit) = next {
            let is_theirs =
                self.is_own(&commit) && message::trailers(&commit, "Tenant").any(|name| name == tenant.as_str());
            if is_theirs && message::time(&commit).is_some_and(|time| time <= at) {
                let served = self.serving(&commit.tree()?, tenant)?.into_iter().chain(found_later);
                let by_name: BTreeMap<_, _> = served.map(|it| ((it.target_id, it.function.clone()), it)).collect();
                let functions = by_name.into_values().collect();
                return Ok(Some(Past { ledger_commit: commit.id().to_string(), functions }));
            }
            // A deploy that was found after `at` may have served by then.
            if is_theirs && message::trailers(&commit, "Found-Late").next().is_some() {
                let served = self.serving(&commit.tree()?, tenant)?;
                found_later.extend(served.into_iter().filter(|it| it.serving.late && it.serving.since <= at));
            }
            next = commit.parent_ids().next().map(|id| self.repo.find_commit(id)).transpose()?;
        }
        Ok(None)
    }

    /// What serves now in each of the tenant's targets. A file that someone has made invalid counts as absent, so
    /// that the next comparison with the records writes it again.
    pub fn present(&self, tenant: &TenantName) -> Result<BTreeMap<TargetId, Present>, Error> {
        let mut targets = BTreeMap::<_, Present>::new();
        let Some(tip) = self.tip()? else { return Ok(targets) };
        let root = tip.tree()?;
        for Listed { path, target_id, function } in self.function_files(&root, tenant)? {
            let serving = match self.read(&root, &path) {
                Err(Error::File(_)) => None,
                file => file?.serving,
            };
            if let Some(Serving { release, since, .. }) = serving {
                targets.entry(target_id).or_default().0.insert(function, Deployment { release, since });
            }
        }
        Ok(targets)
    }

    fn serving(&self, root: &git2::Tree<'_>, tenant: &TenantName) -> Result<Vec<ServedThen>, Error> {
        let mut served = Vec::new();
        for Listed { path, target_id, function } in self.function_files(root, tenant)? {
            served.extend(self.read(root, &path)?.serving.map(|serving| ServedThen { target_id, function, serving }));
        }
        Ok(served)
    }

    fn function_files(&self, root: &git2::Tree<'_>, tenant: &TenantName) -> Result<Vec<Listed>, Error> {
        let mut files = Vec::new();
        let tenant = self.own_path(tenant.as_str());
        let Ok(folder) = root.get_path(tenant.as_ref()) else { return Ok(files) };
        self.repo.find_tree(folder.id())?.walk(TreeWalkMode::PreOrder, |within, entry| {
            let path = format!("{within}{}", String::from_utf8_lossy(entry.name_bytes()));
            if let Some((target_id, function)) = file::function_at(&path) {
                files.push(Listed { path: format!("{tenant}/{path}"), target_id, function });
            }
            TreeWalkResult::Ok
        })?;
        Ok(files)
    }
}
