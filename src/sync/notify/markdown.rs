//! The text of a pull request's comment. Whatever came from the repo or from a log goes through [`quote`].

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use super::merging::{Foreseen, Merging};
use crate::{
    forge::{
        MAX_COMMENT_BYTES, approval_command,
        quote::{self, block, span},
    },
    sync::{
        FunctionView, Report,
        pull::{Approval, Pull},
    },
    usage::RECENT_DAYS,
};
use model::{names::FunctionName, platform::Tenant, release::Revision, text::count};
use planner::Cause;

pub const ENDED: &str = "This pull request no longer has a preview.\n";
const LOG_BYTES: usize = 2000;
const MAX_ROUTES: usize = 5;
/// What each of the five lists may take up.
const LIST_BYTES: usize = MAX_COMMENT_BYTES / 6;

fn heading(tenant: &Tenant, state: &str) -> String {
    format!("### Preview for {}: {state}\n\n", span(tenant.name.as_str()))
}

pub fn expired(tenant: &Tenant) -> String {
    let ttl = tenant.plan.previews.ttl;
    heading(tenant, "expired") + &format!("There has been no push for {ttl}. The next one brings the preview back.\n")
}

pub fn no_room(tenant: &Tenant) -> String {
    let places = count(tenant.plan.previews.max.into(), "preview");
    heading(tenant, "waiting for a place")
        + &format!("The plan allows {places} at a time. A place comes free when another one closes or expires.\n")
}

pub fn needs_approval(tenant: &Tenant, pull: &Pull) -> String {
    if let Approval::Impossible = pull.approval {
        return heading(tenant, "not available")
            + "This code comes from outside the repository. This Fission cannot keep secrets from it, and \
               `fission-gitops doctor` tells an admin why.\n";
    }
    let mut text = heading(tenant, "needs approval");
    text += "This code comes from outside the repository. To run it, without secrets, someone with write access \
             reads it and then posts this comment. Each push needs a new approval, and an edited comment approves nothing.\n\n";
    text += &block(&approval_command(&pull.request.head), LOG_BYTES);
    if let Approval::Unverifiable(cause) = &pull.approval {
        text += &format!("\nApprovals cannot be checked; if this lasts, an admin must fix it: {}\n", span(cause));
    }
    text
}

pub struct Preview<'a> {
    pub tenant: &'a Tenant,
    pub pull: &'a Pull,
    pub report: &'a Report,
    pub router: Option<&'a Url>,
    pub details: Option<Url>,
    pub logs: BTreeMap<FunctionName, String>,
    pub merging: &'a Foreseen,
    /// Production's recent calls, if they are being counted.
    pub calls: Option<BTreeMap<FunctionName, u64>>,
}

