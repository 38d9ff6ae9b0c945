//! The `doctor` command's checks of each forge's credentials and webhook secret.

use super::{Forges, credentials::webhook_secret};
use crate::fission::doctor::Finding;
use model::{
    names::ForgeName,
    platform::{Forge, Platform},
    text::causes,
};

const CHECK: &str = "forge";

pub async fn examine(platform: &Platform) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, forge) in &platform.forges {
        findings.extend(check_credentials(platform, name, forge).await);
        if let Err(error) = webhook_secret(forge).await {
            let detail = format!("`{name}` can send no webhooks, so pushes wait for a poll: {}", causes(&error));
            findings.push(Finding::warning(CHECK, detail, "set `webhookSecretFile`, and run `fission-gitops webhook`"));
        }
    }
    findings
}

/// Tries the credentials on the repo of the forge's first tenant, if it has one.
async fn check_credentials(platform: &Platform, name: &ForgeName, forge: &Forge) -> Option<Finding> {
    if !forge.has_credentials() {
        let detail = format!("`{name}` has no credentials, so there are no statuses and no previews");
        return Some(Finding::warning(CHECK, detail, "set `tokenFile` or `app`"));
    }
    let mut tenants = platform.tenants.values();
    let tenant = tenants.find(|tenant| platform.forge_of(&tenant.repo).is_some_and(|(its, _)| its == name))?;
    let list =
        async { Forges::default().repo(forge, &tenant.repo)?.open_pull_requests(&[tenant.branch.as_str()], &[]).await };
    Some(match list.await {
        Ok(_) => Finding::ok(CHECK, format!("`{name}` lists the pull requests of {}", tenant.repo)),
        Err(error) => {
            let fix = "check its `kind` and `url`, and that its credentials open that repo";
            Finding::problem(CHECK, format!("`{name}`, asked about {}: {}", tenant.repo, causes(&error)), fix)
        }
    })
}
