//! `platform.yaml`: the admin's one file, checked and with its defaults filled in.

mod channels;
mod domain;
mod network;
mod overlap;
mod queue_access;
mod repo_url;
mod runtimes;
mod signing_key;
mod spec;
mod stage;
mod target;
mod tenant;

use std::{collections::BTreeMap, path::Path, sync::Arc};

pub use domain::{Domain, Gateway, Ingress};
pub use network::{Allow, Cidr, Destination, NetworkSettings};
pub use queue_access::Namesake;
pub use repo_url::RepoUrl;
pub use runtimes::{Conventions, Entrypoint, Language, Runtime, RuntimeSpec};
pub use signing_key::SigningKey;
pub use spec::*;
pub use stage::{Stage, StageSpec, Tracked};
pub use target::{Prefix, TargetSpec};
pub use tenant::Tenant;
use url::Url;

use crate::{
    digest::Digest,
    limits,
    names::{ChannelName, ClusterName, ForgeName, RuntimeName, TenantName},
    text::suggest,
    values::Span,
    yaml::{self, Diagnostic, Document},
};

pub type Catalogue = BTreeMap<RuntimeName, Runtime>;

#[derive(Debug, Clone)]
pub struct Platform {
    /// The commit that the file was read from, or else a digest of its text.
    pub revision: String,
    /// The cluster whose part of the file this is.
    pub cluster: Option<ClusterName>,
    pub public_url: Option<Url>,
    pub router_url: Option<Url>,
    pub poll: Span,
    pub scrape: Span,
    pub reaper: Reaper,
    pub ledger: Option<Ledger>,
    pub fission: FissionSettings,
    pub network: NetworkSettings,
    pub ssh: Option<Ssh>,
    pub forges: BTreeMap<ForgeName, Forge>,
    pub notifications: BTreeMap<ChannelName, Channel>,
    /// The admins' channels.
    pub notify: Vec<ChannelName>,
    pub runtimes: Arc<Catalogue>,
    pub tenants: BTreeMap<TenantName, Arc<Tenant>>,
}

impl Default for Platform {
    /// No tenants, and everything else as it is built in.
    fn default() -> Self {
        Self {
            revision: String::new(),
            cluster: None,
            public_url: None,
            router_url: None,
            poll: Span::seconds(60),
            scrape: Span::seconds(30),
            reaper: Reaper::default(),
            ledger: None,
            fission: FissionSettings::default(),
            network: NetworkSettings::default(),
            ssh: None,
            forges: BTreeMap::new(),
            notifications: BTreeMap::new(),
            notify: Vec::new(),
            runtimes: Arc::new(runtimes::built_in()),
            tenants: BTreeMap::new(),
        }
    }
}

impl Platform {
    /// All or nothing: a half-read file would look like tenants that had left. Relative paths count from `folder`.
    pub fn parse(file: &str, bytes: &[u8], folder: &Path) -> Result<Self, Vec<Diagnostic>> {
        if bytes.len() as u64 > limits::PLATFORM_BYTES {
            let limit = limits::PLATFORM_BYTES / limits::MIB;
            return Err(vec![Diagnostic::error(file, format!("the file is larger than {limit} MiB"))]);
        }
        let document = yaml::parse_one(file, bytes).map_err(|problem| vec![problem])?;
        let mut problems = Vec::new();
        let spec = document.read(&mut problems);
        let platform = spec.map(|spec| Self::resolve(spec, &document, folder, &mut problems));
        match platform {
            Some(platform) if problems.is_empty() => {
                Ok(Self { revision: Digest::of_bytes(bytes).to_string(), ..platform })
            }
            _ => {
                problems.sort_by_key(|problem| problem.position);
                let may_hold_a_token = |problem: &Diagnostic| problem.source_line.iter().any(|line| line.contains('@'));
                Err(problems.into_iter().map(|it| if may_hold_a_token(&it) { it.unquoted() } else { it }).collect())
            }
        }
    }

    /// The forge whose token may be sent to `repo`.
    pub fn forge_of(&self, repo: &RepoUrl) -> Option<(&ForgeName, &Forge)> {
        self.forges
            .iter()
            .filter(|(_, forge)| repo.is_under(&forge.url))
            .max_by_key(|(_, forge)| forge.url.path().len())
    }

