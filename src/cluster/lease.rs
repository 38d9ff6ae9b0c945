//! The Lease that keeps two writers apart. Every write to it is a compare-and-swap.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Api, Error};
use model::names::Namespace;
use planner::render::labels;

const DURATION: Duration = Duration::from_secs(15);
/// The holder stops writing well before anyone else may start.
const TRUSTED: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("{0} is already writing to this cluster")]
    Held(String),
    #[error(transparent)]
    Api(#[from] Error),
}

pub struct Lease {
    api: Api,
    collection: String,
    identity: String,
    state: Mutex<State>,
    term: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    /// As we last wrote it, and when that write was sent.
    held: Option<(Value, Instant)>,
    /// Another's, and when we first saw it so. Only our own clock is trusted to say that it has run out.
    seen: Option<(Value, Instant)>,
}

impl Lease {
    /// No two running processes may have one `identity`.
    pub fn new(api: &Api, home: &Namespace, identity: String) -> Self {
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{home}/leases");
        Self { api: api.express(), collection, identity, state: Mutex::default(), term: watch::Sender::new(0) }
    }

    pub fn is_held(&self) -> bool {
        self.state.lock().held.as_ref().is_some_and(|(_, renewed)| renewed.elapsed() < TRUSTED)
    }

    /// Goes up each time the Lease is taken, since another may have written before then.
    pub fn terms(&self) -> watch::Receiver<u64> {
        self.term.subscribe()
    }

    pub fn term(&self) -> u64 {
        *self.term.borrow()
    }

    /// For a one-off writer: outwaits a holder that has died, and gives up on one that is alive.
    pub async fn acquire(&self) -> Result<(), LeaseError> {
        let mut first_seen = None;
        loop {
            match self.attempt().await {
                Err(LeaseError::Held(holder)) => {
                    let seen = self.state.lock().seen.as_ref().map(|(_, since)| *since);
                    if *first_seen.get_or_insert(seen) != seen {
                        return Err(LeaseError::Held(holder));
                    }
                }
                outcome => return outcome,
            }
            sleep(RETRY).await;
        }
    }

    /// Takes and renews the Lease for ever, and calls `on_change` when it is won or lost.
    pub async fn keep(&self, on_change: impl Fn(bool)) {
        let mut was_held = self.is_held();
        if was_held {
            on_change(true);
            sleep(RENEWAL).await;
        }
        loop {
            let had_lapsed = !self.is_held();
            let outcome = tokio::time::timeout(RENEWAL, self.attempt()).await;
            if let Ok(Err(LeaseError::Api(error))) = &outcome {
                tracing::warn!(%error, "cannot renew the Lease");
            }
            let is_held = self.is_held();
            if is_held != was_held || (is_held && had_lapsed) {
                on_change(is_held);
            }
            was_held = is_held;
            sleep(if matches!(outcome, Ok(Ok(()))) { RENEWAL } else { RETRY }).await;
        }
    }

    /// Lets the next writer start at once.
    pub async fn release(&self) {
        if self.state.lock().held.take().is_none() {
            return;
        }
        let released = async {
            // Read afresh, since a renewal may have been cut off after the API server took it.
            let mut lease: Value = self.api.get(&self.path()).await?;
            if lease["spec"]["holderIdentity"] == *self.identity {
                lease["spec"]["holderIdentity"] = Value::Null;
                self.api.replace(&self.path(), &lease).await?;
            }
            Ok::<_, Error>(())
        };
        if !matches!(tokio::time::timeout(RENEWAL, released).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease; it will run out");
        }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, labels::MANAGER)
    }

    /// Takes or renews the Lease, unless it is another's.
    pub async fn attempt(&self) -> Result<(), LeaseError> {
        let ours = self.state.lock().held.as_ref().map(|(lease, _)| lease.clone());
        let is_renewal = ours.is_some();
        let current = if is_renewal { ours } else { self.api.find(&self.path()).await? };
        if let Some(lease) = &current {
            self.unless_anothers(lease)?;
        }
        let (sent, now) = (Instant::now(), format!("{:.6}", Timestamp::now()));
        let spec =
            json!({ "holderIdentity": self.identity, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now });
        let written = match current {
            Some(lease) => {
                self.api.replace(&self.path(), &json!({ "metadata": lease["metadata"], "spec": spec })).await
            }
            None => {
                self.api
                    .create(
                        &self.collection,
                        json!({ "metadata": { "name": labels::MANAGER }, "spec": spec }).to_string(),
                    )
                    .await
            }
        };
        match written {
            Ok(lease) => {
                if !is_renewal {
                    self.term.send_modify(|term| *term += 1);
                }
                self.state.lock().held = Some((lease, sent));
            }
            Err(error) if matches!(error.code(), Some(404 | 409)) && self.state.lock().held.take().is_some() => {
                return Err(error.into());
            }
            Err(error) if error.code() == Some(409) => return Err(LeaseError::Held("another process".to_owned())),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn unless_anothers(&self, lease: &Value) -> Result<(), LeaseError> {
        let holder =
            lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty() && **holder != *self.identity);
        let Some(holder) = holder else { return Ok(()) };
        let seen = &mut self.state.lock().seen;
        seen.take_if(|(earlier, _)| *earlier != lease["spec"]);
        let (_, since) = seen.get_or_insert_with(|| (lease["spec"].clone(), Instant::now()));
        if since.elapsed() < DURATION { Err(LeaseError::Held(holder.to_owned())) } else { Ok(()) }
    }
}
