//! What a wait asks of each watcher, and the numbers by which addresses and hosts are known for that.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
};

use siphasher::sip::SipHasher13;

use crate::{
    model::{AppKey, Awaited, EndpointId, Host, InstanceKey, Scope},
    registry::clock::Time,
};

fn host_number(host: &Host) -> u64 {
    SipHasher13::new().hash(host.as_str().as_bytes())
}

/// A removed address that a watcher still uses.
#[derive(Clone)]
pub struct Held {
    endpoint: u64,
    host: Option<u64>,
    /// Why, if the watcher has said.
    pub reason: Option<Arc<str>>,
}

impl Held {
    pub fn new(key: &InstanceKey) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let endpoint = HASHER.hash_one(EndpointId::of(key));
        Self { endpoint, host: Host::of(key).as_ref().map(host_number), reason: None }
    }
}

/// A Bloom filter of the hosts that some changes may have taken off a list. A false positive only makes
/// a wait for a host cover one more change.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Hosts(u64);

impl Hosts {
    pub const ANY: Self = Self(u64::MAX);

    fn only(host: u64) -> Self {
        Self([0, 6, 12].into_iter().fold(0, |bits, shift| bits | 1 << ((host >> shift) % 64)))
    }

    pub fn of(key: &InstanceKey) -> Self {
        Host::of(key).map(|host| Self::only(host_number(&host))).unwrap_or_default()
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn may_have(self, host: u64) -> bool {
        self.and(Self::only(host)) == self
    }
}

enum Target {
    Address(AppKey, Held),
    /// Whatever any watcher has of this host, whether or not it is still registered.
    Host(u64),
}

/// An address that has left its list, or all that have left of a host.
pub struct Removal {
    target: Target,
    /// The changes that were made by this time count, if any do.
    since: Option<Time>,
}

impl Removal {
    pub fn new(awaited: &Awaited, since: Option<Time>) -> Self {
        let target = match awaited {
            Awaited::Address(key) => Target::Address(key.app(), Held::new(key)),
            Awaited::Host(host) => Target::Host(host_number(host)),
        };
        Self { target, since }
    }

    /// None if it may be about any.
    pub(super) fn app(&self) -> Option<&AppKey> {
        match &self.target {
            Target::Address(app, _) => Some(app),
            Target::Host(_) => None,
        }
    }

    pub(super) fn concerns(&self, scope: &Scope) -> bool {
        self.app().is_none_or(|app| scope.covers(app))
    }

    /// Whether it may be among the changes that began at `since`, to one `app` or else to several.
    pub(super) fn may_be_in(&self, app: Option<&AppKey>, hosts: Hosts, since: Time) -> bool {
        Some(since) <= self.since
            && match &self.target {
                Target::Address(own, _) => app.is_none_or(|app| app == own),
                Target::Host(host) => hosts.may_have(*host),
            }
    }

    pub(super) fn is_of(&self, held: &Held) -> bool {
        match &self.target {
            Target::Address(_, own) => own.endpoint == held.endpoint,
            Target::Host(host) => held.host == Some(*host),
        }
    }
}
