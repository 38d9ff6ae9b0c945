//! Finds out whether a KEDA trigger is being consumed, which Fission itself never reports.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{Pods, pods::container_failure};
use planner::{Cause, CauseKind, Fault};

const DEADLINE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct ScaledObject {
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    name: String,
    status: String,
    reason: String,
}

/// Waits until the trigger's ScaledObject is ready. Its connector may rightly have no pod, but none may be failing.
pub async fn await_connector(pods: Pods<'_>, trigger: &str) -> Result<(), Fault> {
    let path = format!("/apis/keda.sh/v1alpha1/namespaces/{}/scaledobjects/{trigger}", pods.namespace);
    let began = Instant::now();
    loop {
        let connectors = pods.list(&format!("app={trigger}")).await.map_err(Fault::infrastructure)?;
        if let Some(cause) = connectors.iter().find_map(container_failure) {
            return Err(Cause { message: format!("a queue's connector cannot run: {}", cause.message), ..cause }.into());
        }
        let scaled = pods.api.find::<ScaledObject>(&path).await.map_err(Fault::infrastructure)?;
        let ready = scaled.into_iter().flat_map(|it| it.status.conditions).find(|it| it.name == "Ready");
        if ready.as_ref().is_some_and(|ready| ready.status == "True") {
            return Ok(());
        }
        if began.elapsed() > DEADLINE {
            // The condition's message is left out, since it can quote a broker's address with its password.
            let reason = ready.map_or_else(|| "it has not been set up".to_owned(), |ready| ready.reason);
            let message = format!("KEDA did not reach a queue's broker in {DEADLINE:?}: {reason}");
            return Err(
                Cause::new(CauseKind::Deadline, message, "check its `metadata` and `secret`, and `retry`").into()
            );
        }
        sleep(POLL_INTERVAL).await;
    }
}
