//! The addresses of each app, in trees that share their nodes between copies.
//!
//! A copy costs one pointer, and later changes do not show in it. So a reader takes a copy under
//! the roster's lock, and does its work after letting go.

use std::{ops::Bound, sync::Arc};

use imbl::OrdMap;

use crate::model::{AppKey, InstanceKey, Labels, ManualList, Remark};

pub type Apps = OrdMap<AppKey, Arc<App>>;

/// All lists at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub apps: Apps,
    pub epoch: Arc<str>,
    pub revision: u64,
}

#[derive(Clone)]
pub struct Pin {
    pub list: ManualList,
    pub remark: Remark,
    /// The shared store's version of it.
    pub version: u64,
}

/// Why an address is kept off the list. At least one holds.
#[derive(Clone, Default)]
pub struct Drained {
    /// Set if the address has a drain of its own.
    pub own: Option<Remark>,
    pub with_host: bool,
}

#[derive(Clone, Default)]
pub struct App {
    /// The registered instances.
    members: OrdMap<InstanceKey, Labels>,
    /// The encoded size of a list of all members.
    member_bytes: usize,
    drained: OrdMap<InstanceKey, Drained>,
    drained_members: usize,
    pin: Option<Pin>,
    /// Grows with each change to the app's list. No two lists have the same stamp.
    stamp: u64,
}

impl App {
    pub fn members(&self) -> impl ExactSizeIterator<Item = &InstanceKey> {
        self.members.keys()
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn member_bytes(&self) -> usize {
        self.member_bytes
    }

    pub fn drained(&self) -> &OrdMap<InstanceKey, Drained> {
        &self.drained
    }

    pub fn pin(&self) -> Option<&Pin> {
        self.pin.as_ref()
    }

    pub fn pinned(&self) -> &[InstanceKey] {
        self.pin.as_ref().map_or(&[], |pin| pin.list.keys())
    }

    pub fn is_pinned(&self, key: &InstanceKey) -> bool {
        self.pin.as_ref().is_some_and(|pin| pin.list.contains(key))
    }

    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    pub fn is_unused(&self) -> bool {
        self.members.is_empty() && self.drained.is_empty() && self.pin.is_none()
    }

    /// The labels with which an address is on the list, or None if it is not.
    pub fn listing(&self, key: &InstanceKey) -> Option<Labels> {
        let labels = self.members.get(key).cloned();
        match self.pin {
            _ if self.drained.contains_key(key) => None,
            Some(_) => self.is_pinned(key).then(|| labels.unwrap_or_default()),
            None => labels,
        }
    }

    /// The length of the list with no selector.
    pub fn listed(&self) -> usize {
        match self.pin {
            Some(_) => self.pinned().iter().filter(|key| !self.drained.contains_key(*key)).count(),
            None => self.members.len() - self.drained_members,
        }
    }

    /// The addresses that a manual list keeps listed, though no instance has registered them.
    pub fn dead(&self) -> impl Iterator<Item = &InstanceKey> {
        self.pinned().iter().filter(|key| !self.has_member(key) && !self.drained.contains_key(*key))
    }

    /// How many addresses [`Self::select`] visits.
    pub fn candidates(&self) -> usize {
        if self.pin.is_some() { self.pinned().len() } else { self.members.len() }
    }

    /// At least the encoded size of the list's addresses, under any selector.
    pub fn candidate_bytes(&self) -> usize {
        match self.pin {
            Some(_) => self.pinned().iter().map(InstanceKey::list_bytes).sum(),
            None => self.member_bytes,
        }
    }

    /// Visits in order each address that could be on the list, and gives it if it is.
    pub fn select<'a>(
        &'a self,
        selector: &'a Labels,
    ) -> impl Iterator<Item = Option<&'a InstanceKey>> {
        let manual = self.pinned().iter().map(|key| (key, self.members.get(key)));
        let automatic = self.pin.is_none().then(|| self.members.iter()).into_iter().flatten();
        manual.chain(automatic.map(|(key, labels)| (key, Some(labels)))).map(|(key, labels)| {
            let selected = selector.is_empty() || labels.is_some_and(|own| own.satisfy(selector));
            (selected && !self.drained.contains_key(key)).then_some(key)
        })
    }

    /// The first `limit` addresses after `after` that are registered, drained or on the manual list.
    pub fn known(&self, after: Option<&InstanceKey>, limit: usize) -> Vec<&InstanceKey> {
        let rest = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let members = self.members.range::<_, InstanceKey>(rest).map(|(key, _)| key).take(limit);
        let drained = self.drained.range::<_, InstanceKey>(rest).map(|(key, _)| key).take(limit);
        let pinned = self.pinned().iter().filter(|key| Some(*key) > after);
        let mut keys: Vec<_> = members.chain(drained).chain(pinned).collect();
        keys.sort();
        keys.dedup();
        keys.truncate(limit);
        keys
    }

    /// Adds a member, or changes its labels.
    pub fn join(&mut self, key: &InstanceKey, labels: Labels) {
        if self.members.insert(key.clone(), labels).is_none() {
            self.member_bytes += key.list_bytes();
            self.drained_members += usize::from(self.drained.contains_key(key));
        }
    }

    pub fn leave(&mut self, key: &InstanceKey) {
        if self.members.remove(key).is_some() {
            self.member_bytes -= key.list_bytes();
            self.drained_members -= usize::from(self.drained.contains_key(key));
        }
    }

    pub fn has_member(&self, key: &InstanceKey) -> bool {
        self.members.contains_key(key)
    }

    pub fn change_drained(&mut self, key: &InstanceKey, change: impl FnOnce(&mut Drained)) {
        let (member, old) = (usize::from(self.has_member(key)), self.drained.remove(key));
        self.drained_members -= if old.is_some() { member } else { 0 };
        let mut new = old.unwrap_or_default();
        change(&mut new);
        if new.own.is_some() || new.with_host {
            self.drained.insert(key.clone(), new);
            self.drained_members += member;
        }
    }

    pub fn set_pin(&mut self, pin: Option<Pin>) {
        self.pin = pin;
    }

    pub fn set_stamp(&mut self, stamp: u64) {
        self.stamp = stamp;
    }
}
