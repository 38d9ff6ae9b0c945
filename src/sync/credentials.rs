//! Finds the forge and the credentials that the platform file gives for a repo.

use crate::{
    forge::{self, Forges, Repo},
    git::Access,
};
use model::platform::{Platform, RepoUrl, Tenant};

/// The credentials for `repo`, read each time so that a rotated token is picked up.
pub(super) async fn git_access(forges: &Forges, platform: &Platform, repo: &RepoUrl) -> Result<Access, forge::Error> {
    let token = match platform.forge_of(repo) {
        Some((_, forge)) => forges.git_token(forge, repo).await?,
        None => None,
    };
    Ok(Access { token, ssh: platform.ssh.clone() })
}

/// The tenant's repo in its forge's API. `None` if it has no forge, or one without credentials.
pub(super) fn forge_repo(forges: &Forges, platform: &Platform, tenant: &Tenant) -> Result<Option<Repo>, forge::Error> {
    let forge = platform.forge_of(&tenant.repo).filter(|(_, forge)| forge.has_credentials());
    forge.map(|(_, forge)| forges.repo(forge, &tenant.repo)).transpose()
}
