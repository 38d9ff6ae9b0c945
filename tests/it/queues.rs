//! What a plan lets a queue trigger reach.

use planner::render::Kind;

use crate::{
    secrets::{encrypt, onboard},
    world::World,
};

#[test]
fn a_queue_reaches_only_the_topics_and_brokers_of_its_plan() {
    let world = World::new();
    let [key, _] = onboard(&world);
    let queue = |settings: &str| format!("queues: [{{type: rabbitmq, topic: shop-in, {settings}}}]");
    world.repo.python("allowed", "ok", &queue("secret: near, metadata: {queueName: shop-in}"));
    world.repo.write("secrets/near.yaml", encrypt(&key, "host: amqp://shop:pass@rabbit.mq:5672/"));
    world.push().exits(1).says("the plan does not allow this kind of queue");

    world.configure(
        "plans: {default: {queues: [{type: rabbitmq, topics: ['shop-*'], brokers: ['amqp://rabbit.mq:*']}]}}",
        "",
    );
    world.repo.write("secrets/far.yaml", encrypt(&key, "host: amqp://elsewhere:5672/"));
    let refused = [
        ("topic", "metadata: {QUEUE_NAME: payroll}", "the plan does not allow the topic `payroll`"),
        ("login", "metadata: {host: 'amqp://rabbit.mq:x@elsewhere/'}", "the plan does not allow this broker"),
        ("variable", "metadata: {hostFromEnv: HOST}", "cannot come from a variable"),
        ("hidden", "secret: far, metadata: {}", "the plan does not allow the `host` in the secret `far`"),
    ];
    refused.iter().for_each(|(name, settings, _)| _ = world.repo.python(name, "ok", &queue(settings)));
    refused.iter().fold(world.push().exits(1), |run, (.., reason)| run.says(reason));
    assert_eq!(
        (world.list(Kind::MessageQueueTrigger).len(), world.of("allowed", Kind::MessageQueueTrigger).len()),
        (1, 1)
    );
}

#[test]
fn a_tenant_cannot_listen_to_the_topics_of_one_whose_name_starts_with_its_own() {
    let world = World::new();
    let (tenant, repo) = (&world.tenant, world.repo.url());
    world.write_platform(&format!(
        "plans: {{default: {{queues: [{{type: kafka, topics: ['{{tenant}}-*']}}]}}}}\n\
         tenants: {{{tenant}: {{repo: {repo}, path: short}}, {tenant}-corp: {{repo: {repo}, path: long}}}}"
    ));
    let listen = |folder: &str, topic: &str| {
        world.repo.python(folder, "ok", &format!("queues: [{{type: kafka, topic: {tenant}-{topic}}}]"));
    };
    listen("short/own", "corporate-news");
    listen("short/theirs", "corp-orders");
    listen("long/own", "corp-orders");
    world.push().exits(1).says(&format!("the plan does not allow the topic `{tenant}-corp-orders`"));
    let topics = |namespace: &str| -> Vec<_> {
        let triggers = world.cluster.list(Kind::MessageQueueTrigger, namespace);
        triggers.iter().map(|trigger| trigger["spec"]["topic"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(topics(&world.namespace), [format!("{tenant}-corporate-news")]);
    assert_eq!(topics(&format!("{}-corp", world.namespace)), [format!("{tenant}-corp-orders")]);
}
