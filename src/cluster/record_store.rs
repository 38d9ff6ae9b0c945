//! A target's records, kept in ConfigMaps in our own namespace.
//!
//! `records.<tenant>.<slot>.<n>` holds `format`, up to 16 entries `fn.<function>`, and in the first one `head`.
//! Small shards keep the write for one function small, however many a tenant has.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::{Value, json};

use super::{Writer, collection_path, object_path};
use model::{
    names::{FunctionName, Namespace, TargetId, TenantName},
    text,
};
use planner::{
    Changes, Compact, Detail, Head, Inventory, Observed, Records,
    render::{Key, Kind, labels::Owner},
};

const FORMAT: &str = "1";
const PER_SHARD: usize = 16;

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
    /// Someone else wrote first, and the watch is about to say what.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Write(error) if error.code() == Some(409))
    }
}

pub struct RecordStore {
    pub records: Records,
    owner: Owner,
    prefix: String,
    shards: BTreeMap<u32, Arc<Observed>>,
}

type Entries = BTreeMap<String, Compact>;

fn entries(shard: &Observed) -> &Entries {
    static NONE: Entries = Entries::new();
    if let Detail::State(entries) = &shard.detail { entries } else { &NONE }
}

fn function_of(entry: &str) -> Option<FunctionName> {
    entry.strip_prefix("fn.")?.parse().ok()
}

impl RecordStore {
    pub fn new(tenant: &TenantName, target_id: TargetId) -> Self {
        Self {
            records: Records::default(),
            owner: Owner::state_of(tenant),
            prefix: format!("records.{tenant}.{target_id}."),
            shards: BTreeMap::new(),
        }
    }

