//! How a stored entry or a committed write reaches each part of the state.

use std::time::Duration;

use super::{
    apps::Pin,
    catalog::{Catalog, HOUR, Heard, Instance, Slot},
    clock::{Now, Time},
    emptied::REMEMBERED_FOR,
    error::Error,
    lineage::Lineage,
    roster::Roster,
    sessions::{Attached, Sessions},
    settings::Settings,
    state::{Load, State},
    watchers::VISITS_PER_HOLD,
};
use crate::model::{Departure, Entry, Event, EventKind, InstanceKey, Key, Mark, Patience, Write};

impl State {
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
