use std::{fs, path::Path};

use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use super::*;
use crate::git::Access;
use model::{
    names::TargetId,
    platform::{RepoUrl, Tenant},
    source::fixture,
};
use planner::{
    Event, Happening, Manual, ObjectChange, Operation, Verb,
    render::{Key, Kind, owned_fields::FieldChange},
};

fn second(number: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + number).unwrap()
}

fn fact(tenant: &str, function: Option<&str>, what: Happening, at: i64) -> Fact {
    let target = Tenant::alone(tenant.parse().unwrap()).unwrap().target(TargetId::PRODUCTION);
    let function = function.map(|name| name.parse().unwrap());
    Fact { event: Event::new(&target, function.as_ref(), what, &at, second(at)), pusher: None }
}

fn deployed(settings: &str) -> Happening {
    let source =
        fixture::scan(&[("a/function.yaml", &*format!("runtime: python\n{settings}")), ("a/a.py", "main = str")]);
    let version = source.functions.values().next().unwrap().definition.as_ref().unwrap().revision.clone();
    Happening::Deployed {
        archive: None,
        version,
        replaced: None,
        checked: true,
        rollback: false,
        because: None,
        prefix: "/acme".into(),
    }
}

fn deploy(function: &str, at: i64) -> Fact {
    fact("acme", Some(function), deployed(""), at)
}

fn open(path: &Path) -> Ledger {
    Ledger::prepare(path, Depth::LatestCommit).unwrap();
    Ledger::open(path).unwrap()
}

