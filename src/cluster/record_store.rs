//! A target's records, kept in ConfigMaps in our own namespace.
//!
//! Each shard, `records.<tenant>.<target>.<n>`, holds up to 16 entries `fn.<function>`, and the first also `head`.
//! Small shards keep the write for one function small, however many a tenant has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};

use super::{
    Writer, outbox,
    state::{self, Entries, RESTORED_ENTRY, entries},
};
use model::{
    names::{FunctionName, Namespace, TargetId, TenantName},
    text,
};
use planner::{
    Changes, Compact, Event, Head, Inventory, Observed, Records,
    render::{Key, labels::Owner},
};

const PER_SHARD: usize = 16;
const HEAD_ENTRY: &str = "head";
/// How far the API server's clock is believed to differ from ours at most.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, thiserror::Error)]
pub enum RecordStoreError {
    #[error("{0} was written by a newer release of fission-gitops")]
    Newer(Key),
    #[error("{0} cannot be read ({1}); delete it to have it rebuilt")]
    Unreadable(Key, String),
    #[error("cannot write the records: {0}")]
    Write(#[from] super::Error),
}

impl RecordStoreError {
    /// Whether someone else wrote first. The watch is then about to deliver their write.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Write(error) if error.code() == Some(409))
    }
}

pub struct RecordStore {
    pub records: Records,
    tenant: TenantName,
    prefix: String,
    shards: BTreeMap<u32, Arc<Observed>>,
    /// The shards that are copies from a backup.
    restored: BTreeSet<u32>,
    /// The functions whose records we are sure to have written since the last refresh.
    written: BTreeSet<FunctionName>,
    has_unexplained_change: bool,
}

/// A restore of the records from a backup.
pub(crate) struct Restore {
    /// The UID of a restored shard, which tells this restore from any other.
    pub id: Arc<str>,
    pub at: Timestamp,
}

fn function_of(entry: &str) -> Option<FunctionName> {
    entry.strip_prefix("fn.")?.parse().ok()
}

fn entry_of(function: Option<&FunctionName>) -> String {
    function.map_or_else(|| HEAD_ENTRY.to_owned(), |function| format!("fn.{function}"))
}

impl RecordStore {
    pub fn new(tenant: &TenantName, target_id: TargetId) -> Self {
        Self {
            records: Records::default(),
            tenant: tenant.clone(),
            prefix: format!("records.{tenant}.{target_id}."),
            shards: BTreeMap::new(),
            restored: BTreeSet::new(),
            written: BTreeSet::new(),
            has_unexplained_change: false,
        }
    }

