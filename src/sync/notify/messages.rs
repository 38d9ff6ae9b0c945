//! The body that each kind of channel takes. Alerts quote tenants, so none of their text may format, link or mention.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use ring::hmac;
use serde_json::{Value, json};

use crate::store::Alert;
use model::{
    digest::Digest,
    platform::ChannelKind,
    text::{count, one_line},
};

/// A chat message shows this many alerts, the worst first, and counts the others.
const SHOWN: usize = 10;
/// Discord takes 2,000 characters in all, and counts some as two.
const DISCORD_UNITS: usize = 1900;
/// Standard Webhooks marks a key that is written in base64 with this.
const ENCODED_KEY: &str = "whsec_";

pub(super) struct Message {
    /// The same when the same alerts are sent again.
    id: Digest,
    pub content_type: &'static str,
    pub body: String,
}

fn line(alert: &Alert) -> String {
    match (&alert.tenant, &alert.function) {
        (Some(tenant), Some(function)) => format!("{tenant}/{function}: {}", alert.text),
        (Some(tenant), None) => format!("{tenant}: {}", alert.text),
        (None, _) => alert.text.clone(),
    }
}

/// The alerts that a chat shows, in the order in which they happened, and a line for the rest.
fn shown(alerts: &[Alert], most: usize) -> (Vec<&Alert>, Option<String>) {
    let mut shown: Vec<_> = alerts.iter().collect();
    shown.sort_by_key(|alert| alert.kind);
    let rest = shown.split_off(most.min(shown.len())).len();
    shown.sort_by_key(|alert| alert.at);
    (shown, (rest > 0).then(|| format!("and {}; `fission-gitops status` has them all", count(rest, "more alert"))))
}

fn slack(alerts: &[Alert]) -> Value {
    let (shown, rest) = shown(alerts, SHOWN);
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let section = |text: &str| json!({ "type": "section", "text": { "type": "plain_text", "text": escaped(text), "emoji": false } });
    let mut blocks = Vec::new();
    for alert in shown {
        blocks.push(section(&line(alert)));
        blocks.extend(alert.link.iter().map(|link| {
            let link = json!({ "type": "mrkdwn", "text": format!("<{}|Open>", escaped(link.as_str())) });
            json!({ "type": "context", "elements": [link] })
        }));
    }
    blocks.extend(rest.as_deref().map(section));
    // This text is for the pop-up, and is parsed as markup, so it quotes no one.
    json!({ "text": format!("fission-gitops: {}", count(alerts.len(), "alert")), "blocks": blocks })
}

