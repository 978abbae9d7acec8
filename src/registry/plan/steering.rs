//! What an operator's calls write: drains, overrides, manual lists, and imports.

use std::collections::BTreeSet;

use super::planner::{Addition, Answer, Planner};
use crate::{
    model::{
        AppKey, By, Drain, Entry, Event, EventKind, Host, InstanceKey, Key, ManualList, Overrides,
        Record, Remark, Subject, Unset, Write, limits,
    },
    registry::{catalog::HostSearch, command::Outcome, error::Error},
};

impl Planner<'_> {
    pub fn known(&mut self, key: &InstanceKey) -> Result<(), Error> {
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

    pub fn drain(&mut self, key: &InstanceKey, by: By, remark: &Remark) -> Answer {
        match self.read(Key::Drain(key.clone())) {
            Some(Entry::Drain(_, old))
                if by == By::Import || !remark.gives_new_reason(&old.remark) =>
            {
                return Ok(Outcome::Unchanged);
            }
            Some(_) => {}
            None => self.add(Addition::Drain(key.clone()))?,
        }
        self.log_setting(Event::of_instance(self.now.wall, EventKind::Drained(by), key), remark);
        self.put(Entry::Drain(key.clone(), Drain { hours: 0, remark: remark.clone() }));
        Ok(Outcome::Steered)
    }

    /// Deletes an entry, if it is there.
    fn lift(&mut self, key: Key, event: Event) -> Outcome {
        if self.read(key.clone()).is_none() {
            return Outcome::Unchanged;
        }
        self.log(event, self.remark);
        if let Key::HostDrain(host) = &key {
            self.log_addresses(host, EventKind::UndrainedWithHost, self.remark);
        }
        self.txn.writes.push(Write::Delete(key));
        Outcome::Steered
    }

    pub fn undrain(&mut self, key: &InstanceKey) -> Outcome {
        self.lift(
            Key::Drain(key.clone()),
            Event::of_instance(self.now.wall, EventKind::Undrained, key),
        )
    }

    pub fn set(&mut self, key: &InstanceKey, given: &Overrides, by: By) -> Answer {
        let old = self.overrides(key);
        let new = old.clone().unwrap_or_default().and(given)?;
        match old {
            Some(old) if new.sets_the_same(&old) && !new.remark.gives_new_reason(&old.remark) => {
                return Ok(Outcome::Unchanged);
            }
            Some(_) => {}
            None => self.add(Addition::Overrides(key.clone()))?,
        }
        let event = Event::of_instance(self.now.wall, EventKind::Set(by), key);
        self.log_setting(Event { settings: Some(given.describe().into()), ..event }, &new.remark);
        self.put(Entry::Overrides(key.clone(), new));
        Ok(Outcome::Steered)
    }

    pub fn unset(&mut self, key: &InstanceKey, parts: &Unset) -> Outcome {
        let old = self.overrides(key).unwrap_or_default();
        let new = old.without(parts);
        if new.sets_the_same(&old) {
            return Outcome::Unchanged;
        }
        let event = Event::of_instance(self.now.wall, EventKind::Unset, key);
        let settings = Some(old.beyond(&new).describe().into());
        self.log(Event { settings, ..event }, self.remark);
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

    pub fn drain_host(&mut self, host: &Host, by: By, remark: &Remark) -> Answer {
        let old = self.read(Key::HostDrain(host.clone()));
        match &old {
            Some(Entry::HostDrain(_, old))
                if by == By::Import || !remark.gives_new_reason(&old.remark) =>
            {
                return Ok(Outcome::Unchanged);
            }
            Some(_) => {}
            None => self.add(Addition::HostDrain)?,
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

    pub fn undrain_host(&mut self, host: &Host) -> Outcome {
        let event = Event::new(self.now.wall, EventKind::Undrained, Subject::Host(host.clone()));
        self.lift(Key::HostDrain(host.clone()), event)
    }

    pub fn pin(&mut self, app: &AppKey, list: &ManualList, by: By, remark: &Remark) -> Answer {
        match self.read(Key::Pin(app.clone())) {
            Some(Entry::Pin(_, old, why)) if old == *list && !remark.gives_new_reason(&why) => {
                return Ok(Outcome::Unchanged);
            }
            Some(_) => {}
            None => self.add(Addition::ManualList)?,
        }
        self.log_setting(Event::of_app(self.now.wall, EventKind::Pinned(by), app.clone()), remark);
        self.put(Entry::Pin(app.clone(), list.clone(), remark.clone()));
        Ok(Outcome::Steered)
    }

    pub fn unpin(&mut self, app: &AppKey) -> Outcome {
        self.lift(
            Key::Pin(app.clone()),
            Event::of_app(self.now.wall, EventKind::Unpinned, app.clone()),
        )
    }

    pub fn retire(&mut self, name: &AppKey) -> Answer {
        let has_manual_list = self.read(Key::Pin(name.clone())).is_some();
        let instances = self.state.catalog.apps().get(name).map_or(0, |app| app.member_count());
        if instances > 0 {
            return Err(Error::HasInstances(name.clone(), instances));
        }
        if has_manual_list {
            return Err(Error::HasManualList(name.clone()));
        }
        self.log(Event::of_app(self.now.wall, EventKind::Retired, name.clone()), self.remark);
        Ok(Outcome::Steered)
    }

    pub fn import(&mut self, entry: &Entry) -> Answer {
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
            Entry::Tombstone(..) | Entry::Watcher(..) | Entry::Events(..) => Ok(Outcome::Unchanged),
        }
    }
}
