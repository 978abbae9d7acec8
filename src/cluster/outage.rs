//! A replica's time without its store, in which nothing expires here.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::registry::{Error, SharedState, clock::Time, sessions::Attached};

const CHECK_EVERY: Duration = Duration::from_millis(250);
const STREAMS_PER_HOLD: usize = 1024;
const DEADLINES_PER_HOLD: usize = 8192;

/// The replica cannot renew what its streams hold, while the others may go on expiring. So a stream
/// stays only until its instance has half a timeout left, which is time enough to move.
pub async fn end_unsafe_streams(shared: Arc<SharedState>) {
    loop {
        sleep(CHECK_EVERY).await;
        check_streams(&shared).await;
    }
}

/// It also calls off every grace, since no executor can attach again during an outage.
async fn check_streams(shared: &SharedState) {
    let mut numbers = (0..shared.read(|state, _| state.sessions.len())).rev();
    shared
        .in_steps(|state, now| {
            if state.is_current() {
                return false;
            }
            for number in numbers.by_ref().take(STREAMS_PER_HOLD) {
                if let Some(key) = state.sessions.call_off_grace(number)
                    && let Some(slot) = state.catalog.instance(&key)
                    && slot.deadline <= now.time + state.timeout(&slot.value.record) / 2
                {
                    state.sessions.end_streams(&key, &Error::Stale);
                }
            }
            numbers.len() > 0
        })
        .await;
}

/// Heartbeats may have failed `since` the outage began, so each instance gets that time back, and has at
/// least half a timeout left. No instance may come or go until this returns.
pub async fn repay(shared: &SharedState, since: Time, extra_time: Duration) {
    check_streams(shared).await;
    let mut start = 0;
    shared
        .in_steps(|state, now| {
            let numbers = start..start + DEADLINES_PER_HOLD;
            let now = now.time;
            start = numbers.end;
            state.catalog.extend_deadlines(numbers, |key, record, deadline| {
                let timeout = state.settings.timeout(record.ttl_seconds);
                match state.sessions.attached(key, record, deadline, &state.proxies) {
                    // Its deadline says when the other replicas need a renewal.
                    Some(Attached::Open) => deadline,
                    _ => {
                        (deadline + since.until(now)).clamp(now + timeout / 2, now + timeout)
                            + extra_time
                    }
                }
            });
            start < state.catalog.instance_count()
        })
        .await;
}
