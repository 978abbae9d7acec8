//! Changes that are too large to make, or to tell every watcher of, in one hold of the lock.
//!
//! They are gathered, and then each watcher in turn gets all of its own at once. Until its turn a
//! watcher sees the lists as they were before. So nobody waits, and nobody sees half a revision.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use super::watcher::{Watcher, fingerprint};
use crate::{
    model::{AppKey, InstanceKey, Labels, limits},
    registry::{
        apps::{App, Snapshot},
        clock::Time,
        error::Error,
    },
};

pub enum Change {
    /// With the labels with which it was listed before, and is after.
    Address(InstanceKey, [Option<Labels>; 2]),
    /// A manual list was set, changed or lifted on the app that was this.
    Replacement(Arc<App>),
}

pub struct Round {
    before: Snapshot,
    began: Time,
    /// The revisions of `before` mean nothing any more, so every watcher is ended.
    new_epoch: bool,
    changes: BTreeMap<AppKey, Vec<Change>>,
    /// The watchers with lower numbers have had their turn.
    next: usize,
}

impl Round {
    pub fn new(before: Snapshot, began: Time) -> Self {
        Self { before, began, new_epoch: false, changes: BTreeMap::new(), next: 0 }
    }

    pub fn before(&self) -> &Snapshot {
        &self.before
    }

    pub fn next(&self) -> usize {
        self.next
    }

    pub fn has_news(&self) -> bool {
        self.new_epoch || !self.changes.is_empty()
    }

    pub fn is_new_epoch(&self) -> bool {
        self.new_epoch
    }

    pub fn begin_epoch(&mut self) {
        self.new_epoch = true;
    }

    pub fn add(&mut self, app: &AppKey, change: Change) {
        if !self.new_epoch {
            self.changes.entry(app.clone()).or_default().push(change);
        }
    }

    /// Gives the next number its turn, and returns how many changes its watcher got.
    pub fn tell_next(&mut self, watcher: Option<&mut Watcher>) -> usize {
        self.next += 1;
        let Some(watcher) = watcher else { return 0 };
        if self.new_epoch {
            watcher.end(Error::NewEpoch);
            return 0;
        }
        let scope = watcher.profile().scope.clone();
        let (first, last) = scope.first_and_last_app();
        let apps =
            self.changes.range::<str, _>((Bound::Included(&*first), Bound::Included(&*last)));
        let mut changes = apps.flat_map(|(app, changes)| changes.iter().map(move |one| (app, one)));
        let mut told = 0;
        for (app, change) in changes.by_ref().take(limits::CHANGES_AT_ONCE) {
            match change {
                Change::Address(key, labels) => watcher.note_address(
                    (app, key, fingerprint(key)),
                    labels.each_ref().map(Option::as_ref),
                    self.began,
                ),
                Change::Replacement(before) => watcher.note_replacement(app, before, self.began),
            }
            told += 1;
        }
        if changes.next().is_some() {
            watcher.end(Error::Behind);
        }
        told
    }
}
