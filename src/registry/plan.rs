//! Decides what a caller's command writes, or why it is refused.

use std::{collections::HashMap, num::NonZeroU64, sync::Arc};

use super::{Error, attach::Hold, clock::Now, roster::Roster};
use crate::{
    model::{
        AppKey, Entry, Event, EventKind, Extras, InstanceId, InstanceKey, Key, ManualList, Record,
        Registration, Via, limits,
    },
    store::{Txn, Write},
};

/// Each succeeds with whether it changed anything; for `Register`, whether the instance is new.
pub enum Command {
    /// With the session of the stream that is to hold the instance.
    Register(Registration, Option<NonZeroU64>),
    Deregister(InstanceKey, Option<InstanceId>),
    Drain(InstanceKey),
    Undrain(InstanceKey),
    Pin(AppKey, ManualList),
    Unpin(AppKey),
    Import(Entry),
}

impl Command {
    /// Two commands on one subject never share a batch, so each sees what the last one did.
    pub fn subject(&self) -> Key {
        match self {
            Self::Register(Registration { key, .. }, _)
            | Self::Deregister(key, _)
            | Self::Drain(key)
            | Self::Undrain(key) => Key::Instance(key.clone()),
            Self::Pin(app, _) | Self::Unpin(app) => Key::Pin(app.clone()),
            Self::Import(entry) => subject_of(&entry.key()),
        }
    }
}

pub fn subject_of(key: &Key) -> Key {
    match key {
        Key::Drain(key) | Key::Departed(key, _) => Key::Instance(key.clone()),
        other => other.clone(),
    }
}

/// What the batch so far adds, so that its commands together respect the limits.
#[derive(Default)]
pub struct Growth {
    instances: usize,
    drains: usize,
    manual_lists: usize,
    list_bytes: HashMap<AppKey, usize>,
}

/// Builds one transaction, guarded by every entry that it reads.
pub struct Planner<'a> {
    roster: &'a Roster,
    growth: &'a mut Growth,
    now: Now,
    txn: Txn,
}

impl Roster {
    pub fn plan(
        &self,
        command: &Command,
        growth: &mut Growth,
        now: Now,
    ) -> (Txn, Result<bool, Error>) {
        let mut planner = Planner { roster: self, growth, now, txn: Txn::default() };
        let outcome = match command {
            Command::Register(registration, session) => planner.register(registration, *session),
            Command::Deregister(key, id) => Ok(planner.deregister(key, id.as_ref())),
            Command::Drain(key) => {
                planner.known(key).and_then(|()| planner.drain(key, EventKind::Drained))
            }
            Command::Undrain(key) => planner.known(key).map(|()| planner.undrain(key)),
            Command::Pin(app, list) => planner.pin(app, list, EventKind::Pinned),
            Command::Unpin(app) => Ok(planner.unpin(app)),
            Command::Import(entry) => planner.import(entry),
        };
        (planner.txn, outcome)
    }

    /// Renews a known instance in memory, on a local store. True when that is all there is to do.
    pub fn beat(&mut self, beat: &Registration, now: Now) -> bool {
        let Some(slot) = self.instances.get_mut(&beat.key).filter(|_| !self.settings.shared) else {
            return false;
        };
        let record = &mut slot.value.record;
        let same_id = record.id() == beat.id.as_ref();
        if let Some(id) = beat.id.clone().filter(|_| !same_id)
            && (fenced(record, &id) || self.departed.get(&(beat.key.clone(), id)).is_some())
        {
            return false;
        }
        // Even a call that needs the disk is a sign of life, and the disk may be failing.
        slot.deadline = slot.deadline.max(now.time + self.settings.timeout(record.ttl_seconds));
        slot.value.heard = true;
        record.last_heartbeat = now.wall;
        let takes_over = match record.session().and_then(|session| self.holds.get(&session)) {
            Some(Hold::Open(_)) => beat.id.is_none(),
            Some(Hold::Closed(_)) => true,
            None => false,
        };
        let unchanged = same_id
            && !takes_over
            && beat.via != Via::Attach
            && record.ttl_seconds == beat.ttl_seconds
            && record.labels().map_or(beat.labels.is_empty(), |labels| *labels == beat.labels);
        if unchanged {
            record.peer = beat.peer;
            if record.marked || record.via != beat.via {
                (record.marked, record.via) = (false, beat.via);
                self.dirty.insert(Key::Instance(beat.key.clone()));
            }
        }
        unchanged
    }
}

