//! Every confirming watcher of the store, by name, so that a server's stop makes waits forget nobody.
//!
//! The server that has a watcher's stream answers for it, and keeps its stored record true. Once that
//! server is gone, the watcher is missing, and holds up waits until it is back or for one timeout. Then it
//! is given up on, and waits name it for an hour.

use std::{collections::VecDeque, ops::Range, time::Duration};

use super::{
    catalog::{HOUR, Slot, Table},
    clock::{Now, Time},
    servers::Servers,
    watchers::WatcherId,
};
use crate::model::{WallTime, WatcherRecord, limits};

/// A watcher that has left is remembered this long, since the write of its record may be on its way.
const WRITE_ARRIVES_WITHIN: Duration = Duration::from_secs(10);

/// A watcher's newest stream on this server.
struct Local {
    place: WatcherId,
    /// What the store should have.
    record: WatcherRecord,
    has_left: bool,
}

/// One stored watcher. If it has left or been given up on, its deadline is when it is forgotten.
/// Otherwise it is the earliest time at which waits may give up on it.
#[derive(Default)]
struct Row {
    stored: Option<WatcherRecord>,
    local: Option<Local>,
}

/// Why no server answers for a watcher.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Absence {
    Missing { until: Time },
    GivenUp,
}

/// What the store is to be told of a watcher.
pub enum Duty {
    Store(WatcherRecord),
    Forget,
    NothingBefore(Time),
}

pub struct Roster {
    /// The id of this server.
    server: u64,
    timeout: Duration,
    rows: Table<u64, Row>,
    /// The last watchers to be given up on, oldest first.
    given_up: VecDeque<u64>,
}

impl Roster {
    pub fn new(server: u64, timeout: Duration) -> Self {
        Self { server, timeout, rows: Table::default(), given_up: VecDeque::new() }
    }

    /// Gives a row, which may be new, to `change`, and has its timer fire at once.
    fn edit(&mut self, id: u64, now: Time, change: impl FnOnce(&mut Slot<Row>)) {
        if self.rows.get(&id).is_none() {
            self.rows.insert(&id, Slot::new(Row::default(), 0, now, now));
        }
        if let Some(slot) = self.rows.get_mut(&id) {
            change(slot);
        }
        self.rows.set_timer(&id, now);
    }

    fn local(&self, id: u64) -> Option<&Local> {
        self.rows.get(&id)?.value.local.as_ref()
    }

    /// Whether the stream at `place` is the one that speaks for a watcher here.
    fn is_at(&self, id: u64, place: WatcherId) -> bool {
        self.local(id).is_some_and(|local| local.place == place && !local.has_left)
    }

    /// Whether `record` is that of a stream that the watcher has since replaced by one elsewhere.
    fn has_moved_on(&self, record: &WatcherRecord, stored: &WatcherRecord) -> bool {
        stored.server != self.server && stored.stream > record.stream
    }

    /// A stream has been opened here. A late one does not take the place of a newer one.
    pub fn enter(&mut self, id: u64, place: WatcherId, record: WatcherRecord, now: Time) {
        let record = WatcherRecord { server: self.server, ..record };
        let is_late = self.local(id).is_some_and(|local| local.record.stream > record.stream)
            || self.stored(id).is_some_and(|(stored, _)| self.has_moved_on(&record, stored));
        if !is_late {
            let local = Local { place, record, has_left: false };
            self.edit(id, now, |slot| slot.value.local = Some(local));
        }
    }

    /// The watcher has said that it is leaving, or its process is known to have closed the stream.
    pub fn leave(&mut self, id: u64, place: WatcherId, now: Time) {
        if self.is_at(id, place) {
            self.edit(id, now, |slot| {
                slot.deadline = now + WRITE_ARRIVES_WITHIN;
                slot.value.local.iter_mut().for_each(|local| local.has_left = true);
            });
        }
    }

    /// The stream at `place` has been lost for a whole timeout.
    pub fn give_up(&mut self, id: u64, place: WatcherId, record: WatcherRecord, now: Now) {
        // A load leaves no row with a stream here.
        if self.local(id).is_none() {
            self.enter(id, place, record, now.time);
        }
        if self.is_at(id, place) {
            self.edit(id, now.time, |slot| {
                let local = slot.value.local.iter_mut();
                local.for_each(|local| local.record.given_up_at = Some(now.wall));
            });
        }
    }

    /// Whether the store has yet to be told that the stream at `place` has been given up on.
    pub fn is_giving_up(&self, id: u64, place: WatcherId) -> bool {
        self.is_at(id, place) && self.local(id).is_some_and(|it| it.record.given_up_at.is_some())
    }

    /// This server no longer counts a lost stream, as when it stops. The watcher stays in the store.
    pub fn release(&mut self, id: u64, place: WatcherId, now: Time) {
        if self.is_at(id, place) {
            let deadline = now + self.timeout;
            self.edit(id, now, |slot| {
                slot.value.local = None;
                slot.deadline = deadline;
            });
        }
    }

    /// A watcher's record as the store has it, with its version.
    pub fn stored(&self, id: u64) -> Option<(&WatcherRecord, u64)> {
        let slot = self.rows.get(&id)?;
        Some((slot.value.stored.as_ref()?, slot.version))
    }

