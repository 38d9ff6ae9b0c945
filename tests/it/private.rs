//! Private functions answer their own target's functions, and nobody else.

use planner::render::Kind;

use crate::{
    lab::{Lab, get},
    support::{
        cluster::Cluster,
        eventually,
        http::{client, send},
    },
};

/// Calls `$PRIVATE_URL/inner`, and prints that URL. The stand-in has no DNS, so there the query names the router.
const CALLER: &str = "import urllib.error, urllib.parse, urllib.request
url = urllib.parse.urlsplit(os.environ['PRIVATE_URL'] + '/inner')
print('calling', url.geturl(), flush=True)
router = flask.request.args.get('router') or 'http://' + url.netloc
try:
    return urllib.request.urlopen(urllib.request.Request(router + url.path, b'', {'Host': url.netloc})).read()
except urllib.error.HTTPError as error:
    return str(error.code)";

#[test]
fn a_private_function_answers_its_neighbour_and_nobody_else() {
    let lab = Lab::new();
    let tenant = &lab.tenant;
    lab.configure("", "stages: {test: {branch: main}}");
    lab.repo.handler("outer", CALLER, "");
    lab.repo.handler(
        "inner",
        "return os.environ['WHO']",
        "private: true\nenv: {WHO: production}\nstages: {test: {env: {WHO: stage}}}",
    );
    let synced = lab.push().exits(0).says("$PRIVATE_URL/inner");
    let router = if Cluster::with_real_fission().is_some() { "" } else { &lab.router };
    let call = |prefix: &str| get(&format!("{}/{prefix}/outer?router={router}", lab.router)).1;
    assert_eq!([call(tenant), call(&format!("{tenant}-test"))], ["production", "stage"]);

    let trigger = lab.of("inner", Kind::HTTPTrigger).remove(0)["spec"].take();
    let [path, host] = ["relativeurl", "host"].map(|field| trigger[field].as_str().unwrap());
    let status =
        |path: &str, host: &str| send(client().get(format!("{}{path}", lab.router)).header("Host", host)).status;
    let by_name = format!("/fission-function/{}/{}", lab.namespace, lab.routed("inner").unwrap());
    for guess in [format!("/{tenant}/inner"), format!("/_private/{}/inner", "0".repeat(32)), by_name] {
        assert_eq!(status(&guess, host), 404, "{guess}");
    }
    assert_eq!([status(path, "fn.example.com"), status(path, host)], [404, 200], "the address is the only key");

    // A repair names the fields that it changes, and a function may print its own variables.
    let server = lab.serve_api();
    let name = crate::support::cluster::name(&lab.of("inner", Kind::HTTPTrigger)[0]).to_owned();
    lab.cluster.patch(
        Kind::HTTPTrigger,
        &lab.namespace,
        &name,
        &serde_json::json!({ "spec": { "relativeurl": "/open" } }),
    );
    let shown = |text: &str, arguments: &[&str]| {
        eventually(&format!("{text} is shown"), || Some(server.run(arguments).stdout).filter(|it| it.contains(text)))
    };
    let outputs = [
        shown("_private/<hidden>", &["logs", &format!("{tenant}/outer")]),
        shown("drift repaired", &["history", tenant, "-o", "json"]),
        synced.stdout,
    ];
    let secret = path.split('/').nth(2).unwrap();
    assert!(outputs.iter().all(|output| !output.contains(secret)));
    drop(server);
    lab.sync().exits(0);
    let ledger = crate::support::repo::Repo { path: lab.file("state/ledger") }.git(&["log", "--patch"]);
    assert!(
        ledger.contains("_private/<hidden>") && ledger.contains("POST $PRIVATE_URL/inner") && !ledger.contains(secret)
    );
    assert!(!format!("{:?}", lab.cluster.list(Kind::ConfigMap, &lab.home)).contains(secret));
}
