//! Lists that are read a page at a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::server::Refusal;

pub const DEFAULT_PAGE: u32 = 20;
pub const MAX_PAGE: u32 = 500;

/// Part of a list.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Send this as `after` for the next part. Absent at the end.
    pub next: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Paging {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// From 1 to 500. The default is 20.
    pub limit: Option<u32>,
}

impl Paging {
    pub(super) fn limit(&self) -> Result<u32, Refusal> {
        let limit = Some(self.limit.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=MAX_PAGE).contains(limit));
        limit.ok_or_else(|| Refusal::bad_request(format!("`limit` must be from 1 to {MAX_PAGE}")))
    }

    pub(super) fn after<T: std::str::FromStr>(&self) -> Result<Option<T>, Refusal> {
        let after = self.after.as_deref().map(str::parse).transpose();
        after.map_err(|_| Refusal::bad_request("`after` is not the `next` of a page"))
    }
}

impl<T> Page<T> {
    /// From up to one item more than `limit`, which shows whether there are more.
    pub(super) fn of(mut items: Vec<T>, limit: u32, cursor: impl Fn(&T) -> String) -> Self {
        let has_more = items.len() > limit as usize;
        items.truncate(limit as usize);
        Self { next: items.last().filter(|_| has_more).map(cursor), items }
    }
}
