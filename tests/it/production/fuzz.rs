//! Feeds each parser mutations of valid input. It may refuse them, but never panic.
//!
//! `FUZZ_SECONDS` is how long all of them run side by side, and `SEED` picks other inputs.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use fission_gitops::{forge::webhook, import};
use jiff::Timestamp;
use model::{
    names::{ObjectId, RepoPath, TargetId},
    platform::{Platform, Tenant},
    release::Recipe,
    sops::{self, PrivateKey, Sealed},
    source::{Blobs, Context, Dir, Entry, Opener, Scanner, SecretSource, Unreadable},
    values::{Cpu, Cron, Memory},
};
use planner::{capabilities::Precedence, diagnose, render::Renderer};
use ring::hmac;

use super::setting;
use crate::support::block_on;

/// Whether it took the input as valid.
type Parser<'a> = &'a (dyn Fn(&[u8]) -> bool + Sync);

const MAX_INPUT_BYTES: usize = 8192;
const MAX_CORPUS: usize = 256;
#[rustfmt::skip]
const ODD_TEXTS: &[&str] = &[
    "", "0", "-1", "1e309", "0.0000000001", "4294967296", "18446744073709551615", "99999999999999999999999", "é", "𝕩",
    "\u{feff}", "\0", "\r\n", "\n", "\n  ", "\t", "\n---\n", "&a ", "*a", "<<: ", "!!binary ", "[", "]", "{", "}", "{}",
    "[]", "\"", "'", "\\", "|\n", "? ", ": ", "- ", "#", "~", "null", "true", "../", "/", "*", "%", "@", ",", "-", ".",
];

const MANIFESTS: &[&str] = &[
    "runtime: python\n",
    "name: orders\nruntime: python\nentrypoint: main.main\nsource: {dir: ., exclude: ['tests/', '*.md']}\nbuild: false\n\
     http:\n  - path: /orders/{id}\n    methods: [GET, POST]\n    cors: {origins: ['https://shop.example.com']}\n  - {prefix: /all, keepPrefix: true}\n\
     schedule: ['*/5 * * * *', '@every 1h']\nscale: {min: 0, max: 5}\nresources: {cpu: 100m, memory: 128Mi}\ntimeout: 60s\n\
     env: {A: b, P: {secret: db, key: password}}\nsecrets: [db]\nttl: 30d\nexpires: 2030-06-30\n",
    "name: a\nimage: nginx:1\nport: 80\n---\nname: b\nruntime: python\nqueues: [{type: kafka, topic: t, retries: 3}]\n",
];
const PLATFORMS: &[&str] = &[
    "tenants: {acme: {repo: 'git@git.example.com:acme/f.git'}}\n",
    "publicUrl: https://gitops.example.com\npoll: 60s\nreaper: {schedule: '0 3 * * *'}\n\
     forges:\n  main: {kind: gitea, url: 'https://git.example.com', tokenFile: token}\nruntimes:\n  python: {image: 'python:1'}\n\
     plans:\n  small: {cpu: '2', memory: 4Gi, functions: 50, egress: internet, ttl: 90d, previews: {max: 5, ttl: 7d}}\n\
     tenants:\n  acme: {repo: 'https://git.example.com/acme/f.git', branch: main, path: ., plan: small, host: a.example.com}\n  \
     beta:\n    repo: /srv/beta\n    namespace: user-beta\n    prefix: /u/beta\n    allow: [{namespace: kafka, port: 9092}]\n",
];
const CRONS: &[&str] = &["*/5 * * * *", "0 30 9-17/2 1,15 JAN-jun MON-FRI", "@every 1h30m", "@midnight", "0 0 29 2 ?"];
const QUANTITIES: &[&str] = &["100m", "1.5", "128Mi", "2G", "1e3", "0.5Gi"];
const DELIVERIES: &[&str] = &[
    r#"{"ref":"refs/heads/main","after":"1111111111111111111111111111111111111111","repository":{"full_name":"acme/f"},"sender":{"login":"tenant-dev"}}"#,
    r#"{"project":{"path_with_namespace":"acme/g/f"},"user_username":"tenant-dev","object_attributes":{"note":"/preview 1111111111111111111111111111111111111111"}}"#,
];
const SPECS: &[&str] = &[
    "kind: Environment\nmetadata: {name: python}\nspec: {version: 3, runtime: {image: ghcr.io/fission/python-env}, poolsize: 3}\n---\n\
     kind: ArchiveUploadSpec\nname: code\ninclude: [main.py]\n---\n\
     kind: Package\nmetadata: {name: p}\nspec: {environment: {name: python}, deployment: {type: url, url: 'archive://code'}}\n---\n\
     kind: Function\nmetadata: {name: f}\nspec:\n  environment: {name: python}\n  package: {functionName: main.main, packageref: {name: p}}\n  functionTimeout: 60\n  \
     resources: {requests: {cpu: 100m}}\n  InvokeStrategy: {ExecutionStrategy: {ExecutorType: newdeploy, MinScale: 1, MaxScale: 2}}\n---\n\
     kind: HTTPTrigger\nmetadata: {name: h}\nspec: {relativeurl: '/f/{id:[0-9]+}', methods: [GET], functionref: {type: name, name: f}}\n---\n\
     kind: TimeTrigger\nmetadata: {name: t}\nspec: {cron: '@hourly', functionref: {type: name, name: f}}\n",
];
const LOGS: &[&str] = &[
    "Traceback (most recent call last):\n  File \"/userfunc/deployarchive/main.py\", line 3, in <module>\nModuleNotFoundError: No module named 'x'\n",
    "error[E0425]: cannot find value\n --> /packages/abc/src/lib.rs:4:5\n./main.go:12:3: undefined: x\n[ERROR] /packages/a/A.java:[7,9] no\n",
    "ERROR: No matching distribution\nnpm error 404 Not Found - GET x y\nsignal: killed\nSyntaxError: bad\n at /userfunc/deployarchive/index.js:2:1\n",
    r#"{"msg":"error specializing pod","error":"pods \"a\" is forbidden: exceeded quota: q, requested: cpu=1"}"#,
];

fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let span = |bytes: &[u8], rng: &mut Rng| {
        let start = rng.usize(..=bytes.len());
        let longest = if rng.bool() { 4 } else { 64 };
        start..(start + rng.usize(..longest)).min(bytes.len())
    };
    let mut place = span(input, rng);
    let odd = ODD_TEXTS[rng.usize(..ODD_TEXTS.len())].as_bytes();
    let replacement = match rng.u8(..8) {
        0 => vec![rng.u8(..)],
        1 => other[span(other, rng)].to_vec(),
        2 => input[place.clone()].repeat(rng.usize(..80)),
        3 | 4 => odd.to_vec(),
        // A whole word, which more often leaves the rest readable.
        word => {
            place.start -= input[..place.start].iter().rev().take_while(|it| it.is_ascii_alphanumeric()).count();
            place.end = place.start + input[place.start..].iter().take_while(|it| it.is_ascii_alphanumeric()).count();
            if word == 5 { (rng.u64(..) >> rng.u8(..64)).to_string().into() } else { odd.to_vec() }
        }
    };
    input.splice(place, replacement);
    input.truncate(MAX_INPUT_BYTES);
}

/// Inputs that were accepted are mutated further. Returns how many made it panic.
fn fuzz(name: &str, seeds: &[&str], parse: Parser<'_>, until: Instant) -> usize {
    let mut corpus: Vec<_> = seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect();
    assert!(corpus.iter().any(|seed| parse(seed)), "{name} accepts none of its seeds");
    let (mut rng, mut tried, mut accepted, mut panics) = (Rng::with_seed(setting("SEED", 1)), 0, 0, 0);
    while Instant::now() < until && panics < 5 {
        let choices = if rng.bool() { seeds.len() } else { corpus.len() };
        let mut input = corpus[rng.usize(..choices)].clone();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut input, &corpus[rng.usize(..corpus.len())], &mut rng);
        }
        tried += 1;
        match catch_unwind(AssertUnwindSafe(|| parse(&input))) {
            Ok(false) => {}
            Ok(true) => {
                accepted += 1;
                corpus.push(input);
                if corpus.len() > MAX_CORPUS {
                    corpus.swap_remove(rng.usize(seeds.len()..corpus.len()));
                }
            }
            Err(_) => {
                panics += 1;
                println!("{name} panicked on {:?}", String::from_utf8_lossy(&input));
            }
        }
    }
    println!("{name}: {tried} inputs, {accepted} accepted, {panics} panics");
    panics
}

/// A repo in which every file has the same contents.
struct Everywhere<'a>(&'a [u8]);

impl Blobs for Everywhere<'_> {
    fn size(&self, _: ObjectId) -> Result<u64, Unreadable> {
        Ok(self.0.len() as u64)
    }

    fn read(&self, _: ObjectId) -> Result<Vec<u8>, Unreadable> {
        Ok(self.0.to_vec())
    }
}

fn any_id() -> ObjectId {
    "1".repeat(40).parse().unwrap()
}

