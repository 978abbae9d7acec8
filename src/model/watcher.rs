//! A watcher as operators see it, and how a wait for watchers came out.

use std::{net::IpAddr, time::Duration};

use super::{
    host::Host,
    labels::Labels,
    names::{AppKey, InstanceKey},
};

/// Where the lists came from that a watcher still has.
#[derive(Debug, Clone)]
pub struct LastSeen {
    pub epoch: Box<str>,
    pub revision: u64,
}

impl LastSeen {
    /// A blank epoch states nothing.
    pub fn new(epoch: &str, revision: u64) -> Option<Self> {
        // No epoch is nearly as long, so a longer text matches none either way.
        let epoch = &epoch.trim()[..epoch.trim().floor_char_boundary(64)];
        (!epoch.is_empty()).then(|| Self { epoch: epoch.into(), revision })
    }
}

/// What a wait is for.
#[derive(Debug, Clone)]
pub enum Awaited {
    Address(InstanceKey),
    /// Every address on it.
    Host(Host),
}

/// A number of watchers, and the names of the first few.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Count {
    pub count: usize,
    pub names: Vec<String>,
}

impl Count {
    pub fn add(&mut self, count: usize, names: impl IntoIterator<Item = String>) {
        self.count += count;
        self.names.extend(names.into_iter().take(10 - self.names.len()));
    }
}

/// The watchers that are done with a removal.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tally {
    pub confirmed: Count,
    /// Those that do not confirm, and have had their time to settle.
    pub assumed: Count,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct WatcherInfo {
    pub name: String,
    pub origin: Option<IpAddr>,
    pub group: String,
    /// None for a watcher of the whole group.
    pub app: Option<AppKey>,
    /// Its token covers only some apps.
    pub narrowed: bool,
    pub selector: Labels,
    pub prefer: Labels,
    pub confirms: bool,
    /// What it says is keeping it from applying its lists.
    pub problem: String,
    /// Its stream has broken, and it still counts for a while.
    pub disconnected: bool,
    /// Its process may still be running, so it counts for one timeout.
    pub silent: bool,
    /// It is sent no lists yet, since it has some from a history that this store has lost.
    pub held_back: bool,
    /// Changes to an app that have not been sent, or not confirmed or settled.
    pub behind: usize,
    /// The age of the oldest of those.
    pub behind_for: Duration,
    /// The removed addresses that it is still using.
    pub holding: usize,
    /// The name of the server that it is connected to. Empty where there is only one.
    pub server: String,
}

impl WatcherInfo {
    /// Well past the second in which any watcher may be behind.
    pub fn lags(&self) -> bool {
        self.behind_for >= Duration::from_secs(5)
    }
}
