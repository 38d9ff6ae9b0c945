//! One tenant: its functions, previews and quota.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use askama::Template;
use serde::Deserialize;

use super::{
    history::Timeline,
    parts::{self, Links},
    plot::Plot,
    session::Visit,
    shell::Page,
};
use crate::{
    server::{Health, Refusal, api::Query, auth::Access},
    sync::{FunctionView, Report},
};
use model::{
    platform::Tenant,
    sops::PublicKey,
    values::{Cpu, Memory},
};
use planner::{
    CauseKind, Detail, Hold, QuotaUse,
    render::{Key, Kind, labels},
};

const FUNCTIONS_PER_PAGE: usize = 50;
const FUNCTIONS_PER_PREVIEW: usize = 5;

#[derive(Deserialize)]
pub struct Position {
    /// How many functions come before this page.
    #[serde(default)]
    skip: usize,
}

#[derive(Template)]
#[template(path = "tenant.html")]
struct TenantPage<'a> {
    access: &'a Access,
    links: Links,
    tenant: &'a Tenant,
    report: &'a Report,
    health: Health,
    /// The first thing to act on, other than a suspension.
    trouble: Option<String>,
    /// What this visitor can approve.
    hold: Option<Hold>,
    functions: Vec<FunctionView>,
    next_skip: Option<usize>,
    /// The stages and the previews.
    others: Vec<(&'a Report, Vec<FunctionView>)>,
    previews: usize,
    /// By the folder of the repo that each is for.
    keys: BTreeMap<String, &'a PublicKey>,
    quota: Vec<Bar>,
    timeline: Timeline,
    plot: Plot,
}

struct Bar {
    name: &'static str,
    text: String,
    used: u64,
    limit: u64,
}

impl Bar {
    fn of_count(name: &'static str, used: usize, limit: u16) -> Self {
        Self { name, text: format!("{used} of {limit}"), used: used as u64, limit: limit.into() }
    }

    /// `None` until Kubernetes has measured it.
    fn of_quota<T: FromStr + Display>(
        name: &'static str,
        quota: &QuotaUse,
        key: &str,
        size: fn(T) -> u64,
    ) -> Option<Self> {
        let used = quota.used.get(key)?;
        let limit = quota.hard.get(key)?;
        let text = format!("{used} of {limit}");
        Some(Self { name, text, used: used.parse().map_or(0, size), limit: size(limit.parse().ok()?) })
    }

    fn is_tight(&self) -> bool {
        10 * self.used >= 9 * self.limit
    }
}

fn quota(access: &Access, tenant: &Tenant, report: &Report, previews: usize) -> Vec<Bar> {
    let serving = report.states.iter().filter(|(_, status)| status.serving().is_some()).count();
    let mut bars = vec![Bar::of_count("Functions", serving, report.target.plan.functions)];
    let key = Key::new(Kind::ResourceQuota, &report.target.namespace, labels::MANAGER);
    if let Some(Detail::Quota(quota)) = access.services().writer.cache.read().inventory.get(&key).map(|it| &it.detail) {
        bars.extend(Bar::of_quota("CPU", quota, "requests.cpu", |cpu: Cpu| cpu.0));
        bars.extend(Bar::of_quota("Memory", quota, "requests.memory", |memory: Memory| memory.0));
    }
    let max = tenant.plan.previews.max;
    bars.extend((max > 0).then(|| Bar::of_count("Previews", previews, max)));
    bars
}

pub async fn show(Visit(access): Visit, position: Result<Query<Position>, Refusal>) -> Page {
    let tenant = access.listed()?;
    let report = access.report(tenant.main_target())?;
    let Query(Position { skip }) = position?;
    let reports = access.services().reports.of_tenant(&access.tenant);
    // Functions that need attention come first.
    let functions = |report: &Report, skip, take| {
        let mut states: Vec<_> = report.states.iter().collect();
        states.sort_by_key(|(name, status)| {
            let is_fine = !status.state.is_trouble() && !report.degraded.contains(name);
            (is_fine, status.state.is_settled(), !status.expiry.is_some_and(|it| it.is_near))
        });
        let page = states.into_iter().skip(skip).take(take);
        page.map(|(name, status)| access.services().function_view(report, name, status)).collect()
    };
    let others = reports.iter().filter(|it| !it.is_ending && it.target.id != report.target.id);
    let previews = others.clone().filter(|it| it.target.id.preview_id().is_some()).count();
    let shown = |it: &Report| if it.target.id.stage().is_some() { FUNCTIONS_PER_PAGE } else { FUNCTIONS_PER_PREVIEW };
    let keys = reports.iter().flat_map(|it| it.source_state.keys.iter().flat_map(|keys| keys.by_folder(&it.target.id)));
    let troubles = report.verdict().map(|verdict| verdict.troubles).unwrap_or_default();
    let trouble = troubles.iter().find(|trouble| trouble.cause.kind != CauseKind::Suspended);
    let page = TenantPage {
        access: &access,
        links: Links::new(&access, report.target.id),
        tenant: &tenant,
        report: &report,
        health: Health::of(Some(&report)),
        trouble: trouble.map(|trouble| trouble.cause.to_string()),
        hold: report.holds().into_values().find(|hold| access.caller.is_admin() || !hold.is_for_admins()),
        functions: functions(&report, skip, FUNCTIONS_PER_PAGE),
        next_skip: Some(skip.saturating_add(FUNCTIONS_PER_PAGE)).filter(|next| *next < report.states.len()),
        quota: quota(&access, &tenant, &report, previews),
        others: others.map(|it| (&**it, functions(it, 0, shown(it)))).collect(),
        keys: keys.collect(),
        previews,
        timeline: Timeline::recent(&access, None).await?,
        plot: Plot::recent(&access, report.target.id, None).await?,
    };
    access.page(None, &page)
}
