//! The lists that a view holds at one moment.

use std::sync::Arc;

use imbl::{OrdMap, ordmap::DiffItem};

use super::{Endpoint, Error, Shard, list::List};
use crate::proto::WatchGroupResponse;

/// Address lists that no longer change. A clone costs a few pointers, whatever their size.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// Only the apps that have an address.
    apps: OrdMap<String, List>,
    revision: u64,
    /// Set by the message that begins the initial state.
    pub(super) epoch: Option<Arc<str>>,
    /// The number of the stream that it came by, and how many messages of that it reflects.
    pub(super) mark: (u64, u64),
    pub(super) synced: bool,
    pub(super) stale: bool,
    pub(super) problem: Option<Error>,
}

impl Snapshot {
    /// The addresses of an app, sorted. An unknown app has none.
    pub fn addresses(&self, appname: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.endpoints(appname).map(|one| one.address)
    }

    /// The same, each with its weight and labels.
    pub fn endpoints(&self, appname: &str) -> impl Iterator<Item = Endpoint<'_>> + use<'_> {
        self.apps.get(appname).into_iter().flat_map(List::endpoints)
    }

    /// The place of an address in its app's list, if it is listed. It is for an executor that takes
    /// its own part of some work; a scheduler uses [`Picker::broadcast`](super::Picker::broadcast).
    pub fn shard(&self, appname: &str, address: &str) -> Option<Shard> {
        let index = self.addresses(appname).position(|one| one == address)?;
        Some(Shard { index, total: self.list(appname)?.len(), revision: self.revision })
    }

    /// The apps that have an address, sorted.
    pub fn apps(&self) -> impl Iterator<Item = &str> {
        self.apps.keys().map(String::as_str)
    }

    /// The apps whose list differs in `older`, sorted. The cost follows the change, not the size.
    pub fn changed_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = &'a str> {
        older.apps.diff(&self.apps).map(|item| match item {
            DiffItem::Add(app, _)
            | DiffItem::Remove(app, _)
            | DiffItem::Update { new: (app, _), .. } => app.as_str(),
        })
    }

    /// The revision of the newest list received.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// False until a server has sent its whole state. Until then, there are no lists.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// Whether changes are arriving. If not, these are the last lists known.
    pub fn is_connected(&self) -> bool {
        self.synced && self.problem.is_none()
    }

    /// Whether a server has answered, since changes stopped, that its own lists are no better: it is
    /// cut off from its cluster, or has lost its data and is waiting for the executors to come back.
    /// Lists from a [last-known file](super::Query::last_known) are stale too, and so are those of a view
    /// that has missed its pulses, as when its process was suspended.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// Why changes are not arriving, once an attempt has failed.
    pub fn problem(&self) -> Option<&Error> {
        self.problem.as_ref()
    }

    pub(super) fn list(&self, appname: &str) -> Option<&List> {
        self.apps.get(appname)
    }

    pub(super) fn apply(&mut self, message: WatchGroupResponse) {
        if !message.epoch.is_empty() {
            self.epoch = Some(message.epoch.into());
        }
        for list in message.apps {
            self.edit(list.appname, list.revision, |own| {
                *own = List::default();
                own.add(list.addresses, list.endpoints);
            });
        }
        for delta in message.deltas {
            self.edit(delta.appname, delta.revision, |own| {
                delta.removed.iter().for_each(|address| own.remove(address));
                own.add(delta.added, delta.endpoints);
            });
        }
        self.synced = message.synced;
    }

    fn edit(&mut self, appname: String, revision: u64, change: impl FnOnce(&mut List)) {
        let list = self.apps.entry(appname.clone()).or_default();
        change(list);
        if list.len() == 0 {
            self.apps.remove(&appname);
        }
        self.revision = revision;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::{proto::AddressDelta, testing::seeded};

    proptest! {
        #![proptest_config(seeded(20))]

        #[test]
        fn deltas_rebuild_the_lists_and_older_snapshots_stay_as_they_were(
            rounds in prop::collection::vec(prop::collection::btree_set(("[a-z]{2}", "[ab]"), 0..60), 1..20),
        ) {
            let mut snapshot = Snapshot::default();
            let mut model = BTreeSet::new();
            let pairs = |lists: &Snapshot| -> BTreeSet<(String, String)> {
                lists.apps().flat_map(|app| lists.addresses(app).map(|address| (app.into(), address.into()))).collect()
            };
            for flips in rounds {
                let delta = |pair: &(String, String)| {
                    let (removed, added) = [pair.1.clone()].into_iter().partition(|_| model.contains(pair));
                    AddressDelta { appname: pair.0.clone(), added, removed, ..Default::default() }
                };
                let older = snapshot.clone();
                snapshot.apply(WatchGroupResponse { deltas: flips.iter().map(delta).collect(), ..Default::default() });
                prop_assert_eq!(&pairs(&older), &model);
                model = &model ^ &flips;
                prop_assert_eq!(&pairs(&snapshot), &model);
                let changed: BTreeSet<_> = flips.iter().map(|pair| &*pair.0).collect();
                prop_assert_eq!(Vec::from_iter(snapshot.changed_since(&older)), Vec::from_iter(changed));
            }
        }
    }
}
