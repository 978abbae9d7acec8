//! Who watches what, what each has yet to be told, and what each has confirmed.

mod notes;
mod progress;
mod removal;
mod round;
mod watcher;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use quick_cache::unsync::Cache;
use slab::Slab;
use tokio::sync::watch;

use self::{
    progress::Done,
    round::{Change, Round},
    watcher::Watcher,
};
pub use self::{
    progress::Progress,
    removal::{Removal, held_as},
    watcher::{
        Changes, Contact, Edit, Edits, Form, MESSAGE_BYTES, Profile, Told, WholeList, fingerprint,
        overhead,
    },
};
use super::{
    apps::{App, Snapshot},
    clock::Time,
    error::Error,
    lineage::BACK_WITHIN,
};
use crate::model::{AppKey, InstanceKey, Labels, Scope, Tally, WatcherInfo};

/// Watchers that a search looks at in one hold of the roster's lock.
const SEARCH: usize = 1024;
/// How often watchers may be told of a change in one hold of the lock, before it is let go.
pub const VISITS_PER_HOLD: usize = 20_000;
/// Finding a watcher's changes in a round, and waking it, costs about this many visits.
const VISITS_PER_TURN: usize = 10;

/// Watchers whose newest stream is remembered. The earlier streams of one that is not count again.
const SUCCESSIONS: usize = 200_000;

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
    newest_streams: Option<Cache<u64, u64>>,
    /// The number of confirming watchers whose stream has been lost.
    silent: usize,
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

    /// Stops counting the streams of `watcher` before this one.
    pub fn supersede(&mut self, watcher: u64, stream: u64) {
        let newest = self.newest_streams.get_or_insert_with(|| Cache::new(SUCCESSIONS));
        newest.insert(watcher, newest.peek(&watcher).map_or(stream, |known| stream.max(*known)));
        self.tell_waits();
    }

    pub fn add(
        &mut self,
        profile: Profile,
        settle: Duration,
        held_back_until: Time,
        now: Time,
    ) -> WatcherId {
        if let Some((watcher, stream)) = profile.succession {
            self.supersede(watcher, stream);
        }
        let ids = self.by_subject.entry(subject(&profile.scope).to_owned()).or_default();
        let done = if profile.confirms { Done::WhenConfirmed } else { Done::After(settle) };
        let id = self.all.insert(Watcher::new(profile, Progress::new(done, now), held_back_until));
        ids.insert(id);
        WatcherId(id)
    }

    pub fn remove(&mut self, WatcherId(id): WatcherId) {
        let watcher = self.all.remove(id);
        self.silent -= usize::from(watcher.is_silent());
        let subject = subject(&watcher.profile().scope);
        if self.by_subject.get_mut(subject).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_subject.remove(subject);
        }
        self.tell_waits();
    }

    /// Returns how long the watcher still counts, now that its stream has gone. One that confirms has
    /// been promised an exact wait, so it gets as long as a silent replica does.
    pub fn disconnect(&mut self, id: WatcherId, contact: Contact, timeout: Duration) -> Duration {
        let watcher = &mut self.all[id.0];
        watcher.disconnect(contact);
        self.silent += usize::from(watcher.is_silent());
        match (watcher.profile().confirms, contact) {
            (true, Contact::Lost) => timeout,
            (true, _) | (false, Contact::Lost) => BACK_WITHIN,
            (false, _) => Duration::ZERO,
        }
    }

    /// If this server stops now: how long waits elsewhere must allow for its watchers.
    pub fn accounted_for_within(&self, timeout: Duration) -> Duration {
        match (self.silent, self.len()) {
            (1.., _) => timeout,
            (_, 1..) => BACK_WITHIN,
            _ => Duration::ZERO,
        }
    }

    pub fn has_newer_stream(&self, id: WatcherId) -> bool {
        self.is_superseded(&self.all[id.0])
    }

    /// Returns the watcher's succession if other replicas may now stop counting its earlier streams.
    pub fn report(&mut self, id: WatcherId, applied: u64, held: Vec<u64>) -> Option<(u64, u64)> {
        self.tell_waits();
        let watcher = &mut self.all[id.0];
        let progress = watcher.progress_mut();
        let had_arrived = progress.has_arrived();
        progress.report(applied, held);
        let arrives = !had_arrived && progress.has_arrived();
        watcher.profile().succession.filter(|(_, stream)| arrives && *stream > 1)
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
        self.tell_waits();
    }

    /// What the caller should drop once it has let go of the lock.
    pub fn take_spent(&mut self) -> impl Sized + use<> {
        self.spent.take()
    }

    fn is_superseded(&self, watcher: &Watcher) -> bool {
        let newest = |number| self.newest_streams.as_ref()?.peek(&number).copied();
        watcher.profile().succession.is_some_and(|(number, stream)| newest(number) > Some(stream))
    }

    /// Looks at up to `count` watchers.
    fn search(
        &self,
        (start, count): (usize, usize),
        mut wanted: impl FnMut(usize, &Watcher) -> Option<Time>,
    ) -> Found {
        let end = start.saturating_add(count).min(self.all.capacity());
        let found = (start..end).find_map(|number| {
            let watcher = self.all.get(number).filter(|watcher| !self.is_superseded(watcher))?;
            Some(Found::Watcher(number, wanted(number, watcher)?))
        });
        found.unwrap_or(if end < self.all.capacity() {
            Found::NobodyBefore(end)
        } else {
            Found::Nobody
        })
    }

    /// Looks from `start` on for a watcher of the removal's apps that is not done with it. Those that
    /// are done are added to the `tally`.
    pub fn first_not_done(
        &self,
        removal: &Removal,
        start: usize,
        tally: &mut Tally,
        now: Time,
    ) -> Found {
        let unreached = self.round.as_ref().map_or(usize::MAX, Round::next);
        self.search((start, SEARCH.div_ceil(removal.apps.len().max(1))), |number, watcher| {
            removal.concerns(&watcher.profile().scope).then_some(())?;
            // A watcher has no note yet of the changes in a round that has not reached it.
            let done_at = if number < unreached { watcher.done_with(removal) } else { Time::NEVER };
            let Tally { confirmed, assumed } = tally;
            *(if watcher.profile().confirms { confirmed } else { assumed }) +=
                usize::from(done_at <= now);
            (done_at > now).then_some(done_at)
        })
    }

    /// Looks from `start` on for a watcher of `scope`'s app, or of anything in its group.
    pub fn first_of(&self, scope: &Scope, start: usize) -> Found {
        self.search((start, SEARCH), |_, watcher| {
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
