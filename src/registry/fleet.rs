//! The parts that both modes have, and how a committed write reaches them.
//!
//! Each part guards its own state. What must agree between two parts is kept so here: the
//! directory's lists can change only together with the watchers, and only this file has both.

use std::{
    ops::Range,
    task::{Context, Poll},
    time::Duration,
};

use super::{
    apps::{Pin, Snapshot},
    clock::{Now, Time},
    directory::{Directory, HOUR, Heard, Instance, Reindex, Slot},
    emptied::{Emptied, REMEMBERED_FOR},
    error::Error,
    holds::{Held, Holds},
    journal::Journal,
    lineage::Lineage,
    origins::Origins,
    settings::Settings,
    watchers::{Changes, VISITS_PER_HOLD, WatcherId, Watchers},
};
use crate::{
    model::{
        Departure, Entry, Event, EventKind, Grace, InstanceKey, Key, LastSeen, Life, Mark, Record,
        Session, WallTime,
    },
    notices::Notice,
    store::{Load, Write},
};

pub struct Fleet {
    settings: Settings,
    directory: Directory,
    watchers: Watchers,
    holds: Holds,
    journal: Journal,
    emptied: Emptied,
    lineage: Lineage,
    origins: Origins,
    /// A load is under way, and nobody is shown any of it yet.
    loading: bool,
}

/// How a mode restores one stored instance: what is known of its heartbeats, and how long it has.
pub type Restore = (Heard, Duration);

