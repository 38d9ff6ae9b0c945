//! Keeps a tenant's secret values out of the logs and source lines that are shown.

use secrecy::ExposeSecret;

use super::{Refusal, auth::Access};
use crate::cluster::collection_path;
use model::{names::TargetId, release::DataKind, sops::Redactor};
use planner::render::{Key, Kind};

impl Access {
    /// Knows the secrets in git and those in the cluster, which has those of every kept release and those that an
    /// admin made. If they cannot be read, there is no redactor and so nothing is shown.
    pub(super) async fn redactor(&self, target_id: TargetId) -> Result<Redactor, Refusal> {
        let (services, mut redactor) = (self.services(), Redactor::default());
        let namespace = self.listed()?.target(target_id).namespace;
        // The account has no right in a namespace that has not been made yet.
        let key = Key::new(Kind::Namespace, &namespace, namespace.as_str());
        if services.writer.cache.read().inventory.get(&key).is_some() {
            let path = collection_path(Kind::Secret, Some(&namespace));
            let secrets = services.writer.api.list::<serde_json::Value>(&path, "owner!=helm").await?;
            secrets.iter().for_each(|secret| redactor.add_secret(secret));
        }
        let snapshot =
            services.reports.get(&self.tenant, target_id).and_then(|report| report.source_state.snapshot.clone());
        let definitions = snapshot.iter().flat_map(|it| it.source.functions.values()).flat_map(|it| &it.definition);
        let in_git: std::collections::BTreeMap<_, _> = definitions
            .flat_map(|definition| &definition.data)
            .filter(|data| data.kind == DataKind::Secret)
            .map(|data| (&data.name, &data.values))
            .collect();
        in_git.values().flat_map(|it| it.values()).for_each(|value| redactor.add(value.expose_secret().as_bytes()));
        Ok(redactor)
    }

    /// Takes secrets out of the lines that `problems` quote, or else takes the lines out.
    pub(super) async fn redact_quotes(&self, target_id: TargetId, problems: &mut [model::yaml::Diagnostic]) {
        if problems.iter().any(|problem| problem.source_line.is_some()) {
            let redactor = self.redactor(target_id).await.ok();
            for problem in problems {
                let line = problem.source_line.as_ref().zip(redactor.as_ref());
                problem.source_line = line.map(|(line, redactor)| redactor.redact(line).into());
            }
        }
    }
}
