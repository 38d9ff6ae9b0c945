//! Work follows change: counted in requests, not in time.

use planner::render::Kind;

use crate::{
    support::{cluster::Cluster, proxy::Proxy, wait_until},
    world::{Server, World},
};

/// As `verb plural`, without the Lease and the watches.
fn requests(proxy: &Proxy) -> Vec<String> {
    let counted = proxy.take_counts().into_iter().filter(|(request, _)| !request.is_lease() && request.verb != "watch");
    let named = counted.flat_map(|(request, times)| {
        let plural = request.path.split('/').find(|part| {
            *part != "namespaces" && (*part == "events" || Kind::ALL.iter().any(|kind| kind.plural() == *part))
        });
        vec![format!("{} {}", request.verb, plural.unwrap_or(&request.path)); times]
    });
    let mut named: Vec<_> = named.collect();
    named.sort();
    named
}

fn reconciles(server: &Server) -> usize {
    server.daemon.log().matches("reconciled").count()
}

fn idle_for_three_reconciles(server: &Server) {
    let before = reconciles(server);
    wait_until("three reconciles have run", || reconciles(server) >= before + 3);
}

#[test]
fn an_idle_reconcile_makes_no_request_and_a_change_costs_the_same_among_10_and_500() {
    // Its own cluster, so that five hundred routes do not slow every other test's start.
    let cluster = Cluster::start();
    for functions in [10, 500] {
        let world = World::on(&cluster);
        world.configure("poll: 200ms", "");
        (0..functions).for_each(|index| _ = world.repo.python(&format!("f{index}"), "1", ""));
        world.push().exits(0);
        let (proxy, before) = (Proxy::start(&world.kubeconfig), world.routed("f7").unwrap());
        let server = world.serve_with(|command| {
            _ = command.env("KUBECONFIG", &proxy.kubeconfig).env("FISSION_GITOPS_LOG", "fission_gitops=debug")
        });
        idle_for_three_reconciles(&server);
        idle_for_three_reconciles(&server);
        let is_harmless = |request: &String| request.starts_with("get ") || request == "create events";
        assert!(requests(&proxy).iter().all(is_harmless), "a restart rewrites nothing");
        idle_for_three_reconciles(&server);
        assert_eq!(requests(&proxy), [""; 0]);

        world.repo.python("f7", "2", "").commit("Change");
        wait_until("the old release is pruned", || cluster.get(Kind::Function, &world.namespace, &before).is_none());
        idle_for_three_reconciles(&server);
        let expected = [
            "create functions",
            "create packages",
            "delete functions",
            "get httptriggers",
            "get messagequeuetriggers",
            "get timetriggers",
            "patch httptriggers",
            "update configmaps",
        ];
        let (events, others): (Vec<_>, Vec<_>) = requests(&proxy).into_iter().partition(|it| it == "create events");
        assert_eq!(others, expected, "among {functions}");
        assert!(events.len() <= 2, "one for the function, and one for the commit");
    }
}
