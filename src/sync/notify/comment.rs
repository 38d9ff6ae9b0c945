//! Gathers what each pull request's comment tells of, and queues the comment when that changes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    cancelled, context, link,
    markdown::{self, Preview},
    merging::Forecaster,
};
use crate::{
    store::{self, EventFilter, Notice},
    sync::{Engine, Report, TenantState, pulls::Pull},
    usage::{Grouping, RECENT_DAYS},
};
use model::{
    names::{FunctionName, TargetId},
    platform::Tenant,
    text::causes,
    values::Day,
};
use planner::{Happening, State, previews::Verdict};

/// Changes that come within this long of each other become one edit.
const GATHER: Duration = Duration::from_millis(500);
const MAX_LOGS: usize = 5;
/// How far back a failure's log is looked for, among the events of every target's function of that name.
const RECENT_EVENTS: u32 = 100;

/// What is kept between two looks at a pull request.
#[derive(Default)]
struct Memory {
    queued: Option<Notice>,
    forecaster: Forecaster,
}

impl Engine {
    pub(super) async fn keep_comments(&self, state: &Arc<TenantState>) {
        let mut memories = HashMap::new();
        loop {
            state.notifier.comments.notified().await;
            tokio::time::sleep(GATHER).await;
            if !self.leads() {
                memories.clear();
            } else if let Err(error) = Box::pin(self.queue_comments(state, &mut memories)).await {
                tracing::warn!(tenant = %state.name, error = causes(&error), "cannot queue comments until the next pass");
            }
        }
    }

    async fn queue_comments(
        &self,
        state: &Arc<TenantState>,
        memories: &mut HashMap<u32, Memory>,
    ) -> Result<(), store::Error> {
        let (platform, open) = (self.platform(), state.pulls.open.lock().clone());
        let Some((tenant, open)) = platform.tenants.get(&state.name).zip(open) else { return Ok(()) };
        let Some((_, forge)) = platform.forge_of(&tenant.repo) else { return Ok(()) };
        memories.retain(|number, _| open.contains_key(number));
        self.close_notices(state, |target_id, notice| last_word(notice, open.get(&target_id.pull_request()?))).await?;

        let has_previews = open.values().any(|pull| pull.verdict == Verdict::Deploy);
        let calls = if has_previews { self.recent_calls(tenant).await? } else { None };
        for (&number, pull) in open.iter() {
            let (target_id, memory) = (TargetId::preview(number), memories.entry(number).or_default());
            let text = match pull.verdict {
                Verdict::Deploy => self.describe_preview(state, tenant, pull, &calls, &mut memory.forecaster).await?,
                Verdict::Expired => Some(markdown::expired(tenant)),
                Verdict::NeedsApproval => Some(markdown::needs_approval(tenant, pull)),
                Verdict::NoRoom => Some(markdown::no_room(tenant)),
            };
            let name = context(forge, &tenant.name, target_id);
            let notice = text.map(|text| Notice::Comment { number, name, text, is_last: false });
            if let Some(notice) = notice.filter(|notice| memory.queued.as_ref() != Some(notice)) {
                self.queue(state, target_id, &notice).await?;
                memory.queued = Some(notice);
            }
        }
        Ok(())
    }

    /// `None` until a pass has looked at the pull request's head.
    async fn describe_preview(
        &self,
        state: &Arc<TenantState>,
        tenant: &Arc<Tenant>,
        pull: &Pull,
        calls: &Option<BTreeMap<FunctionName, u64>>,
        forecaster: &mut Forecaster,
    ) -> Result<Option<String>, store::Error> {
        let Some(report) = self.report(&tenant.name, TargetId::preview(pull.request.number)) else { return Ok(None) };
        let is_current = report.commit().is_some_and(|commit| commit.id == pull.request.head);
        if !is_current && !report.source_state.is_refused() {
            return Ok(None);
        }
        let logs = self.failure_logs(&report).await?;
        let merging = forecaster.forecast(self, state, tenant, &pull.request).await;
        let (platform, calls) = (self.platform(), calls.clone());
        let (router, details) = (platform.router_url.as_ref(), link(&platform, &tenant.name, &pull.request.head));
        Ok(Some(Preview { tenant, pull, report: &report, router, details, logs, merging: &merging, calls }.render()))
    }

    /// By function, in production. `None` while calls are not being counted.
    async fn recent_calls(&self, tenant: &Tenant) -> Result<Option<BTreeMap<FunctionName, u64>>, store::Error> {
        if self.activity().read_at.complete().is_none() {
            return Ok(None);
        }
        let days = Day::of(Timestamp::now()).ending(RECENT_DAYS);
        let horizon = self.history.store.horizon(&tenant.name).await?;
        let days = Day::after(horizon).max(*days.start())..=*days.end();
        let rows = self.history.store.usage(Some(&tenant.name), None, days, Grouping::Function, u32::MAX).await?;
        let rows = rows.into_iter().filter(|row| row.target_id == Some(TargetId::PRODUCTION));
        Ok(Some(rows.filter_map(|row| Some((row.function?, row.count.calls))).collect()))
    }

    async fn failure_logs(&self, report: &Report) -> Result<BTreeMap<FunctionName, String>, store::Error> {
        let (store, target, mut logs) = (&self.history.store, &report.target, BTreeMap::new());
        let failed = report.states.iter().filter(|(_, status)| status.state == State::Failed);
        for (name, status) in failed.take(MAX_LOGS) {
            let events = store.events(&target.tenant, EventFilter::Function(name), None, RECENT_EVENTS).await?;
            let failure = events.iter().map(|stored| &stored.event).find(|event| {
                let has_cause =
                    matches!(&event.what, Happening::Failed { cause, .. } if Some(cause) == status.cause.as_deref());
                event.target_id == target.id && has_cause
            });
            if let Some(failure) = failure {
                logs.extend(store.log(failure.id).await?.map(|log| (name.clone(), log)));
            }
        }
        Ok(logs)
    }
}

/// What ends an open notice of a pull request, which is `None` once it has been closed.
fn last_word(notice: Notice, pull: Option<&Pull>) -> Option<Notice> {
    match notice {
        Notice::Status(status) if pull.is_none_or(|pull| pull.verdict != Verdict::Deploy) => {
            Some(cancelled(status, "The preview was removed".to_owned()))
        }
        Notice::Comment { number, name, .. } if pull.is_none() => {
            Some(Notice::Comment { number, name, text: markdown::ENDED.to_owned(), is_last: true })
        }
        _ => None,
    }
}
