//! `dev` runs a working tree, with only a server's address and a token.

use planner::render::Kind;

use crate::{
    lab::{Lab, get},
    production::replicas::{is_led_by, replica},
    secrets::{encrypt, onboard},
    support::{eventually, process::Daemon, repo::Repo, wait_until},
    world::{Server, binary},
};

fn developers_token(server: &Server, lab: &Lab, name: &str) -> String {
    let created = server.run(&["token", "create", &lab.tenant, "--name", name, "--role", "developer", "-o", "json"]);
    created.exits(0).json()["secret"].as_str().unwrap().to_owned()
}

struct Dev {
    command: Daemon,
    preview: String,
    /// Where its routes begin.
    url: String,
}

impl Dev {
    fn start(lab: &Lab, server: &Server, token: &str, clone: &Repo) -> Self {
        let mut command = binary();
        command.arg("dev").current_dir(&clone.path).env("FISSION_GITOPS_SERVER", &server.url);
        let mut command = Daemon::start(command.env("FISSION_GITOPS_TOKEN", token), &lab.file("dev.log"));
        let log = lab.file("dev.log");
        command.wait_until_up(|| std::fs::read_to_string(&log).unwrap().contains("Ctrl-C"));
        let preview = command.log().split(' ').find(|word| word.starts_with("dev-")).unwrap().to_owned();
        Self { url: format!("{}/pr/{}/{preview}", lab.router, lab.tenant), preview, command }
    }

    #[track_caller]
    fn prints(&self, text: &str) {
        eventually(text, || self.command.log().contains(text).then_some(()));
    }

    #[track_caller]
    fn answers(&self, route: &str, text: &str) {
        wait_until(text, || get(&format!("{}{route}", self.url)).1 == text);
    }
}

fn clone_of(lab: &Lab) -> Repo {
    lab.repo.git(&["clone", "--quiet", ".", "../clone"]);
    Repo { path: lab.file("clone") }
}

fn preview_functions(lab: &Lab) -> usize {
    lab.cluster.list(Kind::Function, &format!("{}-preview", lab.namespace)).len()
}

#[test]
fn each_save_answers_or_names_its_error_and_production_is_left_alone() {
    let lab = Lab::new();
    lab.configure("plans: {default: {previews: {max: 1}}}", "");
    let keys = onboard(&lab);
    let settings = "env: {WORD: {secret: db, key: word}}";
    for (file, key, word) in [("secrets/db.yaml", &keys[0], "real"), ("secrets/preview/db.yaml", &keys[1], "sandbox")] {
        lab.repo.write(file, encrypt(key, &format!("word: {word}")));
    }
    let commit = lab.repo.handler("a", "return os.environ['WORD']", settings).commit("Start");
    let (server, clone) = (lab.serve_api(), clone_of(&lab));
    server.settled(&lab.tenant, &commit);
    server.run_as(&server.token(&lab.tenant).1, &["dev", clone.url()]).exits(2).says("needs a developer's token");

    let mut dev = Dev::start(&lab, &server, &developers_token(&server, &lab, "first"), &clone);
    dev.prints(&format!("a live /pr/{}/{}/a", lab.tenant, dev.preview));
    dev.answers("/a", "sandbox");
    clone.handler("a", "print('from the pod')\nreturn 'saved'", settings).python("new", "untracked", "");
    dev.answers("/a", "saved");
    dev.answers("/new", "untracked");
    dev.prints("from the pod");
    clone.handler("a", "return (", settings);
    dev.prints("a/main.py:3 SyntaxError");
    clone.write("new/function.yaml", "runtime: python\ntimeot: 1s");
    dev.prints("new/function.yaml:2");
    dev.answers("/a", "saved");
    server.run(&["status", &lab.tenant, "--preview", &dev.preview]).exits(1).says("SyntaxError");
    clone.write("a/.env", "PASSWORD=on-this-machine");
    dev.prints("looks like credentials");
    clone.remove("a/.env");
    let other = developers_token(&server, &lab, "second");
    server.run_as(&other, &["dev", clone.url()]).exits(2).says("1 run of `dev` at a time");

    dev.command.signal("INT");
    assert!(dev.command.child.wait().unwrap().success());
    wait_until("the preview has gone", || get(&format!("{}/a", dev.url)).0 == 404);
    assert_eq!((lab.answer("/a").as_str(), clone.git(&["rev-parse", "HEAD"])), ("real", commit));
    server.run(&["history", &lab.tenant, "-n", "100"]).says("`dev` begun by first").says("`dev` ended by first");
}

#[test]
fn it_works_through_a_standby_outlasts_the_leader_and_ends_when_idle() {
    let lab = Lab::on_postgres();
    let commit = lab.repo.python("a", "pushed", "timeout: 2s").commit("Start");
    let (leader, standby) = (replica(&lab, "first", None), replica(&lab, "second", None));
    leader.settled(&lab.tenant, &commit);
    let clone = clone_of(&lab);
    let dev = Dev::start(&lab, &standby, &developers_token(&standby, &lab, "me"), &clone);
    dev.prints("ready after");
    clone.python("a", "one", "timeout: 2s");
    dev.answers("/a", "one");

    leader.daemon.signal("TERM");
    wait_until("the standby leads", || is_led_by(&lab, "second"));
    std::fs::remove_dir_all(lab.file("second/mirrors")).unwrap();
    lab.repo.python("a", "pushed again", "timeout: 2s").commit("Change");
    clone.python("a", "two", "timeout: 2s");
    dev.answers("/a", "two");

    // It is killed, and its last save is made to look old.
    let (run, store) = (dev.preview["dev-".len()..].parse().unwrap(), lab.store());
    drop(dev);
    crate::support::block_on(async {
        let tenant = lab.tenant.parse().unwrap();
        let mut first = store.dev_runs(&tenant).await.unwrap()[&run][0].clone();
        first.at = jiff::Timestamp::UNIX_EPOCH;
        store.add_dev_save(&tenant, run, &first, String::new()).await.unwrap();
    });
    wait_until("the preview has gone", || preview_functions(&lab) == 0);
    standby.run(&["history", &lab.tenant, "-n", "100"]).says("`dev` ended by itself");
}