/// Whether `id` lost the address to a later id, which has it still.
fn fenced(record: &Record, id: &InstanceId) -> bool {
    record.id().is_some() && record.replaced(id)
}

fn room(used: usize, added: &mut usize, limit: usize, what: &str) -> Result<(), Error> {
    if used + *added >= limit {
        return Err(Error::Full(format!("the registry is at its limit of {limit} {what}")));
    }
    *added += 1;
    Ok(())
}

impl Planner<'_> {
    fn read(&mut self, key: Key) -> Option<Entry> {
        let (entry, version) = self.roster.entry(&key).unzip();
        if !self.txn.guards.iter().any(|(guarded, _)| *guarded == key) {
            self.txn.guards.push((key, version.unwrap_or(0)));
        }
        entry
    }

    fn record(&mut self, key: &InstanceKey) -> Option<Record> {
        match self.read(Key::Instance(key.clone()))? {
            Entry::Instance(_, record) => Some(record),
            _ => None,
        }
    }

    fn note(&mut self, kind: EventKind, key: &InstanceKey) {
        self.txn.writes.push(Write::Note(Event::of_instance(self.now.wall, kind, key)));
    }

    fn put(&mut self, entry: Entry) {
        self.txn.writes.push(Write::Put(entry));
    }

    fn register(&mut self, new: &Registration, session: Option<NonZeroU64>) -> Result<bool, Error> {
        let old = self.record(&new.key);
        if let Some(id) = &new.id {
            if self.read(Key::Departed(new.key.clone(), id.clone())).is_some() {
                return Err(Error::Deregistered);
            }
            if old.as_ref().is_some_and(|old| fenced(old, id)) {
                return Err(Error::Replaced);
            }
        }
        let mut record = new.record(self.now.wall);
        let mut extras: Extras = record.extras.take().map(Arc::unwrap_or_clone).unwrap_or_default();
        extras.session = session;
        if let Some(old) = &old {
            let earlier = old.extras.iter().flat_map(|extras| &extras.replaced).chain(old.id());
            extras.replaced = earlier.filter(|id| Some(*id) != new.id.as_ref()).cloned().collect();
            extras.replaced.drain(..extras.replaced.len().saturating_sub(limits::REPLACED_IDS));
            if old.id() == new.id.as_ref() {
                record.registered_at = old.registered_at;
                // Only an id shows that a plain heartbeat comes from the attached process itself.
                extras.session = session.or(old.session().filter(|_| new.id.is_some()));
            }
        }
        record.extras = extras.pack();
        self.store(&new.key, record, old.is_none())
    }

    fn store(&mut self, key: &InstanceKey, record: Record, created: bool) -> Result<bool, Error> {
        if created {
            self.admit(key)?;
            if let Some(Entry::Drain(_, 1..)) = self.read(Key::Drain(key.clone())) {
                self.put(Entry::Drain(key.clone(), 0));
            }
        }
        // Locally, the instance may expire before this is applied, which makes it a join after all.
        if created || !self.roster.settings.shared {
            self.note(EventKind::joined(record.via), key);
        }
        self.put(Entry::Instance(key.clone(), record));
        Ok(created)
    }

    fn admit(&mut self, key: &InstanceKey) -> Result<(), Error> {
        let roster = self.roster;
        let listed = roster.apps.get(key.app_str()).map_or(0, |app| app.member_bytes);
        let added = self.growth.list_bytes.entry(key.app()).or_default();
        if listed + *added + key.list_bytes() > limits::LIST_BYTES {
            return Err(Error::Full(
                "this app's address list is at its limit of 3 MiB: split the app".into(),
            ));
        }
        let limit = roster.settings.max_instances;
        room(
            roster.instances.len(),
            &mut self.growth.instances,
            limit,
            "instances (--max-instances)",
        )?;
        *added += key.list_bytes();
        Ok(())
    }

    fn deregister(&mut self, key: &InstanceKey, id: Option<&InstanceId>) -> bool {
        let old = self.record(key);
        let removed = old.as_ref().filter(|old| {
            id.is_none_or(|id| old.id().map_or(!old.replaced(id), |holder| holder == id))
        });
        // Also when nothing is removed: this call may have overtaken the Register that it undoes.
        if let Some(id) = id.or(removed.and_then(Record::id)) {
            let ttl_seconds = old.as_ref().map_or(0, |old| old.ttl_seconds);
            self.put(Entry::Departed(key.clone(), id.clone(), ttl_seconds));
        }
        if let Some(record) = removed {
            self.txn.writes.extend(self.roster.departure(
                key,
                record,
                EventKind::Deregistered,
                self.now,
            ));
        }
        removed.is_some()
    }

    fn known(&mut self, key: &InstanceKey) -> Result<(), Error> {
        let registered = self.record(key).is_some();
        let drained = self.read(Key::Drain(key.clone())).is_some();
        let pinned = matches!(self.read(Key::Pin(key.app())), Some(Entry::Pin(_, list)) if list.contains(key));
        if registered || drained || pinned {
            return Ok(());
        }
        Err(Error::Unknown(format!("app {:?} has no address {:?}", key.appname(), key.address())))
    }

    fn drain(&mut self, key: &InstanceKey, kind: EventKind) -> Result<bool, Error> {
        if self.read(Key::Drain(key.clone())).is_some() {
            return Ok(false);
        }
        room(self.roster.drains.len(), &mut self.growth.drains, limits::DRAINS, "drains")?;
        self.note(kind, key);
        self.put(Entry::Drain(key.clone(), 0));
        Ok(true)
    }

    fn undrain(&mut self, key: &InstanceKey) -> bool {
        let drained = self.read(Key::Drain(key.clone())).is_some();
        if drained {
            self.note(EventKind::Undrained, key);
            self.txn.writes.push(Write::Delete(Key::Drain(key.clone())));
        }
        drained
    }

    fn pin(&mut self, app: &AppKey, list: &ManualList, kind: EventKind) -> Result<bool, Error> {
        let entry = Entry::Pin(app.clone(), list.clone());
        match self.read(Key::Pin(app.clone())) {
            Some(old) if old == entry => return Ok(false),
            Some(_) => {}
            None => room(
                self.roster.manual_lists,
                &mut self.growth.manual_lists,
                limits::MANUAL_LISTS,
                "manual lists",
            )?,
        }
        self.txn.writes.push(Write::Note(Event::of_app(self.now.wall, kind, app.clone())));
        self.put(entry);
        Ok(true)
    }

    fn unpin(&mut self, app: &AppKey) -> bool {
        let pinned = self.read(Key::Pin(app.clone())).is_some();
        if pinned {
            let event = Event::of_app(self.now.wall, EventKind::Unpinned, app.clone());
            self.txn.writes.extend([Write::Note(event), Write::Delete(Key::Pin(app.clone()))]);
        }
        pinned
    }

    fn import(&mut self, entry: &Entry) -> Result<bool, Error> {
        match entry {
            Entry::Instance(key, record) => {
                // What this registry has heard itself is newer than any file.
                let departed =
                    record.id().and_then(|id| self.read(Key::Departed(key.clone(), id.clone())));
                if self.record(key).is_some() || departed.is_some() {
                    return Ok(false);
                }
                self.store(key, record.clone(), true)
            }
            Entry::Drain(key, _) => self.drain(key, EventKind::DrainImported),
            Entry::Pin(app, list) => self.pin(app, list, EventKind::PinImported),
            Entry::Departed(..) | Entry::Events(..) => Ok(false),
        }
    }
}
