//! Checks the platform file's notification channels, and the lists that name them.

use super::{ChannelKind, PlatformSpec};
use crate::{
    names::ChannelName,
    text::suggest,
    yaml::{Diagnostic, Document},
};

pub(super) fn problems(spec: &PlatformSpec, document: &Document) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for (name, channel) in &spec.notifications {
        let (message, hint) = match (channel.kind, &channel.secret_file) {
            (ChannelKind::Webhook, None) => ("a webhook needs a key to sign with", "add `secretFile:`"),
            (ChannelKind::Webhook, Some(_)) | (_, None) => continue,
            (_, Some(_)) => ("only the kind `webhook` is signed", "remove `secretFile`"),
        };
        problems.push(document.error(&format!("notifications.{name}"), message).hint(hint));
    }
    let of_tenants = spec.tenants.iter().map(|(name, tenant)| (format!("tenants.{name}.notify"), &tenant.notify));
    for (key, names) in of_tenants.chain([("notify".to_owned(), &spec.notify)]) {
        for name in names.iter().filter(|name| !spec.notifications.contains_key(name)) {
            let hint = suggest(name.as_str(), spec.notifications.keys().map(ChannelName::as_str));
            problems.push(document.error(&key, format!("unknown channel `{name}`")).hint(hint));
        }
    }
    problems
}
