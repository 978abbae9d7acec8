//! Decides what a caller's command writes, or why it is refused. It changes nothing itself.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use super::{
    catalog::HostSearch,
    clock::Now,
    command::{Command, Outcome},
    error::{Error, Limit},
    expiry::departure,
    state::State,
};
use crate::model::{
    AppKey, By, Claims, Departure, Drain, Entry, Event, EventKind, Host, InstanceId, InstanceKey,
    Key, ManualList, Mark, Overrides, Record, Registration, Remark, Renewal, SessionId, Status,
    Subject, Txn, Unset, Via, Write, limits,
};

pub type Answer = Result<Outcome, Error>;

/// What a command adds to the things that have a limit.
pub enum Addition {
    Instance(InstanceKey),
    Drain,
    Overrides,
    HostDrain,
    ManualList,
}

/// What the batch so far adds, so that its commands together respect the limits.
#[derive(Default)]
pub struct Growth {
    instances: usize,
    drains: usize,
    overrides: usize,
    host_drains: usize,
    manual_lists: usize,
    list_bytes: HashMap<AppKey, usize>,
}

impl Growth {
    pub fn add(&mut self, addition: Addition) {
        match addition {
            Addition::Instance(key) => {
                self.instances += 1;
                *self.list_bytes.entry(key.app()).or_default() += key.list_bytes();
            }
            Addition::Drain => self.drains += 1,
            Addition::Overrides => self.overrides += 1,
            Addition::HostDrain => self.host_drains += 1,
            Addition::ManualList => self.manual_lists += 1,
        }
    }
}

pub struct Plan {
    /// Guarded by every entry that was read for it.
    pub txn: Txn,
    pub answer: Answer,
    pub addition: Option<Addition>,
    /// Set for a heartbeat that leaves an attached owner in charge: where that owner is.
    pub owner: Option<IpAddr>,
}

/// Plans `command` as if the `earlier` writes of its batch had been made.
pub fn plan(
    command: &Command,
    remark: &Remark,
    state: &State,
    earlier: &[Write],
    growth: &Growth,
    now: Now,
) -> Plan {
    let mut planner = Planner {
        state,
        remark,
        earlier,
        growth,
        now,
        txn: Txn::default(),
        addition: None,
        owner: None,
    };
    let answer = match command {
        Command::Register(registration, session) => planner.register(registration, *session),
        Command::Renew(renewal) => planner.renew(renewal),
        Command::Stop(key, id) => Ok(planner.stop(key, id)),
        Command::Withdraw(key) => Ok(planner.withdraw(key)),
        Command::Deregister(key, id, why) => Ok(planner.deregister(key, id.as_ref(), *why)),
        Command::Drain(key) => {
            planner.known(key).and_then(|()| planner.drain(key, By::Operator, remark))
        }
        Command::Undrain(key) => planner.known(key).map(|()| planner.undrain(key)),
        Command::Set(key, new) => {
            planner.known(key).and_then(|()| planner.set(key, new, By::Operator))
        }
        Command::Unset(key, parts) => planner.known(key).map(|()| planner.unset(key, parts)),
        Command::DrainHost(host) => planner.drain_host(host, By::Operator, remark),
        Command::UndrainHost(host) => Ok(planner.undrain_host(host)),
        Command::Pin(app, list) => planner.pin(app, list, By::Operator, remark),
        Command::Unpin(app) => Ok(planner.unpin(app)),
        Command::Import(entry) => planner.import(entry),
    };
    Plan { txn: planner.txn, answer, addition: planner.addition, owner: planner.owner }
}

struct Planner<'a> {
    state: &'a State,
    remark: &'a Remark,
    earlier: &'a [Write],
    growth: &'a Growth,
    now: Now,
    txn: Txn,
    addition: Option<Addition>,
    owner: Option<IpAddr>,
}

fn room(used: usize, limit: usize, which: Limit) -> Result<(), Error> {
    if used < limit { Ok(()) } else { Err(Error::Full(which)) }
}

