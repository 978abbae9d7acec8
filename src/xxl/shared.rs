//! What the tasks that keep the admin in step have in common.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use super::ledger::Ledger;
use crate::{
    metrics::Metrics,
    model::{AdminView, InstanceKey},
    registry::Registry,
};

pub struct Shared {
    pub registry: Arc<Registry>,
    pub metrics: Arc<Metrics>,
    /// The registry's lock may be taken while this one is held, and never the other way round.
    pub ledger: Mutex<Ledger>,
    /// Wakes the task that reads the groups.
    pub read_groups: Notify,
    /// Wakes the task that reads the log.
    pub read_log: Notify,
}

impl Shared {
    pub fn new(registry: Arc<Registry>, metrics: Arc<Metrics>) -> Self {
        Self {
            registry,
            metrics,
            ledger: Mutex::default(),
            read_groups: Notify::new(),
            read_log: Notify::new(),
        }
    }

    /// None while the admin may know better than the ledger. Executors turn to the admin while livelist
    /// is frozen or cut off, and need a few seconds to come back.
    pub fn trusted_ledger(&self) -> Option<MutexGuard<'_, Ledger>> {
        let mut ledger = self.ledger.lock();
        if !self.registry.is_calm() {
            ledger.troubled_at = Some(Instant::now());
            return None;
        }
        ledger.has_lists.then_some(ledger)
    }
}

impl AdminView for Shared {
    fn running_on(&self, key: &InstanceKey) -> Option<usize> {
        self.ledger.lock().running_on(key)
    }

    fn has_no_group_for(&self, key: &InstanceKey) -> bool {
        self.ledger.lock().has_no_group_for(key)
    }
}
