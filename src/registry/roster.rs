//! The registry's whole state in memory, and how a committed write changes it.
//!
//! The roster is synchronous and is handed the time. The sibling modules add its other duties.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    num::NonZeroU64,
    sync::Arc,
    time::Duration,
};

use indexmap::IndexSet;

use super::{
    Error, Settings, attach::Hold, clock::Now, journal::Journal, lists::App, table::Table,
    watchers::Watchers,
};
use crate::{
    metrics::Metrics,
    model::{AppKey, Entry, Event, InstanceId, InstanceKey, Key, ManualList, Record, Via},
    store::Write,
};

pub const HOUR: Duration = Duration::from_secs(60 * 60);

pub struct Instance {
    pub record: Record,
    /// Heard from since the start.
    pub heard: bool,
}

pub struct Roster {
    pub settings: Settings,
    pub epoch: Arc<str>,
    pub revision: u64,
    /// Only a change to a list takes a revision of our own: the local store reserves no more.
    pub lists_changed: bool,
    pub stale: bool,
    pub stopping: bool,
    pub instances: Table<InstanceKey, Instance>,
    /// With the hours of absence so far. The deadline is the end of the current hour.
    pub drains: Table<InstanceKey, u32>,
    pub departed: Table<(InstanceKey, InstanceId), u32>,
    pub apps: BTreeMap<AppKey, App>,
    pub manual_lists: usize,
    pub holds: HashMap<NonZeroU64, Hold>,
    pub watchers: Watchers,
    pub journal: Journal,
    /// Overdue instances that the next sweep is to store.
    pub overdue: IndexSet<InstanceKey>,
    /// Entries that the store must be told about, though no caller waits. Only the key is
    /// queued, and what to write is decided when its turn comes, so it is never out of date.
    pub dirty: IndexSet<Key>,
}

impl Roster {
    pub fn new(settings: Settings, metrics: Arc<Metrics>) -> Self {
        Self {
            settings,
            epoch: Arc::default(),
            revision: 0,
            lists_changed: false,
            stale: false,
            stopping: false,
            instances: Table::default(),
            drains: Table::default(),
            departed: Table::default(),
            apps: BTreeMap::new(),
            manual_lists: 0,
            holds: HashMap::new(),
            watchers: Watchers::default(),
            journal: Journal::new(metrics),
            overdue: IndexSet::new(),
            dirty: IndexSet::new(),
        }
    }

    pub fn record(&self, key: &InstanceKey) -> Option<&Record> {
        self.instances.get(key).map(|slot| &slot.value.record)
    }

    pub fn pin(&self, app: &str) -> Option<&(ManualList, u64)> {
        self.apps.get(app)?.pin.as_ref()
    }

    /// The entry as it stands in memory, with its version.
    pub fn entry(&self, key: &Key) -> Option<(Entry, u64)> {
        Some(match key.clone() {
            Key::Instance(key) => {
                let slot = self.instances.get(&key)?;
                (Entry::Instance(key, slot.value.record.clone()), slot.version)
            }
            Key::Drain(key) => {
                let slot = self.drains.get(&key)?;
                (Entry::Drain(key, slot.value), slot.version)
            }
            Key::Pin(app) => {
                let (list, version) = self.pin(app.as_str())?.clone();
                (Entry::Pin(app, list), version)
            }
            Key::Departed(key, id) => {
                let slot = self.departed.get(&(key.clone(), id.clone()))?;
                (Entry::Departed(key, id, slot.value), slot.version)
            }
            Key::Events(page) => (Entry::Events(page, self.journal.page(page)?.to_vec()), 0),
        })
    }

    /// Applies one revision: a shared store's, or else the next of our own.
    pub fn apply(
        &mut self,
        revision: Option<u64>,
        writes: impl IntoIterator<Item = Write>,
        now: Now,
    ) {
        let version = revision.unwrap_or(0);
        let mut cause = None;
        for write in writes {
            match write {
                Write::Note(event) => {
                    cause = Some(event.kind);
                    self.note(event);
                }
                Write::Put(entry) => {
                    if let Entry::Events(_, events) = &entry {
                        cause = events.last().map(|event| event.kind);
                        events.iter().for_each(|event| self.journal.report(event));
                    }
                    self.put(entry, version, now);
                }
                Write::Delete(key) => self.delete(&key, Hold::ending_for(cause.take()), now),
            }
        }
        let changed = std::mem::take(&mut self.lists_changed);
        self.revision = revision.unwrap_or(self.revision + u64::from(changed));
    }

    /// A local expiry can overtake a change on its way to the disk, so whether that change is
    /// a join or a departure shows only now.
    fn note(&mut self, event: Event) {
        let present = event.instance.as_ref().is_some_and(|key| self.record(key).is_some());
        let happens = match event.kind.name() {
            "joined" => !present,
            "left" => present,
            _ => true,
        };
        if happens {
            self.journal.report(&event);
            let dropped = self.journal.push(event);
            self.dirty.extend(dropped.map(Key::Events));
        }
    }

