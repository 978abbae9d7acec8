//! Tells when the lists of a store that has lost its history are fit for a reader that has its own.
//!
//! At first they lack the executors that have yet to call again. And an old copy of the store may have
//! any number of executors that stopped long ago, which such a reader must not be given back.

use std::{ops::Bound, time::Duration};

use tokio::{task::yield_now, time::sleep};

use crate::{
    model::{InstanceKey, Scope},
    registry::{
        apps::{Apps, in_scope},
        catalog::Heard,
        shared::SharedState,
        state::State,
    },
};

const ADDRESSES_PER_HOLD: usize = 512;
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// Whether any of these is listed, and has not been heard from since the load. After the time by which
/// all should have been heard from or have left, none counts.
fn has_unheard(shared: &SharedState, keys: &[&InstanceKey]) -> bool {
    let is_unheard = |state: &State, key: &InstanceKey| {
        let app = state.catalog.app_of(key).filter(|app| app.pin().is_none());
        state.catalog.instance(key).is_some_and(|slot| slot.value.heard != Heard::Lately)
            && app.is_some_and(|app| app.listing(key).is_some())
    };
    shared.read(|state, now| {
        now.time < state.lineage.loaded_are_settled_by(state.settings.dead_timeout)
            && keys.iter().any(|key| is_unheard(state, key))
    })
}

fn in_batches<'a>(apps: &'a Apps, scope: &'a Scope) -> impl Iterator<Item = Vec<&'a InstanceKey>> {
    let mut keys = in_scope(apps, scope, Bound::Unbounded).flat_map(|(_, app)| app.members());
    std::iter::from_fn(move || {
        let batch = Vec::from_iter(keys.by_ref().take(ADDRESSES_PER_HOLD));
        (!batch.is_empty()).then_some(batch)
    })
}

/// How long the living executors still have to come back.
pub fn time_left(shared: &SharedState) -> Duration {
    let timeout = shared.settings.dead_timeout;
    shared.read(|state, now| now.time.until(state.lineage.executors_are_back_by(timeout)))
}

pub async fn may_be_wrong(shared: &SharedState, scope: &Scope) -> bool {
    if !time_left(shared).is_zero() {
        return true;
    }
    let apps = shared.read(|state, _| state.catalog.apps().clone());
    for batch in in_batches(&apps, scope) {
        if has_unheard(shared, &batch) {
            return true;
        }
        yield_now().await;
    }
    false
}

pub async fn until_right(shared: &SharedState, scope: &Scope) {
    while !time_left(shared).is_zero() {
        sleep(time_left(shared)).await;
    }
    let apps = shared.read(|state, _| state.catalog.apps().clone());
    for batch in in_batches(&apps, scope) {
        while has_unheard(shared, &batch) {
            sleep(LOOK_AGAIN).await;
        }
        yield_now().await;
    }
}
