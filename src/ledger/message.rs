//! Commit messages. No one's text can start a line of one, so a search for `^Trailer:` finds only the real thing.

use git2::{Commit, Signature, Time};
use jiff::Timestamp;

use super::account::Account;
use model::{
    digest::Digest,
    names::{ClusterName, TargetId},
    text::{count, one_line},
};
use planner::{Happening, render::labels::MANAGER};

/// `accounts` are alike but for their functions, and start with `first`.
pub(super) fn write(first: &Account<'_>, accounts: &[Account<'_>], cluster: Option<&ClusterName>) -> String {
    let Account { event, credit, .. } = first;
    let target_id = (event.target_id != TargetId::PRODUCTION).then(|| event.target_id.to_string());
    let (function, what) = match accounts {
        [only] => (event.function.as_ref().map(ToString::to_string), only.note.what.clone()),
        many => (None, count(many.len(), "function")),
    };
    let subject: Vec<_> = [Some(event.tenant.to_string()), target_id.clone(), function].into_iter().flatten().collect();
    let subject = one_line(&format!("{} {}: {what}", first.change, subject.join("/")), 200);
    let body: String = match accounts {
        [only] => only.note.details.iter().map(|detail| format!("- {detail}\n")).collect(),
        many => many.iter().map(|account| format!("- {}: {}\n", account.path, account.note.what)).collect(),
    };
    let manager = if let Happening::Repaired(change) = &event.what { change.manager.clone() } else { None };
    let shared = [
        ("Change", Some(first.change.to_owned())),
        ("Time", Some(event.at.to_string())),
        ("Found-Late", event.origin.late.map(|_| "yes".to_owned())),
        ("Tenant", Some(event.tenant.to_string())),
        ("Cluster", cluster.map(ToString::to_string)),
        (if event.target_id.stage().is_some() { "Stage" } else { "Preview" }, target_id),
        ("Source-Commit", event.commit.as_ref().map(ToString::to_string)),
        ("Source-Author", credit.author.clone()),
        ("Pusher", credit.pusher.clone()),
        ("Signer", credit.signer.clone()),
        ("Actor", credit.actor.clone()),
        ("Reason", credit.reason.clone()),
        ("Field-Manager", manager),
        ("Platform-Revision", event.origin.platform.clone()),
    ];
    let functions = accounts.iter().map(|it| ("Function", it.event.function.as_ref().map(ToString::to_string)));
    let events = accounts.iter().map(|it| ("Event", Some(it.event.id.to_string())));
    let trailers = shared.into_iter().chain(functions).chain(events);
    let trailers: String =
        trailers.filter_map(|(key, value)| Some(format!("{key}: {}\n", one_line(&value?, 1000)))).collect();
    format!("{subject}\n\n{body}{}{trailers}", if body.is_empty() { "" } else { "\n" })
}

/// The author is whoever brought the change about, so that `git blame` names them. Both bear the event's time.
pub(super) fn signatures(account: &Account<'_>) -> Result<(Signature<'static>, Signature<'static>), git2::Error> {
    let time = Time::new(account.event.at.as_second(), 0);
    let committer = Signature::new(MANAGER, MANAGER, &time)?;
    let who = account.credit.who().unwrap_or_default();
    let name = one_line(who.split(['<', '>']).next().unwrap_or_default(), 100);
    // Git takes no name that is only punctuation.
    Ok((Signature::new(&name, MANAGER, &time).unwrap_or_else(|_| committer.clone()), committer))
}

pub(super) fn trailers<'a>(commit: &'a Commit<'_>, key: &'a str) -> impl Iterator<Item = &'a str> {
    let message = str::from_utf8(commit.message_bytes()).unwrap_or_default();
    message.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(": "))
}

pub(super) fn events<'a>(commit: &'a Commit<'_>) -> impl Iterator<Item = Digest> + 'a {
    trailers(commit, "Event").filter_map(|id| id.parse().ok())
}

/// The event's exact time. The commit's own date has only whole seconds.
pub(super) fn time(commit: &Commit<'_>) -> Option<Timestamp> {
    trailers(commit, "Time").next()?.parse().ok()
}
