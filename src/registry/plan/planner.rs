//! One plan in the making: what it has read, what it will write, and what that adds.

use std::{collections::HashMap, net::IpAddr};

use crate::{
    model::{
        AppKey, Entry, Event, InstanceId, InstanceKey, Key, Overrides, Record, Remark, Txn, Write,
        limits,
    },
    registry::{
        clock::Now,
        command::Outcome,
        error::{Error, Limit},
        state::State,
    },
};

pub type Answer = Result<Outcome, Error>;

/// What a command adds to the things that have a limit.
pub enum Addition {
    Instance(InstanceKey),
    Drain(InstanceKey),
    Overrides(InstanceKey),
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
            Addition::Drain(_) => self.drains += 1,
            Addition::Overrides(_) => self.overrides += 1,
            Addition::HostDrain => self.host_drains += 1,
            Addition::ManualList => self.manual_lists += 1,
        }
    }
}

pub struct Planner<'a> {
    pub state: &'a State,
    pub remark: &'a Remark,
    pub earlier: &'a [Write],
    pub growth: &'a Growth,
    pub now: Now,
    pub txn: Txn,
    pub addition: Option<Addition>,
    pub owner: Option<IpAddr>,
}

fn room(used: usize, limit: usize, which: Limit) -> Result<(), Error> {
    if used < limit { Ok(()) } else { Err(Error::Full(which)) }
}

impl Planner<'_> {
    pub fn read(&mut self, key: Key) -> Option<Entry> {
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

    pub fn record(&mut self, key: &InstanceKey) -> Option<Record> {
        match self.read(Key::Instance(key.clone()))? {
            Entry::Instance(_, record) => Some(record),
            _ => None,
        }
    }

    pub fn has_tombstone(&mut self, key: &InstanceKey, id: &InstanceId) -> bool {
        self.read(Key::Tombstone(key.clone(), id.clone())).is_some()
    }

    pub fn log(&mut self, event: Event, remark: &Remark) {
        self.txn.writes.push(Write::Event(Event { remark: remark.clone(), ..event }));
    }

    pub fn put(&mut self, entry: Entry) {
        self.txn.writes.push(Write::Put(entry));
    }

    pub fn overrides(&mut self, key: &InstanceKey) -> Option<Overrides> {
        match self.read(Key::Overrides(key.clone()))? {
            Entry::Overrides(_, overrides) => Some(overrides),
            _ => None,
        }
    }

    /// Spellings are limited because a change to an address visits all of them under the lock.
    fn room_for_spelling(&self, key: &InstanceKey) -> Result<(), Error> {
        let app = self.state.catalog.app_of(key).filter(|app| !app.knows(key));
        room(app.map_or(0, |app| app.unusual_spellings(key)), limits::SPELLINGS, Limit::Spellings)
    }

    /// Counts something new against its limits, with what the batch has added so far.
    pub fn add(&mut self, addition: Addition) -> Result<(), Error> {
        let catalog = &self.state.catalog;
        let growth = self.growth;
        let (used, limit, which) = match &addition {
            Addition::Instance(key) => {
                let bytes = catalog.app_of(key).map_or(0, |app| app.member_bytes())
                    + growth.list_bytes.get(key.app_str()).unwrap_or(&0);
                room(bytes + key.list_bytes(), limits::LIST_BYTES + 1, Limit::ListBytes)?;
                let limit = self.state.settings.max_instances;
                (catalog.instance_count() + growth.instances, limit, Limit::Instances(limit))
            }
            Addition::Drain(_) => {
                (catalog.drain_count() + growth.drains, limits::DRAINS, Limit::Drains)
            }
            Addition::Overrides(_) => {
                (catalog.overrides_count() + growth.overrides, limits::OVERRIDES, Limit::Overrides)
            }
            Addition::HostDrain => (
                catalog.host_drain_count() + growth.host_drains,
                limits::HOST_DRAINS,
                Limit::HostDrains,
            ),
            Addition::ManualList => (
                catalog.manual_list_count() + growth.manual_lists,
                limits::MANUAL_LISTS,
                Limit::ManualLists,
            ),
        };
        if let Addition::Instance(key) | Addition::Drain(key) | Addition::Overrides(key) = &addition
        {
            self.room_for_spelling(key)?;
        }
        room(used, limit, which)?;
        self.addition = Some(addition);
        Ok(())
    }
}
