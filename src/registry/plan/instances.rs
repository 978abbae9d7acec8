//! What an executor's own calls write: joins, heartbeats, changes of status, and departures.

use super::planner::{Addition, Answer, Planner};
use crate::{
    model::{
        Claims, Departure, Drain, Entry, Event, EventKind, InstanceId, InstanceKey, Key, Mark,
        Overrides, Record, Registration, Renewal, SessionId, Status, Via, limits,
    },
    registry::{command::Outcome, error::Error, expiry::departure},
};

impl Planner<'_> {
    /// Stores an instance whose status was `old`, with an event if that has changed.
    fn put_instance(&mut self, key: &InstanceKey, record: Record, old: Status) {
        if record.status != old {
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
            record.claims = Claims::new(&[], session.as_slice());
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
            return Ok(Outcome::Renewed);
        }
        if old.id == new.id {
            (record.registered_at, record.status) =
                (old.registered_at, old.next_status(Some(new.status)));
        }
        let earlier_ids = old.claims.replaced().iter().chain(&old.id);
        let replaced: Vec<_> =
            earlier_ids.filter(|id| Some(*id) != new.id.as_ref()).cloned().collect();
        // Only an id shows that a plain heartbeat comes from the attached process itself.
        let stays_attached = session.is_none() && new.id.is_some() && new.id == old.id;
        record.claims = Claims::new(
            &replaced[replaced.len().saturating_sub(limits::REPLACED_IDS)..],
            if stays_attached { old.claims.sessions() } else { session.as_slice() },
        );
        self.put_instance(&new.key, record, old.status);
        Ok(Outcome::Renewed)
    }

    pub fn renew(&mut self, Renewal { key, id, status, weight }: &Renewal) -> Answer {
        let old = self.record(key).filter(|old| old.id == *id).ok_or(Error::NotRegistered)?;
        self.set_status(key, Record { weight: weight.unwrap_or(old.weight), ..old }, *status);
        Ok(Outcome::Renewed)
    }

    /// It counts as a heartbeat too.
    fn set_status(&mut self, key: &InstanceKey, old: Record, asked: Option<Status>) {
        // A record that came by anything but a stream would call off that stream's grace.
        let via = if old.claims.sessions().is_empty() { old.via } else { Via::Attach };
        let (before, status) = (old.status, old.next_status(asked));
        let record = Record {
            last_heartbeat: self.now.wall,
            silent: false,
            mark: Mark::None,
            via,
            status,
            ..old
        };
        self.put_instance(key, record, before);
    }

    pub fn stop(&mut self, key: &InstanceKey, id: &Option<InstanceId>) -> Outcome {
        match self.record(key).filter(|old| old.id == *id && id.is_some()) {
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
        let (state, now) = (self.state, self.now.time);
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
        // Unlike a drain's, the absence of this entry needs no guard: one that is made meanwhile has no hours.
        if self.state.catalog.overrides(key).is_some_and(|slot| slot.value.hours > 0)
            && let Some(overrides) = self.overrides(key)
        {
            self.put(Entry::Overrides(key.clone(), Overrides { hours: 0, ..overrides }));
        }
        self.log(
            Event::of_instance(self.now.wall, EventKind::Joined(record.via), key),
            self.remark,
        );
        self.put_instance(key, record, Status::Serving);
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
            (Some(id), Some(holder)) => id == holder,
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
        if removed.is_none() {
            return Outcome::Unchanged;
        }
        self.txn.writes.extend(departure(self.state, key, why, self.remark.clone(), self.now));
        Outcome::Removed
    }
}
