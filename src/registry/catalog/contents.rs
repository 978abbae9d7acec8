//! The catalog's tables, and the ways to read them.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use super::{
    hosts::{self, HostDrain, HostSearch, Hosts, PinTags},
    instance::{Instance, Lease},
    table::{Slot, Table},
};
use crate::{
    model::{
        AppKey, Drain, Entry, Hearing, Host, InstanceId, InstanceKey, Key, Overrides, Record,
        Standing, Status,
    },
    registry::{
        apps::{App, Apps, Snapshot},
        clock::Time,
    },
};

#[derive(Default)]
pub struct Catalog {
    pub(super) current: Snapshot,
    /// A list has changed since the revision last moved.
    pub(super) changed: bool,
    pub(super) instances: Table<InstanceKey, Instance>,
    /// How many of them have each status, and each hearing.
    pub(super) by_status: [usize; 3],
    pub(super) by_hearing: [usize; 4],
    /// The instances with lower numbers are still to be judged again. See [`Self::judge_all_again`].
    pub(super) unjudged: usize,
    /// The drained addresses. Each one's deadline is the end of its current hour of absence.
    pub(super) drains: Table<InstanceKey, Drain>,
    pub(super) overrides: Table<InstanceKey, Overrides>,
    /// The deregistered ids, each with the `ttl_seconds` for which it is refused.
    pub(super) tombstones: Table<(InstanceKey, InstanceId), u32>,
    /// The apps that have a manual list.
    pub(super) pinned: BTreeMap<AppKey, PinTags>,
    pub(super) hosts: Hosts,
    /// The hosts that have been drained or undrained, and whose addresses do not all show it yet.
    pub(super) host_changes: VecDeque<HostSearch>,
}

impl Catalog {
    pub fn new(epoch: &str) -> Self {
        let current = Snapshot { epoch: epoch.into(), ..Snapshot::default() };
        Self { current, instances: Table::seeded(epoch), ..Self::default() }
    }

    pub fn current(&self) -> &Snapshot {
        &self.current
    }

    pub fn apps(&self) -> &Apps {
        &self.current.apps
    }

    pub fn app_of(&self, key: &InstanceKey) -> Option<&App> {
        self.current.apps.get(key.app_str()).map(|app| &**app)
    }

    pub fn instance(&self, key: &InstanceKey) -> Option<&Slot<Instance>> {
        self.instances.get(key)
    }

    /// See [`Table::slice`].
    pub fn instances(
        &self,
        numbers: Range<usize>,
    ) -> impl Iterator<Item = (&InstanceKey, &Slot<Instance>)> {
        self.instances.slice(numbers)
    }

    pub fn record(&self, key: &InstanceKey) -> Option<&Record> {
        self.instance(key).map(|slot| &slot.value.record)
    }

    pub fn drain(&self, key: &InstanceKey) -> Option<&Slot<Drain>> {
        self.drains.get(key)
    }

    pub fn overrides(&self, key: &InstanceKey) -> Option<&Slot<Overrides>> {
        self.overrides.get(key)
    }

    pub fn overrides_count(&self) -> usize {
        self.overrides.len()
    }

    pub fn host_drain(&self, host: &Host) -> Option<&Slot<HostDrain>> {
        self.hosts.get(host)
    }

    pub fn host_drains(&self) -> impl Iterator<Item = (&Host, &HostDrain)> {
        self.hosts.iter().map(|(host, slot)| (host, &slot.value))
    }

    pub fn host_drain_count(&self) -> usize {
        self.hosts.len()
    }

    /// The host of an address, if that is drained.
    pub fn drained_host(&self, key: &InstanceKey) -> Option<(Host, &Slot<HostDrain>)> {
        hosts::drain_of(&self.hosts, key)
    }

    /// The next addresses that a search finds.
    pub fn search_host(&self, search: &mut HostSearch) -> Vec<InstanceKey> {
        search.step(&self.instances, &self.pinned, &self.current.apps)
    }

