//! The workers of one server hold their address together, each for as long as its stream is open.

use super::{clock::Now, state::State};
use crate::model::{Entry, Event, EventKind, InstanceId, InstanceKey, Record, Worker, Write};

/// The holders whose streams are open here, or at a server that answers.
pub fn present(state: &State, key: &InstanceKey, record: &Record) -> Vec<Worker> {
    let mut holders = record.holders();
    holders.retain(|Worker { session, .. }| match state.sessions.is_own(*session) {
        true => state.sessions.holds(key, *session),
        false => state.servers.any(|server| session.is_at(server)),
    });
    holders
}

/// The present holders, without the process that has this id.
pub fn others(
    state: &State,
    key: &InstanceKey,
    record: &Record,
    id: &Option<InstanceId>,
) -> Vec<Worker> {
    let mut workers = present(state, key, record);
    workers.retain(|worker| Some(&worker.id) != id.as_ref());
    workers
}

/// The writes that drop the workers who have gone. The last one leaves as any instance does.
pub fn drop_absent(state: &State, key: &InstanceKey, now: Now) -> Option<Vec<Write>> {
    let old = state.catalog.record(key).filter(|record| record.claims.workers().len() > 1)?;
    let present = present(state, key, old);
    if present.is_empty() || present.len() == old.claims.workers().len() {
        return None;
    }
    let new = old.clone().with_workers(present);
    let became = Event::of_instance(now.wall, EventKind::Became(new.status), key);
    let event = (new.status != old.status).then_some(Write::Event(became));
    Some(event.into_iter().chain([Write::Put(Entry::Instance(key.clone(), new))]).collect())
}