fn manifest(input: &[u8], context: &Context) -> bool {
    let files = ["function.yaml", "main.py"].map(|name| (name, Entry::File { id: any_id(), executable: false }));
    let root = Arc::new(Dir::new(any_id(), [("a", Entry::Dir(Arc::new(Dir::new(any_id(), files))))]));
    let source =
        Scanner::new(context.clone()).scan(&root, &SecretSource::Branch(root.clone()), &Everywhere(input)).unwrap();
    let renderer = Renderer::new(context.fission_namespace.clone(), context.target.clone(), Precedence::ExactFirst);
    let definitions = source.functions.values().flat_map(|it| &it.definition);
    !Vec::from_iter(definitions.map(|it| renderer.revision(&it.revision))).is_empty()
}

/// Signed, so that it gets as far as being parsed.
fn delivery(input: &[u8], platform: &Platform) -> bool {
    let signature = hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"secret"), input));
    let (github, gitlab) =
        [("push", "Push Hook"), ("pull_request", "Merge Request Hook"), ("issue_comment", "Note Hook")]
            [input.len() % 3];
    let headers = [
        ("x-hub-signature-256", &*format!("sha256={signature}")),
        ("x-gitea-signature", &signature),
        ("x-gitlab-token", "secret"),
        ("x-github-event", github),
        ("x-gitea-event", github),
        ("x-gitlab-event", gitlab),
    ]
    .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let forge = platform.forges.values().nth(input.len() / 3 % 3).unwrap();
    block_on(webhook::receive(forge, &http::HeaderMap::from_iter(headers), input)).is_ok()
}

fn specs(input: &[u8], project: &Path) -> bool {
    fs::write(project.join("specs/all.yaml"), input).unwrap();
    let inventory = import::specs::read(&project.join("specs"), &Default::default());
    inventory.is_ok_and(|inventory| import::convert(inventory, &Platform::default().runtimes, "/acme").is_ok())
}

fn failure_log(log: &str) -> bool {
    let recipe = Recipe { include: vec!["lib".parse().unwrap()], ..Recipe::of(any_id(), RepoPath::default()) };
    drop((diagnose::fetcher_error(log), diagnose::refusal(log)));
    let faults = [diagnose::build(log, &recipe), diagnose::start(log, log, Some(&recipe), "main.main")];
    faults.iter().any(|fault| fault.cause.line.is_some())
}

#[test]
#[ignore = "runs for ten minutes"]
fn no_parser_panics() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("specs")).unwrap();
    ["hook", "main.py"].iter().for_each(|file| fs::write(dir.path().join(file), "secret").unwrap());
    let forges = ["github", "gitlab", "gitea"]
        .map(|it| format!("{it}: {{kind: {it}, url: 'https://{it}.example.com', webhookSecretFile: hook}}"));
    let platform = format!("tenants: {{}}\nforges: {{{}}}", forges.join(", "));
    let platform = Platform::parse("platform.yaml", platform.as_bytes(), dir.path()).unwrap();
    let context = Context {
        target: Tenant::alone("acme".parse().unwrap()).unwrap().target(TargetId::PRODUCTION),
        runtimes: platform.runtimes.clone(),
        path: RepoPath::default(),
        fission_namespace: "fission".parse().unwrap(),
        opener: Opener::ShapeOnly,
        signing_keys: Vec::new(),
    };
    let (key, plain) = (PrivateKey::generate(), sops::read_plain("db.yaml", b"user: app\npassword: 'p: 1'\n").unwrap());
    let sealed = sops::encrypt(&plain, &[key.public()], Timestamp::UNIX_EPOCH).unwrap();
    let text = |input: &[u8]| String::from_utf8_lossy(input).into_owned();

    let parsers: [(&str, &[&str], Parser<'_>); 8] = [
        ("manifest", MANIFESTS, &|input| manifest(input, &context)),
        ("platform file", PLATFORMS, &|input| Platform::parse("platform.yaml", input, dir.path()).is_ok()),
        ("cron", CRONS, &|input| text(input).parse::<Cron>().map(|it| it.next_after(Timestamp::UNIX_EPOCH)).is_ok()),
        ("quantity", QUANTITIES, &|input| {
            text(input).parse::<Cpu>().map(|it| it.to_string()).is_ok()
                | text(input).parse::<Memory>().map(|it| it.to_string()).is_ok()
        }),
        ("webhook", DELIVERIES, &|input| delivery(input, &platform)),
        ("SOPS", &[&sealed], &|input| Sealed::parse("db.yaml", input).and_then(|it| it.open(&key)).is_ok()),
        ("import", SPECS, &|input| specs(input, dir.path())),
        ("failure logs", LOGS, &|input| failure_log(&text(input))),
    ];
    let until = Instant::now() + Duration::from_secs(setting("FUZZ_SECONDS", 600));
    let panics = std::thread::scope(|scope| {
        parsers
            .map(|(name, seeds, parse)| scope.spawn(move || fuzz(name, seeds, parse, until)))
            .map(|it| it.join().unwrap())
    });
    assert_eq!(panics, [0; 8]);
}
