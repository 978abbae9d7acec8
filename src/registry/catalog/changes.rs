//! The changes to the catalog.
//!
//! Every method that can change a list takes the watchers, and tells them what it did.

use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{
    contents::Catalog,
    hosts::{self, HostDrain, HostSearch, PinTags},
    instance::Instance,
    table::Slot,
};
use crate::{
    model::{AppKey, Drain, Host, InstanceId, InstanceKey, Overrides},
    registry::{
        apps::{App, Pin},
        clock::Time,
        watchers::{Edit, Watchers},
    },
};

/// A drain counts its instance's absence in steps of this.
pub const HOUR: Duration = Duration::from_secs(60 * 60);

impl Catalog {
    pub fn put_instance(
        &mut self,
        key: &InstanceKey,
        slot: Slot<Instance>,
        now: Time,
        watchers: &mut Watchers,
    ) {
        let spec = slot.value.record.spec();
        let old = self.instances.insert(key, slot).map(|old| old.record.spec());
        if old.as_ref() != Some(&spec) {
            if let Some(old) = old {
                self.by_status[old.status as usize] -= 1;
                self.by_hearing[old.hearing as usize] -= 1;
            }
            self.by_status[spec.status as usize] += 1;
            self.by_hearing[spec.hearing as usize] += 1;
            self.changed |= self.edit(key, watchers, |app| app.put_member(key, spec, now));
        }
    }

    pub fn remove_instance(&mut self, key: &InstanceKey, now: Time, watchers: &mut Watchers) {
        let Some(old) = self.instances.remove(key) else { return };
        self.by_status[old.record.status as usize] -= 1;
        self.by_hearing[old.record.hearing as usize] -= 1;
        self.changed |= self.edit(key, watchers, |app| app.remove_member(key));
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

    /// Starts applying a host's drain or undrain. It counts as one change, however many steps it takes.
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
        self.current.revision = revision;
        self.changed = false;
    }
}
