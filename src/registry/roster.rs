//! Joins the fleet, the mode and the clock under one lock. Every change in memory starts here.
//!
//! The lock is never held across an await, a write to the store or a line of the log. Each
//! method does a bounded amount of work under it, and says so when more is left.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    task::yield_now,
};
use tokio_util::sync::CancellationToken;

use super::{
    apps::{Apps, Snapshot},
    batch::{Batch, Job},
    clock::{Clock, Now, Time},
    emptied::REMEMBERED_FOR,
    error::Error,
    fleet::Fleet,
    mode::{ENOUGH, Gathering, Local, Mode, Read, Reload, Replica, Shortcut, Ticket},
    report::report,
    settings::Settings,
    watchers::{Changes, Contact, Profile, Progress, Told, WatcherId},
};
use crate::{
    metrics::Metrics,
    model::{
        AppKey, Entry, Grace, InstanceId, InstanceKey, Key, Life, Registration, Session, Standing,
    },
    notices::{Kind, Notice, Notices},
    store::{Entries, Load, Mirror, Txn, Write, letters::Arrival, peers::Peers},
};

/// Timers handled in one hold of the lock, so that a mass expiry lets heartbeats through.
const TIMERS_PER_HOLD: usize = 512;
const RENEWALS_PER_HOLD: usize = 2048;

/// The moment as of which something was read.
#[derive(Clone, PartialEq)]
pub struct AsOf {
    pub epoch: Arc<str>,
    pub revision: u64,
    /// This replica is cut off, and shows what it last knew.
    pub stale: bool,
}

/// What an export starts from.
pub struct Exporting {
    pub apps: Apps,
    pub host_drains: Vec<Entry>,
    /// These two are as `Exports::begin` gives them.
    pub number: usize,
    pub overtaken: CancellationToken,
}

struct Locked {
    fleet: Fleet,
    mode: Mode,
    /// The server is stopping, so a closed stream removes nothing.
    stopping: bool,
}

impl Locked {
    fn is_cut_off(&self) -> bool {
        matches!(&self.mode, Mode::Replica(replica) if replica.is_cut_off())
    }

    /// After a freeze or a cut-off, or in a stop, it is our own fault that clients hang up.
    fn explains_closes(&self, now: Now) -> bool {
        let recovering = matches!(&self.mode, Mode::Replica(it) if it.is_recovering(now.time));
        now.after_freeze || recovering || self.stopping
    }

    fn gathered(&mut self) -> usize {
        if let Mode::Replica(replica) = &mut self.mode { replica.bulk().next_len() } else { 0 }
    }

    /// What a watcher is shown, or else any other reader.
    fn as_of(&self, watcher: Option<WatcherId>) -> AsOf {
        let Snapshot { epoch, revision, .. } = self.fleet.shown(watcher);
        AsOf { epoch: epoch.clone(), revision: *revision, stale: self.is_cut_off() }
    }

    fn snapshot(&self, watcher: Option<WatcherId>) -> (Apps, AsOf) {
        (self.fleet.shown(watcher).apps.clone(), self.as_of(watcher))
    }

    /// See [`Fleet::carry_on`]. False if there was nothing to do.
    fn carry_on(&mut self) -> bool {
        match self.mode {
            _ if !self.fleet.is_busy() => return false,
            Mode::Local(_) => Local::carry_on(&mut self.fleet),
            Mode::Replica(_) => self.fleet.carry_on(),
        }
        true
    }
}

/// It exists before the store opens, as that store's [`Mirror`].
pub struct Roster {
    locked: Mutex<(Locked, Clock)>,
    settings: Settings,
    metrics: Arc<Metrics>,
    notices: Arc<Notices>,
    /// Tells the committer that the mode has something to write.
    housekeeping: Notify,
    /// Tells the beater that the first heartbeat has been gathered, or that enough have.
    heartbeats: Notify,
    cut_off: watch::Sender<bool>,
}

impl Roster {
    /// For a store that only this server writes to.
    pub fn local(settings: Settings, metrics: Arc<Metrics>) -> Arc<Self> {
        Self::new(Mode::Local(Local::default()), settings, metrics)
    }

    /// For a store that replicas share.
    pub fn replica(settings: Settings, metrics: Arc<Metrics>) -> Arc<Self> {
        Self::new(Mode::Replica(Replica::default()), settings, metrics)
    }