    fn resolve(mut spec: PlatformSpec, document: &Document, folder: &Path, problems: &mut Vec<Diagnostic>) -> Self {
        let defaults = Self::default();
        problems.extend(channels::problems(&spec, document));
        let runtimes = Arc::new(catalogue(spec.runtimes, document, problems));
        let mut plans = BTreeMap::from([("default".to_owned(), Arc::default())]);
        plans.extend(spec.plans.into_iter().map(|(name, plan)| (name.to_string(), Arc::new(plan))));
        let mut resolver = tenant::Resolver { plans: &plans, folder, document, problems };
        let tenants = spec.tenants.into_iter().map(|(name, written)| resolver.tenant(name, written)).collect();
        let tenants = tenant::with_neighbours(tenants);
        let shared_host = spec.router_url.as_ref().and_then(Url::host_str);
        for overlap in overlap::find(&tenants).into_iter().chain(overlap::on_shared_host(&tenants, shared_host)) {
            problems.push(document.error(&overlap.at, overlap.message).hint(overlap.hint));
        }
        let forge_files = spec.forges.values_mut().flat_map(|forge| {
            let app_key = forge.app.as_mut().map(|app| &mut app.private_key_file);
            [forge.token_file.as_mut(), forge.webhook_secret_file.as_mut(), app_key].into_iter().flatten()
        });
        let ssh_files = spec.ssh.iter_mut().flat_map(|ssh| [&mut ssh.key_file, &mut ssh.known_hosts_file]);
        let channel_files =
            spec.notifications.values_mut().flat_map(|it| it.secret_file.iter_mut().chain([&mut it.url_file]));
        for file in forge_files.chain(ssh_files).chain(channel_files) {
            *file = folder.join(&file);
        }
        Self {
            public_url: spec.public_url,
            router_url: spec.router_url,
            poll: spec.poll.unwrap_or(defaults.poll),
            scrape: spec.scrape.unwrap_or(defaults.scrape),
            reaper: spec.reaper,
            ledger: spec.ledger.map(|ledger| Ledger { repo: ledger.repo.relative_to(folder) }),
            fission: spec.fission,
            network: spec.network,
            ssh: spec.ssh,
            forges: spec.forges,
            notifications: spec.notifications,
            notify: spec.notify,
            runtimes,
            tenants,
            ..defaults
        }
    }
}

