//! What production takes from a stage: the knowledge that some code has been live there, and the archive that ran.

use std::sync::Arc;

use model::{
    names::{FunctionName, Namespace, StageName},
    release::{Package, Revision},
};
use serde::{Deserialize, Serialize};

use crate::{
    Build, Detail, Ending, Inputs, Observed, Records, Served, Watch,
    render::{Key, Kind},
};

/// One of the tenant's stages in this cluster.
#[derive(Debug, Clone)]
pub struct StageRecords {
    pub name: StageName,
    pub namespace: Namespace,
    pub records: Records,
}

/// The archive that a release runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Provenance {
    pub sha256: String,
    /// The stage that ran this very archive before.
    #[serde(default, rename = "promotedFrom", skip_serializing_if = "Option::is_none")]
    pub promoted_from: Option<StageName>,
}

impl StageRecords {
    /// The releases of `function` that have served here with the `same` code, unless that was taken back.
    fn live_with<'a>(&'a self, function: &FunctionName, same: impl Fn(&Revision) -> bool) -> Vec<&'a Served> {
        let record = self.records.functions.get(function);
        let same: Vec<_> = record.iter().flat_map(|it| it.history()).filter(|it| same(&it.revision)).collect();
        // Only the last time counts, as code that fails with new settings may have been wrong all along.
        let has_failed = same.first().zip(record).is_some_and(|(last, record)| {
            last.ending == Ending::Failed
                || (record.serves(&last.revision) && matches!(record.watch, Watch::Failed { .. }))
        });
        if has_failed { Vec::new() } else { same }
    }
}

impl<'a> Inputs<'a> {
    pub(crate) fn has_been_live_in(&self, stage: StageName, revision: &Revision) -> bool {
        let stages = self.stages.iter().filter(|it| it.name == stage);
        let mut releases = stages.flat_map(|it| it.live_with(&revision.function, |ran| ran.code() == revision.code()));
        releases.any(|served| served.checked || !self.is_running())
    }

    /// The Packages in which stages have run the code of `package`, the required stage's first.
    pub(crate) fn staged(&self, package: &Package) -> Vec<(StageName, &'a Arc<Observed>)> {
        let mut found = Vec::new();
        let same = |ran: &Revision| package.code.is_some() && ran.package().is_some_and(|it| it.code == package.code);
        for stage in self.stages {
            for ran in stage.live_with(&package.function, same).into_iter().filter_map(|it| it.revision.package()) {
                let live = self.inventory.get(&Key::new(Kind::Package, &stage.namespace, ran.name.as_str()));
                let is_intact = |it: &&Arc<Observed>| it.is_ours && it.has_own_archive() && *it.build() == Build::Ready;
                found.extend(live.filter(is_intact).filter(|it| it.checksum().is_some()).map(|it| (stage.name, it)));
            }
        }
        found.sort_by_key(|(stage, _)| Some(*stage) != self.renderer.target.require_stage);
        found
    }

    /// Known only for a tenant with stages.
    pub(crate) fn provenance(&self, revision: &Revision) -> Option<Provenance> {
        let package = revision.package().filter(|package| package.code.is_some())?;
        let sha256 = self.inventory.get(&self.renderer.key(Kind::Package, &package.name))?.checksum()?;
        let same = self.staged(package).into_iter().find(|(_, staged)| staged.checksum() == Some(sha256));
        Some(Provenance { sha256: sha256.to_owned(), promoted_from: same.map(|(stage, _)| stage) })
    }
}

impl Observed {
    /// The SHA-256 of the archive that a Package runs. There is none for a build that was published as an image.
    pub fn checksum(&self) -> Option<&str> {
        if let Detail::Package { checksum, .. } = &self.detail { checksum.as_deref() } else { None }
    }
}
