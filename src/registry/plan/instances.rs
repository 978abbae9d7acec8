//! What an executor's own calls write: joins, heartbeats, changes of status, and departures.

use super::planner::{Addition, Answer, Planner};
use crate::{
    model::{
        Claims, Departure, Drain, Entry, Event, EventKind, InstanceId, InstanceKey, Key, Overrides,
        Record, Registration, Renewal, SessionId, Status, Via, Worker, limits,
    },
    registry::{
        command::Outcome,
        error::{Error, Limit},
        expiry::departure,
        workers,
    },
};

impl Planner<'_> {
    /// Stores an instance that has been heard from, with an event for each change that lists show.
    fn put_instance(&mut self, key: &InstanceKey, record: Record, old: Option<&Record>) {
        if old.is_some_and(|old| old.hearing.is_suspect()) {
            self.log(Event::of_instance(self.now.wall, EventKind::Heard, key), self.remark);
        }
        if record.status != old.map_or(Status::Serving, |old| old.status) {
            let event = Event::of_instance(self.now.wall, EventKind::Became(record.status), key);
            self.log(event, self.remark);
        }
        self.put(Entry::Instance(key.clone(), record));
    }

    pub fn register(&mut self, new: &Registration, session: Option<SessionId>) -> Answer {
        let old = self.record(&new.key);
        if let Some(id) = &new.id {
            if self.has_tombstone(&new.key, id) {
                return Err(Error::Deregistered);
            }
            if old.as_ref().is_some_and(|old| old.fences(id)) {
                return Err(Error::Replaced);
            }
        }
        let mut record = new.record(self.now.wall);
        let Some(old) = old else {
            record.claims = Claims::new(&[], session.as_slice()).shared_by(new.machine, Vec::new());
            return self.join(&new.key, record);
        };
        if new.only_if_vacant && old.id != new.id {
            return Err(Error::Replaced);
        }
        if new.id.is_none()
            && session.is_none()
            && self.state.is_owned(&new.key, &old, self.now.time)
        {
            self.owner = old.peer;
            if old.is_first_beat_beside(new) {
                self.put(Entry::Instance(new.key.clone(), Record { beats_beside: true, ..old }));
            }
            return Ok(Outcome::Renewed);
        }
        let is_same_machine = new.machine.is_some() && new.machine == old.claims.machine();
        let is_alone = old.id == new.id && old.claims.workers().is_empty();
        // If the old process is known to have died, the new one takes the address over, and does not
        // share it.
        let has_died = self.state.sessions.closing(&new.key).is_some()
            && !old.is_held_by(&new.id)
            && workers::present(self.state, &new.key, &old).is_empty();
        if is_same_machine
            && !is_alone
            && !has_died
            && let Some((id, session)) = new.id.clone().zip(session)
        {
            let worker = Worker { id, session, status: new.status, weight: new.weight };
            return self.add_worker(&new.key, worker, record, old);
        }
        if old.id == new.id {
            record.registered_at = old.registered_at;
            record.status = old.next_status(Some(new.status));
        }
        // An executor may well beat before it attaches.
        let is_same_process = old.id == new.id || old.id.is_none();
        record.beats_beside = new.via == Via::Attach && is_same_process && old.beats_here();
        let workers_ids = old.claims.workers().iter().map(|worker| &worker.id);
        // A worker whose stream was closed by a proxy may yet come back.
        let losers = workers_ids.chain(&old.id).filter(|_| !is_same_machine);
        let earlier_ids = old.claims.replaced().iter().chain(losers);
        let replaced: Vec<_> =
            earlier_ids.filter(|id| Some(*id) != new.id.as_ref()).cloned().collect();
        // Only an id shows that a plain heartbeat comes from the attached process itself.
        let stays_attached = session.is_none() && new.id.is_some() && new.id == old.id;
        record.claims = Claims::new(
            &replaced[replaced.len().saturating_sub(limits::REPLACED_IDS)..],
            if stays_attached { old.claims.sessions() } else { session.as_slice() },
        )
        .shared_by(new.machine, Vec::new());
        self.put_instance(&new.key, record, Some(&old));
        Ok(Outcome::Renewed)
    }

    /// The record keeps its first id, so that no worker's stream is taken for a replaced one.
    fn add_worker(
        &mut self,
        key: &InstanceKey,
        worker: Worker,
        new: Record,
        old: Record,
    ) -> Answer {
        let id = Some(worker.id.clone());
        let others = workers::others(self.state, key, &old, &id);
        if others.len() >= limits::WORKERS {
            return Err(Error::Full(Limit::Workers));
        }
        let is_stopping = old.claims.worker(&id).is_some_and(|own| own.status == Status::Stopping);
        let worker = worker.after(is_stopping.then_some(Status::Stopping), None);
        let record = Record {
            id: old.id.clone(),
            claims: old.claims.clone(),
            registered_at: old.registered_at,
            started_at: if others.is_empty() { new.started_at } else { old.started_at },
            beats_beside: old.beats_beside,
            ..new
        };
        self.put_instance(key, record.with_workers([vec![worker], others].concat()), Some(&old));
        Ok(Outcome::Renewed)
    }

    pub fn renew(&mut self, Renewal { key, id, status, weight }: &Renewal) -> Answer {
        let old = self.record(key).filter(|old| old.is_held_by(id)).ok_or(Error::NotRegistered)?;
        match old.claims.worker(id) {
            Some(worker) => self.set_worker(key, worker.after(*status, *weight), &old),
            None => self.set_status(
                key,
                Record { weight: weight.unwrap_or(old.weight), ..old },
                *status,
            ),
        }
        Ok(Outcome::Renewed)
    }

    /// It counts as a heartbeat too.
    fn set_worker(&mut self, key: &InstanceKey, worker: Worker, old: &Record) {
        let others = workers::others(self.state, key, old, &Some(worker.id.clone()));
        let record = old.clone().with_workers([vec![worker], others].concat());
        self.put_instance(key, record.heard(self.now.wall), Some(old));
    }

    /// It counts as a heartbeat too.
    fn set_status(&mut self, key: &InstanceKey, old: Record, asked: Option<Status>) {
        // Keep the record marked as attached. Marking it otherwise would cancel its closing stream's
        // grace.
        let via = if old.claims.sessions().is_empty() { old.via } else { Via::Attach };
        let record = Record { via, status: old.next_status(asked), ..old.clone() };
        self.put_instance(key, record.heard(self.now.wall), Some(&old));
    }

    pub fn stop(&mut self, key: &InstanceKey, id: &Option<InstanceId>) -> Outcome {
        let own = self.record(key).filter(|old| old.is_held_by(id) && id.is_some());
        if let Some(old) = &own
            && let Some(worker) = old.claims.worker(id)
        {
            if worker.status == Status::Stopping {
                return Outcome::Unchanged;
            }
            self.set_worker(key, worker.after(Some(Status::Stopping), None), old);
            return Outcome::Steered;
        }
        match own {
            Some(old) if old.status == Status::Stopping => Outcome::Unchanged,
            Some(old) => {
                self.set_status(key, old, Some(Status::Stopping));
                Outcome::Steered
            }
            None => self.deregister(key, id.as_ref(), Departure::Deregistered),
        }
    }

    /// An owned instance goes off the list, and stays registered for as long as its owner says.
    pub fn withdraw(&mut self, key: &InstanceKey) -> Outcome {
        let state = self.state;
        let now = self.now.time;
        let owned = |old: &Record| old.id.is_some() && state.is_owned(key, old, now);
        match self.record(key).filter(owned) {
            Some(old) if old.status != Status::Serving => Outcome::Unchanged,
            Some(old) => {
                self.set_status(key, old, Some(Status::Unhealthy));
                Outcome::Steered
            }
            None => self.deregister(key, None, Departure::Deregistered),
        }
    }

    pub fn join(&mut self, key: &InstanceKey, record: Record) -> Answer {
        self.add(Addition::Instance(key.clone()))?;
        if let Some(Entry::Drain(_, drain @ Drain { hours: 1.., .. })) =
            self.read(Key::Drain(key.clone()))
        {
            self.put(Entry::Drain(key.clone(), Drain { hours: 0, ..drain }));
        }
        // No guard is needed if the address has no overrides. Any that are set meanwhile start with
        // zero hours of absence.
        if self.state.catalog.overrides(key).is_some_and(|slot| slot.value.hours > 0)
            && let Some(overrides) = self.overrides(key)
        {
            self.put(Entry::Overrides(key.clone(), Overrides { hours: 0, ..overrides }));
        }
        self.log(
            Event::of_instance(self.now.wall, EventKind::Joined(record.via), key),
            self.remark,
        );
        self.put_instance(key, record, None);
        Ok(Outcome::Joined)
    }

    pub fn deregister(
        &mut self,
        key: &InstanceKey,
        id: Option<&InstanceId>,
        why: Departure,
    ) -> Outcome {
        let old = self.record(key);
        let removed = old.as_ref().filter(|old| match (id, &old.id) {
            (None, _) => true,
            (Some(id), Some(_)) => old.is_held_by(&Some(id.clone())),
            (Some(id), None) => !old.claims.replaced().contains(id),
        });
        // The id is refused even when nothing is removed, since this call may have overtaken the
        // Register that it undoes. A repeated call leaves the first one's refusal as it is.
        if let Some(id) = id.or(removed.and_then(|old| old.id.as_ref()))
            && !self.has_tombstone(key, id)
        {
            let ttl_seconds = old.as_ref().map_or(0, |old| old.ttl_seconds);
            self.put(Entry::Tombstone(key.clone(), id.clone(), ttl_seconds));
        }
        let Some(removed) = removed else { return Outcome::Unchanged };
        let others = workers::others(self.state, key, removed, &id.cloned());
        if id.is_some() && !removed.claims.workers().is_empty() && !others.is_empty() {
            let record = removed.clone().with_workers(others);
            self.put_instance(key, record.heard(self.now.wall), Some(removed));
            return Outcome::Steered;
        }
        self.txn.writes.extend(departure(self.state, key, why, self.remark.clone(), self.now));
        Outcome::Removed
    }
}
