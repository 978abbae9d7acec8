//! What replicas tell each other, as it is encoded.

use std::{collections::BTreeMap, time::Duration};

use prost::{Message, Oneof};

use crate::model::{AppKey, Field, Labels, WatcherInfo};

#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(fixed64, tag = "1")]
    pub from: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "3")]
    pub others: Vec<Sighting>,
    #[prost(oneof = "Letter", tags = "4, 5, 6, 7")]
    pub letter: Option<Letter>,
    #[prost(string, tag = "8")]
    pub version: String,
    #[prost(uint64, tag = "9")]
    pub streams: u64,
    #[prost(message, repeated, tag = "10")]
    pub arrivals: Vec<Arrival>,
    /// Beside a goodbye: how long the replica's watchers may take to reach another.
    #[prost(uint64, tag = "11")]
    pub linger_millis: u64,
}

/// A watcher has confirmed the lists of a new stream, so its earlier streams no longer count.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Arrival {
    #[prost(fixed64, tag = "1")]
    pub watcher: u64,
    #[prost(uint64, tag = "2")]
    pub stream: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sighting {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, tag = "3")]
    pub millis_ago: u64,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Letter {
    /// The replica is stopping, and has ended its streams.
    #[prost(message, tag = "4")]
    Goodbye(()),
    #[prost(message, tag = "5")]
    Wait(WaitQuestion),
    #[prost(message, tag = "6")]
    Watchers(WatchersQuestion),
    #[prost(message, tag = "7")]
    Reply(Reply),
}

/// Asks every replica to reply once its watchers are done with an address.
#[derive(Clone, PartialEq, Message)]
pub struct WaitQuestion {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub instance: String,
    /// After this long, they reply with who is not.
    #[prost(uint64, tag = "3")]
    pub millis: u64,
    /// The removal has been waited for already, and only initial states and holds count.
    #[prost(bool, tag = "4")]
    pub newcomers_only: bool,
    /// The replicas that have replied to this question before.
    #[prost(fixed64, repeated, tag = "5")]
    pub answered: Vec<u64>,
    /// In place of `instance`: every address on this host.
    #[prost(string, tag = "6")]
    pub host: String,
}

/// Asks one replica for a page of its watchers.
#[derive(Clone, PartialEq, Message)]
pub struct WatchersQuestion {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(fixed64, tag = "2")]
    pub replica: u64,
    #[prost(string, tag = "3")]
    pub group: String,
    #[prost(string, tag = "4")]
    pub appname: String,
    #[prost(uint64, tag = "5")]
    pub start: u64,
    #[prost(bool, tag = "6")]
    pub only_lagging: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    /// The question's.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(message, repeated, tag = "2")]
    pub watchers: Vec<WatcherValue>,
    #[prost(bool, tag = "3")]
    pub waited: bool,
    #[prost(uint64, tag = "4")]
    pub behind: u64,
    #[prost(uint64, optional, tag = "5")]
    pub next: Option<u64>,
    #[prost(uint64, tag = "6")]
    pub confirmed: u64,
    #[prost(uint64, tag = "7")]
    pub assumed: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatcherValue {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    origin: String,
    #[prost(string, tag = "3")]
    group: String,
    #[prost(string, tag = "4")]
    appname: String,
    #[prost(bool, tag = "5")]
    narrowed: bool,
    #[prost(btree_map = "string, string", tag = "6")]
    selector: BTreeMap<String, String>,
    #[prost(bool, tag = "7")]
    confirms: bool,
    #[prost(bool, tag = "8")]
    disconnected: bool,
    #[prost(uint64, tag = "9")]
    behind: u64,
    #[prost(uint64, tag = "10")]
    behind_millis: u64,
    #[prost(uint64, tag = "11")]
    holding: u64,
    #[prost(string, tag = "12")]
    replica: String,
    #[prost(bool, tag = "13")]
    silent: bool,
    #[prost(bool, tag = "14")]
    held_back: bool,
}

impl From<WatcherInfo> for WatcherValue {
    fn from(info: WatcherInfo) -> Self {
        Self {
            name: info.name,
            origin: info.origin.map(|ip| ip.to_string()).unwrap_or_default(),
            group: info.group,
            appname: info.app.as_ref().map_or("", AppKey::appname).into(),
            narrowed: info.narrowed,
            selector: info.selector.to_map(),
            confirms: info.confirms,
            disconnected: info.disconnected,
            silent: info.silent,
            held_back: info.held_back,
            behind: info.behind as u64,
            behind_millis: info.behind_for.as_millis() as u64,
            holding: info.holding as u64,
            replica: info.replica,
        }
    }
}

impl From<WatcherValue> for WatcherInfo {
    fn from(value: WatcherValue) -> Self {
        Self {
            name: value.name,
            origin: value.origin.parse().ok(),
            app: AppKey::new(&value.group, &value.appname).ok(),
            group: value.group,
            narrowed: value.narrowed,
            selector: Labels::new(Field::Selector, &value.selector).unwrap_or_default(),
            confirms: value.confirms,
            disconnected: value.disconnected,
            silent: value.silent,
            held_back: value.held_back,
            behind: value.behind as usize,
            behind_for: Duration::from_millis(value.behind_millis),
            holding: value.holding as usize,
            replica: value.replica,
        }
    }
}
