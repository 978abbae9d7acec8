//! Notices when two machines register one address, as containers on a default bridge do.
//!
//! They share one instance, so either one's removal takes out both. A move from one machine to
//! another is no such case: then the first never calls again.

use std::{net::IpAddr, time::Duration};

use quick_cache::unsync::Cache;

use super::clock::Time;
use crate::{
    model::InstanceKey,
    notices::{Kind, Notice},
};

const REMEMBERED: usize = 10_000;

#[derive(Default)]
pub struct Origins {
    /// Where an address was registered from before, and until when that machine may call again.
    earlier: Option<Cache<InstanceKey, (IpAddr, Time)>>,
    unreported: Vec<Notice>,
}

impl Origins {
    fn earlier(&self, key: &InstanceKey, now: Time) -> Option<IpAddr> {
        self.earlier.as_ref()?.peek(key).filter(|(_, until)| now < *until).map(|(ip, _)| *ip)
    }

    /// Notes a heartbeat from one machine, for an address whose attached owner is on another.
    pub fn beside_owner(&mut self, key: &InstanceKey, origins: [Option<IpAddr>; 2]) {
        if let [Some(owner), Some(other)] = origins
            && owner != other
        {
            self.clash(key, [owner, other]);
        }
    }

    fn clash(&mut self, key: &InstanceKey, [one, other]: [IpAddr; 2]) {
        let cause = format!(
            "it comes from both {one} and {other}: give each executor its own address, or name them \
             in --trusted-proxies if they are proxies"
        );
        self.unreported.push(Notice { kind: Kind::TwoOrigins, subject: Some(key.clone()), cause });
    }

    /// The origin of an instance has changed. The old one is known to be running if it is `attached`.
    pub fn changed(
        &mut self,
        key: &InstanceKey,
        [old, new]: [IpAddr; 2],
        attached: bool,
        (now, timeout): (Time, Duration),
    ) {
        if attached || self.earlier(key, now) == Some(new) {
            self.clash(key, [old, new]);
        }
        let earlier = self.earlier.get_or_insert_with(|| Cache::new(REMEMBERED));
        earlier.insert(key.clone(), (old, now + timeout));
    }

    /// An instance whose origin was `last` has been deregistered.
    pub fn removed(&mut self, key: &InstanceKey, last: IpAddr, now: Time) {
        if let Some(earlier) = self.earlier(key, now).filter(|earlier| *earlier != last) {
            self.clash(key, [earlier, last]);
        }
    }

    pub fn take_unreported(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.unreported)
    }
}
