//! Everything that the registry knows, and the questions that take several of its parts to answer.

use std::{mem::swap, ops::Range, sync::Arc, time::Duration};

use super::{
    apps::{Apps, Snapshot},
    catalog::{Catalog, Heard, Instance, Slot},
    clock::{Now, Time},
    ejections::Ejections,
    emptied::Emptied,
    journal::Journal,
    lineage::Lineage,
    origins::Origins,
    pace::{Pace, Terms},
    proxies::Proxies,
    roster::Roster,
    servers::Servers,
    sessions::{Attached, Sessions},
    settings::Settings,
    watchers::{VISITS_PER_HOLD, WatcherId, Watchers},
};
use crate::model::{Entry, InstanceKey, Key, LastSeen, Patience, Record, Status, WallTime};

/// Whether the state is known to have every committed change. Nothing expires unless it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// Until this time, clients may still be hanging up because of an earlier interruption.
    Current { recovered_at: Time },
    /// It may be behind, though not yet for long enough to tell callers.
    Interrupted,
    /// Changes are refused, and reads are marked stale.
    Stale,
}

/// The moment as of which something was read.
#[derive(Clone, PartialEq)]
pub struct AsOf {
    pub epoch: Arc<str>,
    pub revision: u64,
    pub stale: bool,
}

/// What a backend says about the entries that it loads.
#[derive(Default)]
pub struct Load {
    pub epoch: String,
    pub revision: u64,
    /// See [`Lineage`].
    pub gaps: Vec<Range<u64>>,
    /// What each instance gets on top of its first timeout, after a long outage.
    pub extra_time: Duration,
    /// The id that this server's sessions carry.
    pub server: u64,
}

