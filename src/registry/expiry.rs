//! What the passing of time calls for. It only reads: each mode carries the answer out its own way.

use super::{
    clock::{Now, Time},
    directory::HOUR,
    fleet::Fleet,
    holds::Held,
};
use crate::{
    model::{Departure, Entry, Event, EventKind, InstanceKey, Key},
    store::Write,
};

/// A drain is forgotten when its instance has been absent for this many hours.
const DRAIN_HOURS: u32 = 24;

pub enum Due {
    /// These writes, now.
    Now(Vec<Write>),
    /// Nothing before this time, whatever heartbeats come.
    NotBefore(Time),
}

pub fn due(fleet: &Fleet, key: &Key, now: Now) -> Due {
    let due = match key {
        Key::Instance(key) => instance(fleet, key, now),
        Key::Drain(key) => drain(fleet, key, now),
        Key::Departed(instance, id) => (fleet.directory().departed(instance, id))
            .map(|slot| at(slot.deadline, now, || vec![Write::Delete(key.clone())])),
        Key::Pin(_) | Key::Events(_) => None,
    };
    due.unwrap_or(Due::NotBefore(Time::NEVER))
}

fn at(time: Time, now: Now, writes: impl FnOnce() -> Vec<Write>) -> Due {
    if time <= now.time { Due::Now(writes()) } else { Due::NotBefore(time) }
}

/// The event and the delete with which an instance leaves.
pub fn departure(fleet: &Fleet, key: &InstanceKey, why: Departure, now: Now) -> Vec<Write> {
    let event = Event::of_instance(now.wall, EventKind::Left(why), key);
    let event = Event { last_heartbeat: fleet.last_heard(key, now), ..event };
    vec![Write::Note(event), Write::Delete(Key::Instance(key.clone()))]
}

fn instance(fleet: &Fleet, key: &InstanceKey, now: Now) -> Option<Due> {
    let (time, why) = match fleet.held(key) {
        Some(Held::Open) => return None,
        Some(Held::Closing(time)) => (time, Departure::Disconnected),
        None | Some(Held::Renewing) => {
            (fleet.directory().instance(key)?.deadline, Departure::Expired)
        }
    };
    Some(at(time, now, || departure(fleet, key, why, now)))
}

/// Absence is stored by the hour, so that restarts do not set it back to nothing.
fn drain(fleet: &Fleet, key: &InstanceKey, now: Now) -> Option<Due> {
    let directory = fleet.directory();
    let slot = directory.drain(key)?;
    if directory.record(key).is_some() || directory.app_of(key)?.is_pinned(key) {
        return Some(Due::NotBefore(now.time + HOUR));
    }
    Some(at(slot.deadline, now, || {
        let hours = slot.value.saturating_add(1);
        if hours < DRAIN_HOURS {
            return vec![Write::Put(Entry::Drain(key.clone(), hours))];
        }
        let event = Event::of_instance(now.wall, EventKind::DrainForgotten, key);
        vec![Write::Note(event), Write::Delete(Key::Drain(key.clone()))]
    }))
}
