//! A watcher as operators see it, and how a wait for watchers came out.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use super::{
    host::Host,
    labels::Labels,
    names::{AppKey, InstanceKey},
    scope::Scope,
    time::WallTime,
};

/// The epoch and revision of the lists that a watcher already has.
#[derive(Debug, Clone)]
pub struct LastSeen {
    pub epoch: Box<str>,
    pub revision: u64,
}

impl LastSeen {
    /// A blank epoch states nothing.
    pub fn new(epoch: &str, revision: u64) -> Option<Self> {
        // A real epoch is far shorter than this limit, so cutting the text cannot make it match one.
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

/// What is stored of a confirming watcher, so that no server's stop makes waits forget it.
#[derive(Debug, Clone, PartialEq)]
pub struct WatcherRecord {
    pub name: String,
    pub origin: Option<IpAddr>,
    pub group: String,
    /// None for a watcher of the whole group.
    pub app: Option<AppKey>,
    /// Its token covers only some apps. Which those are is not kept, so it counts for them all.
    pub narrowed: bool,
    /// The id of the server that answers for it, and the watcher's number for its first stream there.
    pub server: u64,
    pub stream: u64,
    /// When waits stopped counting it, though it never said that it had let go.
    pub given_up_at: Option<WallTime>,
}

impl WatcherRecord {
    /// Whether it may hold what a wait is for. Nobody knows which hosts its lists name.
    pub fn may_hold(&self, awaited: &Awaited) -> bool {
        match (awaited, &self.app) {
            (Awaited::Host(_), _) => true,
            (Awaited::Address(key), Some(app)) => app.as_str() == key.app_str(),
            (Awaited::Address(key), None) => self.group == key.group(),
        }
    }

    /// Whether it is told of `scope`'s app, or of any app in its group.
    pub fn overlaps(&self, scope: &Scope) -> bool {
        let is_other_app = scope.app.is_some() && self.app.is_some() && scope.app != self.app;
        self.group == scope.group && !is_other_app
    }

    /// As in "nightly at 10.0.0.9".
    pub fn label(&self) -> String {
        let name = if self.name.is_empty() { "a watcher" } else { &self.name };
        self.origin.map_or_else(|| name.into(), |origin| format!("{name} at {origin}"))
    }

    /// As operators see it once it has been missing for this long.
    pub fn described_as_missing(&self, missing_for: Duration) -> WatcherInfo {
        WatcherInfo {
            name: self.name.clone(),
            origin: self.origin,
            group: self.group.clone(),
            app: self.app.clone(),
            narrowed: self.narrowed,
            confirms: true,
            disconnected: true,
            silent: true,
            behind_for: missing_for,
            ..WatcherInfo::default()
        }
    }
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

/// The watchers that no longer hold up a wait, counted by the reason.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tally {
    pub confirmed: Count,
    /// Those that do not confirm, and have had their time to settle.
    pub assumed: Count,
    /// The watchers and servers that fell silent in the last hour, and never said that they had let go.
    pub given_up: Count,
    /// What the finished watchers could not check, such as the admin's running jobs.
    pub not_seen: BTreeSet<String>,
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
    /// The name of the watcher that stands for xxl-job's admin.
    pub const XXL_ADMIN: &str = "xxl-job admin";

    /// Only a watcher inside the server has no origin.
    pub fn is_xxl_admin(&self) -> bool {
        self.origin.is_none() && self.name == Self::XXL_ADMIN
    }

    /// Whether it has been behind for long enough to count as a problem. A second or so is normal.
    pub fn lags(&self) -> bool {
        self.behind_for >= Duration::from_secs(5)
    }
}
