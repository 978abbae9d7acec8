//! Everything that the registry knows, and how a committed write reaches each part of it.

use std::{mem::swap, ops::Range, sync::Arc, time::Duration};

use super::{
    apps::{Apps, Pin, Snapshot},
    catalog::{Catalog, HOUR, Heard, Instance, Slot},
    clock::{Now, Time},
    ejections::Ejections,
    emptied::{Emptied, REMEMBERED_FOR},
    error::Error,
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
use crate::model::{
    Departure, Entry, Event, EventKind, InstanceKey, Key, LastSeen, Mark, Patience, Record, Status,
    WallTime, Write,
};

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

    /// Builds a state from stored entries and their versions. It takes long, and needs no lock.
    pub fn load(
        settings: Settings,
        load: Load,
        entries: impl Iterator<Item = (Entry, u64)>,
        now: Now,
    ) -> Self {
        let mut state = Self {
            catalog: Catalog::new(&load.epoch),
            sessions: Sessions::new(load.server),
            roster: Roster::new(load.server, settings.dead_timeout),
            lineage: Lineage::new(load.gaps, load.extra_time, now.time),
            ..Self::new(settings)
        };
        for (entry, version) in entries {
            let Entry::Instance(key, record) = entry else {
                state.put(entry, version, now);
                continue;
            };
            let heard = if record.silent { Heard::Earlier } else { Heard::Unknown };
            let span = state.timeout(&record) / if record.mark == Mark::Probation { 2 } else { 1 };
            let deadline = now.time + span + load.extra_time;
            let instance = Instance { record, heard, heard_at: now.time };
            state.put_instance(&key, instance, version, deadline, now.time);
        }
        while state.publish_some() {}
        state.catalog.set_revision(load.revision);
        for (_, event) in state.journal.all() {
            let age = Duration::from_millis(now.wall.0.saturating_sub(event.time.0));
            state.remember_if_emptied(event, now.time + REMEMBERED_FOR.saturating_sub(age));
        }
        state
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

    /// Whether applying `writes`, and telling the watchers, may be too much for one hold of the lock.
    fn is_large(&self, writes: &[Write]) -> bool {
        let is_host = |write: &Write| {
            matches!(write, Write::Put(Entry::HostDrain(..)) | Write::Delete(Key::HostDrain(_)))
        };
        let audience = |key: Key| key.listed_in().map_or(0, |app| self.watchers.audience(app));
        writes.iter().any(is_host)
            || writes.len() * self.watchers.len() > VISITS_PER_HOLD
                && writes.iter().filter_map(Write::key).map(audience).sum::<usize>()
                    > VISITS_PER_HOLD
    }

    /// Does one hold's worth of the work that large changes have left. False if there was none.
    pub fn publish_some(&mut self) -> bool {
        self.catalog.apply_host_change(&mut self.watchers)
            || self.watchers.tell_some()
            || self.watchers.wake_some()
    }

    /// Applies committed writes, and gives their entries this `version`. The caller then moves the
    /// revision. Large ones are hidden from readers until [`Self::publish_some`] has done its work.
    pub fn apply(&mut self, writes: Vec<Write>, version: u64, now: Now) {
        self.watchers.set_time(now.time);
        if self.is_large(&writes) {
            // Readers keep seeing the lists as they are now, so those need a revision of their own.
            self.catalog.advance_revision();
            self.watchers.stage(self.catalog.current());
        }
        // A removal's event comes shortly before its delete.
        let mut causes = Vec::new();
        for write in writes {
            match write {
                Write::Event(event) => {
                    causes.extend(event.kind.is_removal().then(|| event.clone()));
                    self.remember_if_retired(&event, now.time);
                    self.journal.push(event);
                }
                Write::Put(Entry::Events(page, events)) => {
                    causes =
                        events.iter().filter(|event| event.kind.is_removal()).cloned().collect();
                    events.iter().for_each(|event| self.remember_if_retired(event, now.time));
                    self.journal.add_page(page, events);
                }
                Write::Put(entry) => self.put(entry, version, now),
                Write::Delete(key) => {
                    let cause = causes.extract_if(.., |event| key.is_subject_of(event)).last();
                    self.delete(key, cause.as_ref().map(|event| event.kind), now.time);
                    if let Some(event) = cause {
                        self.remember_if_emptied(event, now.time + REMEMBERED_FOR);
                    }
                }
            }
        }
    }

    fn remember_if_retired(&mut self, event: &Event, now: Time) {
        if event.kind == EventKind::Retired {
            self.remember_if_emptied(event.clone(), now + REMEMBERED_FOR);
        }
    }

    fn remember_if_emptied(&mut self, last: Event, until: Time) {
        if let Some(app) = last.app().filter(|app| !self.catalog.apps().contains_key(app)) {
            self.emptied.remember(app, last, until);
        }
    }

    fn put(&mut self, entry: Entry, version: u64, moment: Now) {
        let now = moment.time;
        match entry {
            Entry::Instance(key, mut record) => {
                let mut heard = if record.silent { Heard::Earlier } else { Heard::Lately };
                let mut deadline = now + self.timeout(&record);
                let mut heard_at = now;
                if !record.is_sign_of_life()
                    && let Some(old) = self.catalog.instance(&key)
                {
                    heard = old.value.heard;
                    heard_at = old.value.heard_at;
                    deadline = old.deadline;
                    record.last_heartbeat = old.value.record.last_heartbeat;
                }
                let instance = Instance { record, heard, heard_at };
                self.put_instance(&key, instance, version, deadline, now);
            }
            Entry::Drain(key, drain) => {
                let slot = Slot::new(drain, version, now + HOUR, now + HOUR);
                self.catalog.put_drain(&key, slot, &mut self.watchers);
            }
            Entry::Overrides(key, overrides) => {
                let slot = Slot::new(overrides, version, now + HOUR, now + HOUR);
                self.catalog.put_overrides(&key, slot, &mut self.watchers);
            }
            Entry::HostDrain(host, drain) => {
                self.catalog.put_host_drain(&host, drain, version, now)
            }
            Entry::Pin(app, list, remark) => {
                let pin = Pin { list, remark, version };
                self.catalog.set_pin(&app, Some(pin), &mut self.watchers);
            }
            Entry::Tombstone(key, id, ttl_seconds) => {
                let end = now + self.settings.timeout(ttl_seconds);
                self.catalog.put_tombstone(key, id, Slot::new(ttl_seconds, version, end, end));
            }
            Entry::Watcher(id, record) => self.roster.put(id, record, version, moment),
            Entry::Events(page, events) => self.journal.load_page(page, events),
        }
    }

    fn put_instance(
        &mut self,
        key: &InstanceKey,
        instance: Instance,
        version: u64,
        deadline: Time,
        now: Time,
    ) {
        let old = self.catalog.record(key);
        let timeout = self.timeout(&instance.record);
        if let Some(old) = old
            && let (Some(from), Some(to)) = (old.peer, instance.record.peer)
            && from != to
        {
            let attached = old.id != instance.record.id
                && matches!(self.attached(key), Some(Attached::Open | Attached::Renewing));
            self.origins.changed(key, [from, to], attached, (now, timeout));
        }
        let has_streams = self.sessions.follows(key, &instance.record);
        if has_streams {
            self.sessions.record_changed(key, old, &instance.record, now);
        }
        // With streams or pulses, the backend works out what is due, so the timer fires at once.
        // Otherwise nothing is due before the instance can be overdue.
        let timer = match has_streams || instance.record.patience != Patience::Endless {
            true => now,
            false => deadline.min(now + timeout) - timeout / 2,
        };
        let slot = Slot::new(instance, version, deadline, timer);
        self.catalog.put_instance(key, slot, now, &mut self.watchers);
    }

    fn delete(&mut self, key: Key, cause: Option<EventKind>, now: Time) {
        match key {
            Key::Instance(key) => {
                let deregistered = matches!(
                    cause,
                    Some(EventKind::Left(
                        Departure::Deregistered | Departure::Unhealthy | Departure::Crashed
                    ))
                );
                if deregistered && let Some(last) = self.catalog.record(&key).and_then(|r| r.peer) {
                    self.origins.removed(&key, last, now);
                }
                self.catalog.remove_instance(&key, now, &mut self.watchers);
                let reason = if deregistered { Error::Deregistered } else { Error::Lapsed };
                self.sessions.removed(&key, &reason);
            }
            Key::Drain(key) => self.catalog.remove_drain(&key, &mut self.watchers),
            Key::Overrides(key) => self.catalog.remove_overrides(&key, &mut self.watchers),
            Key::HostDrain(host) => self.catalog.remove_host_drain(&host),
            Key::Pin(app) => self.catalog.set_pin(&app, None, &mut self.watchers),
            Key::Tombstone(key, id) => self.catalog.remove_tombstone(key, id),
            Key::Watcher(id) => self.roster.remove(id, now),
            Key::Events(page) => self.journal.remove_page(page),
        }
    }
}
