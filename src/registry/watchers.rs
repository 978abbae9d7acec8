//! Who watches what, and what each has yet to be told.
//!
//! A watcher has no queue of messages. It has a note of each app that changed since it last
//! read, and its next message is made from the current state when it asks for one.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use indexmap::IndexMap;
use slab::Slab;

use super::{
    Error,
    lists::{List, Listing},
    roster::Roster,
};
use crate::model::{AppKey, InstanceKey, Scope, limits};

/// A message takes no further app past this size, which bounds what a stalled stream holds.
const MESSAGE_BYTES: usize = 64 << 10;
/// Single changes kept for one delta watcher. Past that, it gets whole lists.
const EDITS: usize = 4096;

/// One message for a watcher. All of it is exact as of `revision`.
#[derive(Default, PartialEq)]
pub struct Update {
    pub revision: u64,
    pub lists: Vec<Arc<List>>,
    pub deltas: Vec<Delta>,
    pub synced: bool,
    pub stale: bool,
    /// Set in the first message.
    pub epoch: Option<Arc<str>>,
}

#[derive(PartialEq)]
pub struct Delta {
    pub app: AppKey,
    pub added: Vec<InstanceKey>,
    pub removed: Vec<InstanceKey>,
}

impl Delta {
    /// An address's edits alternate, so an even number of them is no change.
    fn net(app: AppKey, mut edits: Vec<(InstanceKey, bool)>) -> Self {
        edits.sort_by(|a, b| a.0.cmp(&b.0));
        let mut delta = Self { app, added: Vec::new(), removed: Vec::new() };
        for run in edits.chunk_by(|a, b| a.0 == b.0).filter(|run| run.len() % 2 == 1) {
            let (key, added) = &run[0];
            if *added { &mut delta.added } else { &mut delta.removed }.push(key.clone());
        }
        delta
    }

    fn bytes(&self) -> usize {
        let addresses = self.added.iter().chain(&self.removed);
        List::overhead(&self.app) + addresses.map(InstanceKey::list_bytes).sum::<usize>()
    }
}

/// How one app's list differs from the watcher's copy.
struct Unread {
    /// The XOR of a keyed hash of each address that came or went: 0 when they all cancel out.
    parity: u64,
    /// Each address that came (true) or went. None when the whole list is to be sent.
    edits: Option<Vec<(InstanceKey, bool)>>,
}

enum Phase {
    /// The initial state has been sent up to and including this app.
    Initial(Option<AppKey>),
    Synced,
    Ended(Error),
}

struct Watcher {
    scope: Arc<Scope>,
    deltas: bool,
    phase: Phase,
    /// In the order in which they changed, so that busy apps cannot starve the others.
    unread: IndexMap<AppKey, Unread>,
    edits: usize,
    told_stale: bool,
    waker: Option<Waker>,
}

impl Watcher {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn end(&mut self, error: Error) {
        self.phase = Phase::Ended(error);
        self.unread = IndexMap::new();
        self.wake();
    }

    fn note(&mut self, app: &AppKey, key: &InstanceKey, hash: u64, added: bool) {
        match &self.phase {
            Phase::Synced => {}
            Phase::Initial(Some(sent)) if app <= sent => {}
            // The rest of the initial state is yet to be read, and will hold this change.
            _ => return,
        }
        let fresh = || Unread { parity: 0, edits: self.deltas.then(Vec::new) };
        let unread = self.unread.entry(app.clone()).or_insert_with(fresh);
        unread.parity ^= hash;
        if let Some(edits) = &mut unread.edits {
            edits.push((key.clone(), added));
            self.edits += 1;
            if self.edits > EDITS {
                self.edits -= edits.len();
                unread.edits = None;
            }
        }
        if self.unread.len() > limits::APPS_BEHIND {
            self.end(Error::Behind);
        }
        self.wake();
    }
}

#[derive(Default)]
pub struct Watchers {
    all: Slab<Watcher>,
    /// By `GROUP` or `GROUP/appname`.
    by_subject: HashMap<String, BTreeSet<usize>>,
    hasher: RandomState,
}

