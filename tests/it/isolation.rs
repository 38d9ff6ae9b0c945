//! What a tenant's pods may reach: the policies as they are written, and as a network that enforces them applies them.

use planner::render::Kind;
use serde_json::{Value, json};

use crate::{
    lab::{Lab, capabilities, get, offboard_tenant},
    secrets::{encrypt, onboard},
    support::{
        block_on,
        cluster::{name, path},
        http::{client, send},
        wait_until,
    },
    world::Run,
};

#[test]
fn the_policy_opens_the_resolver_its_pods_and_the_allowed_addresses() {
    let lab = Lab::new();
    let ports = json!([
        { "name": "dns", "protocol": "UDP", "port": 53, "targetPort": 5353 },
        { "name": "metrics", "port": 9153 },
    ]);
    let service = json!({ "metadata": { "name": "dns" }, "spec": { "selector": { "role": "dns" }, "ports": ports } });
    let service = lab.cluster.create(&format!("/api/v1/namespaces/{}/services", lab.home), &service);
    let resolver = service["spec"]["clusterIP"].as_str().unwrap();
    let network = format!("network: {{dns: [{resolver}], private: [203.0.113.0/24, '2001:db8::/48']}}");
    lab.configure(&network, "allow: [{cidr: 10.8.0.0/24, port: 5432}]");
    lab.push().exits(0);

    let mut policy = lab.cluster.get(Kind::NetworkPolicy, &lab.namespace, "fission-gitops-allow").unwrap();
    let rules = policy["spec"]["egress"].take();
    let ports_to = |peer: Value| {
        let rule = rules.as_array().unwrap().iter().find(|rule| rule["to"].as_array().unwrap().contains(&peer));
        rule.unwrap_or_else(|| panic!("no rule for {peer} in {rules}"))["ports"].clone()
    };
    let port = |protocol, port| json!({ "protocol": protocol, "port": port });
    let block = |cidr: &str| json!({ "ipBlock": { "cidr": cidr } });
    assert_eq!(ports_to(block(&format!("{resolver}/32"))), json!([port("UDP", 53), port("TCP", 53)]));
    let pods = json!({
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": lab.home } },
        "podSelector": { "matchLabels": { "role": "dns" } },
    });
    assert_eq!(ports_to(pods), json!([port("UDP", 5353)]));
    assert_eq!(ports_to(block("10.8.0.0/24")), json!([port("TCP", 5432)]));
    assert_eq!(ports_to(json!({ "ipBlock": { "cidr": "2000::/3", "except": ["2001:db8::/48"] } })), Value::Null);
}

#[test]
fn a_function_with_a_host_is_told_it() {
    let lab = Lab::new();
    let host = format!("{}.example.com", lab.tenant);
    lab.configure("", &format!("host: {host}"));
    lab.repo.handler("a", "return os.environ['ROUTER_HOST']", "");
    lab.push().exits(0);
    assert_eq!(send(client().get(format!("{}/a", lab.router)).header("Host", &host)).body, host);
}

#[test]
fn a_host_answers_its_own_routes_and_no_other_tenants() {
    let lab = Lab::new();
    let (host, repo) = (format!("{}.example.com", lab.tenant), lab.repo.url());
    let (own, other) = (&lab.tenant, &format!("{}-b", lab.tenant));
    lab.write_platform(&format!(
        "tenants: {{{own}: {{repo: {repo}, path: own, host: {host}}}, {other}: {{repo: {repo}, path: other}}}}"
    ));
    lab.repo.python("own/a", "own", "http: [{path: /a}, {prefix: /v1}]");
    lab.repo.python("other/b", "other", "http: [{path: /}, {path: /b}, {path: /c/d}]");
    lab.push().exits(0);
    let on_host = |path: &str| send(client().get(format!("{}{path}", lab.router)).header("Host", &host)).body;
    let theirs = ["", "/b", "/c/d"].map(|route| format!("/{other}{route}"));
    for path in &theirs {
        assert_eq!(get(&format!("{}{path}", lab.router)).1, "other");
        assert_ne!(on_host(path), "other", "{path}");
    }
    assert_eq!(["/a", "/v1/x"].map(on_host), ["own"; 2]);

    // Its own routes may lie where another tenant's do.
    lab.repo.python("own/a", "own", &format!("http: [{{path: '/{{id}}'}}, {{prefix: /{other}/c}}]"));
    lab.push().exits(0);
    wait_until("the router has the routes", || [&theirs[0], &theirs[2]].map(|path| on_host(path)) == ["own"; 2]);
    assert_ne!(on_host(&theirs[1]), "other");
    offboard_tenant(&lab, other);
}

/// Fetches the URL in the query, and answers with the status, or with `unreachable`.
const FETCH: &str = "import ssl, urllib.error, urllib.request
try:
    request = urllib.request.Request(flask.request.args['url'], flask.request.args.get('body', '').encode() or None)
    return str(urllib.request.urlopen(request, timeout=3, context=ssl._create_unverified_context()).status)