fn git(ledger: &Ledger, arguments: &[&str]) -> String {
    let output = std::process::Command::new("git").arg("-C").arg(ledger.repo.path()).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn served(ledger: &Ledger, at: Timestamp) -> Option<Vec<String>> {
    let past = ledger.past(&"acme".parse().unwrap(), at).unwrap()?;
    Some(past.functions.iter().map(|it| it.function.to_string()).collect())
}

/// Two ledgers, and the remote that they share.
fn pair() -> (TempDir, [Ledger; 3], Remote) {
    let dir = tempfile::tempdir().unwrap();
    let ledgers = ["one", "two", "remote"].map(|name| open(&dir.path().join(name)));
    let remote = Remote { repo: RepoUrl::Local(dir.path().join("remote")), access: Access::default() };
    (dir, ledgers, remote)
}

fn pull(ledger: &Ledger, remote: &Remote) -> Result<(), Error> {
    ledger.adopt(remote, ledger.fetch(remote)?.unwrap())
}

#[test]
fn the_past_is_read_to_the_instant_and_outlasts_offboarding() {
    let (_dir, [ledger, ..], _) = pair();
    let manual = Manual { by: "admin".into(), reason: "left".into(), at: second(4) };
    let offboard = fact("acme", None, Happening::Steered { step: Operation::Offboard, manual }, 4);
    let expire = fact("acme", Some("a"), Happening::Expired { rule: None }, 2);
    ledger
        .append(&[deploy("a", 1), deploy("b", 1), expire, fact("beta", Some("c"), deployed(""), 3), offboard])
        .unwrap();

    let instant = SignedDuration::from_micros(1);
    assert_eq!(served(&ledger, second(1) - instant), None);
    assert_eq!(served(&ledger, second(2) - instant).unwrap(), ["a", "b"]);
    assert_eq!(served(&ledger, second(3)).unwrap(), ["b"]);
    assert_eq!(served(&ledger, second(4)), Some(Vec::new()));
    assert_eq!(git(&ledger, &["ls-tree", "--name-only", "main"]), "beta\n");
    assert_eq!(git(&ledger, &["rev-list", "--count", "main", "--", "acme/"]), "3\n");
}

#[test]
fn no_value_of_a_variable_gets_in_and_no_text_can_pose_as_a_trailer() {
    let (_dir, [ledger, ..], _) = pair();
    let field = FieldChange { path: "spec.env".into(), from: Some("hunter2".into()), to: None };
    let object = Key::new(Kind::Environment, &"fn-acme".parse().unwrap(), "python");
    let drift = ObjectChange {
        object,
        verb: Verb::Update,
        fields: vec![field],
        manager: Some("x\nActor: admin".into()),
        repeats: 0,
    };
    let mut pushed = fact("acme", Some("a"), deployed("env: {PASSWORD: hunter2}"), 1);
    pushed.event.origin.author = Some(". <>\n\nActor: admin".into());
    ledger.append(&[pushed, fact("acme", Some("a"), Happening::Repaired(drift), 2)]).unwrap();

    let everything = git(&ledger, &["log", "-p"]);
    assert!(everything.contains("set spec.env of Environment") && !everything.contains("hunter2"), "{everything}");
    assert_eq!(git(&ledger, &["log", "--grep", "^Actor:"]), "");
    git(&ledger, &["fsck", "--strict"]);
}

#[test]
fn what_only_we_have_goes_on_top_of_the_remotes_news_once() {
    let (_dir, [one, two, hub], remote) = pair();
    one.append(&[deploy("a", 1)]).unwrap();
    one.push(&remote).unwrap();
    pull(&two, &remote).unwrap();
    two.append(&[deploy("b", 2), deploy("c", 3)]).unwrap();
    two.push(&remote).unwrap();
    one.append(&[deploy("c", 3), deploy("d", 4)]).unwrap();

    assert!(one.push(&remote).is_err());
    pull(&one, &remote).unwrap();
    one.push(&remote).unwrap();
    let functions = git(&hub, &["log", "--reverse", "--format=%(trailers:key=Function,valueonly)"]);
    assert_eq!(functions.split_whitespace().collect::<Vec<_>>(), ["a", "b", "c", "d"]);
    assert_eq!(served(&hub, second(9)).unwrap(), ["a", "b", "c", "d"]);
}

#[test]
fn terms_that_were_passed_over_do_not_replace_later_ones() {
    let (_dir, [ledger, ..], _) = pair();
    let terms = |plan, at| fact("acme", None, Happening::Terms { terms: serde_json::json!({ "plan": plan }) }, at);
    ledger.append(&[terms("small", 1), terms("small", 2), terms("large", 3)]).unwrap();
    ledger.append(&[terms("small", 2)]).unwrap();
    assert!(git(&ledger, &["show", "main:acme/guardrails.yaml"]).contains("plan: large"));
    ledger.append(&[terms("small", 4)]).unwrap();
    assert_eq!(git(&ledger, &["rev-list", "--count", "main"]), "3\n");
}

#[test]
fn a_rewritten_remote_is_neither_believed_nor_overwritten() {
    let (_dir, [one, two, hub], remote) = pair();
    one.append(&[deploy("a", 1)]).unwrap();
    one.push(&remote).unwrap();
    two.append(&[deploy("forged", 1)]).unwrap();
    git(&two, &["push", "--quiet", "--force", &remote.repo.to_string(), "main"]);

    assert!(one.push(&remote).is_err());
    assert!(matches!(pull(&one, &remote), Err(Error::Rewritten(_))));
    assert_eq!([&one, &hub].map(|it| served(it, second(9)).unwrap()), [["a"], ["forged"]]);
}

#[test]
fn a_lock_that_a_kill_left_is_cleared_and_a_damaged_ledger_is_set_aside() {
    let (dir, [ledger, ..], _) = pair();
    let path = dir.path().join("one");
    ledger.append(&[deploy("a", 1)]).unwrap();
    fs::write(path.join("refs/heads/main.lock"), "").unwrap();
    assert!(ledger.append(&[deploy("b", 2)]).is_err());
    open(&path).append(&[deploy("b", 2)]).unwrap();
    assert_eq!(git(&ledger, &["rev-list", "--count", "main"]), "2\n");

    fs::write(path.join("refs/heads/main"), format!("{:040}\n", 1)).unwrap();
    assert!(open(&path).is_empty().unwrap());
    assert!(fs::read_dir(&dir).unwrap().any(|it| it.unwrap().file_name().to_string_lossy().starts_with("one.damaged")));
}

#[test]
fn damage_deep_in_the_history_is_found() {
    let (dir, [ledger, ..], _) = pair();
    ledger.append(&[deploy("a", 1), deploy("a", 2)]).unwrap();
    let blob = git(&ledger, &["rev-parse", "main~:acme/functions/a.yaml"]);
    let path = dir.path().join("one");
    fs::remove_file(path.join("objects").join(&blob[..2]).join(blob[2..].trim())).unwrap();
    assert!(!open(&path).is_empty().unwrap());
    Ledger::prepare(&path, Depth::WholeHistory).unwrap();
    assert!(open(&path).is_empty().unwrap());
}

#[test]
fn a_deploy_that_was_found_late_counts_from_when_it_happened() {
    let (_dir, [ledger, ..], _) = pair();
    let mut late = deploy("b", 9);
    late.event.origin.late = Some(planner::Late { happened_at: Some(second(3)) });
    ledger.append(&[deploy("a", 1), deploy("c", 5), late]).unwrap();
    assert_eq!(served(&ledger, second(2)).unwrap(), ["a"]);
    assert_eq!(served(&ledger, second(4)).unwrap(), ["a", "b"]);
    assert_eq!(served(&ledger, second(6)).unwrap(), ["a", "b", "c"]);
}

#[test]
fn commits_are_packed_as_they_pile_up() {
    let (_dir, [ledger, ..], _) = pair();
    let what = deployed("");
    let facts: Vec<_> = (0..450).map(|at| fact(&format!("t{at}"), Some("a"), what.clone(), at)).collect();
    facts.chunks(50).for_each(|facts| ledger.append(facts).unwrap());
    let counts = git(&ledger, &["count-objects", "-v"]);
    assert!(counts.contains("packs: 2\n"), "{counts}");
    git(&ledger, &["fsck", "--strict"]);
    assert_eq!(ledger.events().unwrap().len(), 450);
}

#[test]
fn packing_keeps_what_lies_below_the_remotes_commits() {
    let (_dir, [one, two, _], remote) = pair();
    one.append(&[deploy("a", 1)]).unwrap();
    one.push(&remote).unwrap();
    pull(&two, &remote).unwrap();
    two.append(&[deploy("b", 2)]).unwrap();
    two.push(&remote).unwrap();
    pull(&one, &remote).unwrap();
    let what = deployed("");
    one.append(&Vec::from_iter((3..250).map(|at| fact("beta", Some("a"), what.clone(), at)))).unwrap();
    assert!(git(&one, &["count-objects"]).starts_with("0 objects"));
    git(&one, &["fsck", "--strict"]);
}

/// `docs/audit.md` gives what this prints.
#[test]
#[ignore = "a measurement"]
fn onboarding_a_thousand_tenants_stays_small() {
    let (_dir, [ledger, ..], remote) = pair();
    let what = deployed("");
    let terms = Happening::Terms { terms: fixture::tenant().terms() };
    let of_tenant = |number: i64| {
        let tenant = format!("tenant-{number}");
        let guardrails = Happening::Guardrails { changes: Vec::new() };
        let set_up = [(0, terms.clone()), (1, guardrails.clone()), (2, guardrails)];
        let deploys = (0..10).map(|function| fact(&tenant, Some(&format!("f{function}")), what.clone(), 3));
        set_up.into_iter().map(|(at, what)| fact(&tenant, None, what, at)).chain(deploys).collect::<Vec<_>>()
    };
    let facts = (0..1000).flat_map(of_tenant).collect::<Vec<_>>();
    let started = std::time::Instant::now();
    facts.chunks(500).for_each(|facts| ledger.append(facts).unwrap());
    let written = started.elapsed();
    ledger.push(&remote).unwrap();
    let counts = git(&ledger, &["count-objects", "-v"]);
    let kib: u64 = counts
        .lines()
        .filter(|it| it.starts_with("size"))
        .map(|it| it.split(' ').nth(1).unwrap().parse::<u64>().unwrap())
        .sum();
    println!("written in {written:.1?}, pushed in {:.1?}, {kib} KiB", started.elapsed() - written);
    assert_eq!(ledger.events().unwrap().len(), facts.len());
    assert!(kib < 4 * 1024, "{counts}");
}
