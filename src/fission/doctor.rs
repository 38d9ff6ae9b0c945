//! The `doctor` command's checks of the cluster and its Fission. Each finding comes with a fix.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::{
        authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
        node::v1::RuntimeClass,
    },
    apimachinery::pkg::apis::meta::v1::APIResourceList,
};
use serde::Serialize;

use super::{Scraper, discover, routers::router_pods};
use crate::cluster::{Api, Error, collection_path};
use model::{names::Namespace, platform::Platform};
use planner::{
    api::{FissionTenantSpec, Resource},
    capabilities::{Capabilities, Installation, Leak, Network, Tenancy},
    render::Kind,
};

const SUPPORTED_MINORS: std::ops::RangeInclusive<u32> = 22..=27;

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    Problem,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Ok, detail: detail.into(), fix: None }
    }

    pub fn warning(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Warning, detail: detail.into(), fix: Some(fix.into()) }
    }

    pub fn problem(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Problem, ..Self::warning(check, detail, fix) }
    }
}

/// Fails only if Kubernetes cannot be reached at all.
pub async fn examine(api: &Api, home: &Namespace, platform: &Platform) -> Result<Vec<Finding>, Error> {
    let mut findings = vec![crds(api).await?];
    match discover(api, platform).await {
        Ok(Capabilities { running: Some(fission), namespace, network, .. }) => {
            findings.extend([
                version(&fission, &namespace),
                tenancy(api, &fission, &namespace, platform).await?,
                pruner(&fission),
                dns(&network),
                counters(api, &namespace).await,
            ]);
            findings.extend(isolation(&fission));
        }
        Ok(_) => {
            let detail = "no executor was found, so functions will be `applied` but will not answer";
            findings.push(Finding::warning("fission", detail, "install Fission's `fission-all` chart"));
        }
        Err(super::Error::Cluster(error @ Error::Unreachable(_))) => return Err(error),
        Err(error) => findings.push(Finding::problem("fission", error.to_string(), "fix that, and run `doctor` again")),
    }
    findings.push(permissions(api, home).await?);
    findings.extend(runtime_classes(api, platform).await?);
    Ok(findings)
}

async fn crds(api: &Api) -> Result<Finding, Error> {
    let served: APIResourceList = api.find("/apis/fission.io/v1").await?.unwrap_or_default();
    let is_served = |kind: Kind| served.resources.iter().any(|resource| resource.name == kind.plural());
    let needed = Kind::ALL.iter().filter(|kind| kind.is_fission() && !kind.is_optional());
    let missing: Vec<_> = needed.filter(|kind| !is_served(**kind)).map(|kind| kind.name()).collect();
    Ok(match &missing[..] {
        [] => Finding::ok("crds", "Fission's CRDs are installed"),
        _ => {
            let fix = "kubectl create -k 'github.com/fission/fission/crds/v1?ref=v1.27.0'";
            Finding::problem("crds", format!("missing: {}", missing.join(", ")), fix)
        }
    })
}

fn version(fission: &Installation, namespace: &Namespace) -> Finding {
    let version = fission.version.as_deref().unwrap_or("of an unknown version");
    let found = format!("Fission {version} in `{namespace}`");
    let (oldest, newest) = SUPPORTED_MINORS.into_inner();
    match fission.minor() {
        _ if !fission.rolled_out => Finding::problem(
            "version",
            format!("{found} has a component that is not ready"),
            format!("kubectl -n {namespace} get pods"),
        ),
        Some(minor) if minor < oldest => {
            Finding::problem("version", format!("{found} is too old"), format!("upgrade to 1.{newest}"))
        }
        Some(minor) if minor <= newest => Finding::ok("version", found),
        _ => {
            Finding::warning("version", format!("{found} has not been tested"), format!("use 1.{oldest} to 1.{newest}"))
        }
    }
}

