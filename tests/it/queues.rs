//! What a plan lets a queue trigger reach.

use fission_gitops::render::Kind;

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