    /// The slots for which `tenant` has records.
    pub fn target_ids<'a>(tenant: &TenantName, inventory: &'a Inventory) -> impl Iterator<Item = TargetId> + use<'a> {
        inventory
            .owned_by(&Owner::state_of(tenant))
            .filter_map(|live| live.key.name.strip_prefix("records.")?.split('.').nth(1)?.parse().ok())
    }

    /// Catches up with the cache, reading only the entries that changed.
    pub fn refresh(&mut self, inventory: &Inventory, home: &Namespace) -> Result<(), RecordStoreError> {
        let ours = inventory
            .owned_by(&self.owner)
            .filter(|live| !live.terminating && live.key.namespace.as_ref() == Some(home));
        let shards: BTreeMap<u32, _> = ours
            .filter_map(|live| Some((live.key.name.strip_prefix(&self.prefix)?.parse().ok()?, live.clone())))
            .collect();
        let differs = |from: &BTreeMap<u32, Arc<Observed>>, index: &u32, shard: &Arc<Observed>| {
            from.get(index).is_none_or(|it| !Arc::ptr_eq(it, shard))
        };
        let mut changes = Changes::default();
        for (index, before) in self.shards.iter().filter(|(index, shard)| differs(&shards, index, shard)) {
            for entry in entries(before)
                .keys()
                .filter(|entry| shards.get(index).is_none_or(|now| !entries(now).contains_key(*entry)))
            {
                match function_of(entry) {
                    Some(function) => drop(changes.functions.insert(function, None)),
                    None if entry == "head" => changes.head = Some(Head::default()),
                    None => {}
                }
            }
        }
        for (index, shard) in shards.iter().filter(|(index, shard)| differs(&self.shards, index, shard)) {
            if entries(shard).get("format").is_some_and(|format| format.text() != FORMAT) {
                return Err(RecordStoreError::Newer(shard.key.clone()));
            }
            let unreadable =
                |error: serde_json::Error| RecordStoreError::Unreadable(shard.key.clone(), error.to_string());
            let before = self.shards.get(index).map(|before| entries(before));
            for (entry, json) in
                entries(shard).iter().filter(|(entry, json)| before.is_none_or(|it| it.get(*entry) != Some(json)))
            {
                match function_of(entry) {
                    Some(function) => drop(
                        changes
                            .functions
                            .insert(function, Some(serde_json::from_str(&json.text()).map_err(unreadable)?)),
                    ),
                    None if entry == "head" => {
                        changes.head = Some(serde_json::from_str(&json.text()).map_err(unreadable)?)
                    }
                    None => {}
                }
            }
        }
        self.records.apply(changes);
        self.shards = shards;
        Ok(())
    }

    /// Fails with a conflict if a shard has changed since [`Self::refresh`].
    pub async fn write(&self, writer: &Writer, changes: &Changes) -> Result<(), RecordStoreError> {
        let writes = self.edit(changes).into_iter().map(|(index, entries)| self.write_shard(writer, index, entries));
        futures::future::join_all(writes).await.into_iter().collect()
    }

    /// The shards that change, as they will be.
    fn edit(&self, changes: &Changes) -> BTreeMap<u32, Entries> {
        let stored = |index: u32| self.shards.get(&index).map(|shard| entries(shard));
        let size = |entries: &Entries| entries.keys().filter(|entry| entry.starts_with("fn.")).count();
        let (mut edited, mut with_room) = (BTreeMap::<u32, Entries>::new(), 0);
        let head =
            changes.head.as_ref().map(|head| ("head".to_owned(), (*head != Head::default()).then(|| text::json(head))));
        let functions =
            changes.functions.iter().map(|(name, record)| (format!("fn.{name}"), record.as_ref().map(text::json)));
        for (entry, json) in head.into_iter().chain(functions) {
            let holder =
                self.shards.iter().find(|(_, shard)| entries(shard).contains_key(&entry)).map(|(index, _)| *index);
            let index = holder.or((entry == "head").then_some(0)).unwrap_or_else(|| {
                while edited.get(&with_room).or(stored(with_room)).is_some_and(|entries| size(entries) >= PER_SHARD) {
                    with_room += 1;
                }
                with_room
            });
            let shard = edited.entry(index).or_insert_with(|| stored(index).cloned().unwrap_or_default());
            match json {
                Some(json) => shard.insert(entry.clone(), Compact::entry(&entry, &json)),
                None => shard.remove(&entry),
            };
        }
        edited
    }

    async fn write_shard(&self, writer: &Writer, index: u32, entries: Entries) -> Result<(), RecordStoreError> {
        let home = &writer.cache.installation;
        let key = Key::new(Kind::ConfigMap, home, &format!("{}{index}", self.prefix));
        let (path, labels) = (object_path(&key), self.owner.labels(home, None));
        let mut entries: BTreeMap<_, _> = entries.into_iter().map(|(entry, json)| (entry, json.text())).collect();
        entries.insert("format".to_owned(), FORMAT.to_owned());
        let mut body = json!({ "metadata": { "name": key.name, "labels": labels }, "data": entries });
        let answer: Result<Value, _> = match self.shards.get(&index) {
            None if entries.len() == 1 => return Ok(()),
            None => match writer.api.create(&collection_path(Kind::ConfigMap, Some(home)), body.to_string()).await {
                // It is there, and may have lost the labels that the watch knows it by.
                Err(error) if error.code() == Some(409) => {
                    let relabelled = writer.api.merge(&path, &json!({ "metadata": { "labels": labels } })).await;
                    relabelled.map(|existing| writer.observe(Kind::ConfigMap, existing)).and(Err(error))
                }
                answer => answer,
            },
            Some(shard) if entries.len() == 1 => {
                let unchanged = Preconditions { resource_version: Some(shard.revision.to_string()), uid: None };
                let deleted = writer.api.delete(&path, Some(unchanged)).await;
                return Ok(writer.cache_deletion(shard, deleted)?);
            }
            Some(shard) => {
                body["metadata"]["resourceVersion"] = shard.revision.to_string().into();
                writer.api.replace(&path, &body).await
            }
        };
        writer.observe(Kind::ConfigMap, answer?);
        Ok(())
    }
}