fn isolation(fission: &Installation) -> Vec<Finding> {
    let explain = |leak| {
        let (detail, fix) = match leak {
            Leak::Unsigned => (
                "internal calls are not signed, so a tenant's code can read and delete every stored archive",
                "set the Helm value `internalAuth.enabled: true`, which needs Fission 1.23",
            ),
            Leak::Token => {
                ("a function or its build can read every Secret in its namespace", "upgrade Fission to 1.26")
            }
            Leak::MasterKey => (
                "a build can read the key that signs internal calls, and with it every stored archive",
                "upgrade Fission to 1.26",
            ),
        };
        Finding::problem("isolation", format!("{detail}; outside code gets no preview"), fix)
    };
    match &fission.leaks()[..] {
        [] => vec![Finding::ok("isolation", "internal calls are signed, and functions get only the secrets they name")],
        leaks => leaks.iter().copied().map(explain).collect(),
    }
}

async fn tenancy(api: &Api, fission: &Installation, home: &Namespace, platform: &Platform) -> Result<Finding, Error> {
    let mode = model::text::word(&fission.tenancy);
    let mut served = fission.listed.clone();
    if fission.tenancy != Tenancy::Static {
        let tenants = api.list::<Resource<FissionTenantSpec>>(&collection_path(Kind::FissionTenant, None), "").await?;
        served.extend(tenants.into_iter().filter_map(|tenant| tenant.spec.namespace.parse().ok()));
    }
    let needed = platform.tenants.values().flat_map(|tenant| {
        tenant.targets().map(|id| tenant.target(id).namespace).chain(
            platform
                .forge_of(&tenant.repo)
                .filter(|_| tenant.plan.previews.max > 0)
                .map(|_| tenant.name.preview_namespace()),
        )
    });
    let missing: BTreeSet<_> = needed.filter(|name| !served.contains(name)).collect();
    let is_ours_to_add = platform.fission.manage_namespaces || fission.tenancy == Tenancy::Cluster;
    if missing.is_empty() || is_ours_to_add {
        let found = format!("{mode} mode, with {} still to add", model::text::count(missing.len(), "namespace"));
        return Ok(match fission.tenancy {
            Tenancy::Static => Finding::warning(
                "tenancy",
                format!("{found}; each new tenant restarts Fission's components"),
                "on Fission 1.27, set the Helm values `tenancy.mode: dynamic` and `storagesvc.archivePruner.enabled: false`",
            ),
            Tenancy::Dynamic | Tenancy::Cluster => Finding::ok("tenancy", found),
        });
    }
    let names = |names: &BTreeSet<Namespace>, separator| {
        names.iter().map(Namespace::as_str).collect::<Vec<_>>().join(separator)
    };
    let fix = if fission.tenancy == Tenancy::Static {
        let mut all = &served | &missing;
        all.remove(&fission.default_namespace);
        let values =
            format!("executor:\n  adoptExistingResources: true\nadditionalFissionNamespaces: [{}]", names(&all, ", "));
        format!("upgrade the Helm release in `{home}` with these values:\n{values}")
    } else {
        format!("kubectl label namespace {} fission.io/enabled=true", names(&missing, " "))
    };
    Ok(Finding::problem("tenancy", format!("{mode} mode, and Fission does not serve {}", names(&missing, ", ")), fix))
}

fn pruner(fission: &Installation) -> Finding {
    if fission.has_volatile_storage {
        let detail = "archives are kept in a pod, and large or built functions will be lost with it";
        Finding::warning("pruner", detail, "set the Helm value `persistence.enabled: true`")
    } else if fission.prunes_archives {
        let detail = format!(
            "on, and blind to the tenants that we add; placeholder Packages in `{}` protect their archives",
            fission.default_namespace
        );
        Finding::warning("pruner", detail, "set the Helm value `storagesvc.archivePruner.enabled: false`")
    } else {
        Finding::ok("pruner", "off; archives are deleted with their Packages")
    }
}

