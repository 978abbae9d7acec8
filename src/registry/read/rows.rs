//! An app and an address, as operators are shown them.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{AppKey, Attributes, Event, Host, InstanceKey, Overrides, Record, Remark, Status},
    registry::{
        apps::{App, Apps, Drained},
        catalog::Heard,
        clock::Now,
        ejections::Ejected,
        sessions::Attached,
        shared::SharedState,
        state::State,
    },
};

pub struct AppSummary {
    pub key: AppKey,
    pub instances: usize,
    pub listed: usize,
    pub drained: usize,
    pub manual: bool,
    /// The addresses on its list where no instance is serving, as only a manual list can have.
    pub dead: usize,
    /// Set for an app that is only remembered.
    pub emptied_by: Option<Event>,
}

impl AppSummary {
    pub(super) fn new(key: &AppKey, app: &App) -> Self {
        Self {
            key: key.clone(),
            instances: app.member_count(),
            listed: app.listed(),
            drained: app.drained().len(),
            manual: app.pin().is_some(),
            dead: app.dead().count(),
            emptied_by: None,
        }
    }

    pub(super) fn emptied(key: &AppKey, event: &Event) -> Self {
        Self { emptied_by: Some(event.clone()), ..Self::new(key, &App::default()) }
    }
}

/// Every app: first those that are only remembered, and then the others, in order.
pub(super) fn summaries<'a>(
    shared: &SharedState,
    apps: &'a Apps,
) -> impl Iterator<Item = AppSummary> + use<'a> {
    let mut emptied = shared.read(|state, now| state.emptied.all(now.time));
    emptied.retain(|(key, _)| !apps.contains_key(key));
    emptied.sort_by(|a, b| a.0.cmp(&b.0));
    let emptied = emptied.into_iter().map(|(key, event)| AppSummary::emptied(&key, &event));
    emptied.chain(apps.iter().map(|(key, app)| AppSummary::new(key, app)))
}

/// The first few of something, and how many there are in all.
pub struct First<T> {
    pub first: Vec<T>,
    pub count: usize,
}

/// Keeps the `limit` items with the smallest keys, and counts all of them.
pub(super) struct Smallest<K, V = ()> {
    kept: BTreeMap<K, V>,
    limit: usize,
    count: usize,
}

impl<K: Ord, V> Smallest<K, V> {
    pub fn new(limit: usize) -> Self {
        Self { kept: BTreeMap::new(), limit, count: 0 }
    }

    pub fn offer(&mut self, key: K, value: V) {
        self.count += usize::from(self.kept.insert(key, value).is_none());
        if self.kept.len() > self.limit {
            self.kept.pop_last();
        }
    }

    /// Makes a row of each item. `row` returns None for one that has gone in the meantime.
    pub fn finish<T>(self, mut row: impl FnMut(K, V) -> Option<T>) -> First<T> {
        let left_out = self.count - self.kept.len();
        let first =
            Vec::from_iter(self.kept.into_iter().filter_map(|(key, value)| row(key, value)));
        First { count: left_out + first.len(), first }
    }
}

/// An address has the first of these states that applies to it.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum InstanceState {
    Draining,
    Stopping,
    Unhealthy,
    /// It promised pulses, and is not heard from.
    Suspect,
    /// On a manual list.
    Manual,
    /// Known only by an operator's overrides.
    Absent,
    /// Not heard from since the server started.
    Restored,
    /// Silent for over half its timeout.
    Overdue,
    Live,
}

impl InstanceState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

pub struct Details {
    pub key: InstanceKey,
    pub state: InstanceState,
    pub listed: bool,
    pub overdue: bool,
    pub ejected: Option<Ejected>,
    /// Zero until [`Inspector::with_shares`](super::Inspector::with_shares) has worked it out.
    pub share: f64,
    /// Its endpoint has a drain of its own.
    pub drained_alone: bool,
    pub drained_host: Option<Host>,
    /// Of its drain, or else of its host's, or else of its app's manual list.
    pub remark: Remark,
    /// Its weight and labels as schedulers get them, or would if it were listed.
    pub attributes: Attributes,
    pub overrides: Option<Overrides>,
    /// With the time that it has left. None for an address that is not registered.
    pub record: Option<(Record, Duration)>,
}

/// None if the address is not known any more.
pub(super) fn details(state: &State, key: &InstanceKey, now: Now) -> Option<Details> {
    let app = state.catalog.app_of(key)?;
    let slot = state.catalog.instance(key);
    let pinned = app.pin().is_some() && app.in_any_spelling(key, App::is_pinned);
    let heard = slot.is_some_and(|slot| slot.value.heard == Heard::Lately);
    let overdue = slot.is_some_and(|slot| state.is_overdue(key, slot, now.time));
    let condition = match slot {
        // A manual list may spell a registered address differently. That gets no row of its own.
        None if app.in_any_spelling(key, App::has_member) => return None,
        _ if app.drained().contains_key(key) => InstanceState::Draining,
        Some(slot) if slot.value.record.status == Status::Stopping => InstanceState::Stopping,
        Some(slot) if slot.value.record.status == Status::Unhealthy => InstanceState::Unhealthy,
        Some(slot) if slot.value.record.hearing.is_suspect() => InstanceState::Suspect,
        _ if pinned => InstanceState::Manual,
        None if app.has_own_overrides(key) => InstanceState::Absent,
        None => return None,
        Some(_) if !heard => InstanceState::Restored,
        Some(_) if overdue => InstanceState::Overdue,
        Some(_) => InstanceState::Live,
    };
    let record = slot.map(|slot| {
        let record = &slot.value.record;
        let left = match state.attached(key) {
            Some(Attached::Open) => state.timeout(record),
            Some(Attached::Closing(leaves_at)) => now.time.until(leaves_at),
            None | Some(Attached::Renewing) => now.time.until(slot.deadline),
        };
        (Record { last_heartbeat: state.last_heard(key, now), ..record.clone() }, left)
    });
    let host = state.catalog.drained_host(key);
    let own = app.drained().get(key).and_then(|Drained { own, as_spelled_otherwise, .. }| {
        own.as_ref().or(as_spelled_otherwise.as_ref())
    });
    let remark = own
        .or(host.as_ref().map(|(_, slot)| &slot.value.drain.remark))
        .or(app.pin().map(|pin| &pin.remark));
    let remark = remark.cloned().unwrap_or_default();
    let drained_alone = own.is_some();
    let drained_host = host.map(|(host, _)| host);
    Some(Details {
        key: key.clone(),
        state: condition,
        remark,
        drained_alone,
        drained_host,
        listed: app.lists_endpoint(key),
        overdue,
        ejected: state.ejections.count(key, now.time),
        share: 0.0,
        attributes: app.attributes(key, slot.map(|slot| slot.value.record.spec()).as_ref()),
        overrides: app.overrides_at(key).cloned(),
        record,
    })
}
