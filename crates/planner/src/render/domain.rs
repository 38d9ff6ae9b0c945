//! The Ingress or HTTPRoutes that lead from a target's host to its own routes, and to nothing else of the router's.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, IngressBackend, IngressRule, IngressServiceBackend, IngressSpec, IngressTLS,
    ServiceBackendPort,
};
use model::{
    digest::Digest,
    names::{AnnotationKey, Namespace, ObjectName},
    platform::{Domain, Gateway, Ingress, Prefix},
    release::{Matching, Route},
    values::Host,
};
use serde::Serialize;
use serde_json::json;

use super::{DesiredObject, Key, Kind, Renderer, labels};
use crate::api::Resource;

const ROUTER: (&str, i32) = ("router", 80);
/// The most that every version of the Gateway API takes.
const MATCHES_PER_RULE: usize = 8;
const RULES_PER_ROUTE: usize = 16;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Exposed {
    path: String,
    is_prefix: bool,
}

/// Neither kind has variables, so a route with one is exposed up to it.
fn exposed(prefix: &Prefix, routes: &[&Route]) -> Vec<Exposed> {
    if !prefix.path.is_empty() {
        return vec![Exposed { path: prefix.path.clone(), is_prefix: true }];
    }
    let of_route = |route: &&Route| {
        let path = route.path.as_str();
        let (path, is_prefix) = match path.split_once("/{") {
            None if route.matching == Matching::Exact => (path, false),
            cut => (cut.map_or(path, |(start, _)| start).trim_end_matches('/'), true),
        };
        Domain::can_expose(path).then(|| Exposed { path: path.to_owned(), is_prefix })
    };
    routes.iter().filter_map(of_route).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Renderer {
    /// They are in Fission's namespace, since neither kind can name the router's Service from another.
    pub fn domain(&self, fission: &Namespace, routes: &[&Route]) -> Vec<DesiredObject> {
        let target = &self.target;
        let Some((domain, host)) = target.domain.as_ref().zip(target.prefix.host.as_ref()) else { return Vec::new() };
        let key = |kind, number: usize| {
            let digest = Digest::of(&(&self.installation, &target.tenant, target.id, number));
            Key::new(kind, fission, ObjectName::digested(&target.queue_name(), digest, 8).as_str())
        };
        let paths = exposed(&target.prefix, routes);
        match domain {
            Domain::Ingress(_) if paths.is_empty() => Vec::new(),
            Domain::Ingress(it) => {
                let body = annotated(&it.annotations, ingress(it, host, &paths));
                let body = if it.class_name.is_some() { body } else { body.with_label(labels::PART, "default-class") };
                vec![self.object(key(Kind::Ingress, 0), None, body)]
            }
            Domain::Gateway(it) => {
                let route = |(number, paths)| {
                    self.object(
                        key(Kind::HTTPRoute, number),
                        None,
                        annotated(&it.annotations, http_route(it, host, paths)),
                    )
                };
                paths.chunks(MATCHES_PER_RULE * RULES_PER_ROUTE).enumerate().map(route).collect()
            }
        }
    }
}

fn annotated<S>(annotations: &BTreeMap<AnnotationKey, String>, spec: S) -> Resource<S> {
    let names: Vec<_> = annotations.keys().map(AnnotationKey::as_str).collect();
    let body = Resource::new(spec).with_annotation(labels::GIVEN_ANNOTATIONS, &names.join(","));
    annotations.iter().fold(body, |body, (name, value)| body.with_annotation(name.as_str(), value))
}

fn ingress(ingress: &Ingress, host: &Host, paths: &[Exposed]) -> IngressSpec {
    let port = Some(ServiceBackendPort { name: None, number: Some(ROUTER.1) });
    let router =
        IngressBackend { service: Some(IngressServiceBackend { name: ROUTER.0.to_owned(), port }), resource: None };
    let path = |it: &Exposed| HTTPIngressPath {
        backend: router.clone(),
        path: Some(it.path.clone()),
        path_type: if it.is_prefix { "Prefix" } else { "Exact" }.to_owned(),
    };
    let http = Some(HTTPIngressRuleValue { paths: paths.iter().map(path).collect() });
    let tls = IngressTLS { hosts: Some(vec![host.to_string()]), secret_name: Some(ingress.tls_secret.to_string()) };
    IngressSpec {
        ingress_class_name: ingress.class_name.clone(),
        rules: Some(vec![IngressRule { host: Some(host.to_string()), http }]),
        tls: Some(vec![tls]),
        default_backend: None,
    }
}

/// The API's defaults are spelled out, so that the object reads back as it was written.
fn http_route(gateway: &Gateway, host: &Host, paths: &[Exposed]) -> impl Serialize {
    let rule = |paths: &[Exposed]| {
        let kind = |it: &Exposed| if it.is_prefix { "PathPrefix" } else { "Exact" };
        let matches: Vec<_> =
            paths.iter().map(|it| json!({ "path": { "type": kind(it), "value": it.path } })).collect();
        let router = json!({ "group": "", "kind": "Service", "name": ROUTER.0, "port": ROUTER.1, "weight": 1 });
        json!({ "matches": matches, "backendRefs": [router] })
    };
    let parent = json!({
        "group": "gateway.networking.k8s.io",
        "kind": "Gateway",
        "name": gateway.name,
        "namespace": gateway.namespace,
        "sectionName": gateway.section_name,
    });
    let rules: Vec<_> = paths.chunks(MATCHES_PER_RULE).map(rule).collect();
    json!({ "parentRefs": [parent], "hostnames": [host], "rules": rules })
}
