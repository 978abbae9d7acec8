//! The task that lets time pass: it fires the timers, sweeps, and samples the instance count.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    task::yield_now,
    time::{Instant, sleep_until},
};

use super::{
    clock::{TICK, Time},
    roster::Roster,
};
use crate::model::WallTime;

/// Timers this close together are handled in one go.
const MIN_SLEEP: Duration = Duration::from_millis(10);
const SAVE_EVENTS_EVERY: Duration = Duration::from_secs(1);
const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// An hour's worth.
const SAMPLES: usize = 360;

/// The number of instances over the last hour, oldest first.
pub type History = VecDeque<(WallTime, usize)>;

/// Moves `next` on by `period` if it has come.
fn every(next: &mut Time, period: Duration, now: Time) -> bool {
    let due = *next <= now;
    if due {
        *next = now + period;
    }
    due
}

pub async fn run(roster: Arc<Roster>, history: watch::Sender<History>) {
    let (mut next_sweep, mut next_save, mut next_sample) = Default::default();
    loop {
        let (now, next_timer) = roster.fire_timers();
        if every(&mut next_save, SAVE_EVENTS_EVERY, now.time) {
            roster.save_events();
        }
        if every(&mut next_sample, SAMPLE_EVERY, now.time) {
            let instances = roster.read(|fleet, _| fleet.directory().instance_count());
            history.send_modify(|history| {
                history.push_back((now.wall, instances));
                history.drain(..history.len().saturating_sub(SAMPLES));
            });
        }
        if next_timer <= now.time {
            yield_now().await;
            continue;
        }
        let wake_at = Instant::now() + now.time.until(next_timer).clamp(MIN_SLEEP, TICK);
        if every(&mut next_sweep, roster.settings().monitor_interval, now.time) {
            sweep(&roster).await;
        }
        sleep_until(wake_at).await;
    }
}

pub async fn sweep(roster: &Roster) {
    while roster.sweep() {
        yield_now().await;
    }
}