fn dns(network: &Network) -> Finding {
    let addresses: Vec<_> = network.resolvers.iter().map(|resolver| resolver.address.to_string()).collect();
    if addresses.is_empty() {
        let detail = "this account cannot see the pods' resolver; if it is not in `kube-system`, builds will hang";
        return Finding::warning("dns", detail, "list its address in `network.dns`, or run inside the cluster");
    }
    Finding::ok("dns", format!("tenants may reach the resolver at {}", addresses.join(", ")))
}

async fn counters(api: &Api, namespace: &Namespace) -> Finding {
    let gap = match router_pods(api, namespace).await {
        Ok(pods) => Scraper::new(api.clone()).scrape(&pods).await.gap,
        Err(error) => Some(error.to_string()),
    };
    match gap {
        None => Finding::ok("counters", "every router's call counters can be read"),
        Some(gap) => Finding::warning(
            "counters",
            format!("calls cannot be counted, so the idle clocks are stopped: {gap}"),
            "open the router pods' `metrics` port to this program; from outside the cluster, allow `pods/portforward`",
        ),
    }
}

async fn permissions(api: &Api, home: &Namespace) -> Result<Finding, Error> {
    let group = |kind: Kind| kind.api_version().rsplit_once('/').map_or("", |(group, _)| group);
    let managed = Kind::ALL.iter().flat_map(|kind| {
        // Each tenant's namespace gets a copy of the rights on Secrets and logs that the account has in its own.
        let namespace = if *kind == Kind::Secret { home.as_str() } else { "" };
        ["list", "watch", "create", "patch", "delete"].map(|verb| (verb, group(*kind), kind.plural(), namespace))
    });
    let others = [
        ("list", "apps", "deployments", ""),
        ("list", "apps", "replicasets", ""),
        ("list", "", "pods", ""),
        ("watch", "", "pods", ""),
        ("get", "", "pods/log", home.as_str()),
        ("list", "", "services", ""),
        ("watch", "discovery.k8s.io", "endpointslices", ""),
        ("update", "coordination.k8s.io", "leases", home.as_str()),
    ];
    let ask = async |(verb, group, resource, namespace): (&str, &str, &str, &str)| {
        let (name, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: Some(group.to_owned()),
            resource: Some(name.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: Some(namespace.to_owned()),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = api.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await?;
        let is_allowed = answer.status.is_some_and(|status| status.allowed);
        Ok::<_, Error>((!is_allowed).then(|| format!("{verb} {resource}")))
    };
    let missing: Vec<_> =
        futures::future::try_join_all(managed.chain(others).map(ask)).await?.into_iter().flatten().collect();
    Ok(match &missing[..] {
        [] => Finding::ok("permissions", "this account may do all that is needed"),
        _ => Finding::problem(
            "permissions",
            format!("this account may not: {}", missing.join(", ")),
            "give it the chart's roles",
        ),
    })
}

async fn runtime_classes(api: &Api, platform: &Platform) -> Result<Vec<Finding>, Error> {
    let targets = platform.tenants.values().flat_map(|tenant| tenant.targets().map(|id| tenant.target(id)));
    let classes: BTreeSet<_> = targets.filter_map(|target| target.plan.runtime_class.clone()).collect();
    let mut findings = Vec::new();
    for class in classes {
        findings.push(match api.find::<RuntimeClass>(&format!("/apis/node.k8s.io/v1/runtimeclasses/{class}")).await {
            Ok(Some(_)) => Finding::ok("runtime class", format!("`{class}` exists")),
            Ok(None) => Finding::problem(
                "runtime class",
                format!("a plan names `{class}`, which does not exist"),
                "create it, or remove the plan's `runtimeClass`",
            ),
            Err(error @ Error::Unreachable(_)) => return Err(error),
            Err(error) => Finding::warning("runtime class", error.to_string(), "let this account get RuntimeClasses"),
        });
    }
    Ok(findings)
}
