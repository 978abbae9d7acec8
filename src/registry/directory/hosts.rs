//! The drained hosts, and how many addresses each keeps off the lists.

use super::table::{Slot, Table};
use crate::{
    model::{Drain, Host, InstanceKey},
    registry::{apps::App, clock::Time},
};

pub struct HostDrain {
    pub drain: Drain,
    /// Those that are registered, or on a manual list.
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
    let is = host.is_some() && (app.has_member(key) || app.is_pinned(key));
    if was == is {
        return;
    }
    app.change_drained(key, |drained| drained.with_host = is);
    let Some(host) = host else { return };
    if let Some(Slot { value, .. }) = hosts.get_mut(&host) {
        value.addresses = if is { value.addresses + 1 } else { value.addresses - 1 };
        value.visited |= is;
        // Its stored hours of absence must now start again.
        if value.visited && value.drain.hours > 0 {
            hosts.set_timer(&host, Time::default());
        }
    }
}
