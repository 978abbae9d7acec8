//! What is registered: instances, drains, overrides, manual lists and deregistered ids, with their timers.
//!
//! Every method that can change a list takes the watchers, and tells them what it did.

mod hosts;
mod instance;
mod table;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use smallvec::SmallVec;

pub use self::{
    hosts::{HostDrain, HostSearch},
    instance::{Heard, Instance, Lease},
    table::Slot,
};
use self::{
    hosts::{Hosts, PinTags},
    table::Table,
};
use super::{
    apps::{App, Apps, Pin, Snapshot},
    clock::Time,
    watchers::{Edit, Watchers},
};
use crate::model::{
    AppKey, Drain, Entry, Host, InstanceId, InstanceKey, Key, Overrides, Record, Standing, Status,
    limits,
};

/// A drain counts its instance's absence in steps of this.
pub const HOUR: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct Catalog {
    current: Snapshot,
    /// A list has changed since the revision last moved.
    changed: bool,
    instances: Table<InstanceKey, Instance>,
    /// How many of them have each status.
    by_status: [usize; 3],
    /// The deadline is the end of the current hour of absence.
    drains: Table<InstanceKey, Drain>,
    overrides: Table<InstanceKey, Overrides>,
    /// With the `ttl_seconds` for which each id is refused.
    tombstones: Table<(InstanceKey, InstanceId), u32>,
    /// The apps that have a manual list.
    pinned: BTreeMap<AppKey, PinTags>,
    hosts: Hosts,
    /// The hosts that have been drained or undrained, and whose addresses do not all show it yet.
    host_changes: VecDeque<HostSearch>,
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

    /// Every heartbeat asks this, so it looks nothing up in a registry that nobody has steered.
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

    pub fn drain_count(&self) -> usize {
        self.drains.len()
    }

    pub fn manual_list_count(&self) -> usize {
        self.pinned.len()
    }

    /// An entry as it stands in memory, with its version. Pages of events are the journal's.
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
            Key::Events(_) => None,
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

    pub fn put_instance(
        &mut self,
        key: &InstanceKey,
        slot: Slot<Instance>,
        watchers: &mut Watchers,
    ) {
        let spec = slot.value.record.spec();
        let old = self.instances.insert(key, slot).map(|old| old.record.spec());
        if old.as_ref() != Some(&spec) {
            old.into_iter().for_each(|old| self.by_status[old.status as usize] -= 1);
            self.by_status[spec.status as usize] += 1;
            self.changed |= self.edit(key, watchers, |app| app.set_member(key, Some(spec)));
        }
    }

    pub fn remove_instance(&mut self, key: &InstanceKey, now: Time, watchers: &mut Watchers) {
        let Some(old) = self.instances.remove(key) else { return };
        self.by_status[old.record.status as usize] -= 1;
        self.changed |= self.edit(key, watchers, |app| app.set_member(key, None));
        // Hours of absence count from the departure.
        if let Some(overrides) = self.overrides.get_mut(key) {
            overrides.deadline = now + HOUR;
        }
        if let Some(drain) = self.drains.get_mut(key) {
            drain.deadline = now + HOUR;
        }
        if let Some((host, _)) = self.drained_host(key)
            && let Some(drain) = self.hosts.get_mut(&host)
        {
            drain.deadline = now + HOUR;
        }
    }

    pub fn put_drain(&mut self, key: &InstanceKey, slot: Slot<Drain>, watchers: &mut Watchers) {
        let remark = slot.value.remark.clone();
        if self.drains.insert(key, slot).is_none_or(|old| old.remark != remark) {
            self.changed |= self.edit(key, watchers, |app| {
                app.change_drained(key, |drained| drained.own = Some(remark))
            });
        }
    }

    pub fn remove_drain(&mut self, key: &InstanceKey, watchers: &mut Watchers) {
        if self.drains.remove(key).is_some() {
            self.changed |= self
                .edit(key, watchers, |app| app.change_drained(key, |drained| drained.own = None));
        }
    }

    pub fn put_overrides(
        &mut self,
        key: &InstanceKey,
        slot: Slot<Overrides>,
        watchers: &mut Watchers,
    ) {
        let overrides = slot.value.clone();
        self.overrides.insert(key, slot);
        self.changed |= self.edit(key, watchers, |app| app.set_overrides(key, Some(overrides)));
    }

    pub fn remove_overrides(&mut self, key: &InstanceKey, watchers: &mut Watchers) {
        if self.overrides.remove(key).is_some() {
            self.changed |= self.edit(key, watchers, |app| app.set_overrides(key, None));
        }
    }

    /// The lists follow in [`Self::apply_host_change`], which must be done before this host changes again.
    pub fn put_host_drain(&mut self, host: &Host, drain: Drain, version: u64, now: Time) {
        let addresses = self.hosts.get(host).map(|old| old.value.addresses);
        let value =
            HostDrain { drain, addresses: addresses.unwrap_or(0), visited: addresses > Some(0) };
        self.hosts.insert(host, Slot::new(value, version, now + HOUR, now + HOUR));
        if addresses.is_none() {
            self.begin_host_change(host);
        }
    }

    pub fn remove_host_drain(&mut self, host: &Host) {
        if self.hosts.remove(host).is_some() {
            self.begin_host_change(host);
        }
    }

    /// It counts as one change, however many steps it takes to reach the lists.
    fn begin_host_change(&mut self, host: &Host) {
        self.changed = true;
        self.host_changes.push_back(HostSearch::new(host.clone()));
    }

    /// Takes some of a host's addresses off their lists, or puts them back. False if none was left.
    pub fn apply_host_change(&mut self, watchers: &mut Watchers) -> bool {
        let Some(mut search) = self.host_changes.pop_front() else { return false };
        for key in self.search_host(&mut search) {
            self.edit(&key, watchers, |_| {});
        }
        self.host_changes.extend((!search.is_done()).then_some(search));
        true
    }

    pub fn put_tombstone(&mut self, key: InstanceKey, id: InstanceId, slot: Slot<u32>) {
        self.tombstones.insert(&(key, id), slot);
    }

    pub fn remove_tombstone(&mut self, key: InstanceKey, id: InstanceId) {
        self.tombstones.remove(&(key, id));
    }

    pub fn set_pin(&mut self, key: &AppKey, pin: Option<Pin>, watchers: &mut Watchers) {
        let before = self.current.apps.get(key).cloned().unwrap_or_default();
        let mut app = App::clone(&before);
        app.set_pin(pin);
        if app.pinned() != before.pinned() {
            for address in before.pinned().iter().chain(&app.pinned().to_vec()) {
                hosts::reconcile(&mut self.hosts, &mut app, address);
                app.reconcile_spellings(address);
            }
            if app.pin().is_some() {
                self.pinned.insert(key.clone(), PinTags::new(app.pinned()))
            } else {
                self.pinned.remove(key)
            };
            self.changed = true;
            app.restamp();
            watchers.publish_replacement(key, &before);
        }
        match app.is_unused() {
            true => self.current.apps.remove(key),
            false => self.current.apps.insert(key.clone(), Arc::new(app)),
        };
    }

    /// Makes a change that can affect only one endpoint, and publishes it. True if the list changed.
    fn edit(
        &mut self,
        key: &InstanceKey,
        watchers: &mut Watchers,
        change: impl FnOnce(&mut App),
    ) -> bool {
        let app = Arc::make_mut(match self.current.apps.get_mut(key.app_str()) {
            Some(app) => app,
            None => self.current.apps.entry(key.app()).or_default(),
        });
        // Only an operator's action ties one spelling to another.
        let tied =
            app.is_steered() || self.drains.get(key).is_some() || self.overrides.get(key).is_some();
        let mut others = if tied { app.spellings(key) } else { Vec::new() };
        others.retain(|other| other != key);
        let affected = || others.iter().chain([key]);
        let before = SmallVec::<[_; 1]>::from_iter(affected().map(|key| app.listing(key)));
        change(app);
        hosts::reconcile(&mut self.hosts, app, key);
        app.reconcile_spellings(key);
        let mut changed = false;
        for (key, before) in affected().zip(before) {
            let after = app.listing(key);
            if before != after {
                changed = true;
                app.restamp();
                watchers.publish(key, Edit { before, after });
            }
        }
        if app.is_unused() {
            self.current.apps.remove(key.app_str());
        }
        changed
    }

    /// Takes the next revision if a list has changed.
    pub fn advance_revision(&mut self) {
        self.set_revision(self.current.revision + u64::from(self.changed));
    }

    pub fn set_revision(&mut self, revision: u64) {
        (self.current.revision, self.changed) = (revision, false);
    }

    pub fn next_timer(&self) -> Time {
        let steering =
            self.drains.next_timer().min(self.overrides.next_timer()).min(self.hosts.next_timer());
        self.instances.next_timer().min(self.tombstones.next_timer()).min(steering)
    }

    /// Takes a timer that is due. Its entry has none until [`Self::set_timer`] gives it one.
    pub fn pop_due(&mut self, now: Time) -> Option<Key> {
        (self.instances.pop_due(now).map(Key::Instance))
            .or_else(|| self.drains.pop_due(now).map(Key::Drain))
            .or_else(|| self.overrides.pop_due(now).map(Key::Overrides))
            .or_else(|| self.hosts.pop_due(now).map(Key::HostDrain))
            .or_else(|| self.tombstones.pop_due(now).map(|(key, id)| Key::Tombstone(key, id)))
    }

    pub fn set_timer(&mut self, key: &Key, timer: Time) {
        match key {
            Key::Instance(key) => self.instances.set_timer(key, timer),
            Key::Drain(key) => self.drains.set_timer(key, timer),
            Key::Overrides(key) => self.overrides.set_timer(key, timer),
            Key::HostDrain(host) => self.hosts.set_timer(host, timer),
            Key::Tombstone(key, id) => self.tombstones.set_timer(&(key.clone(), id.clone()), timer),
            Key::Pin(_) | Key::Events(_) => {}
        }
    }

    /// When there are too many deregistered ids, makes up to `budget` of the oldest due now.
    pub fn expire_surplus_tombstones(&mut self, budget: usize, now: Time) {
        let surplus = self.tombstones.len().saturating_sub(limits::TOMBSTONES).min(budget);
        let oldest: Vec<_> =
            (0..surplus).map_while(|_| self.tombstones.pop_due(Time::NEVER)).collect();
        for key in oldest {
            self.tombstones.get_mut(&key).into_iter().for_each(|slot| slot.deadline = now);
            self.tombstones.set_timer(&key, now);
        }
    }
}