    pub fn tombstone(&self, key: &InstanceKey, id: &InstanceId) -> Option<&Slot<u32>> {
        self.tombstones.get(&(key.clone(), id.clone()))
    }

    /// Tells whether a drain or a manual list keeps an address off the list. Every heartbeat asks this,
    /// so it skips the lookups when the registry has neither.
    pub fn standing(&self, key: &InstanceKey) -> Standing {
        let off = |app: &App| app.pin().is_some() && !app.in_any_spelling(key, App::is_pinned);
        let drained = |app: &App| match app.has_member(key) {
            true => app.drained().contains_key(key),
            false => app.in_any_spelling(key, App::has_own_drain),
        };
        Standing {
            drained: self.drain_count() > 0 && self.app_of(key).is_some_and(drained)
                || self.drained_host(key).is_some(),
            off_manual_list: !self.pinned.is_empty() && self.app_of(key).is_some_and(off),
        }
    }

    pub fn instance_count(&self) -> usize {
        self.instances.len()
    }

    pub fn count_with(&self, status: Status) -> usize {
        self.by_status[status as usize]
    }

    pub fn count_heard_as(&self, hearing: Hearing) -> usize {
        self.by_hearing[hearing as usize]
    }

    pub fn drain_count(&self) -> usize {
        self.drains.len()
    }

    pub fn manual_list_count(&self) -> usize {
        self.pinned.len()
    }

    /// An entry as it stands in memory, with its version. None for a kind that is kept elsewhere.
    pub fn entry(&self, key: &Key) -> Option<(Entry, u64)> {
        match key {
            Key::Instance(key) => (self.instance(key)).map(|slot| {
                (Entry::Instance(key.clone(), slot.value.record.clone()), slot.version)
            }),
            Key::Drain(key) => self
                .drain(key)
                .map(|slot| (Entry::Drain(key.clone(), slot.value.clone()), slot.version)),
            Key::Overrides(key) => (self.overrides(key))
                .map(|slot| (Entry::Overrides(key.clone(), slot.value.clone()), slot.version)),
            Key::HostDrain(host) => (self.host_drain(host)).map(|slot| {
                (Entry::HostDrain(host.clone(), slot.value.drain.clone()), slot.version)
            }),
            Key::Pin(app) => (self.current.apps.get(app)?.pin()).map(|pin| {
                (Entry::Pin(app.clone(), pin.list.clone(), pin.remark.clone()), pin.version)
            }),
            Key::Tombstone(key, id) => (self.tombstone(key, id))
                .map(|slot| (Entry::Tombstone(key.clone(), id.clone(), slot.value), slot.version)),
            Key::Watcher(_) | Key::Events(_) => None,
        }
    }

    #[cfg(test)]
    pub fn tombstone_count(&self) -> usize {
        self.tombstones.len()
    }

    pub fn lease(&mut self, key: &InstanceKey) -> Option<Lease<'_>> {
        self.instances.get_mut(key).map(Lease)
    }

    /// Names an instance in eight bytes, on every server and for the whole epoch.
    pub fn number(&self, key: &InstanceKey) -> u64 {
        self.instances.hash(key)
    }

    /// Gives the lease of each instance with this [number](Self::number). Two may share one, at
    /// odds of one in 2^64.
    pub fn for_each_numbered(&mut self, number: u64, mut visit: impl FnMut(Lease)) {
        self.instances.for_each_with_hash(number, |slot| visit(Lease(slot)));
    }

    /// Moves the deadline of each of these instances to what `later` returns, if that is later.
    pub fn extend_deadlines(
        &mut self,
        numbers: Range<usize>,
        later: impl Fn(&InstanceKey, &Record, Time) -> Time,
    ) {
        self.instances.for_each_mut(numbers, |key, slot| {
            slot.deadline = slot.deadline.max(later(key, &slot.value.record, slot.deadline));
        });
    }
}