    /// The targets for which `tenant` has records.
    pub fn target_ids<'a>(tenant: &TenantName, inventory: &'a Inventory) -> impl Iterator<Item = TargetId> + use<'a> {
        inventory.owned_by(&Owner::state_of(tenant)).filter_map(|object| Self::target_of(object))
    }

    /// The target whose records a ConfigMap holds.
    pub fn target_of(shard: &Observed) -> Option<TargetId> {
        shard.key.name.strip_prefix("records.")?.split('.').nth(1)?.parse().ok()
    }

    /// Catches up with the cache, parsing only the entries that changed.
    pub fn refresh(&mut self, inventory: &Inventory, home: &Namespace) -> Result<(), RecordStoreError> {
        let shards: BTreeMap<u32, _> = state::config_maps(inventory, home, &self.tenant)
            .filter_map(|shard| Some((shard.key.name.strip_prefix(&self.prefix)?.parse().ok()?, shard.clone())))
            .collect();
        let differs = |from: &BTreeMap<u32, Arc<Observed>>, index: &u32, shard: &Arc<Observed>| {
            from.get(index).is_none_or(|it| !Arc::ptr_eq(it, shard))
        };
        let mut changes = Changes::default();
        for (index, before) in self.shards.iter().filter(|(index, shard)| differs(&shards, index, shard)) {
            let is_gone = |entry: &&String| shards.get(index).is_none_or(|now| !entries(now).contains_key(*entry));
            for entry in entries(before).keys().filter(is_gone) {
                if let Some(function) = function_of(entry) {
                    changes.functions.insert(function, None);
                } else if entry == HEAD_ENTRY {
                    changes.head = Some(Head::default());
                }
            }
        }
        for (index, shard) in shards.iter().filter(|(index, shard)| differs(&self.shards, index, shard)) {
            if state::is_from_newer_release(shard) {
                return Err(RecordStoreError::Newer(shard.key.clone()));
            }
            let unreadable =
                |error: serde_json::Error| RecordStoreError::Unreadable(shard.key.clone(), error.to_string());
            let before = self.shards.get(index).map(|before| entries(before));
            let is_changed = |(entry, json): &(&String, &Compact)| before.is_none_or(|it| it.get(*entry) != Some(json));
            for (entry, json) in entries(shard).iter().filter(is_changed) {
                if let Some(function) = function_of(entry) {
                    changes.functions.insert(function, Some(serde_json::from_str(&json.text()).map_err(unreadable)?));
                } else if entry == HEAD_ENTRY {
                    changes.head = Some(serde_json::from_str(&json.text()).map_err(unreadable)?);
                }
            }
        }
        let written = std::mem::take(&mut self.written);
        self.has_unexplained_change |= changes.functions.keys().any(|function| !written.contains(function));
        self.records.apply(changes);
        let is_restored = |(index, shard): &(&u32, &Arc<Observed>)| {
            if differs(&self.shards, index, shard) { self.is_restored(shard) } else { self.restored.contains(index) }
        };
        self.restored = shards.iter().filter(is_restored).map(|(index, _)| *index).collect();
        self.shards = shards;
        Ok(())
    }

    /// Whether, since the last call, a refresh found a record changed other than by a write of ours that succeeded.
    pub(crate) fn take_unexplained_change(&mut self) -> bool {
        std::mem::take(&mut self.has_unexplained_change)
    }

    /// Writes `changes`, and puts each of `events` in the outbox with the same write as the record that it is about.
    ///
    /// Fails with a conflict if a shard has changed since [`Self::refresh`]. Other shards may have been written all
    /// the same, which [`Self::has_written`] tells.
    pub(crate) async fn write(
        &mut self,
        writer: &Writer,
        changes: &Changes,
        events: &[Event],
    ) -> Result<(), RecordStoreError> {
        let (edited, places) = self.edit(changes, events);
        let outcomes = self.write_shards(writer, edited).await;
        let is_written = |function: &&FunctionName| {
            places.get(&entry_of(Some(function))).and_then(|index| outcomes.get(index)).is_some_and(Result::is_ok)
        };
        self.written.extend(changes.functions.keys().filter(is_written).cloned());
        Ok(outcomes.into_values().collect::<Result<(), _>>()?)
    }

    pub(crate) fn has_written(&self, function: &FunctionName) -> bool {
        self.written.contains(function)
    }

    /// When the records were last restored from a backup, if they show it.
    pub(crate) fn restored_at(&self) -> Option<Timestamp> {
        self.restored_shards().map(|(_, shard)| shard.created).max()
    }

    /// A restore for which [`Self::finish_restore`] has not been called.
    pub(crate) fn unfinished_restore(&self) -> Option<Restore> {
        self.unfinished_shards().next().map(|(_, shard)| Restore { id: shard.uid.clone(), at: shard.created })
    }

    pub(crate) async fn finish_restore(&self, writer: &Writer) -> Result<(), RecordStoreError> {
        let marked = self.unfinished_shards().map(|(index, shard)| {
            let mut entries = entries(shard).clone();
            entries.insert(RESTORED_ENTRY.to_owned(), Compact::entry(RESTORED_ENTRY, &shard.uid));
            (*index, entries)
        });
        let marked = marked.collect();
        Ok(self.write_shards(writer, marked).await.into_values().collect::<Result<(), _>>()?)
    }

    fn restored_shards(&self) -> impl Iterator<Item = (&u32, &Arc<Observed>)> {
        self.restored.iter().filter_map(|index| self.shards.get_key_value(index))
    }

    fn unfinished_shards(&self) -> impl Iterator<Item = (&u32, &Arc<Observed>)> {
        let is_finished =
            |shard: &Observed| entries(shard).get(RESTORED_ENTRY).is_some_and(|it| it.text() == *shard.uid);
        self.restored_shards().filter(move |(_, shard)| !is_finished(shard))
    }

    /// A shard is a restored copy if it records a deploy from before it was created. In one that only we have
    /// written to, a small difference is put down to the clocks.
    fn is_restored(&self, shard: &Observed) -> bool {
        let limit = if shard.manager.is_some() { shard.created } else { shard.created - CLOCK_SKEW };
        let records = entries(shard).keys().filter_map(|entry| self.records.functions.get(&function_of(entry)?));
        records.filter_map(|record| record.serving()).any(|served| served.since < limit)
    }

    /// The shards that change, as they will be, and the shard of each entry that changes.
    fn edit(&self, changes: &Changes, events: &[Event]) -> (BTreeMap<u32, Entries>, BTreeMap<String, u32>) {
        let stored = |index: u32| self.shards.get(&index).map(|shard| entries(shard));
        let is_full = |entries: &Entries| entries.keys().filter(|entry| entry.starts_with("fn.")).count() >= PER_SHARD;
        let head =
            changes.head.iter().map(|head| (entry_of(None), (*head != Head::default()).then(|| text::json(head))));
        let functions = changes.functions.iter().map(|(name, it)| (entry_of(Some(name)), it.as_ref().map(text::json)));
        let mut edited = BTreeMap::<u32, Entries>::new();
        let mut places = BTreeMap::new();
        let mut with_room = 0;
        for (entry, json) in head.chain(functions) {
            let holder = self.shards.iter().find(|(_, shard)| entries(shard).contains_key(&entry));
            let index = match holder {
                Some((index, _)) => *index,
                None if entry == HEAD_ENTRY => 0,
                None => {
                    while edited.get(&with_room).or(stored(with_room)).is_some_and(is_full) {
                        with_room += 1;
                    }
                    with_room
                }
            };
            let shard = edited.entry(index).or_insert_with(|| stored(index).cloned().unwrap_or_default());
            match json {
                Some(json) => shard.insert(entry.clone(), Compact::entry(&entry, &json)),
                None => shard.remove(&entry),
            };
            places.insert(entry, index);
        }
        for (position, event) in events.iter().enumerate() {
            let place = places.get(&entry_of(event.function.as_ref())).or_else(|| places.values().next());
            let index = place.copied().unwrap_or(0);
            let (entry, json) = outbox::entry(position, event);
            let shard = edited.entry(index).or_insert_with(|| stored(index).cloned().unwrap_or_default());
            shard.insert(entry.clone(), Compact::entry(&entry, &json));
        }
        (edited, places)
    }

    async fn write_shards(
        &self,
        writer: &Writer,
        shards: BTreeMap<u32, Entries>,
    ) -> BTreeMap<u32, Result<(), super::Error>> {
        let writes = shards.into_iter().map(|(index, entries)| async move {
            let name = format!("{}{index}", self.prefix);
            let existing = self.shards.get(&index).map(|shard| &**shard);
            (index, state::write(writer, &self.tenant, &name, existing, entries).await)
        });
        join_all(writes).await.into_iter().collect()
    }
}