pub struct State {
    pub settings: Settings,
    pub catalog: Catalog,
    pub sessions: Sessions,
    pub watchers: Watchers,
    pub roster: Roster,
    pub journal: Journal,
    pub ejections: Ejections,
    pub emptied: Emptied,
    pub lineage: Lineage,
    pub origins: Origins,
    pub pace: Pace,
    pub proxies: Proxies,
    pub servers: Servers,
    pub freshness: Freshness,
    /// Set once the server is stopping: how long its watchers may take to turn up somewhere else.
    pub stopping: Option<Duration>,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            catalog: Catalog::default(),
            sessions: Sessions::default(),
            watchers: Watchers::default(),
            roster: Roster::new(0, settings.dead_timeout),
            journal: Journal::default(),
            ejections: Ejections::default(),
            emptied: Emptied::default(),
            lineage: Lineage::default(),
            origins: Origins::default(),
            pace: Pace::default(),
            proxies: Proxies::default(),
            servers: Servers::default(),
            freshness: Freshness::Current { recovered_at: Time::default() },
            stopping: None,
        }
    }

    /// Takes over a `loaded` state. Every stream ends, since nobody has worked out what changed for
    /// it. Returns the old state, which is too large to free under the lock.
    pub fn replace(&mut self, mut loaded: Self) -> Self {
        if self.catalog.current().epoch != loaded.catalog.current().epoch {
            swap(&mut self.lineage, &mut loaded.lineage);
        }
        swap(&mut self.catalog, &mut loaded.catalog);
        swap(&mut self.sessions, &mut loaded.sessions);
        swap(&mut self.roster, &mut loaded.roster);
        swap(&mut self.emptied, &mut loaded.emptied);
        self.journal.replace(&mut loaded.journal);
        self.watchers.end_all();
        loaded
    }

    pub fn is_current(&self) -> bool {
        matches!(self.freshness, Freshness::Current { .. })
    }

    pub fn is_stale(&self) -> bool {
        self.freshness == Freshness::Stale
    }

    /// Whether a client that hangs up now may do so because this server froze, failed or is stopping.
    pub fn explains_closes(&self, now: Now) -> bool {
        let recovered = matches!(self.freshness, Freshness::Current { recovered_at } if recovered_at <= now.time);
        now.after_freeze || !recovered || self.stopping.is_some()
    }

    /// The moment of the lists that a watcher is shown, or else any other reader.
    pub fn as_of(&self, watcher: Option<WatcherId>) -> AsOf {
        let Snapshot { epoch, revision, .. } = self.watchers.shown(watcher, self.catalog.current());
        AsOf { epoch: epoch.clone(), revision: *revision, stale: self.is_stale() }
    }

    pub fn snapshot(&self, watcher: Option<WatcherId>) -> (Apps, AsOf) {
        (self.watchers.shown(watcher, self.catalog.current()).apps.clone(), self.as_of(watcher))
    }

    /// Whether this store has lost the history that a client has `seen`, and so lately that it matters.
    pub fn has_just_lost(&self, seen: &LastSeen, now: Time) -> bool {
        now < self.lineage.loaded_are_settled_by(self.settings.dead_timeout)
            && !self.lineage.continues(seen, self.catalog.current())
    }

    /// An entry as it stands in memory, with its version. Pages of events are the journal's.
    pub fn entry(&self, key: &Key) -> Option<(Entry, u64)> {
        let Key::Watcher(id) = key else { return self.catalog.entry(key) };
        let (record, version) = self.roster.stored(*id)?;
        Some((Entry::Watcher(*id, record.clone()), version))
    }

    pub fn next_timer(&self) -> Time {
        self.catalog.next_timer().min(self.roster.next_timer())
    }

    /// Takes a timer that is due. Its entry has none until [`Self::set_timer`] gives it one.
    pub fn pop_due(&mut self, now: Time) -> Option<Key> {
        self.catalog.pop_due(now).or_else(|| self.roster.pop_due(now).map(Key::Watcher))
    }

    pub fn set_timer(&mut self, key: &Key, timer: Time) {
        match key {
            Key::Watcher(id) => self.roster.set_timer(*id, timer),
            _ => self.catalog.set_timer(key, timer),
        }
    }

    pub fn timeout(&self, record: &Record) -> Duration {
        self.settings.timeout(record.ttl_seconds)
    }

    pub fn terms(&self, patience: Patience) -> Terms {
        self.pace.terms(patience, self.settings.suspect_after)
    }

    /// What this server's streams mean for an instance, if any holds it or has just closed.
    pub fn attached(&self, key: &InstanceKey) -> Option<Attached> {
        let slot = self.sessions.has(key).then(|| self.catalog.instance(key))??;
        self.sessions.attached(key, &slot.value.record, slot.deadline, &self.proxies)
    }

    pub fn lives_by_deadline(&self, key: &InstanceKey) -> bool {
        matches!(self.attached(key), None | Some(Attached::Renewing))
    }

    /// Whether an instance has been silent for half its timeout or more.
    pub fn is_overdue(&self, key: &InstanceKey, slot: &Slot<Instance>, now: Time) -> bool {
        now + self.timeout(&slot.value.record) / 2 >= slot.deadline && self.lives_by_deadline(key)
    }

    /// Whether a living process holds an instance by a stream, here or at another server. A call with no
    /// id then comes from the executor that this owner speaks for.
    pub fn is_owned(&self, key: &InstanceKey, record: &Record, now: Time) -> bool {
        if record.claims.sessions().is_empty() {
            return false;
        }
        match self.attached(key) {
            // The owner has closed its stream, so the call may be from its successor. Accept it, unless
            // that would list an address that the owner had taken off.
            Some(Attached::Closing(_)) => record.status != Status::Serving,
            _ => self.catalog.instance(key).is_none_or(|slot| !self.is_overdue(key, slot, now)),
        }
    }

    /// The time of an instance's last sign of life, if it is known. An open stream that promised no
    /// renewals is such a sign at every moment.
    pub fn last_heard(&self, key: &InstanceKey, now: Now) -> WallTime {
        let known = self.catalog.instance(key).filter(|slot| slot.value.heard != Heard::Unknown);
        match self.attached(key) {
            Some(Attached::Open) => now.wall,
            _ => known.map(|slot| slot.value.record.last_heartbeat).unwrap_or_default(),
        }
    }

    /// Repeats `step` until it returns false, or has told as many watchers as one hold of the lock
    /// should. True when it was cut short.
    pub fn for_one_hold(&mut self, mut step: impl FnMut(&mut Self) -> bool) -> bool {
        let limit = self.watchers.visits() + VISITS_PER_HOLD;
        while step(self) {
            if self.watchers.visits() >= limit {
                return true;
            }
        }
        false
    }

    /// Does one hold's worth of the work that large changes have left. False if there was none.
    pub fn publish_some(&mut self) -> bool {
        self.catalog.apply_host_change(&mut self.watchers)
            || self.watchers.tell_some()
            || self.watchers.wake_some()
    }
}
