//! Who watches what, what each has yet to be told, and what each has confirmed.

mod notes;
mod progress;
mod round;
mod watcher;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use slab::Slab;
use tokio::sync::watch;

use self::{
    progress::Done,
    round::{Change, Round},
    watcher::Watcher,
};
pub use self::{
    progress::Progress,
    watcher::{
        Changes, Edit, Edits, Form, MESSAGE_BYTES, Profile, Removal, Told, WholeList, fingerprint,
        overhead,
    },
};
use super::{
    apps::{App, Snapshot},
    clock::Time,
    error::Error,
};
use crate::model::{AppKey, InstanceKey, Labels, Scope, WatcherInfo};

/// Watchers that a search looks at in one hold of the roster's lock.
const SEARCH: usize = 1024;
/// How often watchers may be told of a change in one hold of the lock, before it is let go.
pub const VISITS_PER_HOLD: usize = 20_000;
/// Finding a watcher's changes in a round, and waking it, costs about this many visits.
const VISITS_PER_TURN: usize = 10;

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
    visits: usize,
    round: Option<Round>,
    /// A round that is over. Freeing a large one takes too long for the lock.
    spent: Option<Box<Round>>,
    /// The watchers with lower numbers are still to be woken.
    unwoken: usize,
    /// Tells waits that some watcher has come further.
    progress: watch::Sender<()>,
}

fn subject(scope: &Scope) -> &str {
    scope.app.as_ref().map_or(&scope.group, AppKey::as_str)
}

fn shown<'a>(round: &'a Option<Round>, number: usize, current: &'a Snapshot) -> &'a Snapshot {
    round.as_ref().filter(|round| number >= round.next()).map_or(current, Round::before)
}

impl Watchers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// How often a watcher has been visited with a change. It measures the work of publishing.
    pub fn visits(&self) -> usize {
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

    /// The lists that a watcher is to see, or else any other reader: a round may hide the `current` ones.
    pub fn shown<'a>(&'a self, id: Option<WatcherId>, current: &'a Snapshot) -> &'a Snapshot {
        shown(&self.round, id.map_or(0, |id| id.0), current)
    }

    /// See [`Watcher::poll_changes`].
    pub fn poll_changes(
        &mut self,
        WatcherId(id): WatcherId,
        current: &Snapshot,
        cx: &Context,
    ) -> Poll<Result<Changes, Error>> {
        // Changes that have cancelled out are dropped here, and no message follows.
        self.tell_waits();
        self.all[id].poll_changes(&shown(&self.round, id, current).apps, cx)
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

    /// How many watchers a change to an app, given as `GROUP/appname`, is published to.
    pub fn audience(&self, app: &str) -> usize {
        let subjects = [app, app.split_once('/').unwrap_or_default().0];
        subjects.iter().filter_map(|subject| self.by_subject.get(*subject)).map(BTreeSet::len).sum()
    }

    /// Visits the watchers of an app, but for those that a round has yet to reach.
    fn for_each_of(&mut self, app: &AppKey, mut visit: impl FnMut(&mut Watcher, Time)) {
        let (subjects, end) =
            ([app.as_str(), app.group()], self.round.as_ref().map_or(usize::MAX, Round::next));
        let sets = subjects.iter().filter_map(|subject| self.by_subject.get(*subject));
        for &id in sets.flat_map(|ids| ids.range(..end)) {
            self.visits += 1;
            visit(&mut self.all[id], self.now);
        }
    }

    /// Tells of one address, by the labels with which it was listed before and is after.
    pub fn publish(&mut self, key: &InstanceKey, labels: [Option<Labels>; 2]) {
        if self.all.is_empty() && self.round.as_ref().is_none_or(Round::is_new_epoch) {
            return;
        }
        let address = (&key.app(), key, fingerprint(key));
        self.for_each_of(address.0, |watcher, now| {
            watcher.note_address(address, labels.each_ref().map(Option::as_ref), now)
        });
        if let Some(round) = &mut self.round {
            round.add(address.0, Change::Address(key.clone(), labels));
        }
    }

    /// Tells that a manual list has been set, changed or lifted on the app that was `before`.
    pub fn publish_replacement(&mut self, app: &AppKey, before: &Arc<App>) {
        self.for_each_of(app, |watcher, now| watcher.note_replacement(app, before, now));
        if let Some(round) = &mut self.round {
            round.add(app, Change::Replacement(before.clone()));
        }
    }

    /// Begins a [`Round`] for the changes that follow `current`, unless there is one.
    pub fn gather(&mut self, current: &Snapshot) {
        self.round.get_or_insert_with(|| Round::new(current.clone(), self.now));
    }

    /// Has the round that is being gathered end every watcher.
    pub fn begin_epoch(&mut self) {
        self.round.iter_mut().for_each(Round::begin_epoch);
    }

    /// They are woken by [`Self::wake_some`].
    pub fn wake_all(&mut self) {
        self.unwoken = self.all.capacity();
    }

    pub fn has_round(&self) -> bool {
        self.round.is_some()
    }

    pub fn has_unwoken(&self) -> bool {
        self.unwoken > 0
    }

    /// Wakes some of those that are to be woken.
    pub fn wake_some(&mut self) {
        let numbers = self.unwoken.saturating_sub(VISITS_PER_HOLD / VISITS_PER_TURN)..self.unwoken;
        self.unwoken = numbers.start;
        numbers.for_each(|number| self.all.get_mut(number).into_iter().for_each(Watcher::wake));
    }

    /// Gives some watchers their turn in the round.
    pub fn tell_some(&mut self) {
        let (end, mut visits) = (self.all.capacity(), 0);
        let goes_on = |round: &Round| round.has_news() && round.next() < end;
        while let Some(round) = self.round.as_mut().filter(|round| goes_on(round)) {
            if visits >= VISITS_PER_HOLD {
                return;
            }
            visits += VISITS_PER_TURN + round.tell_next(self.all.get_mut(round.next()));
        }
        self.spent = self.round.take().map(Box::new);
    }

    /// What the caller should drop once it has let go of the lock.
    pub fn take_spent(&mut self) -> impl Sized + use<> {
        self.spent.take()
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
