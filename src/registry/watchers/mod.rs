//! Who watches what, what each has yet to be told, and what each has confirmed.

mod notes;
mod progress;
mod watcher;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use slab::Slab;
use tokio::sync::watch;

use self::{progress::Done, watcher::Watcher};
pub use self::{
    progress::Progress,
    watcher::{
        Changes, Edit, Edits, Form, MESSAGE_BYTES, Profile, Removal, Told, WholeList, fingerprint,
        overhead,
    },
};
use super::{
    apps::{App, Apps},
    clock::Time,
    error::Error,
};
use crate::model::{AppKey, InstanceKey, Labels, Scope, WatcherInfo};

/// Watchers that a search looks at in one hold of the roster's lock.
const SEARCH: usize = 1024;

#[derive(Clone, Copy)]
pub struct WatcherId(usize);

/// Where a search among the watchers ended, by their numbers.
pub enum Found {
    /// With the time at which it will be done, if the search was for that and the time is known.
    Watcher(usize, Time),
    NobodyBefore(usize),
    Nobody,
}

#[derive(Default)]
pub struct Watchers {
    all: Slab<Watcher>,
    /// By `GROUP` or `GROUP/appname`.
    by_subject: HashMap<String, BTreeSet<usize>>,
    /// The number of the newest stream of each watcher that has a number for itself.
    newest_streams: HashMap<u64, u64>,
    /// When the changes that are being published were made.
    now: Time,
    visits: u64,
    /// Tells waits that some watcher has come further.
    progress: watch::Sender<()>,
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

    pub fn add(&mut self, profile: Profile, settle: Duration, now: Time) -> WatcherId {
        if let Some((watcher, stream)) = profile.succession {
            let newest = self.newest_streams.entry(watcher).or_default();
            *newest = stream.max(*newest);
            self.tell_waits();
        }
        let ids = self.by_subject.entry(subject(&profile.scope).to_owned()).or_default();
        let done = if profile.confirms { Done::WhenConfirmed } else { Done::After(settle) };
        let id = self.all.insert(Watcher::new(profile, Progress::new(done, now)));
        ids.insert(id);
        WatcherId(id)
    }

    pub fn remove(&mut self, WatcherId(id): WatcherId) {
        let watcher = self.all.remove(id);
        if let Some((number, _)) =
            watcher.profile().succession.filter(|_| !self.is_superseded(&watcher))
        {
            self.newest_streams.remove(&number);
        }
        let subject = subject(&watcher.profile().scope);
        if self.by_subject.get_mut(subject).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_subject.remove(subject);
        }
        self.tell_waits();
    }

    pub fn disconnect(&mut self, id: WatcherId) {
        self.all[id.0].disconnect();
    }

    /// See [`Watcher::set_told`].
    pub fn set_told(&mut self, id: WatcherId, told: Told) -> Result<(), Error> {
        self.all[id.0].set_told(told)
    }

    /// See [`Watcher::poll_changes`].
    pub fn poll_changes(
        &mut self,
        id: WatcherId,
        apps: &Apps,
        cx: &Context,
    ) -> Poll<Result<Changes, Error>> {
        // Changes that have cancelled out are dropped here, and no message follows.
        self.tell_waits();
        self.all[id.0].poll_changes(apps, cx)
    }

    pub fn advance(&mut self, id: WatcherId, step: impl FnOnce(&mut Progress)) {
        step(self.all[id.0].progress_mut());
        self.tell_waits();
    }

    fn tell_waits(&self) {
        if self.progress.receiver_count() > 0 {
            self.progress.send_replace(());
        }
    }

    /// Tells whenever a watcher may have come further.
    pub fn progress(&self) -> watch::Receiver<()> {
        self.progress.subscribe()
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    fn for_each_of(&mut self, app: &AppKey, mut visit: impl FnMut(&mut Watcher, Time)) {
        let subjects = [app.as_str(), app.group()];
        for &id in subjects.iter().filter_map(|subject| self.by_subject.get(*subject)).flatten() {
            self.visits += 1;
            visit(&mut self.all[id], self.now);
        }
    }

    /// Tells of one address, by the labels with which it was listed `before` and is `after`.
    pub fn publish(&mut self, key: &InstanceKey, before: Option<&Labels>, after: Option<&Labels>) {
        if !self.all.is_empty() {
            let address = (&key.app(), key, fingerprint(key));
            self.for_each_of(address.0, |watcher, now| {
                watcher.note_address(address, [before, after], now)
            });
        }
    }

    /// Tells that a manual list has been set, changed or lifted on the app that was `before`.
    pub fn publish_replacement(&mut self, app: &AppKey, before: &Arc<App>) {
        self.for_each_of(app, |watcher, now| watcher.note_replacement(app, before, now));
    }

    pub fn wake_all(&mut self) {
        self.all.iter_mut().for_each(|(_, watcher)| watcher.wake());
    }

    pub fn end_all_for_new_epoch(&mut self) {
        self.all.iter_mut().for_each(|(_, watcher)| watcher.end(Error::NewEpoch));
    }

    fn is_superseded(&self, watcher: &Watcher) -> bool {
        let newest = |(number, stream)| self.newest_streams.get(&number) > Some(&stream);
        watcher.profile().succession.is_some_and(newest)
    }

    fn search(&self, start: usize, wanted: impl Fn(&Watcher) -> Option<Time>) -> Found {
        let end = start.saturating_add(SEARCH).min(self.all.capacity());
        let found = (start..end).find_map(|number| {
            let watcher = self.all.get(number).filter(|watcher| !self.is_superseded(watcher))?;
            Some(Found::Watcher(number, wanted(watcher)?))
        });
        found.unwrap_or(if end < self.all.capacity() {
            Found::NobodyBefore(end)
        } else {
            Found::Nobody
        })
    }

    /// Looks from `start` on for a watcher of the removal's app that is not done with it.
    pub fn first_not_done(&self, removal: &Removal, start: usize, now: Time) -> Found {
        self.search(start, |watcher| {
            let covers = watcher.profile().scope.covers(&removal.app);
            covers.then(|| watcher.done_with(removal)).filter(|done_at| *done_at > now)
        })
    }

    /// Looks from `start` on for a watcher of `scope`'s app, or of anything in its group.
    pub fn first_of(&self, scope: &Scope, start: usize) -> Found {
        self.search(start, |watcher| {
            let own = &watcher.profile().scope;
            scope
                .app
                .as_ref()
                .map_or(own.group == scope.group, |app| own.covers(app))
                .then_some(Time::NEVER)
        })
    }

    pub fn describe(&self, number: usize, now: Time) -> Option<WatcherInfo> {
        Some(self.all.get(number)?.describe(now))
    }
}
