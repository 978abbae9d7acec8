//! Who watches what, and what each has yet to be told.
//!
//! A watcher has no queue of messages. It has a note of each app that changed since it last
//! read, and its next message is made from the current state when it asks for one.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
    task::{Context, Poll, Waker},
};

use indexmap::IndexMap;
use slab::Slab;

use super::{
    apps::{App, Apps},
    error::Error,
};
use crate::model::{AppKey, InstanceKey, Labels, Scope, limits};

/// A message takes no further app past this size, which bounds what a stalled stream holds.
pub const MESSAGE_BYTES: usize = 64 << 10;
/// Single changes kept for one delta watcher. Past that, it gets whole lists.
const EDITS: usize = 4096;

/// A list's fingerprint is the XOR of these numbers for its addresses. So an address that comes
/// and goes leaves the fingerprint as it was.
pub fn fingerprint(key: &InstanceKey) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(key)
}

/// What an app adds to a message besides its addresses: the names, the revision, and their tags.
pub fn overhead(app: &AppKey) -> usize {
    app.as_str().len() + 24
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    WholeLists,
    Deltas,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    Added,
    Removed,
}

/// How one app's list differs from the watcher's copy.
struct Unread {
    /// The XOR of the fingerprints of the addresses that came or went: 0 when they all cancel out.
    difference: u64,
    detail: Detail,
}

enum Detail {
    Edits(Vec<(InstanceKey, Edit)>),
    WholeList,
    /// A manual list was set or lifted, and this is the app just before. Working out what that did
    /// to each address would hold the lock too long. `difference` counts up to that moment.
    Replaced(Arc<App>),
}

/// What a watcher is to be told about one app.
pub enum Change {
    Edits(Vec<(InstanceKey, Edit)>),
    List(Arc<App>),
    /// The list of `app`, unless the watcher has just that already. Its copy differs from the list
    /// of `before` by the fingerprint `difference`.
    ListIfNew {
        app: Arc<App>,
        before: Arc<App>,
        difference: u64,
    },
}

/// The apps whose changes a watcher must be told of, since it has their lists already.
pub enum Told {
    Nothing,
    UpTo(AppKey),
    Everything,
}

struct Watcher {
    scope: Arc<Scope>,
    form: Form,
    told: Told,
    /// In the order in which they changed, so that busy apps cannot starve the others.
    unread: IndexMap<AppKey, Unread>,
    /// The number of edits in `unread`.
    edits: usize,
    ending: Option<Error>,
    waker: Option<Waker>,
}

impl Watcher {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn end(&mut self, error: Error) {
        (self.ending, self.told, self.unread) = (Some(error), Told::Nothing, IndexMap::new());
        self.wake();
    }

    fn has_list_of(&self, app: &AppKey) -> bool {
        match &self.told {
            Told::Nothing => false,
            Told::UpTo(last) => app <= last,
            Told::Everything => true,
        }
    }

    /// Lets `change` add to the note about `app`, and keeps the notes within their bounds.
    fn note(&mut self, app: &AppKey, change: impl FnOnce(&mut Unread)) {
        if !self.has_list_of(app) || !self.scope.covers(app) {
            return;
        }
        let detail = match self.form {
            Form::Deltas => Detail::Edits(Vec::new()),
            Form::WholeLists => Detail::WholeList,
        };
        let unread = self.unread.entry(app.clone()).or_insert(Unread { difference: 0, detail });
        self.edits -= unread.edits();
        change(unread);
        if self.edits + unread.edits() > EDITS {
            unread.detail = Detail::WholeList;
        }
        self.edits += unread.edits();
        if self.unread.len() > limits::APPS_BEHIND {
            self.end(Error::Behind);
        }
        self.wake();
    }

    /// Takes the oldest notes, as many as make one message.
    fn take_changes(&mut self, apps: &Apps) -> Vec<(AppKey, Change)> {
        let (mut changes, mut bytes, mut taken) = (Vec::new(), 0, 0);
        for (key, unread) in &mut self.unread {
            if bytes >= MESSAGE_BYTES {
                break;
            }
            taken += 1;
            self.edits -= unread.edits();
            let app = || apps.get(key).cloned().unwrap_or_default();
            let change = match std::mem::replace(&mut unread.detail, Detail::WholeList) {
                Detail::Replaced(before) => {
                    Change::ListIfNew { app: app(), before, difference: unread.difference }
                }
                _ if unread.difference == 0 => continue,
                Detail::Edits(edits) => Change::Edits(edits),
                Detail::WholeList => Change::List(app()),
            };
            bytes += overhead(key)
                + match &change {
                    Change::Edits(edits) => edits.iter().map(|(key, _)| key.list_bytes()).sum(),
                    Change::List(app) | Change::ListIfNew { app, .. } => app.candidate_bytes(),
                };
            changes.push((key.clone(), change));
        }
        self.unread.drain(..taken);
        changes
    }
}

