//! The task that writes a replica's gathered heartbeats. It runs beside the committer, so that the
//! living never wait behind joins or a mass expiry.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{mode::ENOUGH, roster::Roster};
use crate::store::Store;

/// The time from one write to the next, unless enough heartbeats are waiting. Each write costs
/// every etcd member a sync, however few it holds.
const EVERY: Duration = Duration::from_millis(50);

/// Once `stop` is cancelled, it ends when nothing is waiting.
pub async fn run(roster: Arc<Roster>, store: Arc<dyn Store>, stop: CancellationToken) {
    let mut next_write = Instant::now();
    loop {
        let due = next_write <= Instant::now() || stop.is_cancelled();
        if let Some(gathering) = roster.take_heartbeats(if due { 1 } else { ENOUGH }) {
            let started = Instant::now();
            next_write = started + EVERY;
            let result = store.beat(gathering.numbers()).await;
            roster.metrics().commit(started.elapsed(), result.is_ok());
            gathering.finish(result.map_err(Into::into));
        } else if stop.is_cancelled() {
            return;
        } else {
            tokio::select! {
                () = roster.heartbeats_are_waiting() => {}
                () = sleep_until(next_write), if !due => {}
                () = stop.cancelled() => {}
            }
        }
    }
}
