//! Everything that is known to be in the cluster, for all tenants.

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};

use super::{Claim, Detail, Observed};
use crate::render::{
    Key,
    labels::{Owner, Part},
};
use model::{
    digest::Digest,
    names::{TargetId, TenantName},
};

#[derive(Debug, Clone, Default)]
pub struct Inventory {
    objects: HashSet<ByKey>,
    owned: BTreeMap<Owner, HashSet<ByKey>>,
    /// Every HTTPTrigger in the cluster, ours or not, by the place that it claims.
    claims: HashMap<Digest, Vec<Arc<Observed>>>,
}

/// A map would hold each key a second time.
#[derive(Debug, Clone)]
struct ByKey(Arc<Observed>);

impl Borrow<Key> for ByKey {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}

fn claim(live: &Observed) -> Option<&Claim> {
    match &live.detail {
        Detail::Trigger { claim, .. } => claim.as_ref(),
        _ => None,
    }
}

impl Inventory {
    pub fn get(&self, key: &Key) -> Option<&Arc<Observed>> {
        self.objects.get(key).map(|it| &it.0)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Observed>> {
        self.objects.iter().map(|it| &it.0)
    }

    /// What carries `owner`'s labels, in no order.
    pub fn owned_by(&self, owner: &Owner) -> impl Iterator<Item = &Arc<Observed>> + use<'_> {
        self.owned.get(owner).into_iter().flatten().map(|it| &it.0)
    }

    /// The slots in which `tenant` has objects.
    pub fn targets_of(&self, tenant: &TenantName) -> impl Iterator<Item = TargetId> + use<'_> {
        let owner = |target_id| Owner { tenant: tenant.clone(), part: Part::Target(target_id) };
        let owners = self.owned.range(owner(*TargetId::ALL.start())..=owner(*TargetId::ALL.end()));
        owners.filter_map(|(owner, _)| if let Part::Target(target_id) = owner.part { Some(target_id) } else { None })
    }

    /// The triggers that ask for some of the same requests.
    pub fn claimants<'a>(&'a self, wanted: &Claim) -> impl Iterator<Item = &'a Arc<Observed>> {
        let here = self.claims.get(&wanted.place).into_iter().flatten();
        here.filter(move |live| !live.terminating && claim(live).is_some_and(|claim| claim.overlaps(wanted)))
    }

    /// Returns what it replaced.
    pub fn insert(&mut self, live: Arc<Observed>) -> Option<Arc<Observed>> {
        let replaced = self.remove(&live.key);
        if let Some(owner) = &live.owner {
            self.owned.entry(owner.clone()).or_default().insert(ByKey(live.clone()));
        }
        if let Some(claim) = claim(&live) {
            self.claims.entry(claim.place).or_insert_with(|| Vec::with_capacity(1)).push(live.clone());
        }
        self.objects.insert(ByKey(live));
        replaced
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<Observed>> {
        let ByKey(live) = self.objects.take(key)?;
        if let Some((owner, owned)) = live.owner.as_ref().and_then(|owner| Some((owner, self.owned.get_mut(owner)?))) {
            owned.remove(key);
            if owned.is_empty() {
                self.owned.remove(owner);
            }
        }
        if let Some((place, here)) =
            claim(&live).and_then(|claim| Some((claim.place, self.claims.get_mut(&claim.place)?)))
        {
            here.retain(|other| other.key != live.key);
            if here.is_empty() {
                self.claims.remove(&place);
            }
        }
        Some(live)
    }
}