fn catalogue(
    specs: BTreeMap<RuntimeName, RuntimeSpec>,
    document: &Document,
    problems: &mut Vec<Diagnostic>,
) -> Catalogue {
    let built_in = runtimes::built_in();
    let mut catalogue = built_in.clone();
    for (name, spec) in specs {
        let base = built_in.get(spec.like.as_ref().unwrap_or(&name));
        if let (Some(like), None) = (&spec.like, base) {
            let unknown =
                document.error(&format!("runtimes.{name}.like"), format!("`{like}` is not a built-in runtime"));
            problems.push(unknown.hint(suggest(like.as_str(), built_in.keys().map(RuntimeName::as_str))));
        }
        let Some(image) = spec.image.map(|image| image.to_string()).or_else(|| Some(base?.image.clone())) else {
            problems
                .push(document.error(&format!("runtimes.{name}"), "a new runtime needs an image").hint("add `image:`"));
            continue;
        };
        let builder = spec.builder.map(|image| image.to_string()).or_else(|| base?.builder.clone());
        let conventions = base.map_or(Conventions::NONE, |base| base.conventions);
        catalogue.insert(name, Runtime { image, builder, pull_secret: spec.pull_secret, conventions });
    }
    catalogue
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problems(text: &str) -> Vec<String> {
        let parsed = Platform::parse("platform.yaml", text.as_bytes(), Path::new("/etc"));
        parsed.err().unwrap_or_default().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn only_tenants_are_required() {
        let platform = Platform::parse("p", b"tenants: {acme: {repo: acme}}", Path::new("/etc")).unwrap();
        let acme = &platform.tenants[&"acme".parse().unwrap()];
        assert_eq!((acme.namespace.as_str(), acme.prefix.path.as_str()), ("fn-acme", "/acme"));
        assert_eq!(acme.repo, RepoUrl::Local("/etc/acme".into()));
        assert_eq!(platform.runtimes.len(), 10);
    }

    #[test]
    fn a_truncated_file_is_not_a_platform_with_no_tenants() {
        assert_eq!(problems(""), ["platform.yaml: the file is empty"]);
        assert_eq!(problems("tenants:\n"), ["platform.yaml:1 `tenants` is missing"]);
    }

    #[test]
    fn a_channel_must_exist_and_a_webhook_must_be_signed() {
        let channels = "notifications: {chat: {kind: slack, urlFile: u}, hook: {kind: webhook, urlFile: u}}";
        assert_eq!(
            problems(&format!("{channels}\nnotify: chat\ntenants: {{a: {{repo: a, notify: [chta]}}}}")),
            ["platform.yaml:1 a webhook needs a key to sign with", "platform.yaml:3 unknown channel `chta`"]
        );
    }

    #[test]
    fn an_entry_of_allow_names_one_destination() {
        let allowing = |entry: &str| problems(&format!("tenants:\n  a:\n    repo: a\n    allow:\n      - {entry}"));
        assert_eq!(allowing("{cidr: 10.8.0.0/24, port: 5432}"), [""; 0]);
        for entry in ["{port: 5432}", "{cidr: 10.8.0.0/24, namespace: db}"] {
            assert_eq!(allowing(entry), ["platform.yaml:5 each entry of `allow` has either a `namespace` or a `cidr`"]);
        }
    }

    #[test]
    fn a_cluster_takes_the_targets_that_name_it() {
        let text = "tenants:
          a: {repo: a, cluster: [eu, us], stages: {staging: {cluster: test}, canary: }}
          b: {repo: b}";
        let platform = Platform::parse("p", text.as_bytes(), Path::new("/")).unwrap();
        let taken = |cluster: &str| -> Vec<_> {
            let tenants = platform.clone().on_cluster(cluster.parse().ok()).tenants;
            tenants.values().flat_map(|it| it.targets().map(|id| format!("{}/{id}", it.name))).collect()
        };
        assert_eq!(taken("eu"), ["a/main", "a/canary"]);
        assert_eq!(taken("test"), ["a/staging"]);
        assert_eq!(taken(""), ["b/main"]);
    }

    #[test]
    fn a_stage_or_a_domain_that_cannot_work_is_refused() {
        for (keys, message) in [
            ("stages: {test: {branch: a, tag: 'v*'}}", "a `branch` or a `tag`"),
            ("stages: {preview: {}}", "is not a stage name"),
            ("requireStage: test", "has no stage `test`"),
            ("requireStage: test, cluster: eu, stages: {test: {cluster: us}}", "must run in every cluster"),
            ("ingress: {tlsSecret: tls}", "needs a `host`"),
            ("host: a.example.com, ingress: {tlsSecret: tls}, gateway: {name: g}", "not both"),
            ("host: a.example.com, ingress: {tlsSecret: a.b, annotations: {a b: c}}", "is not an annotation's key"),
            ("windows: {timeZone: Paris, hours: []}", "is not a time zone"),
        ] {
            let found = problems(&format!("tenants: {{a: {{repo: a, {keys}}}}}"));
            assert!(found.iter().any(|problem| problem.contains(message)), "{keys}: {found:?}");
        }
    }

    #[test]
    fn tenants_cannot_overlap_each_other_or_fission() {
        let refused = |tenants: &str| problems(&format!("tenants: {{acme: {{repo: a}}, {tenants}}}")).len() == 1;
        for tenants in [
            "pr: {repo: b}",
            "auth: {repo: b}",
            "acme-preview: {repo: b}",
            "b: {repo: b, prefix: /acme/b}",
            "b: {repo: b, prefix: /}",
            "b: {repo: b, prefix: '/{x}'}",
            "b: {repo: b, namespace: fn-acme}",
            "b: {repo: b, namespace: kube-system}",
            "b: {repo: b, stages: {test: {namespace: fn-acme}}}",
            "b: {repo: b, stages: {test: {prefix: /b/test}}}",
            "b: {repo: b, stages: {test: {}}}, b-test: {repo: b, namespace: c, prefix: /c}",
            "b: {repo: b, host: x.example.com}, c: {repo: c, host: x.example.com, prefix: /c}",
        ] {
            assert!(refused(tenants), "{tenants}");
        }
        assert!(problems("tenants: {a: {repo: a}, ab: {repo: b}, c: {repo: c, host: c.example.com}}").is_empty());
    }
}
