//! What a wait asks of each watcher.

use crate::{
    model::{AppKey, EndpointId, InstanceKey, Scope},
    registry::clock::Time,
};
use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

/// Addresses that have left their lists.
#[derive(Default)]
pub struct Removal {
    pub(super) apps: HashSet<AppKey>,
    /// As [`held_as`] gives them.
    pub(super) addresses: HashSet<u64>,
    /// The changes to those apps that were made by this time count, if any do.
    pub(super) since: Option<Time>,
}

/// The number under which an address that a watcher still uses is remembered.
pub fn held_as(key: &InstanceKey) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(EndpointId::of(key))
}

impl Removal {
    pub fn new(since: Option<Time>) -> Self {
        Self { since, ..Self::default() }
    }

    pub fn add(&mut self, key: &InstanceKey) {
        self.apps.insert(key.app());
        self.addresses.insert(held_as(key));
    }

    pub(super) fn concerns(&self, scope: &Scope) -> bool {
        match &scope.app {
            Some(only) => self.apps.contains(only),
            None => self.apps.iter().any(|app| scope.covers(app)),
        }
    }
}