impl Planner<'_> {
    fn read(&mut self, key: Key) -> Option<Entry> {
        for write in self.earlier {
            match write {
                Write::Put(entry) if entry.key() == key => return Some(entry.clone()),
                Write::Delete(deleted) if *deleted == key => return None,
                _ => {}
            }
        }
        let (entry, version) = self.state.catalog.entry(&key).unzip();
        self.txn.guard(key, version.unwrap_or(0));
        entry
    }

    fn record(&mut self, key: &InstanceKey) -> Option<Record> {
        match self.read(Key::Instance(key.clone()))? {
            Entry::Instance(_, record) => Some(record),
            _ => None,
        }
    }

    fn has_tombstone(&mut self, key: &InstanceKey, id: &InstanceId) -> bool {
        self.read(Key::Tombstone(key.clone(), id.clone())).is_some()
    }

    fn log(&mut self, event: Event, remark: &Remark) {
        self.txn.writes.push(Write::Event(Event { remark: remark.clone(), ..event }));
    }

    fn put(&mut self, entry: Entry) {
        self.txn.writes.push(Write::Put(entry));
    }

    /// Stores an instance whose status was `old`, with an event if that has changed.
    fn put_instance(&mut self, key: &InstanceKey, record: Record, old: Status) {
        if record.status != old {
            let event = Event::of_instance(self.now.wall, EventKind::Became(record.status), key);
            self.log(event, self.remark);
        }
        self.put(Entry::Instance(key.clone(), record));
    }

    fn register(&mut self, new: &Registration, session: Option<SessionId>) -> Answer {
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

    fn renew(&mut self, Renewal { key, id, status, weight }: &Renewal) -> Answer {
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

    fn stop(&mut self, key: &InstanceKey, id: &Option<InstanceId>) -> Outcome {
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
    fn withdraw(&mut self, key: &InstanceKey) -> Outcome {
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

    /// Spellings are limited because a change to an address visits all of them under the lock.
    fn room_for_spelling(&self, key: &InstanceKey) -> Result<(), Error> {
        let app = self.state.catalog.app_of(key).filter(|app| !app.knows(key));
        room(app.map_or(0, |app| app.unusual_spellings(key)), limits::SPELLINGS, Limit::Spellings)
    }

    fn join(&mut self, key: &InstanceKey, record: Record) -> Answer {
        let catalog = &self.state.catalog;
        let bytes = catalog.app_of(key).map_or(0, |app| app.member_bytes())
            + self.growth.list_bytes.get(key.app_str()).unwrap_or(&0);
        if bytes + key.list_bytes() > limits::LIST_BYTES {
            return Err(Error::Full(Limit::ListBytes));
        }
        self.room_for_spelling(key)?;
        let limit = self.state.settings.max_instances;
        room(catalog.instance_count() + self.growth.instances, limit, Limit::Instances(limit))?;
        self.addition = Some(Addition::Instance(key.clone()));
        if let Some(Entry::Drain(_, drain @ Drain { hours: 1.., .. })) =
            self.read(Key::Drain(key.clone()))
        {
            self.put(Entry::Drain(key.clone(), Drain { hours: 0, ..drain }));
        }
        // Unlike a drain's, the absence of this entry needs no guard: one that is made meanwhile has no hours.
        if catalog.overrides(key).is_some_and(|slot| slot.value.hours > 0)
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

    fn deregister(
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

    fn known(&mut self, key: &InstanceKey) -> Result<(), Error> {
        let registered = self.record(key).is_some();
        let drained = self.read(Key::Drain(key.clone())).is_some();
        let pin = self.read(Key::Pin(key.app()));
        let pinned = matches!(pin, Some(Entry::Pin(_, list, _)) if list.contains(key));
        if registered || drained || pinned || self.overrides(key).is_some() {
            Ok(())
        } else {
            Err(Error::Unknown(key.clone()))
        }
    }

    /// The event names the caller, and gives the reason in `remark`, which an import has from its file.
    fn log_setting(&mut self, event: Event, remark: &Remark) {
        self.log(event, &self.remark.with_reason_of(remark));
    }

    fn drain(&mut self, key: &InstanceKey, by: By, remark: &Remark) -> Answer {
        match self.read(Key::Drain(key.clone())) {
            Some(Entry::Drain(_, old))
                if by == By::Import || !remark.gives_new_reason(&old.remark) =>
            {
                return Ok(Outcome::Unchanged);
            }
            Some(_) => {}
            None => {
                let used = self.state.catalog.drain_count() + self.growth.drains;
                room(used, limits::DRAINS, Limit::Drains)?;
                self.room_for_spelling(key)?;
                self.addition = Some(Addition::Drain);
            }
        }
        self.log_setting(Event::of_instance(self.now.wall, EventKind::Drained(by), key), remark);
        self.put(Entry::Drain(key.clone(), Drain { hours: 0, remark: remark.clone() }));
        Ok(Outcome::Steered)
    }

    fn undrain(&mut self, key: &InstanceKey) -> Outcome {
        if self.read(Key::Drain(key.clone())).is_none() {
            return Outcome::Unchanged;
        }
        self.log(Event::of_instance(self.now.wall, EventKind::Undrained, key), self.remark);
        self.txn.writes.push(Write::Delete(Key::Drain(key.clone())));
        Outcome::Steered
    }

    fn overrides(&mut self, key: &InstanceKey) -> Option<Overrides> {
        match self.read(Key::Overrides(key.clone()))? {
            Entry::Overrides(_, overrides) => Some(overrides),
            _ => None,
        }
    }

    fn set(&mut self, key: &InstanceKey, given: &Overrides, by: By) -> Answer {
        let old = self.overrides(key);
        let new = old.clone().unwrap_or_default().and(given)?;
        match old {
            Some(old) if new.sets_the_same(&old) && !new.remark.gives_new_reason(&old.remark) => {
                return Ok(Outcome::Unchanged);
            }
            Some(_) => {}
            None => {
                let used = self.state.catalog.overrides_count() + self.growth.overrides;
                room(used, limits::OVERRIDES, Limit::Overrides)?;
                self.room_for_spelling(key)?;
                self.addition = Some(Addition::Overrides);
            }
        }
        self.log_setting(Event::of_instance(self.now.wall, EventKind::Set(by), key), &new.remark);
        self.put(Entry::Overrides(key.clone(), new));
        Ok(Outcome::Steered)
    }

    fn unset(&mut self, key: &InstanceKey, parts: &Unset) -> Outcome {
        let old = self.overrides(key).unwrap_or_default();
        let new = old.without(parts);
        if new.sets_the_same(&old) {
            return Outcome::Unchanged;
        }
        self.log(Event::of_instance(self.now.wall, EventKind::Unset, key), self.remark);
        match new.is_empty() {
            true => self.txn.writes.push(Write::Delete(Key::Overrides(key.clone()))),
            false => self.put(Entry::Overrides(key.clone(), new)),
        }
        Outcome::Steered
    }

    /// Adds an event for each address on `host`, so that each app's events tell why its list changed.
    fn log_addresses(&mut self, host: &Host, kind: EventKind, remark: &Remark) {
        let found = self.state.catalog.search_host(&mut HostSearch::new(host.clone()));
        for key in BTreeSet::from_iter(&found).into_iter().take(limits::HOST_EVENTS) {
            self.log_setting(Event::of_instance(self.now.wall, kind, key), remark);
        }
    }

    fn drain_host(&mut self, host: &Host, by: By, remark: &Remark) -> Answer {
        let old = self.read(Key::HostDrain(host.clone()));
        match &old {
            Some(Entry::HostDrain(_, old))
                if by == By::Import || !remark.gives_new_reason(&old.remark) =>
            {
                return Ok(Outcome::Unchanged);
            }
            Some(_) => {}
            None => {
                let used = self.state.catalog.host_drain_count() + self.growth.host_drains;
                room(used, limits::HOST_DRAINS, Limit::HostDrains)?;
                self.addition = Some(Addition::HostDrain);
            }
        }
        self.log_setting(
            Event::new(self.now.wall, EventKind::Drained(by), Subject::Host(host.clone())),
            remark,
        );
        if old.is_none() {
            self.log_addresses(host, EventKind::DrainedWithHost, remark);
        }
        self.put(Entry::HostDrain(host.clone(), Drain { hours: 0, remark: remark.clone() }));
        Ok(Outcome::Steered)
    }

    fn undrain_host(&mut self, host: &Host) -> Outcome {
        if self.read(Key::HostDrain(host.clone())).is_none() {
            return Outcome::Unchanged;
        }
        self.log(
            Event::new(self.now.wall, EventKind::Undrained, Subject::Host(host.clone())),
            self.remark,
        );
        self.log_addresses(host, EventKind::UndrainedWithHost, self.remark);
        self.txn.writes.push(Write::Delete(Key::HostDrain(host.clone())));
        Outcome::Steered
    }

    fn pin(&mut self, app: &AppKey, list: &ManualList, by: By, remark: &Remark) -> Answer {
        match self.read(Key::Pin(app.clone())) {
            Some(Entry::Pin(_, old, why)) if old == *list && !remark.gives_new_reason(&why) => {
                return Ok(Outcome::Unchanged);
            }
            Some(_) => {}
            None => {
                let used = self.state.catalog.manual_list_count() + self.growth.manual_lists;
                room(used, limits::MANUAL_LISTS, Limit::ManualLists)?;
                self.addition = Some(Addition::ManualList);
            }
        }
        self.log_setting(Event::of_app(self.now.wall, EventKind::Pinned(by), app.clone()), remark);
        self.put(Entry::Pin(app.clone(), list.clone(), remark.clone()));
        Ok(Outcome::Steered)
    }

    fn unpin(&mut self, app: &AppKey) -> Outcome {
        if self.read(Key::Pin(app.clone())).is_none() {
            return Outcome::Unchanged;
        }
        self.log(Event::of_app(self.now.wall, EventKind::Unpinned, app.clone()), self.remark);
        self.txn.writes.push(Write::Delete(Key::Pin(app.clone())));
        Outcome::Steered
    }

    fn import(&mut self, entry: &Entry) -> Answer {
        match entry {
            Entry::Instance(key, record) => {
                // What this registry has heard itself is newer than any file.
                let deregistered = record.id.as_ref().is_some_and(|id| self.has_tombstone(key, id));
                if self.record(key).is_some() || deregistered {
                    return Ok(Outcome::Unchanged);
                }
                self.join(key, Record { silent: true, ..record.clone() })
            }
            Entry::Drain(key, drain) => self.drain(key, By::Import, &drain.remark),
            Entry::Overrides(key, overrides) => self.set(key, overrides, By::Import),
            Entry::HostDrain(host, drain) => self.drain_host(host, By::Import, &drain.remark),
            Entry::Pin(app, list, remark) => self.pin(app, list, By::Import, remark),
            Entry::Tombstone(..) | Entry::Events(..) => Ok(Outcome::Unchanged),
        }
    }
}
