//! Why calls have failed.

use axum::Json;

use super::{Query, status::Filter};
use crate::{
    server::{
        Refusal,
        auth::{Access, status_in},
    },
    store::ErrorGroup,
};

impl Access {
    /// The latest first. They were redacted when they were stored, and are again for the secrets that have come since.
    pub(in crate::server) async fn errors(&self, filter: &Filter, limit: usize) -> Result<Vec<ErrorGroup>, Refusal> {
        let target_id = filter.target_id(self)?;
        let mut groups = self.services().store.errors(&self.tenant, target_id, filter.function.as_ref()).await?;
        groups.truncate(limit);
        if !groups.is_empty() {
            let redactor = self.redactor(target_id).await?;
            for text in groups.iter_mut().flat_map(|group| [&mut group.cause.message, &mut group.traceback]) {
                *text = redactor.redact(text);
            }
        }
        Ok(groups)
    }
}

/// Errors outlast their function, so a name is refused only if it has none.
pub(super) async fn list(access: Access, Query(filter): Query<Filter>) -> Result<Json<Vec<ErrorGroup>>, Refusal> {
    let groups = access.errors(&filter, usize::MAX).await?;
    if groups.is_empty() {
        let report = access.report(filter.target_id(&access)?)?;
        filter.function.as_ref().map(|name| status_in(&report, name)).transpose()?;
    }
    Ok(Json(groups))
}
