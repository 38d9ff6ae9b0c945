//! Which topics, brokers and groups a queue names, wherever KEDA's scalers and connectors would look for them.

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
const BROKER_KEYS: [&str; 14] = [
    "bootstrapservers",
    "brokerlist",
    "host",
    "hosts",
    "vhostname",
    "address",
    "addresses",
    "queueurl",
    "awssqsurl",
    "awsendpoint",
    "projectid",
    "natsserver",
    "natsservermonitoringendpoint",
    "monitoringendpoint",
];
const GROUP_KEYS: [&str; 4] = ["consumergroup", "queuegroup", "durablename", "consumer"];
/// Thresholds, tuning and logins. None of them changes what is read, or which function is called.
const HARMLESS_KEYS: &str = "account ackwait activationlagthreshold activationlistlength activationqueuelength \
    activationshardcount activationvalue allowidleconsumers awsaccesskeyid awsregion awssecretaccesskey \
    awssessiontoken ca cert clusterid concurrent count credentials databaseindex enabletls excludepersistentlag \
    excludeunacknowledged googleapplicationcredentials includeunacked key keypassword lagthreshold \
    limittopartitionswithlag listlength mode offsetresetpolicy partitionlimitation password protocol queuelength sasl \
    scaleondelayed scaleoninflight scaletozerooninvalidoffset shardcount subscriptionsize timeout tls unsafessl \
    usehttps username value version";

/// What a queue's setting would connect to, which the tenant's plan must therefore allow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reach {
    Topic(String),
    /// A broker's address without its user and password, or a cloud project.
    Broker(String),
    /// A consumer group. Whoever joins one takes a share of its messages.
    Group(String),
    /// A topic, broker or group that is to be read from a variable, and so is not known here.
    Indirect,
    /// Each key becomes a variable of the connector and overrides Fission's own, so an unknown one could do anything.
    Unknown,
}

impl Reach {
    /// What one entry of a queue's `metadata` or secret names. Connectors get both as variables, so
    /// `bootstrapServers` and `BOOTSTRAP_SERVERS` are one key.
    pub fn of(key: &str, value: &str) -> Vec<Self> {
        let key = key.to_ascii_lowercase().replace(['_', '-'], "");
        let direct = key.strip_suffix("fromenv").unwrap_or(&key);
        let reach: fn(&str) -> Self = match direct {
            _ if HARMLESS_KEYS.split(' ').any(|harmless| harmless == direct) => return Vec::new(),
            _ if TOPIC_KEYS.contains(&direct) => |topic| Self::Topic(topic.into()),
            _ if BROKER_KEYS.contains(&direct) => |address| Self::Broker(without_login(address)),
            _ if GROUP_KEYS.contains(&direct) => |group| Self::Group(group.into()),
            _ => return vec![Self::Unknown],
        };
        if direct == key { value.split(',').map(str::trim).map(reach).collect() } else { vec![Self::Indirect] }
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
    /// Everything that the queue names, each with the dotted path of the key that names it.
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