impl Fleet {
    pub fn new(settings: Settings) -> Self {
        let (directory, watchers, holds, journal, emptied, lineage, origins) = Default::default();
        Self {
            settings,
            directory,
            watchers,
            holds,
            journal,
            emptied,
            lineage,
            origins,
            loading: false,
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        self.origins.take_unreported()
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    /// See [`Lineage::holds_back_until`].
    pub fn holds_back_until(&self, seen: Option<&LastSeen>) -> Time {
        let (current, timeout) = (self.directory.current(), self.settings.dead_timeout);
        seen.map(|seen| self.lineage.holds_back_until(seen, current, timeout)).unwrap_or_default()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn watchers(&self) -> &Watchers {
        &self.watchers
    }

    pub fn holds(&self) -> &Holds {
        &self.holds
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn emptied(&self) -> &Emptied {
        &self.emptied
    }

    pub fn directory_mut(&mut self) -> &mut Directory {
        &mut self.directory
    }

    pub fn watchers_mut(&mut self) -> &mut Watchers {
        &mut self.watchers
    }

    pub fn holds_mut(&mut self) -> &mut Holds {
        &mut self.holds
    }

    pub fn journal_mut(&mut self) -> &mut Journal {
        &mut self.journal
    }

    pub fn timeout(&self, record: &Record) -> Duration {
        self.settings.timeout(record.ttl_seconds)
    }

    pub fn held(&self, key: &InstanceKey) -> Option<Held> {
        let slot = self.holds.has(key).then(|| self.directory.instance(key))??;
        self.holds.held(key, &slot.value.record, slot.deadline)
    }

    pub fn lives_by_deadline(&self, key: &InstanceKey) -> bool {
        matches!(self.held(key), None | Some(Held::Renewing))
    }

    /// Silent for half its timeout or more.
    pub fn is_overdue(&self, key: &InstanceKey, now: Time) -> bool {
        self.directory.instance(key).is_some_and(|slot| self.is_late(key, slot, now))
    }

    /// The same, for a caller that has the instance's slot.
    pub fn is_late(&self, key: &InstanceKey, slot: &Slot<Instance>, now: Time) -> bool {
        now + self.timeout(&slot.value.record) / 2 >= slot.deadline && self.lives_by_deadline(key)
    }

    /// The time of an instance's last sign of life, if it is known. A stream that promised no
    /// renewals is one at every moment.
    pub fn last_heard(&self, key: &InstanceKey, now: Now) -> WallTime {
        let known = self.directory.instance(key).filter(|slot| slot.value.heard != Heard::Unknown);
        match self.held(key) {
            Some(Held::Open) => now.wall,
            _ => known.map(|slot| slot.value.record.last_heartbeat).unwrap_or_default(),
        }
    }

    pub fn poll_changes(&mut self, id: WatcherId, cx: &Context) -> Poll<Result<Changes, Error>> {
        self.watchers.poll_changes(id, self.directory.current(), cx)
    }

    /// See [`Watchers::shown`].
    pub fn shown(&self, watcher: Option<WatcherId>) -> &Snapshot {
        self.watchers.shown(watcher, self.directory.current())
    }

    /// See [`Holds::close`].
    pub fn close_stream(
        &mut self,
        key: &InstanceKey,
        session: Session,
        grace: Option<Grace>,
        now: Time,
    ) -> Option<Life> {
        self.holds.close(key, session, self.directory.record(key), grace, now)
    }

    /// See [`Holds::close_lost`].
    pub fn close_lost_streams(&mut self, key: &InstanceKey, lost: impl Fn(Session) -> bool) {
        if let Some(record) = self.directory.record(key) {
            self.holds.close_lost(key, record, lost);
        }
    }

    /// Moves each of these instances' deadlines to what `later` makes of it and of its timeout. One
    /// that an open stream keeps alive is left out: its deadline says when others need a renewal.
    pub fn extend_deadlines(
        &mut self,
        numbers: Range<usize>,
        later: impl Fn(Time, Duration) -> Time,
    ) {
        self.directory.extend_deadlines(numbers, |key, record, deadline| {
            match self.holds.held(key, record, deadline) {
                Some(Held::Open) => deadline,
                _ => later(deadline, self.settings.timeout(record.ttl_seconds)),
            }
        });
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
    pub fn is_large(&self, writes: &[Write]) -> bool {
        let keys = || writes.iter().filter_map(Write::key);
        let audience = |key: Key| key.listed_in().map_or(0, |app| self.watchers.audience(app));
        writes.iter().any(Write::is_about_host)
            || writes.len() * self.watchers.len() > VISITS_PER_HOLD
                && keys().map(audience).sum::<usize>() > VISITS_PER_HOLD
    }

    /// Keeps what is applied next from every reader, until [`Self::carry_on`] shows it. If a round
    /// has reached some watchers already, those are told at once.
    pub fn gather(&mut self, now: Time) {
        self.watchers.set_time(now);
        self.watchers.gather(self.directory.current());
    }

    /// Whether [`Self::carry_on`] has anything to do.
    pub fn is_busy(&self) -> bool {
        self.directory.has_unsettled_host()
            || self.watchers.has_unwoken()
            || self.watchers.has_round() && !self.loading
    }

    /// Does one hold's worth of what large changes have left to do.
    pub fn carry_on(&mut self) {
        if self.directory.has_unsettled_host() {
            self.directory.settle_host(&mut self.watchers);
        } else if self.watchers.has_round() && !self.loading {
            self.watchers.tell_some();
        } else {
            self.watchers.wake_some();
        }
    }

    /// Applies committed writes, which have `version` in a shared store. The mode then moves the
    /// revision.
    pub fn apply(&mut self, writes: Vec<Write>, version: u64, now: Time) {
        self.watchers.set_time(now);
        // A removal's event comes shortly before its delete.
        let mut causes = Vec::new();
        for write in writes {
            match write {
                Write::Note(event) => {
                    causes.extend(event.kind.is_removal().then(|| event.clone()));
                    self.journal.push(event);
                }
                Write::Put(Entry::Events(page, events)) => {
                    causes =
                        events.iter().filter(|event| event.kind.is_removal()).cloned().collect();
                    self.journal.add_page(page, events);
                }
                Write::Put(entry) => self.put(entry, version, now),
                Write::Delete(key) => {
                    let cause = causes.extract_if(.., |event| key.is_subject_of(event)).last();
                    self.delete(key, cause.as_ref().map(|event| event.kind), now);
                    cause
                        .into_iter()
                        .for_each(|event| self.note_if_emptied(event, now + REMEMBERED_FOR));
                }
            }
        }
    }

    fn note_if_emptied(&mut self, last: Event, until: Time) {
        if let Some(app) = last.app().filter(|app| !self.directory.apps().contains_key(app)) {
            self.emptied.remember(app, last, until);
        }
    }

    /// Begins to replace the state by what a store holds. See [`Directory::set_epoch`] for the result.
    /// The fleet must not be [busy](Self::is_busy).
    pub fn begin_load(&mut self, load: &Load, now: Time) -> Option<Reindex> {
        self.gather(now);
        self.loading = true;
        let reindex = self.directory.set_epoch(load.epoch)?;
        self.watchers.begin_epoch();
        self.lineage = Lineage::new(load.gaps, now);
        Some(reindex)
    }

    pub fn is_loading(&self) -> bool {
        self.loading
    }

    /// Loads an empty fleet in one go. `restore` gives each entry to [`Self::restore`].
    pub fn load(&mut self, load: &Load, now: Time, restore: impl FnOnce(&mut Self)) {
        if let Some(mut reindex) = self.begin_load(load, now) {
            self.directory.renumber(&mut reindex, usize::MAX);
        }
        restore(self);
        self.end_load(load.revision, now);
        while self.is_busy() {
            self.carry_on();
        }
    }

    /// Adds one stored entry, with its version. `how` decides about an instance.
    pub fn restore(
        &mut self,
        (entry, version): (Entry, u64),
        now: Time,
        how: impl FnOnce(&Self, &InstanceKey, &Record) -> Restore,
    ) {
        let Entry::Instance(key, record) = entry else { return self.put(entry, version, now) };
        let (heard, span) = how(self, &key, &record);
        self.put_instance(&key, Instance { record, heard }, version, now + span, now);
    }

    /// Removes an entry that the store turns out not to have.
    pub fn forget(&mut self, key: Key, now: Time) {
        self.delete(key, None, now);
    }

    pub fn end_load(&mut self, revision: u64, now: Time) {
        self.loading = false;
        self.directory.set_revision(revision);
        let wall = WallTime::now();
        for (_, event) in self.journal.all() {
            let age = Duration::from_millis(wall.0.saturating_sub(event.time.0));
            self.note_if_emptied(event, now + REMEMBERED_FOR.saturating_sub(age));
        }
    }

    fn put(&mut self, entry: Entry, version: u64, now: Time) {
        match entry {
            Entry::Instance(key, mut record) => {
                let mut heard = if record.silent { Heard::Earlier } else { Heard::Lately };
                let mut deadline = now + self.timeout(&record);
                // Marking a suspect is the one write that is no sign of life.
                if record.mark == Mark::Suspect
                    && let Some(old) = self.directory.instance(&key)
                {
                    (heard, deadline) = (old.value.heard, old.deadline);
                    record.last_heartbeat = old.value.record.last_heartbeat;
                }
                self.put_instance(&key, Instance { record, heard }, version, deadline, now);
            }
            Entry::Drain(key, drain) => {
                let slot = Slot::new(drain, version, now + HOUR, now + HOUR);
                self.directory.put_drain(&key, slot, &mut self.watchers);
            }
            Entry::HostDrain(host, drain) => {
                self.directory.put_host_drain(&host, drain, version, now);
            }
            Entry::Pin(app, list, remark) => {
                self.directory.set_pin(
                    &app,
                    Some(Pin { list, remark, version }),
                    &mut self.watchers,
                );
            }
            Entry::Departed(key, id, ttl_seconds) => {
                let end = now + self.settings.timeout(ttl_seconds);
                self.directory.put_departed(key, id, Slot::new(ttl_seconds, version, end, end));
            }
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
        // Nothing is due before the instance can be overdue, unless it has a stream. What that needs
        // depends on the mode, so its timer is due at once.
        let timeout = self.timeout(&instance.record);
        let mut timer = deadline.min(now + timeout) - timeout / 2;
        if let Some(old) = self.directory.record(key)
            && let (Some(from), Some(to)) = (old.peer, instance.record.peer)
            && from != to
        {
            let attached = old.id != instance.record.id
                && matches!(self.held(key), Some(Held::Open | Held::Renewing));
            self.origins.changed(key, [from, to], attached, (now, timeout));
        }
        if self.holds.follows(key, &instance.record) {
            self.holds.record_changed(key, self.directory.record(key), &instance.record, now);
            timer = now;
        }
        let slot = Slot::new(instance, version, deadline, timer);
        self.directory.put_instance(key, slot, &mut self.watchers);
    }

    fn delete(&mut self, key: Key, cause: Option<EventKind>, now: Time) {
        match key {
            Key::Instance(key) => {
                let deregistered = matches!(
                    cause,
                    Some(EventKind::Left(Departure::Deregistered | Departure::Unhealthy))
                );
                if deregistered && let Some(last) = self.directory.record(&key).and_then(|r| r.peer)
                {
                    self.origins.removed(&key, last, now);
                }
                self.directory.remove_instance(&key, now, &mut self.watchers);
                let reason = if deregistered { Error::Deregistered } else { Error::Lapsed };
                self.holds.removed(&key, &reason);
            }
            Key::Drain(key) => self.directory.remove_drain(&key, &mut self.watchers),
            Key::HostDrain(host) => self.directory.remove_host_drain(&host),
            Key::Pin(app) => self.directory.set_pin(&app, None, &mut self.watchers),
            Key::Departed(key, id) => self.directory.remove_departed(key, id),
            Key::Events(page) => self.journal.remove_page(page),
        }
    }
}
