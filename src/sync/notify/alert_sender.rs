//! Posts the alerts that wait for each channel, all in one message.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use secrecy::ExposeSecret;
use tokio::{sync::Notify, time::Instant};
use url::Url;

use super::messages::Message;
use crate::{
    forge,
    store::{Alert, Store},
    sync::{
        latest::Latest,
        leadership::Leadership,
        problems::{ProblemKind, Problems},
    },
};
use model::{
    names::ChannelName,
    platform::{Channel, Platform},
    text::causes,
};

/// Alerts come in bursts, so the first waits this long for the others.
const GATHER: Duration = Duration::from_secs(2);
/// The least time between two messages to one channel.
const PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const ALERTS_AT_ONCE: u32 = 1000;

pub(in crate::sync) struct AlertSender {
    pub store: Store,
    pub leadership: Leadership,
    pub platform: Latest<Platform>,
    pub problems: Arc<Problems>,
    pub has_alerts: Arc<Notify>,
}

/// When a channel may get its next message.
struct Pace {
    not_before: Instant,
    pause: Duration,
    /// Why the last message did not arrive.
    error: Option<String>,
}

impl AlertSender {
    pub async fn run(self) {
        let mut paces = HashMap::<ChannelName, Pace>::new();
        loop {
            tokio::time::sleep(GATHER).await;
            let platform = self.platform.get();
            paces.retain(|name, _| platform.notifications.contains_key(name));
            let waiting = match self.leadership.leads() && !platform.notifications.is_empty() {
                true => self.store.channels_with_alerts().await.unwrap_or_default(),
                false => Vec::new(),
            };
            let waiting: Vec<_> =
                waiting.iter().filter_map(|name| platform.notifications.get_key_value(name)).collect();
            let due =
                waiting.iter().filter(|(name, _)| paces.get(name).is_none_or(|it| it.not_before <= Instant::now()));
            let sent = due.map(async |(name, channel)| (*name, self.send(name, channel).await));
            for (name, outcome) in futures::future::join_all(sent).await {
                let failed_before = paces.get(name).filter(|pace| pace.error.is_some() && outcome.is_err());
                let pause = failed_before.map_or(PAUSE, |pace| (2 * pace.pause).min(LONGEST_PAUSE));
                paces.insert(name.clone(), Pace { not_before: Instant::now() + pause, pause, error: outcome.err() });
            }
            let errors = paces.iter().filter_map(|(name, pace)| Some(format!("{name}: {}", pace.error.as_ref()?)));
            self.problems.set(ProblemKind::Notifications, errors.min());
            if waiting.is_empty() {
                // Alerts that an earlier leader has left are found by looking now and then.
                drop(tokio::time::timeout(platform.poll.duration(), self.has_alerts.notified()).await);
            }
        }
    }

    async fn send(&self, name: &ChannelName, channel: &Channel) -> Result<(), String> {
        let alerts = self.store.waiting_alerts(name, ALERTS_AT_ONCE).await.map_err(|error| causes(&error))?;
        post(channel, &alerts).await?;
        self.store.mark_alerts_sent(name, &alerts).await.map_err(|error| causes(&error))
    }
}

/// No error names the address, which is a secret.
async fn post(channel: &Channel, alerts: &[Alert]) -> Result<(), String> {
    let read = async |path| forge::read_secret(path).await.map_err(|error| causes(&error));
    let url = Url::parse(read(&channel.url_file).await?.expose_secret());
    let url = url.map_err(|error| format!("{} has no address: {error}", channel.url_file.display()))?;
    let message = Message::of(channel.kind, alerts);
    let mut request = forge::http_client().map_err(|error| causes(&error))?.post(url);
    if let Some(file) = &channel.secret_file {
        for (name, value) in message.signature(read(file).await?.expose_secret(), Timestamp::now())? {
            request = request.header(name, value);
        }
    }
    let request = request.header(reqwest::header::CONTENT_TYPE, message.content_type).body(message.body);
    match request.send().await.map_err(|error| causes(&error.without_url()))?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("it answered {status}")),
    }
}