impl Preview<'_> {
    pub fn render(&self) -> String {
        let Self { tenant, pull, report, .. } = self;
        let commit = span(pull.request.head.short());
        let ttl = tenant.plan.previews.ttl;
        if let Some(error) = report.source_state.error.as_ref().filter(|_| report.source_state.is_refused()) {
            return heading(tenant, "failed")
                + &format!("Commit {commit} cannot be used: {}\n", span(&error.to_string()));
        }
        let mut text = heading(tenant, &report.tally());
        text += &format!("Commit {commit}. Removed when this pull request closes, or after {ttl} without a push.\n");
        if let Some(details) = &self.details {
            text += &format!("[Details and full logs](<{details}>).\n");
        }
        if let Approval::By(login) = &pull.approval {
            text += &format!("Approved by {}. Outside code runs without secrets.\n", span(login));
        }
        text += "\n| Function | State | URL |\n|---|---|---|\n";
        text += &list(self.rows());
        text += &list(self.errors());
        let warnings = report.problems().into_iter().filter(|problem| !problem.is_error());
        text += &list(warnings.map(|it| format!("\n**Warning:** {}\n", explain(&it.into()))).collect());
        text += &format!("\n#### Merging into {}\n\n", pull.base.title());
        match self.merging {
            Ok(merging) => text + &self.merge_effects(merging),
            Err(cause) => text + &format!("Its effect cannot be worked out: {}\n", span(cause)),
        }
    }

    fn rows(&self) -> Vec<String> {
        let rows = self.report.states.iter().map(|(name, status)| {
            let view = FunctionView::of(name, status, &self.report.target, self.router);
            let urls: Vec<_> = view
                .urls
                .iter()
                .take(MAX_ROUTES)
                .map(|url| if url.starts_with('$') { span(url) } else { quote::link(url) })
                .collect();
            let is_stale = view.state.is_trouble() && !urls.is_empty();
            let note = if is_stale { " (an earlier commit answers)" } else { "" };
            format!("| {} | {}{note} | {} |\n", span(name.as_str()), view.state, urls.join(" "))
        });
        rows.collect()
    }

    fn errors(&self) -> Vec<String> {
        let report = self.report;
        let blocked = report.commit_blocker().into_iter().map(|cause| (cause.clone(), None));
        let of_functions =
            report.states.iter().filter_map(|(name, it)| Some((it.cause.as_deref()?.clone(), self.logs.get(name))));
        let in_files = report.problems().into_iter().filter(|it| it.is_error()).map(|it| (Cause::from(it), None));
        let mut listed = BTreeSet::new();
        let errors = blocked.chain(of_functions).chain(in_files).filter(|(cause, _)| listed.insert(cause.to_string()));
        let describe = |(cause, log): (Cause, Option<&String>)| {
            let log = log.filter(|log| !log.is_empty()).map(|log| block(log, LOG_BYTES));
            format!("\n**Error:** {}\n\n{}", explain(&cause), log.unwrap_or_default())
        };
        errors.map(describe).collect()
    }

    /// A large number is rounded down, so that a busy function does not have the comment edited at every poll.
    fn called(&self, function: &FunctionName) -> String {
        let Some(calls) = &self.calls else { return " (calls are not being counted)".to_owned() };
        let calls = calls.get(function).copied().unwrap_or(0);
        let step = 10_u64.pow(calls.checked_ilog10().unwrap_or(0).saturating_sub(1));
        let calls = count((calls / step * step) as usize, "call");
        format!(" (**{}{calls}** counted in the last {RECENT_DAYS} days)", if step > 1 { "at least " } else { "" })
    }

    fn merge_effects(&self, merging: &Merging) -> String {
        let target = self.tenant.target(self.pull.base);
        let plan = &target.plan;
        let share = &merging.share;
        let routes = |version: Option<&Revision>| -> BTreeSet<String> {
            let Some(triggers) = version.map(|version| &version.triggers) else { return BTreeSet::new() };
            let prefix = &target.shown_prefix(triggers);
            triggers
                .routes
                .iter()
                .flat_map(|it| it.methods.iter().map(move |method| format!("{method} {}", prefix.join(&it.path))))
                .collect()
        };
        let changes = merging.changes.iter().map(|(name, [before, after])| {
            let verb = match (before, after) {
                (None, _) => "Adds",
                (_, None) => "Removes",
                _ => "Changes",
            };
            let called = if after.is_none() && target.id.is_production() { self.called(name) } else { String::new() };
            let before = routes(before.as_deref());
            let after = routes(after.as_deref());
            let gained = after.difference(&before).map(|route| format!(", +{}", span(route)));
            let lost = before.difference(&after).map(|route| format!(", −{}", span(route)));
            let routes = shortened(gained.collect()) + &shortened(lost.collect());
            format!("- {verb} {}{routes}{called}\n", span(name.as_str()))
        });
        let mut text =
            if merging.changes.is_empty() { "- Changes no function\n".to_owned() } else { list(changes.collect()) };
        text += &list(merging.troubles.iter().map(|cause| format!("- **Stops at** {}\n", explain(cause))).collect());
        text + &format!(
            "\n{} would use {} of {} functions and {} of {} environments, and reserve {} of {} CPU and {} of {} memory.\n",
            if target.id.is_production() { "Production" } else { "The stage" },
            share.functions,
            plan.functions,
            share.environments,
            plan.environments,
            share.cpu,
            plan.cpu,
            share.memory,
            plan.memory,
        )
    }
}

fn explain(cause: &Cause) -> String {
    let hint = if cause.hint.is_empty() { String::new() } else { format!(" Hint: {}", span(&cause.hint)) };
    span(&cause.to_string()) + &hint
}

fn shortened(routes: Vec<String>) -> String {
    let (shown, rest) = routes.split_at(routes.len().min(MAX_ROUTES));
    shown.concat() + &if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) }
}

/// As many whole items as fit, since cutting one could leave its quotation open.
fn list(items: Vec<String>) -> String {
    let mut text = String::new();
    for (index, item) in items.iter().enumerate() {
        if text.len() + item.len() > LIST_BYTES {
            return text + &format!("\n{} more left out.\n\n", items.len() - index);
        }
        text += item;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_cut_between_items_and_says_so() {
        let item = block(&"log line\n".repeat(1000), LOG_BYTES);
        let text = list(vec![item.clone(); 100]);
        let shown = text.matches(&item).count();
        assert!(shown > 0 && shown * item.len() <= LIST_BYTES);
        assert_eq!(text, format!("{}\n{} more left out.\n\n", item.repeat(shown), 100 - shown));
    }
}
