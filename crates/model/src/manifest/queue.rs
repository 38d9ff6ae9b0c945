//! Which topics and brokers a queue names, wherever KEDA's scalers and connectors would look for them.

use super::Queue;

const TOPIC_KEYS: [&str; 9] = [
    "topic",
    "responsetopic",
    "errortopic",
    "queuename",
    "listname",
    "subject",
    "stream",
    "streamname",
    "subscriptionname",
];
const BROKER_KEYS: [&str; 10] = [
    "bootstrapservers",
    "host",
    "hosts",
    "address",
    "addresses",
    "queueurl",
    "awsendpoint",
    "natsserver",
    "natsservermonitoringendpoint",
    "monitoringendpoint",
];

/// A topic or broker that a queue would connect to, and that the tenant's plan must therefore allow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reach {
    Topic(String),
    /// A broker's address, without its user and password.
    Broker(String),
    /// A topic or broker that is to be read from a variable, and so is not known here.
    Indirect,
}

impl Reach {
    /// What one entry of a queue's `metadata` or secret names. Connectors get both as variables, so
    /// `bootstrapServers` and `BOOTSTRAP_SERVERS` are one key.
    pub fn of(key: &str, value: &str) -> Vec<Self> {
        let key = key.to_ascii_lowercase().replace(['_', '-'], "");
        let each = value.split(',').map(str::trim);
        match key.strip_suffix("fromenv") {
            Some(key) if TOPIC_KEYS.contains(&key) || BROKER_KEYS.contains(&key) => vec![Self::Indirect],
            _ if TOPIC_KEYS.contains(&&*key) => each.map(|topic| Self::Topic(topic.into())).collect(),
            _ if BROKER_KEYS.contains(&&*key) => each.map(|address| Self::Broker(without_login(address))).collect(),
            _ => Vec::new(),
        }
    }
}

/// Removes the user and password, which could make `amqp://allowed:x@elsewhere` look like the allowed host.
fn without_login(address: &str) -> String {
    let start = address.find("://").map_or(0, |at| at + "://".len());
    let (scheme, rest) = address.split_at(start);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    format!("{scheme}{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

impl Queue {
    /// Every topic and broker that the queue names, each with the dotted path of the key that names it.
    pub fn reaches(&self) -> Vec<(String, Reach)> {
        let own = [
            ("topic", Some(&self.topic)),
            ("responseTopic", self.response_topic.as_ref()),
            ("errorTopic", self.error_topic.as_ref()),
        ];
        let own = own.into_iter().filter_map(|(key, topic)| Some(("", key, topic?)));
        let metadata = self.metadata.iter().flatten().map(|(key, value)| ("metadata.", key.as_str(), value));
        let placed = |(within, key, value): (&'static str, &str, &String)| {
            let path = format!("{within}{key}");
            Reach::of(key, value).into_iter().map(move |reach| (path.clone(), reach))
        };
        own.chain(metadata).flat_map(placed).collect()
    }
}
