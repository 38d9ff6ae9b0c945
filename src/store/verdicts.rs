//! Stores each commit's outcome whole, and once.

use sqlx::AnyConnection;

use super::Error;
use model::names::CommitId;
use planner::{Event, FunctionChange, Happening};

/// Returns `event` as it is to be stored, or `None` if it is a verdict that the history has already.
///
/// A verdict is made from a report, which knows nothing of functions that are gone, so its removals are added here
/// from the commit's earlier events. That makes it the same whichever process did the removing.
pub(super) async fn complete(connection: &mut AnyConnection, event: &Event) -> Result<Option<Event>, Error> {
    let mut event = event.clone();
    let Happening::Concluded(verdict) = &mut event.what else { return Ok(Some(event)) };
    let query = sqlx::query_scalar(
        r#"SELECT body FROM events
           WHERE tenant = $1 AND commit_id = $2 AND slot = $3
             AND at > COALESCE((SELECT at FROM offboardings WHERE tenant = $1), 0)
             AND (body LIKE '%"what":{"kind":"concluded"%' OR body LIKE '%"what":{"kind":"removed"%')
           ORDER BY seq"#,
    );
    let commit = event.commit.as_ref().map_or("", CommitId::as_str);
    let query = query.bind(event.tenant.as_str()).bind(commit).bind(event.target_id.to_string());
    let bodies: Vec<String> = query.fetch_all(connection).await?;
    let mut is_known = false;
    for earlier in bodies.iter().filter_map(|body| serde_json::from_str::<Event>(body).ok()) {
        match (earlier.what, earlier.function) {
            (Happening::Concluded(last), _) => is_known = !verdict.replaces(&last),
            // A removal with no author, as at the end of a preview, names the commit that had deployed the function.
            (Happening::Removed { release }, Some(function))
                if earlier.origin.author.is_some() && verdict.changes.iter().all(|it| it.function != function) =>
            {
                verdict.changes.push(FunctionChange::removal(function, release));
            }
            _ => {}
        }
    }
    Ok((!is_known).then_some(event))
}
