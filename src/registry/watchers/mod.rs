//! Who watches what, what each has yet to be told, and what each has confirmed.

mod edit;
mod notes;
mod progress;
mod removal;
mod staging;
mod watcher;

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use quick_cache::unsync::Cache;
use slab::Slab;
use tokio::sync::watch;

use self::{
    edit::Traces,
    progress::Done,
    staging::{Change, Staging},
    watcher::Watcher,
};
pub use self::{
    edit::{Difference, Edit, Edits, fingerprint, with_attributes},
    progress::Progress,
    removal::{Held, Removal},
    watcher::{Changes, Contact, Form, MESSAGE_BYTES, Profile, Told, WholeList, overhead},
};
use super::{
    apps::{App, Snapshot},
    clock::Time,
    error::Error,
    lineage::BACK_WITHIN,
};
use crate::model::{AppKey, InstanceKey, Scope, Tally, WatcherInfo};

/// Watchers that a search looks at in one hold of the lock.
const SEARCH: usize = 1024;
/// How often watchers may be told of a change in one hold of the lock, before it is let go.
pub const VISITS_PER_HOLD: usize = 20_000;
/// Finding a watcher's staged changes, and waking it, costs about this many visits.
const VISITS_PER_TURN: usize = 10;

/// How many watchers' newest streams are remembered. If a watcher is forgotten, its earlier streams
/// count in waits again.
const SUCCESSIONS: usize = 200_000;

/// The most arrivals that can wait to be shared. Dropping one only makes some waits longer.
const ARRIVALS: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub struct WatcherId(usize);

/// Where a search among the watchers ended, by their numbers.
pub enum Found {
    /// A watcher's number, and the time at which it will be done, if that was asked for and is known.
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
    /// The watchers that have moved here and finished with their earlier stream, each as its id and
    /// stream number.
    arrivals: VecDeque<(u64, u64)>,
    /// The watchers of earlier generations have been ended.
    generation: u32,
    /// When the changes that are being published were made.
    now: Time,
    visits: usize,
    staging: Option<Staging>,
    /// Staged changes that everyone has been told of. They are too many to free under the lock.
    spent: Option<Box<Staging>>,
    /// The watchers with lower numbers are still to be woken.
    unwoken: usize,
    /// Tells waits that some watcher has come further.
    progress: watch::Sender<()>,
}

/// The watchers from this number on have not been told of the staged changes.
fn first_untold(staging: &Option<Staging>) -> usize {
    staging.as_ref().map_or(usize::MAX, Staging::next)
}