fn subject(scope: &Scope) -> &str {
    scope.app.as_ref().map_or(&scope.group, AppKey::as_str)
}

impl Watchers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn add(&mut self, scope: Scope, deltas: bool) -> usize {
        let ids = self.by_subject.entry(subject(&scope).to_owned()).or_default();
        let id = self.all.insert(Watcher {
            scope: Arc::new(scope),
            deltas,
            phase: Phase::Initial(None),
            unread: IndexMap::new(),
            edits: 0,
            told_stale: false,
            waker: None,
        });
        ids.insert(id);
        id
    }

    pub fn remove(&mut self, id: usize) {
        let watcher = self.all.remove(id);
        let subject = subject(&watcher.scope);
        if self.by_subject.get_mut(subject).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_subject.remove(subject);
        }
    }

    pub fn publish(&mut self, key: &InstanceKey, before: &Listing, after: &Listing) {
        if self.all.is_empty() {
            return;
        }
        let (app, hash) = (key.app(), self.hasher.hash_one(key));
        let subjects = [app.as_str(), app.group()];
        for &id in subjects.iter().filter_map(|subject| self.by_subject.get(*subject)).flatten() {
            let watcher = &mut self.all[id];
            let shows = after.shows_under(&watcher.scope.selector);
            if shows != before.shows_under(&watcher.scope.selector) && watcher.scope.covers(&app) {
                watcher.note(&app, key, hash, shows);
            }
        }
    }

    pub fn wake_all(&mut self) {
        self.all.iter_mut().for_each(|(_, watcher)| watcher.wake());
    }

    pub fn end_all(&mut self, error: &Error) {
        self.all.iter_mut().for_each(|(_, watcher)| watcher.end(error.clone()));
    }
}

impl Roster {
    pub fn poll_watcher(&mut self, id: usize, cx: &Context) -> Poll<Result<Update, Error>> {
        let mut update = Update { revision: self.revision, stale: self.stale, ..Update::default() };
        let watcher = &mut self.watchers.all[id];
        let stale_changed = std::mem::replace(&mut watcher.told_stale, self.stale) != self.stale;
        let scope = watcher.scope.clone();
        match &watcher.phase {
            Phase::Ended(error) => return Poll::Ready(Err(error.clone())),
            Phase::Initial(sent) => {
                let sent = sent.clone();
                let page = self.page(&scope, sent.as_ref(), usize::MAX, MESSAGE_BYTES);
                update.epoch = sent.is_none().then(|| self.epoch.clone());
                update.lists = page.lists;
                update.synced = page.resume_after.is_none();
                self.watchers.all[id].phase =
                    if update.synced { Phase::Synced } else { Phase::Initial(page.resume_after) };
            }
            Phase::Synced => {
                update.synced = true;
                self.read_changes(id, &scope, &mut update);
                if update.lists.is_empty() && update.deltas.is_empty() && !stale_changed {
                    self.watchers.all[id].waker = Some(cx.waker().clone());
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Ok(update))
    }

    fn read_changes(&mut self, id: usize, scope: &Scope, update: &mut Update) {
        let mut unread = std::mem::take(&mut self.watchers.all[id].unread);
        let (mut bytes, mut read) = (0, 0);
        for (app, changes) in &mut unread {
            if bytes >= MESSAGE_BYTES {
                break;
            }
            let edits = changes.edits.take();
            self.watchers.all[id].edits -= edits.as_ref().map_or(0, Vec::len);
            read += 1;
            match edits {
                _ if changes.parity == 0 => {}
                Some(edits) => {
                    let delta = Delta::net(app.clone(), edits);
                    bytes += delta.bytes();
                    update.deltas.push(delta);
                }
                None => {
                    let list = self.list(app, &scope.selector);
                    bytes += list.bytes;
                    update.lists.push(list);
                }
            }
        }
        unread.drain(..read);
        self.watchers.all[id].unread = unread;
    }
}
