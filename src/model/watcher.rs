//! A watcher as operators see it, and how a wait for watchers came out.

use std::{net::IpAddr, time::Duration};

use super::{labels::Labels, names::AppKey};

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
    pub confirms: bool,
    /// Its stream has broken, and it still counts for a while.
    pub disconnected: bool,
    /// Changes to an app that have not been sent, or not confirmed or settled.
    pub behind: usize,
    /// The age of the oldest of those.
    pub behind_for: Duration,
    /// The removed addresses that it is still using.
    pub holding: usize,
    /// Empty on a server that is no replica.
    pub replica: String,
}

impl WatcherInfo {
    /// Well past the second in which any watcher may be behind.
    pub fn lags(&self) -> bool {
        self.behind_for >= Duration::from_secs(5)
    }
}

/// Some watchers of one server.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WatcherPage {
    pub watchers: Vec<WatcherInfo>,
    /// Where the next page starts, if there is one.
    pub next: Option<usize>,
}

/// How one pass over a server's watchers came out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pass {
    /// Some watcher had to be waited for, so others may have connected in the meantime.
    pub waited: bool,
    /// The number of watchers that were not done in time, and the first of them.
    pub behind: usize,
    pub watchers: Vec<WatcherInfo>,
}
