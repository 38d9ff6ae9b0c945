//! Dependencies are installed once, and packed with each version of the code.

use planner::render::Kind;
use serde_json::Value;

use crate::{
    lab::Lab,
    secrets::{PLANTED, assert_never_shown, encrypt, onboard},
    support::{
        cluster::name,
        wheels::{Index, wheel},
    },
};

/// A tenant whose builds take `words` from an index that needs a password.
struct Shop {
    lab: Lab,
    index: Index,
    key: String,
}

impl Shop {
    fn new() -> Self {
        let (lab, index) = (Lab::new(), Index::start(PLANTED));
        lab.configure("", &index.allow);
        let [key, _] = onboard(&lab);
        lab.repo.write("secrets/index.yaml", encrypt(&key, &format!("url: {}", index.url)));
        index.publish(wheel("words", "1.0", []));
        Self { lab, index, key }
    }

    /// A function that answers `answer` and its version of `words`.
    fn write(&self, function: &str, answer: &str, settings: &str) {
        let [_, (_, host), _] = Index::pip_options(&self.index.url);
        let env = format!("{{PIP_NO_INDEX: 1, PIP_TRUSTED_HOST: {host}, PIP_FIND_LINKS: {{secret: index, key: url}}}}");
        let body = format!("import words\nreturn '{answer} ' + words.VERSION + os.environ.get('PIP_FIND_LINKS', '')");
        self.lab.repo.handler(function, &body, &format!("buildEnv: {env}\n{settings}"));
    }

    /// The uids of the Packages that Fission has built.
    fn builds(&self) -> Vec<Value> {
        let built = self.lab.list(Kind::Package).into_iter().filter(|it| it["spec"]["buildcmd"].is_string());
        built.map(|mut package| package["metadata"]["uid"].take()).collect()
    }

    fn delete_builders(&self) {
        for builder in self.lab.list(Kind::Environment).iter().filter(|it| it["spec"]["builder"]["image"].is_string()) {
            self.lab.cluster.delete(Kind::Environment, &self.lab.namespace, name(builder));
        }
    }
}

#[test]
fn a_push_of_code_starts_no_builder_and_keeps_its_dependencies_until_they_are_refreshed() {
    let shop = Shop::new();
    let lab = &shop.lab;
    for function in ["a", "b"] {
        shop.write(function, function, "");
        lab.repo.write(&format!("{function}/requirements.txt"), "words\n");
    }
    let first = lab.push().exits(0);
    let built = shop.builds();
    assert_eq!((lab.answer("/a").as_str(), lab.answer("/b").as_str(), built.len()), ("a 1.0", "b 1.0", 1));

    shop.index.publish(wheel("words", "2.0", []));
    shop.delete_builders();
    shop.write("a", "edited", "");
    lab.repo.write("a/README.md", "Now with prose.");
    lab.push().exits(0);
    assert_eq!((lab.answer("/a").as_str(), shop.builds()), ("edited 1.0", built));
    assert!(
        lab.list(Kind::Environment).iter().all(|it| it["spec"]["builder"]["image"].as_str().is_none_or(str::is_empty))
    );

    shop.write("a", "edited", "refresh: 2027-01-10");
    lab.push().exits(0);
    assert_eq!([lab.answer("/a"), lab.answer("/b")], ["edited 2.0", "b 1.0"]);
    let server = lab.serve_api();
    server.settled(&lab.tenant, &lab.repo.git(&["rev-parse", "HEAD"]));
    let log = server.run(&["logs", &format!("{}/a", lab.tenant), "--build"]).exits(0).says("words-2.0");
    server.run(&["rollback", &format!("{}/a", lab.tenant), "--reason", "2.0 is wrong"]).exits(0);
    assert_eq!(lab.answer("/a"), "edited 1.0");
    drop(server);
    assert_never_shown(lab, PLANTED, &[first.stdout, first.stderr, log.stdout]);
}

#[test]
fn a_lock_file_decides_the_versions_and_a_wrong_password_is_mended_by_a_push() {
    let shop = Shop::new();
    let lab = &shop.lab;
    shop.index.publish(wheel("words", "2.0", []));
    shop.write("a", "locked", "");
    let project = "[project]\nname = 'a'\ndependencies = ['words']\n[dependency-groups]\ndev = ['tool']\n";
    let lock = "[[package]]\nname = 'words'\nversion = '1.0'\n[[package]]\nname = 'tool'\nversion = '9'\n";
    lab.repo.write("a/pyproject.toml", project).write("a/uv.lock", lock);
    let secret = |url: &str| lab.repo.write("secrets/index.yaml", encrypt(&shop.key, &format!("url: {url}")));
    secret(&shop.index.url.replace(PLANTED, "wrong-password"));
    let failed = lab.push().exits(1).says("words");
    assert!(!failed.stderr.contains("wrong-password"));
    secret(&shop.index.url);
    lab.push().exits(0);
    assert_eq!(lab.answer("/a"), "locked 1.0");
}

#[test]
fn dependencies_are_downloaded_once_and_built_again_if_every_copy_is_lost() {
    let shop = Shop::new();
    let lab = &shop.lab;
    shop.write("a", "first", "");
    lab.repo.write("a/requirements.txt", "words\n");
    lab.push().exits(0);
    let (built, services) = (shop.builds(), crate::lab::services());
    let package = lab.list(Kind::Package).into_iter().find(|it| it["spec"]["buildcmd"].is_string()).unwrap();
    let (namespace, url) = (lab.namespace.parse().unwrap(), package["spec"]["deployment"]["url"].as_str().unwrap());
    crate::support::block_on(fission_gitops::fission::delete_archive(&services, &namespace, url)).unwrap();
    shop.write("a", "second", "");
    lab.push().exits(0);
    assert_eq!((&*lab.answer("/a"), &shop.builds()), ("second 1.0", &built));

    std::fs::remove_dir_all(lab.file("state/dependencies")).unwrap();
    shop.write("a", "third", "");
    lab.push().exits(0);
    assert_eq!(lab.answer("/a"), "third 1.0");
    assert_ne!(shop.builds(), built);
}
