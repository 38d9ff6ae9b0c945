//! What a plan lets a queue trigger reach, and that its messages arrive.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use planner::render::Kind;

use crate::{
    lab::Lab,
    secrets::{encrypt, onboard},
    support::wait_until,
    world::World,
};

#[test]
fn a_queue_reaches_only_the_topics_and_brokers_of_its_plan() {
    let world = World::new();
    let [key, _] = onboard(&world);
    let queue = |settings: &str| format!("queues: [{{type: rabbitmq, topic: shop-in, {settings}}}]");
    world.repo.python(
        "allowed",
        "ok",
        &queue("secret: near, metadata: {queueName: shop-in, consumer: shop-a, mode: QueueLength}"),
    );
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
        ("target", "metadata: {httpEndpoint: 'http://elsewhere/'}", "not a setting that a queue may have"),
        ("list", "metadata: {brokerList: 'elsewhere:9092'}", "the plan does not allow this broker"),
        ("climb", "metadata: {queueName: shop-x/../payroll}", "the plan does not allow the topic `shop-x/../payroll`"),
        ("group", "metadata: {consumerGroup: payroll}", "the plan does not allow the consumer group `payroll`"),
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

#[test]
#[ignore = "needs real Fission with `kafka.enabled`, its broker's address in KAFKA_BROKER, and `kcat`"]
fn messages_reach_the_serving_release_and_its_answers_and_errors_reach_their_topics() {
    let broker = std::env::var("KAFKA_BROKER").expect("KAFKA_BROKER must name the broker that Fission reads");
    let lab = Lab::on_real_fission();
    let [input, output, errors] = ["in", "out", "errors"].map(|topic| format!("{}-{topic}", lab.tenant));
    let kcat = |topic: &str, arguments: &[&str], message: &str| {
        let mut kcat = Command::new("kcat");
        kcat.args(["-q", "-b", &broker, "-t", topic]).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut kcat = kcat.spawn().expect("kcat must be installed");
        kcat.stdin.take().unwrap().write_all(message.as_bytes()).unwrap();
        String::from_utf8(kcat.wait_with_output().unwrap().stdout).unwrap()
    };
    let (send, read) =
        (|topic, message: &str| _ = kcat(topic, &["-P"], message), |topic| kcat(topic, &["-C", "-e"], ""));
    [&input, &output, &errors].into_iter().for_each(|topic| send(topic, "start"));
    lab.configure("plans: {default: {queues: [{type: kafka, topics: ['{tenant}-*']}]}}", "");
    let deploy = |release: &str| {
        let queue =
            format!("{{type: kafka, topic: {input}, responseTopic: {output}, errorTopic: {errors}, retries: 1}}");
        let code = format!(
            "text = flask.request.get_data(as_text=True)\nreturn '{release} ' + text, 500 if text == 'bad' else 200"
        );
        lab.repo.handler("a", &code, &format!("queues: [{queue}]"));
        lab.push().exits(0);
    };

    deploy("first");
    // A new consumer starts at the newest message.
    wait_until("the consumer has joined", || {
        send(&input, "hello");
        read(&output).contains("first hello")
    });
    let numbers = || (1..=40).map(|number| format!("<{number}>"));
    std::thread::scope(|scope| {
        scope.spawn(|| deploy("second"));
        for number in numbers() {
            send(&input, &number);
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    });
    wait_until("the new release answers", || {
        send(&input, "again");
        read(&output).contains("second again")
    });
    let answers = read(&output);
    assert!(numbers().all(|number| answers.contains(&number)), "a deploy lost a message:\n{answers}");
    send(&input, "bad");
    wait_until("the failure is in its topic", || read(&errors).lines().count() > 1);
}