    fn put(&mut self, entry: Entry, version: u64, now: Now) {
        match entry {
            Entry::Instance(key, record) => {
                let timeout = self.settings.timeout(record.ttl_seconds);
                let heard = record.via != Via::Import;
                self.put_instance(&key, Instance { record, heard }, version, timeout, now);
            }
            Entry::Drain(key, hours) => self.edit_one(&key, |roster| {
                roster.drains.insert(&key, hours, version, now.time + HOUR, now.time + HOUR);
                roster.app_mut(&key).drained.insert(key.clone());
            }),
            Entry::Pin(app, list) => self.set_pin(&app, Some((list, version))),
            Entry::Departed(key, id, ttl_seconds) => {
                let deadline = now.time + self.settings.timeout(ttl_seconds);
                self.departed.insert(&(key, id), ttl_seconds, version, deadline, deadline);
            }
            Entry::Events(page, events) => {
                let dropped = self.journal.insert(page, events);
                self.dirty.extend(dropped.into_iter().map(Key::Events));
            }
        }
    }

    fn put_instance(
        &mut self,
        key: &InstanceKey,
        instance: Instance,
        version: u64,
        lease: Duration,
        now: Now,
    ) {
        self.hand_over(key, &instance.record);
        let deadline = now.time + lease;
        let timer = self.next_look(&instance.record, deadline, now);
        self.edit_one(key, |roster| {
            if roster.instances.insert(key, instance, version, deadline, timer).is_none() {
                roster.app_mut(key).join(key);
            }
        });
    }

    fn delete(&mut self, key: &Key, ending: Error, now: Now) {
        match key {
            Key::Instance(key) => self.edit_one(key, |roster| {
                let Some(instance) = roster.instances.remove(key) else { return };
                roster.app_mut(key).leave(key);
                roster.overdue.swap_remove(key);
                roster.end_hold(instance.record.session(), ending);
                // A drain's hours of absence count from the departure.
                if let Some(slot) = roster.drains.get_mut(key) {
                    slot.deadline = now.time + HOUR;
                }
            }),
            Key::Drain(key) => self.edit_one(key, |roster| {
                roster.drains.remove(key);
                roster.app_mut(key).drained.remove(key);
            }),
            Key::Pin(app) => self.set_pin(app, None),
            Key::Departed(key, id) => drop(self.departed.remove(&(key.clone(), id.clone()))),
            Key::Events(page) => {
                self.journal.remove(*page);
                // Another replica has saved us the trouble.
                self.dirty.swap_remove(key);
            }
        }
    }

    fn set_pin(&mut self, app: &AppKey, pin: Option<(ManualList, u64)>) {
        let state = self.apps.entry(app.clone()).or_default();
        self.manual_lists =
            self.manual_lists + usize::from(pin.is_some()) - usize::from(state.pin.is_some());
        let mut touched = state.addresses();
        touched.extend(pin.iter().flat_map(|(list, _)| list.keys()).cloned());
        let touched: Vec<_> = touched.into_iter().collect();
        self.edit(app.as_str(), &touched, |roster| {
            roster.apps.entry(app.clone()).or_default().pin = pin
        });
    }

    /// Replaces the state by what a store holds. Watchers hear only of the differences.
    pub fn load(
        &mut self,
        epoch: &str,
        revision: u64,
        entries: &mut dyn Iterator<Item = (Entry, u64)>,
        now: Now,
    ) {
        if *self.epoch != *epoch {
            self.watchers.end_all(&Error::NewEpoch);
            self.epoch = epoch.into();
        }
        let mut gone: HashSet<Key> = self.keys().collect();
        for (entry, version) in entries {
            if !gone.is_empty() {
                gone.remove(&entry.key());
            }
            let Entry::Instance(key, record) = entry else {
                self.put(entry, version, now);
                continue;
            };
            let heard = self
                .instances
                .get(&key)
                .is_some_and(|old| old.value.heard || old.version != version);
            let lease =
                self.settings.timeout(record.ttl_seconds) / if record.marked { 2 } else { 1 };
            self.put_instance(&key, Instance { record, heard }, version, lease, now);
        }
        for key in gone {
            self.delete(&key, Error::Lapsed, now);
        }
        self.revision = revision;
        self.lists_changed = false;
        self.set_stale(false);
    }

    fn keys(&self) -> impl Iterator<Item = Key> {
        let instances = self.instances.iter().map(|(key, _)| Key::Instance(key.clone()));
        let drains = self.drains.iter().map(|(key, _)| Key::Drain(key.clone()));
        let pins = self.apps.iter().filter(|(_, app)| app.pin.is_some());
        let departed =
            self.departed.iter().map(|((key, id), _)| Key::Departed(key.clone(), id.clone()));
        instances.chain(drains).chain(pins.map(|(app, _)| Key::Pin(app.clone()))).chain(departed)
    }

    pub fn set_stale(&mut self, stale: bool) {
        self.stale = stale;
        self.watchers.wake_all();
        if stale {
            // This replica cannot renew what it holds, so those executors must go to another.
            self.holds.drain().for_each(|(_, hold)| hold.end(Error::CutOff));
        }
    }
}
