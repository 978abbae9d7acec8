//! What the passing of time calls for. It only reads: each mode carries the answer out its own way.

use super::{
    apps::App,
    clock::{Now, Time},
    directory::{HOUR, HostDrain},
    fleet::Fleet,
    holds::Held,
};
use crate::{
    model::{Departure, Drain, Entry, Event, EventKind, Host, InstanceKey, Key, Remark, Subject},
    store::Write,
};

/// A drain is forgotten when its instance, or every address on its host, has been absent for this many hours.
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
        Key::HostDrain(host) => host_drain(fleet, host, now),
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
pub fn departure(
    fleet: &Fleet,
    key: &InstanceKey,
    why: Departure,
    remark: Remark,
    now: Now,
) -> Vec<Write> {
    let event = Event::of_instance(now.wall, EventKind::Left(why), key);
    let event = Event { last_heartbeat: fleet.last_heard(key, now), remark, ..event };
    vec![Write::Note(event), Write::Delete(Key::Instance(key.clone()))]
}

fn instance(fleet: &Fleet, key: &InstanceKey, now: Now) -> Option<Due> {
    let (time, why) = match fleet.held(key) {
        Some(Held::Open) => return None,
        Some(Held::Closing(time)) => (time, Departure::Disconnected),
        None | Some(Held::Renewing) => {
            // A deadline beyond one timeout has an allowance, which the first heartbeat takes away.
            let slot = fleet.directory().instance(key)?;
            (slot.deadline.min(now.time + fleet.timeout(&slot.value.record)), Departure::Expired)
        }
    };
    Some(at(time, now, || departure(fleet, key, why, Remark::default(), now)))
}

/// Absence is stored by the hour, so that restarts do not set it back to nothing.
fn drain(fleet: &Fleet, key: &InstanceKey, now: Now) -> Option<Due> {
    let directory = fleet.directory();
    let slot = directory.drain(key)?;
    let entry = |drain| Entry::Drain(key.clone(), drain);
    if directory.app_of(key)?.in_any_spelling(key, App::is_present) {
        return Some(match slot.value.hours {
            0 => Due::NotBefore(now.time + HOUR),
            _ => Due::Now(vec![Write::Put(entry(Drain { hours: 0, ..slot.value.clone() }))]),
        });
    }
    Some(at(slot.deadline, now, || {
        hour_of_absence(&slot.value, entry, Subject::Instance(key.clone()), now)
    }))
}

fn host_drain(fleet: &Fleet, host: &Host, now: Now) -> Option<Due> {
    let slot = fleet.directory().host_drain(host)?;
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
        Write::Note(Event::new(now.wall, EventKind::DrainForgotten, subject)),
        Write::Delete(entry.key()),
    ]
}
