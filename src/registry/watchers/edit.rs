//! A change to one endpoint, as each kind of watcher sees it.
//!
//! A list's fingerprint is the XOR of those of its endpoints. So a change that is undone leaves the
//! fingerprint as it was, and an empty list's is 0.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use smallvec::SmallVec;

use super::removal::Hosts;
use crate::model::{Attributes, Depth, InstanceKey, Labels, Scope};

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The fingerprint of an endpoint that has the default attributes.
pub fn fingerprint(key: &InstanceKey) -> u64 {
    HASHER.hash_one(key)
}

pub fn with_attributes(fingerprint: u64, attributes: &Attributes) -> u64 {
    if *attributes == Attributes::default() {
        fingerprint
    } else {
        HASHER.hash_one((fingerprint, attributes))
    }
}

/// The attributes with which an address was listed, and is now. None stands for not being listed.
pub struct Edit {
    pub before: Option<Attributes>,
    pub after: Option<Attributes>,
}

/// What is worked out once about an edit, however many watchers are told of it.
#[derive(Clone, Copy)]
pub struct Traces {
    pub fingerprint: u64,
    /// The host that the edit may take off a list. A change of labels can do that for a watcher with a
    /// selector, so only an addition has none.
    pub hosts: Hosts,
}

impl Traces {
    pub fn of(key: &InstanceKey, edit: &Edit) -> Self {
        let hosts = if edit.before.is_some() { Hosts::of(key) } else { Hosts::default() };
        Self { fingerprint: fingerprint(key), hosts }
    }
}

/// A watcher's pending edits. There is usually one, which needs no allocation.
pub type Edits = SmallVec<[(InstanceKey, Edit); 1]>;

/// What some edits have done to the fingerprint of a list, under each of a scope's two selectors.
#[derive(Clone, Copy, Default)]
pub struct Difference {
    pub selected: u64,
    pub preferred: u64,
}

impl Difference {
    pub fn is_none(self) -> bool {
        self.selected | self.preferred == 0
    }

    pub fn add(&mut self, other: Self) {
        self.selected ^= other.selected;
        self.preferred ^= other.preferred;
    }
}

impl Edit {
    pub fn at(&self, depth: Depth) -> Self {
        let seen = |side: &Option<Attributes>| side.as_ref().map(|attributes| depth.of(attributes));
        Self { before: seen(&self.before), after: seen(&self.after) }
    }

    pub fn under(&self, selector: &Labels) -> Self {
        let seen = |side: &Option<Attributes>| {
            side.as_ref().filter(|own| own.labels.satisfy(selector)).cloned()
        };
        Self { before: seen(&self.before), after: seen(&self.after) }
    }

    /// `fingerprint` is that of the address.
    pub fn difference(&self, fingerprint: u64) -> u64 {
        self.before
            .iter()
            .chain(&self.after)
            .fold(0, |all, own| all ^ with_attributes(fingerprint, own))
    }

    /// Returns the part of this edit that a watcher of `scope` needs. A watcher with a preference keeps
    /// the labels too, since it is not yet known which of its selectors will apply.
    pub fn in_scope(&self, scope: &Scope, fingerprint: u64) -> (Self, Difference) {
        let whole = self.under(&scope.selector);
        let seen = whole.at(scope.depth);
        let selected = seen.difference(fingerprint);
        match &scope.preferred {
            Some(both) => {
                let preferred = self.under(both).at(scope.depth).difference(fingerprint);
                (whole, Difference { selected, preferred })
            }
            None => (seen, Difference { selected, preferred: 0 }),
        }
    }
}
