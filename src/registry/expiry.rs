//! What the passing of time calls for. It only reads, and the backend carries the answer out.

use super::{
    apps::App,
    catalog::{HOUR, HostDrain},
    clock::{Now, Time},
    roster::Duty,
    sessions::Attached,
    state::State,
    suspects::{Judgement, judge},
    workers,
};
use crate::model::{
    Departure, Drain, Entry, Event, EventKind, Host, InstanceKey, Key, Overrides, Remark, Subject,
    Write,
};

/// A drain or an override is forgotten when its address, or every address on its host, has been absent for
/// this many hours.
const ABSENT_HOURS: u32 = 24;

pub enum Due {
    /// These writes are due now.
    Now(Vec<Write>),
    /// Nothing is due before this time, whatever heartbeats come.
    NotBefore(Time),
}

pub fn due(state: &State, key: &Key, now: Now) -> Due {
    let due = match key {
        Key::Instance(key) => instance(state, key, now),
        Key::Drain(key) => state.catalog.drain(key).and_then(|slot| {
            let entry = |hours| Entry::Drain(key.clone(), Drain { hours, ..slot.value.clone() });
            absence(
                state,
                key,
                (slot.value.hours, slot.deadline),
                entry,
                EventKind::DrainForgotten,
                now,
            )
        }),
        Key::Overrides(key) => state.catalog.overrides(key).and_then(|slot| {
            let entry =
                |hours| Entry::Overrides(key.clone(), Overrides { hours, ..slot.value.clone() });
            absence(
                state,
                key,
                (slot.value.hours, slot.deadline),
                entry,
                EventKind::OverridesForgotten,
                now,
            )
        }),
        Key::HostDrain(host) => host_drain(state, host, now),
        Key::Tombstone(instance, id) => (state.catalog.tombstone(instance, id))
            .map(|slot| at(slot.deadline, now, || vec![Write::Delete(key.clone())])),
        Key::Watcher(id) => Some(match state.roster.duty(*id, &state.servers, now) {
            Duty::Store(record) => Due::Now(vec![Write::Put(Entry::Watcher(*id, record))]),
            Duty::Forget => Due::Now(vec![Write::Delete(key.clone())]),
            Duty::NothingBefore(time) => Due::NotBefore(time),
        }),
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
    let peer = state.catalog.record(key).and_then(|record| record.peer);
    let event = Event { last_heartbeat: state.last_heard(key, now), peer, remark, ..event };
    vec![Write::Event(event), Write::Delete(Key::Instance(key.clone()))]
}

fn instance(state: &State, key: &InstanceKey, now: Now) -> Option<Due> {
    let (time, why) = match state.attached(key) {
        Some(Attached::Open) => (Time::NEVER, Departure::Expired),
        Some(Attached::Closing(time)) => (time, Departure::Disconnected),
        None | Some(Attached::Renewing) => {
            // A deadline beyond one timeout has extra time, which the first heartbeat takes away.
            let slot = state.catalog.instance(key)?;
            (slot.deadline.min(now.time + state.timeout(&slot.value.record)), Departure::Expired)
        }
    };
    if time <= now.time {
        return Some(Due::Now(departure(state, key, why, Remark::default(), now)));
    }
    if let Some(writes) = workers::drop_absent(state, key, now) {
        return Some(Due::Now(writes));
    }
    Some(match judge(state, key, now) {
        Judgement::Change(writes) => Due::Now(writes),
        Judgement::StaysUntil(next_look) => Due::NotBefore(next_look.min(time)),
    })
}

/// Works out what is due for a drain or an override whose address may be absent. Absence is stored by
/// the hour, so that restarts do not reset it. `entry` builds the entry for a number of hours.
fn absence(
    state: &State,
    key: &InstanceKey,
    (hours, hour_ends): (u32, Time),
    entry: impl Fn(u32) -> Entry,
    forgotten: EventKind,
    now: Now,
) -> Option<Due> {
    let is_present = state.catalog.app_of(key)?.in_any_spelling(key, App::is_present);
    Some(match hours {
        0 if is_present => Due::NotBefore(now.time + HOUR),
        _ if is_present => Due::Now(vec![Write::Put(entry(0))]),
        _ => at(hour_ends, now, || {
            next_hour(hours, entry, Event::of_instance(now.wall, forgotten, key))
        }),
    })
}

fn host_drain(state: &State, host: &Host, now: Now) -> Option<Due> {
    let slot = state.catalog.host_drain(host)?;
    let HostDrain { drain, addresses, visited } = &slot.value;
    let entry = |hours| Entry::HostDrain(host.clone(), Drain { hours, ..drain.clone() });
    let forgotten = Event::new(now.wall, EventKind::DrainForgotten, Subject::Host(host.clone()));
    Some(match drain.hours {
        1.. if *visited => Due::Now(vec![Write::Put(entry(0))]),
        _ if *addresses > 0 => Due::NotBefore(now.time + HOUR),
        hours => at(slot.deadline, now, || next_hour(hours, entry, forgotten)),
    })
}

fn next_hour(hours: u32, entry: impl Fn(u32) -> Entry, forgotten: Event) -> Vec<Write> {
    match hours.saturating_add(1) {
        ABSENT_HOURS.. => vec![Write::Event(forgotten), Write::Delete(entry(0).key())],
        hours => vec![Write::Put(entry(hours))],
    }
}
