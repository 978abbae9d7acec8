//! Changes that are too large to make, or to tell every watcher of, in one hold of the lock.
//!
//! They are staged here, and then each watcher in turn gets all of its own at once. Until its turn a
//! watcher sees the lists as they were before. So nobody waits, and nobody sees half a revision.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use super::{
    edit::{Edit, Traces},
    watcher::Watcher,
};
use crate::{
    model::{AppKey, InstanceKey, limits},
    registry::{
        apps::{App, Snapshot},
        clock::Time,
    },
};

pub enum Change {
    Endpoint(InstanceKey, Traces, Edit),
    /// A manual list was set, changed or lifted on the app that was this.
    Replacement(Arc<App>),
}

pub struct Staging {
    before: Snapshot,
    began: Time,
    changes: BTreeMap<AppKey, Vec<Change>>,
    /// The watchers with lower numbers have had their turn.
    next: usize,
}

impl Staging {
    pub fn new(before: Snapshot, began: Time) -> Self {
        Self { before, began, changes: BTreeMap::new(), next: 0 }
    }

    pub fn before(&self) -> &Snapshot {
        &self.before
    }

    pub fn next(&self) -> usize {
        self.next
    }

    pub fn has_news(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn add(&mut self, app: &AppKey, change: Change) {
        self.changes.entry(app.clone()).or_default().push(change);
    }

    /// Tells the next watcher, if its number is in use, and returns how many changes it got.
    pub fn tell_next(&mut self, watcher: Option<&mut Watcher>) -> usize {
        self.next += 1;
        let Some(watcher) = watcher else { return 0 };
        let scope = watcher.profile().scope.clone();
        let (first, last) = scope.first_and_last_app();
        let apps =
            self.changes.range::<str, _>((Bound::Included(&*first), Bound::Included(&*last)));
        let mut changes = apps.flat_map(|(app, changes)| changes.iter().map(move |one| (app, one)));
        let mut told = 0;
        for (app, change) in changes.by_ref().take(limits::CHANGES_AT_ONCE) {
            match change {
                Change::Endpoint(key, traces, edit) => {
                    watcher.note_edit(app, (key, *traces), edit, self.began)
                }
                Change::Replacement(before) => watcher.note_replacement(app, before, self.began),
            }
            told += 1;
        }
        if changes.next().is_some() {
            watcher.fall_behind();
        }
        told
    }
}
