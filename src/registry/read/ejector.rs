//! Takes one scheduler's word on the addresses that it has ejected, for as long as its stream lasts.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    model::{InstanceKey, Scope},
    registry::{shared::SharedState, state::State},
};

/// A report that comes sooner is passed over. A scheduler repeats its ejections with every pulse.
const TAKE_EVERY: Duration = Duration::from_secs(1);

pub struct Ejector {
    shared: Arc<SharedState>,
    scope: Arc<Scope>,
    counted: Vec<InstanceKey>,
    next_at: Instant,
}

impl Ejector {
    pub(super) fn new(shared: Arc<SharedState>, scope: Arc<Scope>) -> Self {
        shared.write(|state, _| state.ejections.add_scheduler(&scope));
        Self { shared, scope, counted: Vec::new(), next_at: Instant::now() }
    }

    /// It replaces the last report. Only the addresses that the scheduler could have picked count.
    pub fn report(&mut self, mut ejected: BTreeSet<InstanceKey>) {
        if ejected.is_empty() && self.counted.is_empty() || Instant::now() < self.next_at {
            return;
        }
        self.next_at = Instant::now() + TAKE_EVERY;
        ejected.retain(|key| self.scope.covers(&key.app()));
        self.shared.write(|state, _| {
            self.counted.drain(..).for_each(|key| state.ejections.remove(&key));
            for key in ejected {
                if is_listed(state, &key) && state.ejections.add(&key) {
                    self.counted.push(key);
                }
            }
        });
    }
}

fn is_listed(state: &State, key: &InstanceKey) -> bool {
    state.catalog.app_of(key).is_some_and(|app| app.listing(key).is_some())
}

impl Drop for Ejector {
    fn drop(&mut self) {
        self.shared.write(|state, _| {
            self.counted.iter().for_each(|key| state.ejections.remove(key));
            state.ejections.remove_scheduler(&self.scope);
        });
    }
}
