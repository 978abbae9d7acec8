//! The drained hosts, how many addresses each keeps off the lists, and how those are found.

use std::{collections::BTreeMap, ops::Bound};

use super::{
    instance::Instance,
    table::{Slot, Table, TableKey},
};
use crate::{
    model::{AppKey, Drain, Host, InstanceKey, limits},
    registry::{
        apps::{App, Apps},
        clock::Time,
    },
};

pub struct HostDrain {
    pub drain: Drain,
    /// How many addresses on the host are registered, or on a manual list.
    pub addresses: usize,
    /// An address has come since the drain was last stored.
    pub visited: bool,
}

/// The deadline of each is the end of its current hour of absence.
pub type Hosts = Table<Host, HostDrain>;

pub fn drain_of<'a>(hosts: &'a Hosts, key: &InstanceKey) -> Option<(Host, &'a Slot<HostDrain>)> {
    let host = (hosts.len() > 0).then(|| Host::of(key))??;
    hosts.get(&host).map(|slot| (host, slot))
}

/// Makes `app` agree with the hosts about one address, which may just have come or gone.
pub fn reconcile(hosts: &mut Hosts, app: &mut App, key: &InstanceKey) {
    let was = app.drained().get(key).is_some_and(|drained| drained.with_host);
    let host = drain_of(hosts, key).map(|(host, _)| host);
    let is = host.is_some() && app.is_present(key);
    if was == is {
        return;
    }
    app.change_drained(key, |drained| drained.with_host = is);
    let Some(host) = host else { return };
    if let Some(Slot { value, .. }) = hosts.get_mut(&host) {
        value.addresses = if is { value.addresses + 1 } else { value.addresses - 1 };
        value.visited |= is;
        // An address has appeared on the host, so its stored hours of absence must go back to zero.
        if value.visited && value.drain.hours > 0 {
            hosts.set_timer(&host, Time::default());
        }
    }
}

/// The tag of each address on one manual list, with its place there, in order.
pub struct PinTags(Box<[(u16, u16)]>);

impl PinTags {
    pub fn new(addresses: &[InstanceKey]) -> Self {
        let mut tags: Box<[_]> = addresses.iter().map(TableKey::tag).zip(0..).collect();
        tags.sort_unstable();
        Self(tags)
    }

    fn places(&self, tag: u16) -> impl Iterator<Item = usize> {
        let rest = &self.0[self.0.partition_point(|(own, _)| *own < tag)..];
        rest.iter().take_while(move |(own, _)| *own == tag).map(|(_, place)| usize::from(*place))
    }
}

/// Finds the addresses on a host that are registered or on a manual list, a few hundred at a time.
/// It misses none that stays, and may give one twice.
pub struct HostSearch {
    host: Host,
    /// The instances with lower numbers are still to be looked at.
    instances_below: usize,
    /// The manual lists from this one on are still to be looked at. None when all have been.
    pins_from: Option<Bound<AppKey>>,
}

impl HostSearch {
    pub fn new(host: Host) -> Self {
        Self { host, instances_below: usize::MAX, pins_from: Some(Bound::Unbounded) }
    }

    pub fn is_done(&self) -> bool {
        self.instances_below == 0 && self.pins_from.is_none()
    }

    pub(super) fn step(
        &mut self,
        instances: &Table<InstanceKey, Instance>,
        pins: &BTreeMap<AppKey, PinTags>,
        apps: &Apps,
    ) -> Vec<InstanceKey> {
        let tag = self.host.tag();
        let mut found = Vec::new();
        for (number, key) in instances.tagged(tag, std::mem::take(&mut self.instances_below)) {
            found.push(key.clone());
            if found.len() == limits::HOST_EVENTS {
                self.instances_below = number;
                break;
            }
        }
        let from = self.pins_from.take();
        for (app, tags) in from.into_iter().flat_map(|from| pins.range((from, Bound::Unbounded))) {
            found.extend(tags.places(tag).map(|place| apps[app].pinned()[place].clone()));
            if found.len() >= 2 * limits::HOST_EVENTS {
                self.pins_from = Some(Bound::Excluded(app.clone()));
                break;
            }
        }
        found.retain(|key| self.host.has(key));
        found
    }
}