    fn new(mode: Mode, settings: Settings, metrics: Arc<Metrics>) -> Arc<Self> {
        let locked = Locked { fleet: Fleet::new(settings), mode, stopping: false };
        let (notices, housekeeping, heartbeats, cut_off) = Default::default();
        Arc::new(Self {
            locked: (locked, Clock::new()).into(),
            settings,
            metrics,
            notices,
            housekeeping,
            heartbeats,
            cut_off,
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Locked, Now) -> T) -> T {
        let (result, events, notices, _spent) = {
            let (locked, clock) = &mut *self.locked.lock();
            let gathered = locked.gathered();
            let result = work(locked, clock.read());
            if [1, ENOUGH].iter().any(|step| (gathered + 1..=locked.gathered()).contains(step)) {
                self.heartbeats.notify_one();
            }
            let events = locked.fleet.journal_mut().take_unreported();
            (result, events, locked.fleet.take_notices(), locked.fleet.watchers_mut().take_spent())
        };
        notices.into_iter().for_each(|notice| self.notices.raise(notice, REMEMBERED_FOR));
        events.iter().for_each(|event| report(event, &self.metrics));
        result
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn notices(&self) -> &Arc<Notices> {
        &self.notices
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Tells whether this replica is cut off, whenever that changes.
    pub fn staleness(&self) -> watch::Receiver<bool> {
        self.cut_off.subscribe()
    }

    /// Serving begins. A replica has `peers`.
    pub fn start(&self, peers: Option<Arc<Peers>>) {
        let (Locked { fleet, mode, .. }, clock) = &mut *self.locked.lock();
        clock.resume();
        fleet.holds_mut().set_server(peers.as_ref().map_or(0, |peers| peers.id()));
        if let Mode::Replica(replica) = mode {
            replica.set_peers(peers);
        }
    }

    pub fn begin_stop(&self) {
        self.with(|locked, _| locked.stopping = true);
    }

    // Readers.

    /// `read` must look at no more than a page's worth. A longer read takes a [`Self::snapshot`].
    pub fn read<T>(&self, read: impl FnOnce(&Fleet, Now) -> T) -> T {
        self.with(|locked, now| read(&locked.fleet, now))
    }

    pub fn snapshot(&self) -> (Apps, AsOf) {
        self.with(|locked, _| locked.snapshot(None))
    }

    pub fn begin_export(&self) -> Result<Exporting, Error> {
        self.with(|locked, _| {
            if locked.is_cut_off() || locked.fleet.is_loading() {
                return Err(Error::CutOff);
            }
            let directory = locked.fleet.directory_mut();
            let (number, overtaken) = directory.exports_mut().begin();
            let host_drains = directory
                .host_drains()
                .map(|(host, one)| Entry::HostDrain(host.clone(), one.drain.clone()))
                .collect();
            Ok(Exporting { apps: directory.apps().clone(), host_drains, number, overtaken })
        })
    }

    pub fn end_export(&self, number: usize) {
        self.with(|locked, _| locked.fleet.directory_mut().exports_mut().end(number));
    }

    // Watchers.

    /// Also returns until when the watcher is held back, if it is.
    pub fn add_watcher(&self, profile: Profile) -> (WatcherId, Option<Time>) {
        let (id, until, left) = self.with(|Locked { fleet, .. }, now| {
            let until = fleet.holds_back_until(profile.last_seen.as_ref());
            let id = fleet.watchers_mut().add(profile, self.settings.settle, until, now.time);
            (id, until, now.time.until(until))
        });
        if left.is_zero() {
            return (id, None);
        }
        let cause = "they are sent none until executors have had half a timeout to come back";
        self.notices.raise(Notice::of_server(Kind::HoldingBack, cause), left);
        (id, Some(until))
    }

    /// Takes a report of what a watcher has applied, and of the addresses that it still holds.
    pub fn report_of_watcher(&self, id: WatcherId, applied: u64, held: Vec<u64>) {
        self.with(|Locked { fleet, mode, .. }, _| {
            let arrival = fleet.watchers_mut().report(id, applied, held);
            if let (Some((watcher, stream)), Mode::Replica(replica)) = (arrival, mode) {
                replica.peers().inspect(|peers| peers.announce(Arrival { watcher, stream }));
            }
        });
    }

    /// These watchers have moved to other replicas.
    pub fn watchers_arrived(&self, arrivals: &[Arrival]) {
        self.with(|Locked { fleet, .. }, _| {
            arrivals.iter().for_each(|one| fleet.watchers_mut().supersede(one.watcher, one.stream));
        });
    }

    /// Notes what a watcher has been sent, or has reported.
    pub fn advance_watcher(&self, id: WatcherId, step: impl FnOnce(&mut Progress, Time)) {
        self.with(|locked, now| {
            locked.fleet.watchers_mut().advance(id, |progress| step(progress, now.time))
        });
    }

    /// See [`Watchers::disconnect`](super::watchers::Watchers::disconnect).
    pub fn disconnect_watcher(&self, id: WatcherId, by_watcher: bool) -> Duration {
        self.with(|locked, now| {
            let closed = by_watcher && !locked.explains_closes(now);
            let contact = if closed { Contact::Closed } else { Contact::Lost };
            locked.fleet.watchers_mut().disconnect(id, contact, self.settings.dead_timeout)
        })
    }

    pub fn remove_watcher(&self, id: WatcherId) {
        self.with(|locked, _| locked.fleet.watchers_mut().remove(id));
    }

    /// Takes a snapshot for a part of a watcher's initial state. Nobody knows yet how far that part
    /// will reach, so from this moment the watcher gets a note of every change.
    pub fn snapshot_for(&self, id: WatcherId) -> Result<(Apps, AsOf), Error> {
        self.with(|locked, _| {
            locked.fleet.watchers_mut().set_told(id, Told::Everything)?;
            Ok(locked.snapshot(Some(id)))
        })
    }

    /// That part reached only up to `last`.
    pub fn told_up_to(&self, id: WatcherId, last: AppKey) -> Result<(), Error> {
        self.with(|locked, _| locked.fleet.watchers_mut().set_told(id, Told::UpTo(last)))
    }

    /// Ready when a watcher has changes to read, or is wrong in believing the replica `stale` or not.
    pub fn poll_watcher(
        &self,
        id: WatcherId,
        stale: bool,
        cx: &Context,
    ) -> Poll<Result<(Changes, AsOf), Error>> {
        let (locked, _) = &mut *self.locked.lock();
        match locked.fleet.poll_changes(id, cx)? {
            Poll::Ready(changes) => Poll::Ready(Ok((changes, locked.as_of(Some(id))))),
            Poll::Pending if locked.is_cut_off() == stale => Poll::Pending,
            Poll::Pending => Poll::Ready(Ok((Changes::default(), locked.as_of(Some(id))))),
        }
    }

    // Executors.

    /// Lets `calls` offer registrations to memory. Those that are gathered share the ticket.
    pub fn offer<T>(
        &self,
        calls: impl FnOnce(&mut dyn FnMut(&Registration) -> Shortcut) -> T,
    ) -> (T, Option<Ticket>) {
        self.with(|Locked { fleet, mode, stopping }, now| match mode {
            Mode::Local(local) => {
                let shortcut = |renewed| if renewed { Shortcut::Renewed } else { Shortcut::None };
                (calls(&mut |call| shortcut(local.register(fleet, call, None, now))), None)
            }
            Mode::Replica(replica) => {
                let open = !*stopping && replica.begin_gathering();
                let mut gather = |call: &_| open.then(|| replica.gather_register(fleet, call))?;
                let result =
                    calls(&mut |call| gather(call).map_or(Shortcut::None, Shortcut::Gathered));
                (result, replica.bulk().ticket())
            }
        })
    }

    /// The same for one renewal.
    pub fn offer_renewal(
        &self,
        key: &InstanceKey,
        id: &Option<InstanceId>,
    ) -> Result<(Shortcut, Option<Ticket>), Error> {
        self.with(|Locked { fleet, mode, stopping }, now| match mode {
            Mode::Local(local) => {
                local.renew(fleet, key, id, now).map(|()| (Shortcut::Renewed, None))
            }
            Mode::Replica(replica) => {
                let open = !*stopping && replica.begin_gathering();
                let read = open.then(|| replica.gather_renewal(fleet, key, id)).flatten();
                Ok((read.map_or(Shortcut::None, Shortcut::Gathered), replica.bulk().ticket()))
            }
        })
    }

    /// Lets `check` ask, once their ticket is good, which gathered heartbeats count.
    pub fn check_gathered<T>(
        &self,
        check: impl FnOnce(&dyn Fn(&InstanceKey, Read) -> bool) -> T,
    ) -> T {
        let (Locked { fleet, mode, .. }, _) = &*self.locked.lock();
        check(
            &|key, read| matches!(mode, Mode::Replica(replica) if replica.counts(fleet, key, read)),
        )
    }

    pub fn standing(&self, key: &InstanceKey) -> Standing {
        self.locked.lock().0.fleet.directory().standing(key)
    }

    /// Returns the stream's session, where its ending will come, and whether memory alone has
    /// registered it.
    pub fn open_stream(
        &self,
        call: &Registration,
        life: Life,
    ) -> (Session, oneshot::Receiver<Error>, bool) {
        self.with(|Locked { fleet, mode, .. }, now| {
            let (session, ended) = fleet.holds_mut().open(&call.key, life);
            let registered = match mode {
                Mode::Local(local) => local.register(fleet, call, Some(session), now),
                Mode::Replica(_) => false,
            };
            (session, ended, registered)
        })
    }

    /// With a `grace`, the executor closed the stream.
    pub fn close_stream(&self, key: &InstanceKey, session: Session, grace: Option<Grace>) {
        self.with(|locked, now| {
            let grace = grace.filter(|_| !locked.explains_closes(now));
            let Locked { fleet, mode, .. } = locked;
            let held_by = fleet.close_stream(key, session, grace, now.time);
            match mode {
                Mode::Local(local) => local.stream_closed(fleet, key, held_by, now),
                Mode::Replica(replica) => replica.on_timer(fleet, Key::Instance(key.clone()), now),
            }
        });
        self.housekeeping.notify_one();
    }

    // The monitor.

    /// Handles some of the timers that are due. Returns the time, and that of the next timer.
    pub fn fire_timers(&self) -> (Now, Time) {
        self.with(|locked, now| {
            if locked.carry_on() {
                return (now, now.time);
            }
            let (Locked { fleet, mode, .. }, mut budget) = (locked, TIMERS_PER_HOLD);
            if let Mode::Replica(replica) = mode
                && let Some(next) = replica.end_unsafe_streams(fleet, now.time)
            {
                return (now, next);
            }
            self.metrics.monitor_lag(fleet.directory().next_timer().until(now.time));
            fleet.directory_mut().hasten_surplus_ids(budget, now.time);
            fleet.for_one_hold(|fleet| {
                let key = (budget > 0).then(|| fleet.directory_mut().pop_due(now.time)).flatten();
                let Some(key) = key else { return false };
                budget -= 1;
                match mode {
                    Mode::Local(local) => local.on_timer(fleet, key, now),
                    Mode::Replica(replica) => replica.on_timer(fleet, key, now),
                }
                true
            });
            let has_housekeeping = match mode {
                Mode::Local(local) => local.has_housekeeping(),
                Mode::Replica(replica) => replica.has_housekeeping(),
            };
            if has_housekeeping {
                self.housekeeping.notify_one();
            }
            (now, if fleet.is_busy() { now.time } else { fleet.directory().next_timer() })
        })
    }

    /// Has some overdue instances stored as such. True when there are more.
    pub fn sweep(&self) -> bool {
        self.with(|Locked { fleet, mode, .. }, now| match mode {
            Mode::Local(local) => local.sweep(fleet, TIMERS_PER_HOLD, now.time),
            Mode::Replica(_) => false,
        })
    }

    /// A shared store gets each event with its change, and needs none of this.
    pub fn save_events(&self) {
        self.with(|Locked { fleet, mode, .. }, _| {
            if let Mode::Local(local) = mode {
                local.save_events(fleet);
                self.housekeeping.notify_one();
            }
        });
    }

    // The beater.

    pub async fn heartbeats_are_waiting(&self) {
        self.heartbeats.notified().await;
    }

    pub fn take_heartbeats(&self, least: usize) -> Option<Gathering> {
        self.as_replica(|replica, _, _| replica.bulk().take(least)).flatten()
    }

    /// Whether the store is shared, and still has the first format.
    pub fn awaits_raise(&self) -> bool {
        self.as_replica(|replica, _, _| !replica.bulk().is_on()) == Some(true)
    }

    // The committer.

    pub async fn housekeeping_is_due(&self) {
        self.housekeeping.notified().await;
    }

    pub fn next_batch(&self, backlog: &mut VecDeque<Job>) -> Batch {
        self.with(|Locked { fleet, mode, .. }, now| match mode {
            Mode::Local(local) => local.next_batch(fleet, backlog, now),
            Mode::Replica(replica) => replica.next_batch(fleet, backlog, now),
        })
    }

    /// Applies some of callers' committed transactions. True when there are more.
    pub fn committed(&self, txns: &mut impl ExactSizeIterator<Item = Txn>) -> bool {
        self.with(|Locked { fleet, mode, .. }, now| match mode {
            Mode::Local(local) => local.committed(fleet, txns, now),
            // The store's watch has applied them.
            Mode::Replica(_) => false,
        })
    }

    pub fn commit_failed(&self, txns: &[Txn], error: &Error) {
        self.with(|locked, now| match &mut locked.mode {
            Mode::Local(local) => local.failed(txns, error, now.time),
            Mode::Replica(replica) => replica.failed(txns, now.time),
        });
    }

    fn set_staleness(&self, stale: bool) {
        self.cut_off.send_if_modified(|old| std::mem::replace(old, stale) != stale);
    }

    /// None on a local store, which never calls what only a shared one does.
    fn as_replica<T>(&self, work: impl FnOnce(&mut Replica, &mut Fleet, Now) -> T) -> Option<T> {
        self.with(|Locked { fleet, mode, .. }, now| match mode {
            Mode::Replica(replica) => Some(work(replica, fleet, now)),
            Mode::Local(_) => None,
        })
    }

    /// Repeats `step` until it returns false, and lets others run in between.
    async fn in_steps(&self, mut step: impl FnMut(&mut Replica, &mut Fleet, Time) -> bool) {
        while self.as_replica(|replica, fleet, now| step(replica, fleet, now.time)) == Some(true) {
            yield_now().await;
        }
    }
}

#[async_trait::async_trait]
impl Mirror for Roster {
    fn load(&self, load: Load, entries: Entries) {
        self.with(|Locked { fleet, mode, .. }, now| match mode {
            Mode::Local(_) => Local::load(fleet, &load, entries, now.time),
            Mode::Replica(replica) => replica.load(fleet, &load, entries, now.time),
        });
    }

    async fn reload(&self, load: Load<'_>, entries: Vec<(Entry, u64)>) {
        self.finish().await;
        let mut reload = Reload::new(load, entries);
        self.in_steps(|replica, fleet, now| reload.step(replica, fleet, now)).await;
        self.resume(load.allowance).await;
    }

    async fn finish(&self) {
        while self.with(|locked, _| locked.carry_on()) {
            yield_now().await;
        }
    }

    fn apply(&self, revision: u64, writes: Vec<Write>) {
        self.as_replica(|replica, fleet, now| {
            replica.apply(fleet, revision, writes, now);
            if replica.has_housekeeping() {
                self.housekeeping.notify_one();
            }
        });
    }

    fn renew(&self, numbers: &[u64]) {
        for numbers in numbers.chunks(RENEWALS_PER_HOLD) {
            self.as_replica(|_, fleet, now| Replica::renew(fleet, numbers, now));
        }
    }

    fn raised(&self, revision: u64) {
        self.as_replica(|replica, _, _| replica.set_raised_at(Some(revision)));
    }

    fn lost_contact(&self) {
        self.as_replica(|replica, fleet, _| replica.lost_contact(fleet));
    }

    async fn resume(&self, allowance: Duration) {
        self.finish().await;
        self.in_steps(|replica, fleet, now| replica.resume(fleet, allowance, now)).await;
        self.set_staleness(false);
    }

    fn cut_off(&self) {
        self.as_replica(|replica, fleet, _| replica.cut_off(fleet));
        self.set_staleness(true);
    }

    fn skip(&self, key: &[u8], cause: &str) {
        self.metrics.undecodable_record();
        let key = String::from_utf8_lossy(key);
        tracing::warn!(?key, cause, "skipped a stored record that does not decode");
    }
}
