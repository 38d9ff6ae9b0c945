//! What is the same on SQLite and on PostgreSQL. `TEST_DATABASE=postgres` runs every other test on the latter too.

use fission_gitops::store::EventFilter;
use jiff::{SignedDuration, Timestamp};
use model::{names::TargetId, platform::Tenant};
use planner::{Cause, Event, Happening, Manual, Operation};

use crate::{
    support::{
        block_on,
        postgres::{Postgres, execute},
    },
    world::World,
};

fn on_both(check: impl Fn(&World<'_>, &str)) {
    let mut world = World::new();
    world.repo.python("a", "1", "").commit("Start");
    for url in [fission_gitops::store::Store::sqlite_url(&world.file("db")), Postgres::shared().new_database()] {
        world.database_url = Some(url.clone());
        check(&world, &url);
    }
}

#[test]
fn a_database_from_a_newer_release_is_refused() {
    on_both(|world, url| {
        world.sync().exits(0);
        let newer = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                     SELECT 9999, 'newer', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
        execute(url, newer).unwrap();
        world.sync().exits(1).says("written by a newer release");
    });
}

#[test]
fn a_database_from_before_offboardings_were_listed_learns_them_from_its_history() {
    on_both(|world, url| {
        let (tenant, at) = (world.tenant.parse().unwrap(), Timestamp::from_second(1_800_000_000).unwrap());
        let manual = Manual { by: "admin".into(), reason: "they left".into(), at };
        let event = Event::steered(&tenant, TargetId::PRODUCTION, None, Operation::Offboard, &manual);
        block_on(world.store().add_events(std::slice::from_ref(&event))).unwrap();
        execute(url, "DROP TABLE offboardings; DELETE FROM _sqlx_migrations WHERE version = 5").unwrap();

        let store = world.store();
        assert_eq!(block_on(store.horizon(&tenant)).unwrap().as_second(), at.as_second());
        assert_eq!(block_on(store.events(&tenant, EventFilter::All, None, 10)).unwrap()[0].event, event);
    });
}

#[test]
fn old_history_and_logs_are_forgotten_but_not_what_a_function_was_left_as() {
    on_both(|world, _| {
        let (store, now) = (world.store(), Timestamp::now());
        let target = Tenant::alone(world.tenant.parse().unwrap()).unwrap().target(TargetId::PRODUCTION);
        let event = |days: i64, what| {
            Event::new(&target, Some(&"a".parse().unwrap()), what, &days, now - SignedDuration::from_hours(24 * days))
        };
        let failed = || Happening::Failed {
            release: "a-1".parse().unwrap(),
            cause: Cause::infrastructure("x"),
            log: "log".into(),
        };
        let events = [
            event(700, Happening::Expired { rule: None }),
            event(600, Happening::Removed { release: None }),
            event(500, failed()),
            event(40, failed()),
            event(1, failed()),
        ];
        block_on(store.add_events(&events)).unwrap();
        block_on(store.add_events(&events[3..])).unwrap();
        block_on(store.forget_old(now)).unwrap();

        let kept = block_on(store.events(&target.tenant, EventFilter::All, None, 10)).unwrap();
        assert_eq!(Vec::from_iter(kept.iter().map(|it| it.event.id)), [4, 3, 1].map(|index| events[index].id));
        assert_eq!([3, 4].map(|index| block_on(store.log(events[index].id)).unwrap().is_some()), [false, true]);
    });
}
