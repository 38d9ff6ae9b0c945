//! The queue of statuses and comments in the database.

use fission_gitops::{
    forge::{CommentId, Origin, PullRequest, State, Status},
    store::{Notice, Store},
};
use jiff::Timestamp;
use model::names::{TargetId, TenantName};

use crate::support::{block_on, postgres::Postgres, stand_in_forge::commit};

fn status(state: State) -> Notice {
    let (branch, context, description) = Default::default();
    Notice::Status(Status { commit: commit(1), branch, context, state, description, link: None, annotations: vec![] })
}

async fn holds_only_the_latest_and_sends_it_once(store: Store) {
    let tenant: TenantName = "acme".parse().unwrap();
    let queue = async |notice: &Notice| store.queue_notice(&tenant, TargetId::PRODUCTION, notice).await.unwrap();
    let next = async || store.next_notice(&tenant).await.unwrap();

    queue(&status(State::Pending)).await;
    let in_flight = next().await.unwrap();
    queue(&status(State::Failure)).await;
    store.end_attempt(&tenant, &in_flight, None).await.unwrap();
    let replacement = next().await.expect("what was queued during a send is still due");
    assert_eq!(replacement.notice, status(State::Failure));
    store.end_attempt(&tenant, &replacement, None).await.unwrap();

    for repeated_or_undecided in [State::Failure, State::Pending, State::Cancelled] {
        queue(&status(repeated_or_undecided)).await;
        assert!(next().await.is_none());
    }
    queue(&status(State::Success)).await;
    store.end_attempt(&tenant, &next().await.unwrap(), Some(Timestamp::MAX)).await.unwrap();

    let comment = |text: &str| Notice::Comment { number: 1, name: "ours".into(), text: text.into(), is_last: false };
    queue(&comment("one")).await;
    let mut sent = next().await.unwrap();
    assert_eq!(sent.notice, comment("one"), "a notice that keeps failing holds up no other");
    sent.comment = Some(CommentId(7));
    store.end_attempt(&tenant, &sent, None).await.unwrap();
    store.forget_notices(&tenant, Timestamp::MAX).await.unwrap();
    queue(&comment("two")).await;
    assert_eq!(next().await.unwrap().comment, Some(CommentId(7)));
    assert_eq!(store.open_notices(&tenant).await.unwrap(), [(TargetId::PRODUCTION, comment("two"))]);

    let seen = async |head: Option<u32>, second: i64| {
        let pull = |head| PullRequest {
            base: "main".to_owned(),
            number: 1,
            head: commit(head),
            status_branch: None,
            origin: Origin::Inside,
        };
        let (open, now) = (head.map(pull), Timestamp::from_second(second).unwrap());
        store.note_heads(&tenant, open.as_slice(), now).await.unwrap().get(&1).map(|at| at.as_second())
    };
    for (second, (head, expected)) in
        (1..).zip([(Some(1), Some(1)), (Some(1), Some(1)), (Some(2), Some(3)), (None, None), (Some(2), Some(5))])
    {
        assert_eq!(seen(head, second).await, expected);
    }
}

#[test]
fn on_sqlite() {
    let dir = tempfile::tempdir().unwrap();
    let store = block_on(Store::open(&Store::sqlite_url(&dir.path().join("db")))).unwrap();
    block_on(holds_only_the_latest_and_sends_it_once(store));
}

#[test]
fn on_postgres() {
    let store = block_on(Store::open(&Postgres::shared().new_database())).unwrap();
    block_on(holds_only_the_latest_and_sends_it_once(store));
}