fn teams(alerts: &[Alert]) -> Value {
    let (shown, rest) = shown(alerts, SHOWN);
    // Unlike a TextBlock, a TextRun is not read as Markdown. A mention would need an entity beside the card.
    let run = |text: &str| json!({ "type": "TextRun", "text": text });
    let paragraph = |inlines: Vec<Value>| json!({ "type": "RichTextBlock", "inlines": inlines });
    let paragraphs = shown.into_iter().map(|alert| {
        let open = alert.link.iter().map(|url| {
            json!({ "type": "TextRun", "text": " Open", "selectAction": { "type": "Action.OpenUrl", "url": url } })
        });
        paragraph([run(&line(alert))].into_iter().chain(open).collect())
    });
    let body: Vec<_> = paragraphs.chain(rest.map(|rest| paragraph(vec![run(&rest)]))).collect();
    let card = json!({ "type": "AdaptiveCard", "version": "1.2", "body": body });
    let attachment =
        json!({ "contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card });
    json!({ "type": "message", "attachments": [attachment] })
}

fn discord(alerts: &[Alert]) -> Value {
    let content = |most| {
        let (shown, rest) = shown(alerts, most);
        let quoted = shown.into_iter().map(|alert| {
            let link = alert.link.as_ref().map(|link| format!(" <{link}>")).unwrap_or_default();
            format!("`{}`{link}", one_line(&line(alert), 600).replace('`', "'"))
        });
        quoted.chain(rest).collect::<Vec<_>>().join("\n")
    };
    let fitting = (0..=SHOWN).rev().map(content).find(|text| text.encode_utf16().count() <= DISCORD_UNITS);
    json!({ "content": fitting, "allowed_mentions": { "parse": [] } })
}

fn cloud_event(id: Digest, alerts: &[Alert]) -> Value {
    json!({
        "specversion": "1.0",
        "id": id,
        "source": env!("CARGO_PKG_NAME"),
        "type": "io.fission-gitops.alerts.v1",
        "time": alerts.iter().map(|alert| alert.at).max(),
        "datacontenttype": "application/json",
        "data": { "alerts": alerts },
    })
}

impl Message {
    pub fn of(kind: ChannelKind, alerts: &[Alert]) -> Self {
        let id = Digest::of(&alerts.iter().map(|alert| alert.id).collect::<Vec<_>>());
        let (content_type, body) = match kind {
            ChannelKind::Slack => ("application/json", slack(alerts)),
            ChannelKind::Teams => ("application/json", teams(alerts)),
            ChannelKind::Discord => ("application/json", discord(alerts)),
            ChannelKind::Webhook => ("application/cloudevents+json", cloud_event(id, alerts)),
        };
        Self { id, content_type, body: body.to_string() }
    }

    /// The headers of Standard Webhooks.
    pub fn signature(&self, secret: &str, now: Timestamp) -> Result<[(&'static str, String); 3], String> {
        let key = match secret.strip_prefix(ENCODED_KEY) {
            Some(encoded) => {
                BASE64_STANDARD.decode(encoded).map_err(|_| format!("the key after {ENCODED_KEY} is not base64"))?
            }
            None => secret.into(),
        };
        let (id, sent) = (self.id.to_string(), now.as_second().to_string());
        let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), format!("{id}.{sent}.{}", self.body).as_bytes());
        let signature = format!("v1,{}", BASE64_STANDARD.encode(mac));
        Ok([("webhook-id", id), ("webhook-timestamp", sent), ("webhook-signature", signature)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::AlertKind;

    fn body(kind: ChannelKind, number: usize, text: &str) -> Value {
        let alert = |index: usize| Alert {
            id: Digest::of(&index),
            kind: AlertKind::CommitFailed,
            at: Timestamp::UNIX_EPOCH,
            tenant: Some("acme".parse().unwrap()),
            function: Some("hello".parse().unwrap()),
            text: text.to_owned(),
            link: Some("https://gitops.example.com/tenants/acme".parse().unwrap()),
        };
        serde_json::from_str(&Message::of(kind, &(0..number).map(alert).collect::<Vec<_>>()).body).unwrap()
    }

    #[test]
    fn a_tenants_text_mentions_no_one_and_links_nowhere() {
        let text = "<!channel> @everyone ` [x](https://example.org)";
        let slack = body(ChannelKind::Slack, 1, text);
        assert!(!slack.to_string().contains("<!") && slack["blocks"][0]["text"]["type"] == "plain_text");
        let discord = body(ChannelKind::Discord, 1, text);
        assert_eq!(discord["allowed_mentions"], json!({ "parse": [] }));
        assert_eq!(
            discord["content"].as_str().unwrap().split('`').nth(2),
            Some(" <https://gitops.example.com/tenants/acme>")
        );
        let run = body(ChannelKind::Teams, 1, text)["attachments"][0]["content"]["body"][0]["inlines"][0].take();
        assert_eq!(run, json!({ "type": "TextRun", "text": format!("acme/hello: {text}") }));
    }

    #[test]
    fn a_storm_fits_each_services_limits_and_only_the_webhook_lists_it_all() {
        for text in ["&".repeat(400), "😀".repeat(400)] {
            let slack = body(ChannelKind::Slack, 1000, &text);
            let blocks = slack["blocks"].as_array().unwrap();
            assert!(blocks.len() <= 50 && blocks[0]["text"]["text"].as_str().unwrap().chars().count() <= 3000);
            assert!(slack.to_string().contains("and 990 more alerts"));
            assert!(body(ChannelKind::Teams, 1000, &text).to_string().len() < 21_000);
            let discord = body(ChannelKind::Discord, 1000, &text);
            assert!((400..=2000).contains(&discord["content"].as_str().unwrap().encode_utf16().count()));
            assert_eq!(body(ChannelKind::Webhook, 1000, &text)["data"]["alerts"].as_array().unwrap().len(), 1000);
        }
    }
}