impl Unread {
    fn edits(&self) -> usize {
        if let Detail::Edits(edits) = &self.detail { edits.len() } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub struct WatcherId(usize);

#[derive(Default)]
pub struct Watchers {
    all: Slab<Watcher>,
    /// By `GROUP` or `GROUP/appname`.
    by_subject: HashMap<String, BTreeSet<usize>>,
    visits: u64,
}

fn subject(scope: &Scope) -> &str {
    scope.app.as_ref().map_or(&scope.group, AppKey::as_str)
}

impl Watchers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// How often a watcher has been visited with a change. It measures the work of publishing.
    pub fn visits(&self) -> u64 {
        self.visits
    }

    pub fn add(&mut self, scope: Arc<Scope>, form: Form) -> WatcherId {
        let ids = self.by_subject.entry(subject(&scope).to_owned()).or_default();
        let (unread, ending, waker) = Default::default();
        let id = self.all.insert(Watcher {
            scope,
            form,
            told: Told::Nothing,
            unread,
            edits: 0,
            ending,
            waker,
        });
        ids.insert(id);
        WatcherId(id)
    }

    pub fn remove(&mut self, WatcherId(id): WatcherId) {
        let watcher = self.all.remove(id);
        let subject = subject(&watcher.scope);
        if self.by_subject.get_mut(subject).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_subject.remove(subject);
        }
    }

    /// Says how far a watcher's initial state has come. Notes about apps past that are dropped.
    pub fn set_told(&mut self, id: WatcherId, told: Told) -> Result<(), Error> {
        let watcher = &mut self.all[id.0];
        watcher.ending.clone().map_or(Ok(()), Err)?;
        if let Told::UpTo(last) = &told {
            watcher.unread.retain(|app, _| app <= last);
            watcher.edits = watcher.unread.values().map(Unread::edits).sum();
        }
        watcher.told = told;
        Ok(())
    }

    /// Ready with the changes for a watcher's next message, once there are any.
    pub fn poll_changes(
        &mut self,
        id: WatcherId,
        apps: &Apps,
        cx: &Context,
    ) -> Poll<Result<Vec<(AppKey, Change)>, Error>> {
        let watcher = &mut self.all[id.0];
        watcher.ending.clone().map_or(Ok(()), Err)?;
        let changes = watcher.take_changes(apps);
        if changes.is_empty() {
            watcher.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(changes))
    }

    fn for_each_of(&mut self, app: &AppKey, mut visit: impl FnMut(&mut Watcher)) {
        let subjects = [app.as_str(), app.group()];
        for &id in subjects.iter().filter_map(|subject| self.by_subject.get(*subject)).flatten() {
            self.visits += 1;
            visit(&mut self.all[id]);
        }
    }

    /// Tells of one address, by the labels with which it was listed `before` and is `after`.
    pub fn publish(&mut self, key: &InstanceKey, before: Option<&Labels>, after: Option<&Labels>) {
        if self.all.is_empty() {
            return;
        }
        let (app, fingerprint) = (key.app(), fingerprint(key));
        self.for_each_of(&app, |watcher| {
            let shows = |labels: &Labels| labels.satisfy(&watcher.scope.selector);
            let edit = match (before.is_some_and(shows), after.is_some_and(shows)) {
                (false, true) => Edit::Added,
                (true, false) => Edit::Removed,
                _ => return,
            };
            watcher.note(&app, |unread| {
                match &mut unread.detail {
                    Detail::Replaced(_) => return,
                    Detail::Edits(edits) => edits.push((key.clone(), edit)),
                    Detail::WholeList => {}
                }
                unread.difference ^= fingerprint;
            });
        });
    }

    /// Tells that a manual list has been set, changed or lifted on the app that was `before`.
    pub fn publish_replacement(&mut self, app: &AppKey, before: &Arc<App>) {
        self.for_each_of(app, |watcher| {
            watcher.note(app, |unread| {
                if !matches!(unread.detail, Detail::Replaced(_)) {
                    unread.detail = Detail::Replaced(before.clone());
                }
            });
        });
    }

    pub fn wake_all(&mut self) {
        self.all.iter_mut().for_each(|(_, watcher)| watcher.wake());
    }

    pub fn end_all_for_new_epoch(&mut self) {
        self.all.iter_mut().for_each(|(_, watcher)| watcher.end(Error::NewEpoch));
    }
}
