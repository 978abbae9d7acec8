//! The messages of `messages.proto`, and watchers and ejections as they carry those.

use std::time::Duration;

pub use self::presence::PeerMessage;
use crate::{
    model::{AppKey, Field, InstanceKey, Labels, WatcherInfo},
    registry::ejections::Ejected,
};

tonic::include_proto!("livelist.peers");

impl From<WatcherInfo> for WatcherValue {
    fn from(info: WatcherInfo) -> Self {
        Self {
            name: info.name,
            origin: info.origin.map(|ip| ip.to_string()).unwrap_or_default(),
            group: info.group,
            appname: info.app.as_ref().map_or("", AppKey::appname).into(),
            narrowed: info.narrowed,
            selector: info.selector.to_map(),
            prefer: info.prefer.to_map(),
            problem: info.problem,
            confirms: info.confirms,
            disconnected: info.disconnected,
            silent: info.silent,
            held_back: info.held_back,
            behind: info.behind as u64,
            behind_millis: info.behind_for.as_millis() as u64,
            holding: info.holding as u64,
            replica: info.server,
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
            prefer: Labels::new(Field::Prefer, &value.prefer).unwrap_or_default(),
            problem: value.problem,
            confirms: value.confirms,
            disconnected: value.disconnected,
            silent: value.silent,
            held_back: value.held_back,
            behind: value.behind as usize,
            behind_for: Duration::from_millis(value.behind_millis),
            holding: value.holding as usize,
            server: value.replica,
        }
    }
}

impl From<(InstanceKey, Ejected)> for Ejection {
    fn from((key, Ejected { by, of }): (InstanceKey, Ejected)) -> Self {
        Self { instance: key.as_str().into(), by, of }
    }
}

impl Ejection {
    pub fn decode(&self) -> Option<(InstanceKey, Ejected)> {
        let key = InstanceKey::parse(&self.instance).ok()?;
        Some((key, Ejected { by: self.by, of: self.of }))
    }
}
