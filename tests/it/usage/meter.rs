//! Counting, with stand-ins for the routers.

use jiff::Timestamp;

use super::{BRISK, router::Router};
use crate::{support::block_on, world::World};

#[test]
fn each_call_counts_once_through_redeploys_resets_and_our_own_death() {
    let world = World::new();
    world.configure(&format!("{BRISK}\n{}", Router::setting(&world)), "");
    world.repo.python("a", "1", "").python("b", "1", "");
    world.push().exits(0);
    let (first, one) = (world.routed("a").unwrap(), Router::start(&world, "one"));
    one.call(&first, 200, 1000);
    let server = world.serve_as_pod();
    one.await_reading();
    assert_eq!(server.count(&world, "a"), [0, 0], "calls from before metering began belong to unknown days");

    let two = Router::start(&world, "two");
    one.call(&first, 200, 3);
    two.call(&first, 500, 2);
    two.call("made-by-hand", 200, 50);
    server.settled(&world.tenant, &world.repo.python("a", "2", "").commit("Change"));
    let second = world.routed("a").unwrap();
    one.call(&second, 200, 10);
    two.await_reading();
    assert_eq!(server.count(&world, "a"), [15, 2]);

    // One reset shows only in the start time, and the other only in a counter that fell.
    drop(server);
    one.restart(60);
    one.call(&second, 200, 100);
    let server = world.serve_as_pod();
    two.call(&second, 404, 20);
    two.await_reading();
    two.restart(1);
    two.call(&second, 404, 4);
    two.await_reading();
    block_on(world.cluster.api.delete(&format!("/api/v1/namespaces/{}/pods/two", world.home), None)).unwrap();
    one.call(&world.routed("b").unwrap(), 200, 7);
    one.await_reading();
    assert_eq!([server.count(&world, "a"), server.count(&world, "b")], [[139, 26], [7, 0]]);

    let (tenant, today) = (&world.tenant, Timestamp::now().strftime("%Y-%m-%d").to_string());
    let csv = server.run(&["usage", "--by", "tenant", "-o", "csv"]).exits(0).stdout;
    assert!(
        csv.starts_with(&format!(
            "tenant,function,slot,day,calls,errors,last_call,server_errors\n{tenant},,,,146,26,{today}T"
        )),
        "{csv}"
    );
    server.run(&["usage", tenant, "--by", "day", "-o", "csv"]).says(&format!("{tenant},b,main,{today},7,0,"));
    server.run(&["usage", tenant, "--to", "2020-01-31"]).exits(0).says("0 calls from 2020-01-02 to 2020-01-31");
    server.run(&["usage", tenant, "--from", "2020-02-01", "--to", "2020-01-31"]).exits(2).says("is after the last");
    server.run(&["usage", &format!("{tenant}/c")]).exits(2).says("has no function `c`");

    world.write_platform(&format!("tenants: {{{tenant}: {{repo: repo}}, other: {{repo: nowhere}}}}"));
    crate::support::wait_until("the other tenant is there", || server.run(&["status"]).stdout.contains("other"));
    let (_, token) = server.token("other");
    server.run_as(&token, &["usage"]).exits(0).says("0 calls");
    server.run_as(&token, &["usage", tenant]).exits(2).says("this token is not for it");
}
