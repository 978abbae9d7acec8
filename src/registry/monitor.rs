//! The task that lets time pass: it fires the timers, and samples the number of instances.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{sync::watch, task::yield_now, time::sleep};

use super::{
    backend::Backend,
    clock::{Now, TICK, Time},
    shared::SharedState,
    state::State,
};
use crate::{metrics::Metrics, model::WallTime};

/// The lock is released after this many timers, so that a mass expiry lets heartbeats through.
const TIMERS_PER_HOLD: usize = 512;
/// Timers this close together are handled in one go.
const MIN_SLEEP: Duration = Duration::from_millis(10);
const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// The samples that cover one hour.
const SAMPLES: usize = 360;

/// The number of instances over the last hour, oldest first.
pub type History = VecDeque<(WallTime, usize)>;

/// Handles some of the timers that are due, and returns when to call again.
fn fire_timers(state: &mut State, backend: &dyn Backend, metrics: &Metrics, now: Now) -> Time {
    state.pace.follow(state.sessions.len() + state.watchers.len(), now.time);
    if state.publish_some() || state.catalog.wake_some_for_judging(TIMERS_PER_HOLD, now.time) {
        return now.time;
    }
    if !state.is_current() {
        return Time::NEVER;
    }
    metrics.monitor_lag(state.next_timer().until(now.time));
    state.catalog.expire_surplus_tombstones(TIMERS_PER_HOLD, now.time);
    let mut budget = 0..TIMERS_PER_HOLD;
    state.for_one_hold(|state| {
        let key = budget.next().and_then(|_| state.pop_due(now.time));
        key.map(|key| backend.on_timer(state, key, now)).is_some()
    });
    if state.watchers.is_staging() { now.time } else { state.next_timer() }
}

pub async fn run(
    shared: Arc<SharedState>,
    backend: Arc<dyn Backend>,
    history: watch::Sender<History>,
) {
    let mut next_sample = Time::default();
    loop {
        let (now, next_timer, instances) = shared.write(|state, now| {
            (
                now,
                fire_timers(state, &*backend, &shared.metrics, now),
                state.catalog.instance_count(),
            )
        });
        shared.housekeeping.notify_one();
        if next_sample <= now.time {
            next_sample = now.time + SAMPLE_EVERY;
            history.send_modify(|history| {
                history.push_back((now.wall, instances));
                history.drain(..history.len().saturating_sub(SAMPLES));
            });
        }
        if next_timer <= now.time {
            yield_now().await;
        } else {
            sleep(now.time.until(next_timer).clamp(MIN_SLEEP, TICK)).await;
        }
    }
}