    pub fn put(&mut self, id: u64, stored: WatcherRecord, version: u64, now: Now) {
        let ends_local = self.local(id).is_some_and(|Local { record, .. }| {
            let both_give_up = record.given_up_at.and(stored.given_up_at).is_some();
            both_give_up || self.has_moved_on(record, &stored)
        });
        let age = |WallTime(then)| Duration::from_millis(now.wall.0.saturating_sub(then));
        let span = stored.given_up_at.map_or(self.timeout, |then| HOUR.saturating_sub(age(then)));
        self.given_up.extend(stored.given_up_at.map(|_| id));
        self.edit(id, now.time, |slot| {
            slot.value.local.take_if(|_| ends_local);
            slot.value.stored = Some(stored);
            slot.version = version;
            slot.deadline = now.time + span;
        });
        if self.given_up.len() > limits::GIVEN_UP_WATCHERS
            && let Some(oldest) = self.given_up.pop_front()
            && self.stored(oldest).is_some_and(|(stored, _)| stored.given_up_at.is_some())
        {
            self.edit(oldest, now.time, |slot| slot.deadline = now.time);
        }
    }

    pub fn remove(&mut self, id: u64, now: Time) {
        match self.local(id).is_some_and(|local| !local.has_left) {
            true => self.edit(id, now, |slot| slot.value.stored = None),
            false => drop(self.rows.remove(&id)),
        }
    }

    fn absence_of(&self, slot: &Slot<Row>, servers: &Servers, now: Time) -> Option<Absence> {
        let stored = slot.value.stored.as_ref().filter(|_| slot.value.local.is_none())?;
        if stored.given_up_at.is_some() {
            return Some(Absence::GivenUp);
        }
        if servers.any(|id| id == stored.server) {
            return None;
        }
        let since_its_server = servers.last_heard(stored.server).map(|time| time + self.timeout);
        let until = slot.deadline.max(since_its_server.unwrap_or_default());
        Some(if now < until { Absence::Missing { until } } else { Absence::GivenUp })
    }

    pub fn absence(&self, id: u64, servers: &Servers, now: Time) -> Option<Absence> {
        self.absence_of(self.rows.get(&id)?, servers, now)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Those that no server answers for, among the rows with these numbers. See [`Table::slice`].
    pub fn absentees<'a>(
        &'a self,
        numbers: Range<usize>,
        servers: &'a Servers,
        now: Time,
    ) -> impl Iterator<Item = (u64, &'a WatcherRecord, Absence)> {
        self.rows.slice(numbers).filter_map(move |(id, slot)| {
            let absence = self.absence_of(slot, servers, now)?;
            Some((*id, slot.value.stored.as_ref()?, absence))
        })
    }

    pub fn duty(&self, id: u64, servers: &Servers, now: Now) -> Duty {
        let Some(slot) = self.rows.get(&id) else { return Duty::NothingBefore(Time::NEVER) };
        // No timer fires when a server is lost, so its watchers are looked at well within their timeout.
        let look_again = Duty::NothingBefore(now.time + self.timeout / 3);
        match (&slot.value.local, &slot.value.stored) {
            (None, None) | (Some(Local { has_left: true, .. }), None) => {
                Duty::NothingBefore(slot.deadline)
            }
            (Some(local), None) => Duty::Store(local.record.clone()),
            // Two servers can have streams with the same number. They must not keep overwriting each
            // other's record.
            (Some(local), Some(stored))
                if stored.stream == local.record.stream
                    && stored.given_up_at.is_none()
                    && servers.any(|id| id == stored.server) =>
            {
                look_again
            }
            (Some(Local { has_left: true, .. }), Some(_)) => Duty::Forget,
            // A new stream at the same server is not worth a write.
            (Some(Local { record, .. }), Some(stored)) => {
                match *stored == (WatcherRecord { stream: stored.stream, ..record.clone() }) {
                    true => Duty::NothingBefore(Time::NEVER),
                    false => Duty::Store(record.clone()),
                }
            }
            (None, Some(stored)) => match self.absence_of(slot, servers, now.time) {
                None => look_again,
                Some(Absence::Missing { until }) => Duty::NothingBefore(until),
                Some(Absence::GivenUp) if stored.given_up_at.is_none() => {
                    Duty::Store(WatcherRecord { given_up_at: Some(now.wall), ..stored.clone() })
                }
                Some(Absence::GivenUp) if slot.deadline <= now.time => Duty::Forget,
                Some(Absence::GivenUp) => Duty::NothingBefore(slot.deadline),
            },
        }
    }

    pub fn next_timer(&self) -> Time {
        self.rows.next_timer()
    }

    pub fn set_timer(&mut self, id: u64, timer: Time) {
        self.rows.set_timer(&id, timer);
    }

    /// Takes a timer that is due. A row that was never stored, and is of no more use, goes with it.
    pub fn pop_due(&mut self, now: Time) -> Option<u64> {
        let id = self.rows.pop_due(now)?;
        let Slot { value: Row { stored, local }, deadline, .. } = self.rows.get(&id)?;
        if stored.is_none() && local.as_ref().is_none_or(|it| it.has_left) && *deadline <= now {
            self.rows.remove(&id);
        }
        Some(id)
    }
}
