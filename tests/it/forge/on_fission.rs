//! Previews really answer.

use planner::render::Kind;

use super::hosted::Hosted;
use crate::{
    lab::{Lab, get},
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
