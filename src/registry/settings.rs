//! What the operator chooses about the registry's rules.

use std::time::Duration;

use crate::model::SuspectAfter;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub dead_timeout: Duration,
    pub suspect_after: SuspectAfter,
    pub monitor_interval: Duration,
    /// How long after a message a watcher that does not confirm is taken to be done with it.
    pub settle: Duration,
    pub max_instances: usize,
}

impl Settings {
    /// The timeout of an instance that asked for `ttl_seconds`.
    pub fn timeout(&self, ttl_seconds: u32) -> Duration {
        if ttl_seconds == 0 { self.dead_timeout } else { Duration::from_secs(ttl_seconds.into()) }
    }
}
