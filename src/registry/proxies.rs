//! The streams that have come through each proxy, which show whether that proxy works.
//!
//! A proxy that goes down closes all its streams, just as their executors would by dying. One that
//! keeps another stream open has not gone down, so a close that it passes on is a crash.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use super::clock::Time;

#[derive(Default)]
pub struct Proxies {
    /// For each proxy, how many of its open streams were opened at each time.
    open: HashMap<IpAddr, BTreeMap<Time, usize>>,
}

impl Proxies {
    pub fn opened(&mut self, proxy: IpAddr, at: Time) {
        *self.open.entry(proxy).or_default().entry(at).or_default() += 1;
    }

    pub fn closed(&mut self, proxy: IpAddr, opened_at: Time) {
        let Some(streams) = self.open.get_mut(&proxy) else { return };
        let others = streams.remove(&opened_at).unwrap_or_default().saturating_sub(1);
        if others > 0 {
            streams.insert(opened_at, others);
        }
        if streams.is_empty() {
            self.open.remove(&proxy);
        }
    }

    /// Whether a proxy has kept some stream open ever `since`.
    pub fn has_worked(&self, proxy: IpAddr, since: Time) -> bool {
        let oldest = self.open.get(&proxy).and_then(|streams| streams.keys().next());
        oldest.is_some_and(|opened_at| *opened_at <= since)
    }
}
