//! Counts the schedulers that have ejected each address, here and at the other servers.
//!
//! It is only shown to operators. No list depends on it, and it is never stored.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use super::clock::Time;
use crate::model::{InstanceKey, Scope};

/// Past this many addresses, a further one is not counted until another has been taken back.
const ADDRESSES: usize = 1000;
/// A server tells the others of this many addresses.
const SHARED_ADDRESSES: usize = 100;
const SHARE_EVERY: Duration = Duration::from_secs(1);
/// What another server has told is forgotten after this time.
const SHARED_FOR: Duration = Duration::from_secs(5);

/// How many of an app's confirming watchers have ejected an address.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Ejected {
    pub by: u32,
    pub of: u32,
}

#[derive(Default)]
pub struct Ejections {
    /// The number of confirming watchers here, by the app or the group that they watch.
    schedulers: HashMap<String, u32>,
    /// The number of those that have ejected each address.
    here: BTreeMap<InstanceKey, u32>,
    /// What each other server has last told, and when.
    elsewhere: HashMap<u64, (Time, BTreeMap<InstanceKey, Ejected>)>,
    share_at: Time,
}

impl Ejections {
    pub fn add_scheduler(&mut self, scope: &Scope) {
        *self.schedulers.entry(scope.subject().into()).or_default() += 1;
    }

    pub fn remove_scheduler(&mut self, scope: &Scope) {
        let Some(count) = self.schedulers.get_mut(scope.subject()) else { return };
        *count -= 1;
        if *count == 0 {
            self.schedulers.remove(scope.subject());
        }
    }

    /// False if there is no room for it.
    pub fn add(&mut self, key: &InstanceKey) -> bool {
        let has_room = self.here.len() < ADDRESSES || self.here.contains_key(key);
        if has_room {
            *self.here.entry(key.clone()).or_default() += 1;
        }
        has_room
    }

    pub fn remove(&mut self, key: &InstanceKey) {
        let Some(count) = self.here.get_mut(key) else { return };
        *count -= 1;
        if *count == 0 {
            self.here.remove(key);
        }
    }

    fn count_here(&self, key: &InstanceKey) -> Ejected {
        let watching = |subject: &str| self.schedulers.get(subject).copied().unwrap_or_default();
        Ejected {
            by: self.here.get(key).copied().unwrap_or_default(),
            of: watching(key.app_str()) + watching(key.group()),
        }
    }

    fn told(&self, now: Time) -> impl Iterator<Item = &BTreeMap<InstanceKey, Ejected>> {
        let recent = self.elsewhere.values().filter(move |(at, _)| now < *at + SHARED_FOR);
        recent.map(|(_, counts)| counts)
    }

    /// Counts an address's ejections over all servers. None if no scheduler has ejected it.
    pub fn count(&self, key: &InstanceKey, now: Time) -> Option<Ejected> {
        let mut total = self.count_here(key);
        for theirs in self.told(now).filter_map(|counts| counts.get(key)) {
            total.by = total.by.saturating_add(theirs.by);
            total.of = total.of.saturating_add(theirs.of);
        }
        (total.by > 0).then_some(total)
    }

    /// Those that some scheduler has ejected, at any server.
    pub fn addresses(&self, now: Time) -> BTreeSet<InstanceKey> {
        let theirs = self.told(now).flatten().filter(|(_, count)| count.by > 0);
        self.here.keys().chain(theirs.map(|(key, _)| key)).cloned().collect()
    }

    /// What to tell the other servers, if that is due. It covers the addresses that were ejected only
    /// elsewhere too, since the schedulers here count towards their totals.
    pub fn share(&mut self, now: Time) -> Vec<(InstanceKey, Ejected)> {
        if now < self.share_at {
            return Vec::new();
        }
        self.share_at = now + SHARE_EVERY;
        self.elsewhere.retain(|_, (at, _)| now < *at + SHARED_FOR);
        let with_count = |key: InstanceKey| {
            let count = self.count_here(&key);
            (key, count)
        };
        self.addresses(now).into_iter().take(SHARED_ADDRESSES).map(with_count).collect()
    }

    pub fn hear(&mut self, server: u64, counts: BTreeMap<InstanceKey, Ejected>, now: Time) {
        self.elsewhere.insert(server, (now, counts));
    }
}