except urllib.error.HTTPError as error:
    return str(error.code)
except OSError:
    return 'unreachable'";

#[test]
#[ignore = "needs real Fission, on a network that enforces NetworkPolicies"]
fn a_tenants_code_reaches_no_pod_private_function_archive_or_secret_of_another() {
    let (own, other) = (Lab::on_real_fission(), Lab::on_real_fission());
    let [key, _] = onboard(&other);
    other.repo.write("secrets/db.yaml", encrypt(&key, "password: theirs")).python("public", "public", "");
    other.repo.python("private", "private", "http: false\nsecrets: [db]\nscale: {min: 1}");
    // A small archive would be inside its Package, and not in storage.
    other.repo.write("private/ballast", std::iter::repeat_with(|| fastrand::u8(..)).take(400_000).collect::<Vec<_>>());
    other.push().exits(0);
    own.repo.handler("fetch", FETCH, "");
    own.repo.handler("token", "return str(os.path.exists('/var/run/secrets/kubernetes.io/serviceaccount/token'))", "");
    own.push().exits(0);
    let post =
        |url: &str, body: &str| send(client().get(own.url("/fetch")).query(&[("url", url), ("body", body)])).body;
    let fetch = |url: &str| post(url, "");

    let (fission, theirs) = (capabilities().namespace, &other.namespace);
    assert_eq!(fetch(&format!("http://router.{fission}/{}/public", other.tenant)), "200", "a public route answers");
    let release = other.of("private", Kind::Function).remove(0);
    let selector = format!("functionName={}", name(&release));
    let pods: Vec<Value> =
        block_on(other.cluster.api.list(&format!("/api/v1/namespaces/{theirs}/pods"), &selector)).unwrap();
    let pod = format!("http://{}:8888/", pods[0]["status"]["podIP"].as_str().unwrap());
    assert_eq!(fetch(&pod), "unreachable");
    let by_name = format!("fission-function/{theirs}/{}", name(&release));
    assert_eq!(fetch(&format!("http://router.{fission}/{by_name}")), "404");
    assert_eq!(fetch(&format!("http://router-internal.{fission}:8889/{by_name}")), "unreachable");
    assert_eq!(fetch(&format!("http://executor.{fission}/healthz")), "unreachable");
    let package = other.of("private", Kind::Package).remove(0);
    assert_eq!(fetch(package["spec"]["deployment"]["url"].as_str().unwrap()), "401");
    assert_eq!(fetch(&format!("http://storagesvc.{fission}/v1/archive")), "401");
    let secret = other.versions(Kind::Secret, "db").remove(0);
    let from_api =
        fetch(&format!("https://kubernetes.default.svc/api/v1/namespaces/{theirs}/secrets/{}", name(&secret)));
    assert!(["401", "403"].contains(&&*from_api), "{from_api}");
    assert_eq!(own.answer("/token"), "False");
    let wanted = json!({ "secretList": [{ "namespace": theirs, "name": name(&secret) }] });
    assert_eq!(post("http://127.0.0.1:8000/fetch", &wanted.to_string()), "401", "its own pod's fetcher refuses");

    // That pod does answer once both sides allow it, so it was the policies that kept it silent.
    own.configure("", &format!("allow: [{{namespace: {theirs}}}]"));
    own.sync().exits(0);
    assert_eq!(fetch(&pod), "unreachable", "the other tenant's own policy is enough");
    let open = json!({ "metadata": { "name": "open" }, "spec": { "podSelector": {}, "ingress": [{}] } });
    other.cluster.create(&path(Kind::NetworkPolicy, theirs, ""), &open);
    wait_until("the pod answers", || fetch(&pod) == "200");
}

#[test]
#[ignore = "needs real Fission, on a network that enforces NetworkPolicies"]
fn the_probe_shows_what_is_enforced_and_leaves_nothing_behind() {
    let lab = Lab::on_real_fission();
    let probe = || {
        let mut doctor = lab.command(&["doctor", "--config", "platform.yaml", "--probe"]);
        Run::of(doctor.env("KUBECONFIG", &lab.cluster.kubeconfig))
    };
    probe().exits(0).says("NetworkPolicies are enforced").says("names resolve").says("the API server answers");
    lab.configure("network: {dns: [10.9.9.9]}", "");
    probe().exits(1).says("names do not resolve").says("the API server answers");
    lab.run(&["doctor", "--probe"]).exits(1).says("the probe did not run");
    let is_left = |namespace: &Value| {
        name(namespace).starts_with("fission-gitops-probe-") && namespace["metadata"]["deletionTimestamp"].is_null()
    };
    assert!(!lab.cluster.list(Kind::Namespace, "").iter().any(is_left));
}