fn shown<'a>(staging: &'a Option<Staging>, number: usize, current: &'a Snapshot) -> &'a Snapshot {
    staging.as_ref().filter(|staging| number >= staging.next()).map_or(current, Staging::before)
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
        held_back: bool,
        now: Time,
    ) -> WatcherId {
        if let Some((watcher, stream)) = profile.succession {
            self.supersede(watcher, stream);
        }
        let ids = self.by_subject.entry(profile.scope.subject().to_owned()).or_default();
        let done = if profile.confirms { Done::WhenConfirmed } else { Done::After(settle) };
        let progress = Progress::new(done, now);
        let id = self.all.insert(Watcher::new(profile, progress, held_back, self.generation));
        ids.insert(id);
        WatcherId(id)
    }

    pub fn remove(&mut self, WatcherId(id): WatcherId) {
        let watcher = self.all.remove(id);
        let subject = watcher.profile().scope.subject();
        if self.by_subject.get_mut(subject).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_subject.remove(subject);
        }
        self.tell_waits();
    }

    /// Returns how long the watcher still counts, now that its stream has gone. One that confirms has
    /// been promised an exact wait, so it counts for a whole `timeout` unless it is known to be gone.
    pub fn disconnect(&mut self, id: WatcherId, contact: Contact, timeout: Duration) -> Duration {
        let watcher = &mut self.all[id.0];
        watcher.disconnect(contact);
        match (watcher.profile().confirms, contact) {
            (true, Contact::Lost) => timeout,
            (true, _) | (false, Contact::Lost) => BACK_WITHIN,
            (false, _) => Duration::ZERO,
        }
    }

    /// If this server stops now: how long waits elsewhere must allow for its watchers that are not stored.
    pub fn accounted_for_within(&self) -> Duration {
        if self.all.is_empty() { Duration::ZERO } else { BACK_WITHIN }
    }

    pub fn profile(&self, id: WatcherId) -> &Profile {
        self.all[id.0].profile()
    }

    /// See [`Progress::has_fallen_silent`].
    pub fn has_fallen_silent(&self, id: WatcherId) -> bool {
        self.all[id.0].progress.has_fallen_silent()
    }

    pub fn is_lost(&self, id: WatcherId) -> bool {
        self.all[id.0].is_silent()
    }

    pub fn end_holding_back(&mut self, id: WatcherId) {
        self.all[id.0].held_back = false;
    }

    pub fn has_newer_stream(&self, id: WatcherId) -> bool {
        self.is_superseded(&self.all[id.0])
    }

    /// Takes a report of how many messages a watcher has applied, and of the addresses that it holds.
    pub fn report(&mut self, id: WatcherId, applied: u64, held: Vec<Held>) {
        self.tell_waits();
        let watcher = &mut self.all[id.0];
        let had_arrived = watcher.progress.has_arrived();
        watcher.progress.report(applied, held);
        if !had_arrived && watcher.progress.has_arrived() && self.arrivals.len() < ARRIVALS {
            self.arrivals.extend(watcher.profile().succession.filter(|(_, stream)| *stream > 1));
        }
    }

    /// Takes up to `limit` arrivals, for other servers to [supersede](Self::supersede) their streams.
    pub fn take_arrivals(&mut self, limit: usize) -> impl Iterator<Item = (u64, u64)> {
        self.arrivals.drain(..limit.min(self.arrivals.len()))
    }

    /// See [`Watcher::set_told`].
    pub fn set_told(&mut self, id: WatcherId, told: Told) -> Result<(), Error> {
        self.all[id.0].check(self.generation)?;
        self.all[id.0].set_told(told);
        Ok(())
    }

    /// The lists that a watcher is to see, or else any other reader. Staging hides the `current` ones.
    pub fn shown<'a>(&'a self, id: Option<WatcherId>, current: &'a Snapshot) -> &'a Snapshot {
        shown(&self.staging, id.map_or(0, |id| id.0), current)
    }

    /// See [`Watcher::poll_changes`].
    pub fn poll_changes(
        &mut self,
        WatcherId(id): WatcherId,
        current: &Snapshot,
        cx: &Context,
    ) -> Poll<Result<Changes, Error>> {
        self.all[id].check(self.generation)?;
        // Changes that have cancelled out are dropped here, and no message follows.
        self.tell_waits();
        self.all[id].poll_changes(&shown(&self.staging, id, current).apps, cx).map(Ok)
    }

    pub fn advance(&mut self, id: WatcherId, step: impl FnOnce(&mut Progress)) {
        step(&mut self.all[id.0].progress);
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

    /// Visits the watchers of an app, except those that have yet to be told of staged changes.
    fn for_each_of(&mut self, app: &AppKey, mut visit: impl FnMut(&mut Watcher, Time)) {
        let subjects = [app.as_str(), app.group()];
        let end = first_untold(&self.staging);
        let sets = subjects.iter().filter_map(|subject| self.by_subject.get(*subject));
        for &id in sets.flat_map(|ids| ids.range(..end)) {
            self.visits += 1;
            visit(&mut self.all[id], self.now);
        }
    }

    /// Tells that one endpoint has come, gone or changed.
    pub fn publish(&mut self, key: &InstanceKey, edit: Edit) {
        if self.all.is_empty() && self.staging.is_none() {
            return;
        }
        let app = key.app();
        let traces = Traces::of(key, &edit);
        self.for_each_of(&app, |watcher, now| watcher.note_edit(&app, (key, traces), &edit, now));
        if let Some(staging) = &mut self.staging {
            staging.add(&app, Change::Endpoint(key.clone(), traces, edit));
        }
    }

    /// Tells that a manual list has been set, changed or lifted on the app that was `before`.
    pub fn publish_replacement(&mut self, app: &AppKey, before: &Arc<App>) {
        self.for_each_of(app, |watcher, now| watcher.note_replacement(app, before, now));
        if let Some(staging) = &mut self.staging {
            staging.add(app, Change::Replacement(before.clone()));
        }
    }

    /// Begins a [`Staging`] for the changes that follow `current`, unless there is one.
    pub fn stage(&mut self, current: &Snapshot) {
        self.staging.get_or_insert_with(|| Staging::new(current.clone(), self.now));
    }

    /// Ends every watcher. Each finds that out when it is next woken.
    pub fn end_all(&mut self) {
        self.generation += 1;
        self.spent = self.staging.take().map(Box::new);
        self.wake_all();
    }

    /// Marks every watcher to be woken. [`Self::wake_some`] does the waking.
    pub fn wake_all(&mut self) {
        self.unwoken = self.all.capacity();
    }

    pub fn is_staging(&self) -> bool {
        self.staging.is_some()
    }

    /// Wakes some of those that are to be woken. False if none was left.
    pub fn wake_some(&mut self) -> bool {
        let numbers = self.unwoken.saturating_sub(VISITS_PER_HOLD / VISITS_PER_TURN)..self.unwoken;
        self.unwoken = numbers.start;
        numbers
            .clone()
            .for_each(|number| self.all.get_mut(number).into_iter().for_each(Watcher::wake));
        !numbers.is_empty()
    }

    /// Tells some watchers of the staged changes. False if none are staged.
    pub fn tell_some(&mut self) -> bool {
        let Some(staging) = &mut self.staging else { return false };
        let mut visits = 0;
        while staging.has_news() && staging.next() < self.all.capacity() {
            if visits >= VISITS_PER_HOLD {
                return true;
            }
            visits += VISITS_PER_TURN + staging.tell_next(self.all.get_mut(staging.next()));
        }
        self.spent = self.staging.take().map(Box::new);
        self.tell_waits();
        true
    }

    /// What the caller should drop once it has let go of the lock.
    pub fn take_spent(&mut self) -> impl Sized + use<> {
        self.spent.take()
    }

    fn is_superseded(&self, watcher: &Watcher) -> bool {
        let newest = |number| self.newest_streams.as_ref()?.peek(&number).copied();
        watcher.profile().succession.is_some_and(|(number, stream)| newest(number) > Some(stream))
    }

    /// Looks at as many watchers as one hold of the lock allows, by the `cost` of each.
    fn search(
        &self,
        start: usize,
        cost: impl Fn(&Watcher) -> usize,
        mut wanted: impl FnMut(usize, &Watcher) -> Option<Time>,
    ) -> Found {
        let mut spent = 0;
        for number in start..self.all.capacity() {
            if spent >= SEARCH {
                return Found::NobodyBefore(number);
            }
            let watcher = self.all.get(number).filter(|watcher| !self.is_superseded(watcher));
            spent += watcher.map_or(1, &cost);
            if let Some(time) = watcher.and_then(|watcher| wanted(number, watcher)) {
                return Found::Watcher(number, time);
            }
        }
        Found::Nobody
    }

    /// Looks from `start` on for a watcher that is not done with a removal. Those that
    /// are done are added to the `tally`.
    pub fn first_not_done(
        &self,
        removal: &Removal,
        start: usize,
        tally: &mut Tally,
        now: Time,
    ) -> Found {
        self.search(
            start,
            |watcher| watcher.cost_of_asking(removal),
            |number, watcher| {
                removal.concerns(&watcher.profile().scope).then_some(())?;
                // One that has been ended, or not yet told of staged changes, may have lists of any age.
                let is_told =
                    number < first_untold(&self.staging) && watcher.check(self.generation).is_ok();
                let done_at = if is_told { watcher.done_with(removal) } else { Time::NEVER };
                if done_at <= now {
                    let profile = watcher.profile();
                    let kind =
                        if profile.confirms { &mut tally.confirmed } else { &mut tally.assumed };
                    kind.add(1, std::iter::once_with(|| profile.label()));
                    tally.not_seen.extend(watcher.progress.not_seen.map(Into::into));
                }
                (done_at > now).then_some(done_at)
            },
        )
    }

    /// Looks from `start` on for a watcher of `scope`'s app or of anything in its group, or for any.
    pub fn first_of(&self, scope: Option<&Scope>, start: usize) -> Found {
        self.search(
            start,
            |_| 1,
            |_, watcher| {
                let own = &watcher.profile().scope;
                let overlaps = |scope: &Scope| {
                    scope.app.as_ref().map_or(own.group == scope.group, |app| own.covers(app))
                };
                scope.is_none_or(overlaps).then_some(Time::NEVER)
            },
        )
    }

    pub fn describe(&self, number: usize, now: Time) -> Option<WatcherInfo> {
        Some(self.all.get(number)?.describe(now))
    }

    /// Describes a watcher that is not done with a removal. If it has given a reason, that is its
    /// problem.
    pub fn describe_for(&self, removal: &Removal, number: usize, now: Time) -> Option<WatcherInfo> {
        let mut info = self.describe(number, now)?;
        let reasons = self.all[number].progress.reasons_for(removal);
        if !reasons.is_empty() {
            info.problem = reasons.join("; ");
        }
        Some(info)
    }
}
