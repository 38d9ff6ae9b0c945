//! The variables of a function's pod, and of its builder.

use std::collections::BTreeMap;

use super::{Unreadable, compile::Job};
use crate::{
    manifest::{Manifest, SecretKey, Variable},
    release::{DataKind, DataRef, EnvValue, Pod},
    text::suggest,
    yaml::TextOr,
};

type Variables = BTreeMap<Variable, EnvValue>;

impl Job<'_> {
    /// Those in `env`, and those that every function gets.
    pub fn function_variables(&mut self, manifest: &Manifest) -> Result<Variables, Unreadable> {
        let target = &self.context.target;
        let given = [
            ("SECRETS_DIR", target.secrets_dir.clone()),
            ("CONFIGS_DIR", target.configs_dir.clone()),
            ("ROUTER_URL", format!("http://router.{}", self.context.fission_namespace)),
            ("ROUTE_PREFIX", target.prefix.path.clone()),
        ];
        let host = target.prefix.host.as_ref().map(|host| ("ROUTER_HOST", host.to_string()));
        let mut env = self.variables("env", &manifest.env)?;
        for (name, value) in given.into_iter().chain(host) {
            if name.parse().is_ok_and(|name| env.insert(name, EnvValue::Text(value)).is_some()) {
                let message = format!("`{name}` is set for every function");
                self.refuse(&format!("env.{name}"), message, "remove it, or use another name");
            }
        }
        Ok(env)
    }

    /// `base` with the variables in `buildEnv`.
    pub fn builder_pod(&mut self, manifest: &Manifest, is_built: bool, base: &Pod) -> Result<Pod, Unreadable> {
        if !is_built {
            for key in ["buildEnv", "refresh"].into_iter().filter(|key| self.document.root.get(key).is_some()) {
                self.warn(key, format!("`{key}` has no effect, since the function is not built"), "remove it");
            }
            return Ok(base.clone());
        }
        let pod = Pod { env: self.variables("buildEnv", &manifest.build_env)?, ..base.clone() };
        let mut versions = Vec::new();
        for name in pod.secrets_in_variables() {
            let version = self.opened(DataKind::Secret, name).map(|secret| secret.id);
            // The build's log can be kept free only of values that have been read here.
            if version.is_none() && self.context.target.has_admin_secrets {
                let hint = format!("encrypt it as {}/{name}.yaml", self.context.target.secrets_folder);
                self.refuse("buildEnv", format!("a build cannot use `{name}`, which is not in the repo"), hint);
            }
            versions.push(DataRef { kind: DataKind::Secret, name: name.clone(), version });
        }
        Ok(Pod { versions: versions.into_iter().collect(), ..pod })
    }

    fn variables(
        &mut self,
        parent: &str,
        written: &BTreeMap<Variable, TextOr<SecretKey>>,
    ) -> Result<Variables, Unreadable> {
        let mut env = Variables::new();
        for (name, value) in written {
            let key = format!("{parent}.{name}");
            let value = match value {
                TextOr::Text(text) => EnvValue::Text(text.clone()),
                TextOr::Nested(wanted) if self.uses(DataKind::Secret, &wanted.secret, &key)? => {
                    let secret = self.opened(DataKind::Secret, &wanted.secret);
                    if let Some(secret) = secret.filter(|secret| !secret.values.contains_key(&wanted.key)) {
                        let hint = suggest(wanted.key.as_str(), secret.values.keys().map(|key| key.as_str()));
                        self.refuse(&key, format!("the secret `{}` has no key `{}`", wanted.secret, wanted.key), hint);
                    }
                    EnvValue::Secret(wanted.clone())
                }
                TextOr::Nested(_) => continue,
            };
            env.insert(name.clone(), value);
        }
        Ok(env)
    }
}
