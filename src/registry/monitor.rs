//! The task that lets time pass: it fires the timers, sweeps, and samples the instance count.

use std::{sync::Arc, time::Duration};

use tokio::{
    task::yield_now,
    time::{Instant, sleep_until},
};

use super::{
    State,
    clock::{TICK, Time},
};

/// Timers handled in one hold of the roster's lock, so that a mass expiry lets heartbeats through.
const CHUNK: usize = 512;
/// Timers this close together are handled in one go.
const MIN_SLEEP: Duration = Duration::from_millis(10);
const SAVE_EVENTS_EVERY: Duration = Duration::from_secs(1);
const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// An hour's worth.
const SAMPLES: usize = 360;

/// Moves `next` on by `period` if it has come.
fn every(next: &mut Time, period: Duration, now: Time) -> bool {
    let due = *next <= now;
    if due {
        *next = now + period;
    }
    due
}

pub async fn run(state: Arc<State>) {
    let (mut next_sweep, mut next_save, mut next_sample) = Default::default();
    loop {
        let (now, next_timer) = state.with(|roster, now| {
            state.metrics.monitor_lag(roster.next_timer().until(now.time));
            roster.fire_timers(CHUNK, now);
            if every(&mut next_save, SAVE_EVENTS_EVERY, now.time) {
                roster.save_events();
            }
            if every(&mut next_sample, SAMPLE_EVERY, now.time) {
                let mut history = state.history.lock();
                if history.len() == SAMPLES {
                    history.pop_front();
                }
                history.push_back((now.wall, roster.instances.len()));
            }
            if !roster.dirty.is_empty() {
                state.chores.notify_one();
            }
            (now.time, roster.next_timer())
        });
        if next_timer <= now {
            yield_now().await;
            continue;
        }
        let wake_at = Instant::now() + now.until(next_timer).clamp(MIN_SLEEP, TICK);
        if every(&mut next_sweep, state.settings.monitor_interval, now) {
            sweep(&state).await;
        }
        sleep_until(wake_at).await;
    }
}

pub async fn sweep(state: &State) {
    while state.with(|roster, now| roster.sweep(CHUNK, now)) {
        yield_now().await;
    }
}
