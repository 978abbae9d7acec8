//! What the passing of time calls for. It only reads, and the backend carries the answer out.

use super::{
    apps::App,
    catalog::{HOUR, HostDrain},
    clock::{Now, Time},
    sessions::Attached,
    state::State,
};
use crate::model::{
    Departure, Drain, Entry, Event, EventKind, Host, InstanceKey, Key, Remark, Subject, Write,
};

/// A drain is forgotten when its instance, or every address on its host, has been absent for this many hours.
const DRAIN_HOURS: u32 = 24;

pub enum Due {
    /// These writes, now.
    Now(Vec<Write>),
    /// Nothing before this time, whatever heartbeats come.
    NotBefore(Time),
}

pub fn due(state: &State, key: &Key, now: Now) -> Due {
    let due = match key {
        Key::Instance(key) => instance(state, key, now),
        Key::Drain(key) => drain(state, key, now),
        Key::HostDrain(host) => host_drain(state, host, now),
        Key::Tombstone(instance, id) => (state.catalog.tombstone(instance, id))
            .map(|slot| at(slot.deadline, now, || vec![Write::Delete(key.clone())])),
        Key::Pin(_) | Key::Events(_) => None,
    };
    due.unwrap_or(Due::NotBefore(Time::NEVER))
}

fn at(time: Time, now: Now, writes: impl FnOnce() -> Vec<Write>) -> Due {
    if time <= now.time { Due::Now(writes()) } else { Due::NotBefore(time) }
}

/// The event and the delete with which an instance leaves.
pub fn departure(
    state: &State,
    key: &InstanceKey,
    why: Departure,
    remark: Remark,
    now: Now,
) -> Vec<Write> {
    let event = Event::of_instance(now.wall, EventKind::Left(why), key);
    let event = Event { last_heartbeat: state.last_heard(key, now), remark, ..event };
    vec![Write::Event(event), Write::Delete(Key::Instance(key.clone()))]
}

fn instance(state: &State, key: &InstanceKey, now: Now) -> Option<Due> {
    let (time, why) = match state.attached(key) {
        Some(Attached::Open) => return None,
        Some(Attached::Closing(time)) => (time, Departure::Disconnected),
        None | Some(Attached::Renewing) => {
            // A deadline beyond one timeout has extra time, which the first heartbeat takes away.
            let slot = state.catalog.instance(key)?;
            (slot.deadline.min(now.time + state.timeout(&slot.value.record)), Departure::Expired)
        }
    };
    Some(at(time, now, || departure(state, key, why, Remark::default(), now)))
}

/// Absence is stored by the hour, so that restarts do not set it back to nothing.
fn drain(state: &State, key: &InstanceKey, now: Now) -> Option<Due> {
    let catalog = &state.catalog;
    let slot = catalog.drain(key)?;
    let entry = |drain| Entry::Drain(key.clone(), drain);
    if catalog.app_of(key)?.in_any_spelling(key, App::is_present) {
        return Some(match slot.value.hours {
            0 => Due::NotBefore(now.time + HOUR),
            _ => Due::Now(vec![Write::Put(entry(Drain { hours: 0, ..slot.value.clone() }))]),
        });
    }
    Some(at(slot.deadline, now, || {
        hour_of_absence(&slot.value, entry, Subject::Instance(key.clone()), now)
    }))
}

fn host_drain(state: &State, host: &Host, now: Now) -> Option<Due> {
    let slot = state.catalog.host_drain(host)?;
    let (HostDrain { drain, addresses, visited }, entry) =
        (&slot.value, |drain| Entry::HostDrain(host.clone(), drain));
    Some(match drain.hours {
        1.. if *visited => Due::Now(vec![Write::Put(entry(Drain { hours: 0, ..drain.clone() }))]),
        _ if *addresses > 0 => Due::NotBefore(now.time + HOUR),
        _ => at(slot.deadline, now, || {
            hour_of_absence(drain, entry, Subject::Host(host.clone()), now)
        }),
    })
}

fn hour_of_absence(
    drain: &Drain,
    entry: impl Fn(Drain) -> Entry,
    subject: Subject,
    now: Now,
) -> Vec<Write> {
    let hours = drain.hours.saturating_add(1);
    let entry = entry(Drain { hours, ..drain.clone() });
    if hours < DRAIN_HOURS {
        return vec![Write::Put(entry)];
    }
    vec![
        Write::Event(Event::new(now.wall, EventKind::DrainForgotten, subject)),
        Write::Delete(entry.key()),
    ]
}
