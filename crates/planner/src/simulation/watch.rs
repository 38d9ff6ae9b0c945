//! The program's view of the cluster. It has the answers to its own writes at once, and all else may reach it late.

use super::cluster::Cluster;
use crate::{
    Inventory,
    render::{Key, Kind},
};

#[derive(Default)]
pub struct Watch {
    /// `None` while it keeps up.
    stale: Option<Inventory>,
}

impl Watch {
    pub fn view<'a>(&'a self, cluster: &'a Cluster) -> &'a Inventory {
        self.stale.as_ref().unwrap_or(&cluster.model.inventory)
    }

    pub fn lags(&self) -> bool {
        self.stale.is_some()
    }

    pub fn fall_behind(&mut self, cluster: &Cluster) {
        self.stale.get_or_insert_with(|| cluster.model.inventory.clone());
    }

    pub fn catch_up(&mut self) {
        self.stale = None;
    }

    /// Each kind has a watch of its own, so one can be ahead of another.
    pub fn see_kind(&mut self, kind: Kind, cluster: &Cluster) {
        let all = self.view(cluster).all().chain(cluster.model.inventory.all());
        let keys: Vec<_> = all.filter(|live| live.key.kind == kind).map(|live| live.key.clone()).collect();
        for key in &keys {
            self.see(key, cluster);
        }
    }

    pub fn see(&mut self, key: &Key, cluster: &Cluster) {
        let Some(stale) = &mut self.stale else { return };
        match cluster.model.inventory.get(key) {
            Some(live) => stale.insert(live.clone()),
            None => stale.remove(key),
        };
    }
}
