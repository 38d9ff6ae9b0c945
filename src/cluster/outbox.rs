//! Events that wait in the cluster until the database has them, so that they outlive the process.
//!
//! Each is an entry `event.<id>` in one of the tenant's state ConfigMaps. An operation's event is in the same
//! ConfigMap as the record that it changed. Events that the database refused are in batches, `events.<tenant>.<id>`.

use std::{ops::Bound, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Cache, Error, Writer,
    state::{self, Entries},
};
use model::{digest::Digest, names::TenantName, text};
use planner::{Compact, Event, Happening, Observed};

const ENTRY_PREFIX: &str = "event.";
const BATCH_PREFIX: &str = "events.";
/// A ConfigMap holds up to 1 MiB.
const BATCH_BYTES: usize = 512 * 1024;

/// Stored as JSON, so every later release must read it.
#[derive(Serialize, Deserialize)]
struct Entry {
    event: Event,
    /// Its place among the events that were emitted with it.
    position: usize,
    /// The log of a failure, which the event's own JSON leaves out.
    log: Option<Arc<str>>,
}

/// The name and the text of the entry for `event`.
pub(super) fn entry(position: usize, event: &Event) -> (String, String) {
    let log = if let Happening::Failed { log, .. } = &event.what { Some(log.clone()) } else { None };
    (format!("{ENTRY_PREFIX}{}", event.id), text::json(&Entry { event: event.clone(), position, log }))
}

fn event_entries(holder: &Observed) -> impl Iterator<Item = &Compact> {
    let from_prefix = state::entries(holder).range::<str, _>((Bound::Included(ENTRY_PREFIX), Bound::Unbounded));
    from_prefix.take_while(|(name, _)| name.starts_with(ENTRY_PREFIX)).map(|(_, json)| json)
}

/// One tenant's waiting events, as the cache had them at one moment.
pub(crate) struct Outbox {
    tenant: TenantName,
    holders: Vec<Arc<Observed>>,
}

impl Outbox {
    pub fn of(cache: &Cache, tenant: &TenantName) -> Self {
        let inventory = &cache.read().inventory;
        let holders = state::config_maps(inventory, &cache.installation, tenant)
            .filter(|holder| event_entries(holder).next().is_some() && !state::is_from_newer_release(holder));
        Self { tenant: tenant.clone(), holders: holders.cloned().collect() }
    }

    /// Whether a state ConfigMap holds nothing but events.
    pub fn is_batch(config_map: &Observed) -> bool {
        config_map.key.name.starts_with(BATCH_PREFIX)
    }

    pub fn len(&self) -> usize {
        self.holders.iter().map(|holder| event_entries(holder).count()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    pub fn batches(&self) -> usize {
        self.holders.iter().filter(|holder| Self::is_batch(holder)).count()
    }

    /// The events, oldest first. One that someone has damaged is logged and left out.
    pub fn events(&self) -> Vec<Event> {
        let mut entries = Vec::<Entry>::new();
        for holder in &self.holders {
            for json in event_entries(holder) {
                match serde_json::from_str(&json.text()) {
                    Ok(entry) => entries.push(entry),
                    Err(error) => tracing::error!(object = %holder.key, %error, "cannot read a waiting event"),
                }
            }
        }
        entries.sort_by_key(|entry| (entry.event.at, entry.position));
        let with_log = |Entry { mut event, log: kept, .. }| {
            if let (Happening::Failed { log, .. }, Some(kept)) = (&mut event.what, kept) {
                *log = kept;
            }
            event
        };
        entries.into_iter().map(with_log).collect()
    }

    /// Stores more events, in new batches.
    pub async fn add(&self, writer: &Writer, events: &[Event]) -> Result<(), Error> {
        let entries: Vec<_> = events.iter().enumerate().map(|(position, event)| entry(position, event)).collect();
        let mut entries = entries.into_iter().peekable();
        while entries.peek().is_some() {
            let mut batch = Entries::new();
            let mut bytes = 0;
            while let Some((name, json)) = entries.next_if(|(_, json)| bytes == 0 || bytes + json.len() <= BATCH_BYTES)
            {
                bytes += json.len();
                batch.insert(name.clone(), Compact::entry(&name, &json));
            }
            let name = format!("{BATCH_PREFIX}{}.{}", self.tenant, Digest::of(&Vec::from_iter(batch.keys())));
            match state::write(writer, &self.tenant, &name, None, batch).await {
                // The name is a digest of the events, so an earlier attempt has stored these very ones.
                Err(error) if error.code() == Some(409) => {}
                written => written?,
            }
        }
        Ok(())
    }

    /// Removes the events from the cluster.
    pub async fn clear(&self, writer: &Writer) -> Result<(), Error> {
        for holder in &self.holders {
            let mut entries = state::entries(holder).clone();
            entries.retain(|name, _| !name.starts_with(ENTRY_PREFIX));
            state::write(writer, &self.tenant, &holder.key.name, Some(holder), entries).await?;
        }
        Ok(())
    }
}
