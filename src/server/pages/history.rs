//! The history page, and the short timeline that other pages show.

use askama::{Template, filters::HtmlSafe};

use super::{
    parts::{self, Links},
    session::Visit,
    shell::Page,
};
use crate::server::{
    Refusal,
    api::{
        self, Paging, Query,
        history::{Entry, EntryKind, Filter},
    },
    auth::Access,
};
use model::names::{FunctionName, TargetId};

const RECENT: u32 = 8;
const PER_PAGE: u32 = 50;

#[derive(Template)]
#[template(path = "timeline.html")]
pub struct Timeline {
    links: Links,
    entries: Vec<Entry>,
    /// The link to older entries.
    older: Option<String>,
}

impl HtmlSafe for Timeline {}

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryPage<'a> {
    function: Option<&'a FunctionName>,
    timeline: Timeline,
}

impl Timeline {
    pub fn of(access: &Access, entries: Vec<Entry>) -> Self {
        Self { links: Links::new(access, TargetId::PRODUCTION), entries, older: None }
    }

    pub async fn recent(access: &Access, function: Option<&FunctionName>) -> Result<Self, Refusal> {
        Self::read(access, function, None, RECENT).await
    }

    async fn read(
        access: &Access,
        function: Option<&FunctionName>,
        after: Option<String>,
        limit: u32,
    ) -> Result<Self, Refusal> {
        let filter = Filter { function: function.cloned() };
        let page = api::history::page(access, &filter, &Paging { after, limit: Some(limit) }).await?;
        let only = function.map(|name| format!("&function={name}")).unwrap_or_default();
        let older = page.next.map(|next| format!("{}/history?after={next}{only}", access.home()));
        Ok(Self { older, ..Self::of(access, page.items) })
    }
}

fn tone(kind: &EntryKind) -> &'static str {
    match kind {
        EntryKind::Deployed | EntryKind::CommitSucceeded | EntryKind::Recovered => "good",
        EntryKind::Failed | EntryKind::CommitFailed | EntryKind::Degraded => "bad",
        EntryKind::Repaired | EntryKind::Manual => "warn",
        _ => "plain",
    }
}

pub async fn show(
    Visit(access): Visit,
    filter: Result<Query<Filter>, Refusal>,
    paging: Result<Query<Paging>, Refusal>,
) -> Page {
    let Query(Filter { function }) = filter?;
    let Query(paging) = paging?;
    let timeline = Timeline::read(&access, function.as_ref(), paging.after, PER_PAGE).await?;
    access.page(Some("History"), &HistoryPage { function: function.as_ref(), timeline })
}
