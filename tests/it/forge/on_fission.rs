//! Previews really answer.

use planner::render::Kind;

use super::hosted::Hosted;
use crate::{
    lab::{Lab, get},
    secrets::{encrypt, onboard},
    support::{
        gitea::{Gitea, MAINTAINER},
        wait_until,
    },
};

#[test]
fn a_preview_answers_with_the_pull_requests_code_while_production_answers_with_its_own() {
    let lab = Lab::new();
    let hosted = Hosted::create(&lab, Gitea::shared());
    let _server = hosted.serve_with_webhook();
    assert_eq!(hosted.turns(&lab.repo.git(&["rev-parse", "HEAD"]), "success")["description"], "1 live");

    // A closed preview's Functions stay for as long as a call to them could take.
    lab.repo.python("orders", "preview", "timeout: 20s");
    let (head, number) = (hosted.push("topic"), hosted.open_pull(MAINTAINER, "topic"));
    hosted.turns(&head, "success");
    let route = format!("/pr/{}/{number}/orders", lab.tenant);
    hosted.comment_says(number, &format!("| live | <https://fn.example.com{route}>"));
    let preview = || get(&format!("{}{route}", lab.router));
    assert_eq!(preview(), (200, "preview".to_owned()));
    assert_eq!(lab.answer("/orders"), "production");

    lab.repo.write("orders/main.py", "def main():\n    print('@outsider')\n    return 1 +\n");
    let description = hosted.turns(&hosted.push("topic"), "failure")["description"].to_string();
    assert!(description.contains("orders/main.py:3 SyntaxError"), "{description}");
    assert!(hosted.comment_says(number, "```text\n").contains("return 1 +"), "the comment has the log");
    assert_eq!(preview(), (200, "preview".to_owned()));

    hosted.close_pull(number);
    wait_until("the preview no longer answers", || preview().0 == 404);
    wait_until("its functions are gone", || hosted.in_preview(number, Kind::Function).is_empty());
    assert_eq!(lab.answer("/orders"), "production");
}

#[test]
fn a_preview_reads_its_own_secrets_and_configs_and_an_admins_suspension_holds_it() {
    let lab = Lab::new();
    let hosted = Hosted::create(&lab, Gitea::shared());
    let [production_key, preview_key] = onboard(&lab);
    let main = "import os
def main():
    files = [os.environ['SECRETS_DIR'] + '/db/password', os.environ['CONFIGS_DIR'] + '/flags/mode']
    return ' '.join([os.environ['PASSWORD']] + [open(file).read() for file in files])
";
    let settings = "secrets: [db]\nconfigs: [flags]\nenv: {PASSWORD: {secret: db, key: password}}\ntimeout: 20s";
    lab.repo.python("orders", "", settings).write("orders/main.py", main).write("configs/flags.yaml", "mode: slow");
    lab.repo.write("secrets/db.yaml", encrypt(&production_key, "password: real"));
    lab.repo.write("secrets/preview/db.yaml", encrypt(&preview_key, "password: test"));
    let tracked = hosted.push("main");
    let server = lab.serve_api();
    hosted.register(&server);
    hosted.turns(&tracked, "success");

    lab.repo.write("configs/flags.yaml", "mode: fast");
    let (head, number) = (hosted.push("topic"), hosted.open_pull(MAINTAINER, "topic"));
    hosted.turns(&head, "success");
    let preview = || get(&format!("{}/pr/{}/{number}/orders", lab.router, lab.tenant)).1;
    assert_eq!([preview(), lab.answer("/orders")], ["test test fast", "real real slow"]);

    server.run(&["suspend", &lab.tenant, "-r", "abuse"]).exits(0);
    lab.repo.write("configs/flags.yaml", "mode: reckless");
    let description = hosted.turns(&hosted.push("topic"), "failure")["description"].to_string();
    assert!(description.contains("abuse"), "{description}");
    assert_eq!(preview(), "test test fast");
}
