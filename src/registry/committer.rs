//! The one task that writes. It has the backend plan and commit a batch, and answers the callers.
//!
//! Callers only wait for their answer, so one that cancels cannot leave a change half made.

use std::{collections::VecDeque, sync::Arc};

use tokio::{sync::mpsc, task::yield_now, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{backend::Backend, batch::Job, shared::SharedState};

/// The channel holds this many jobs, and the backlog as many again. Further callers wait.
pub const QUEUE: usize = 2048;

/// Once `stop` is cancelled, it commits what is left and closes the backend.
pub async fn run(
    shared: Arc<SharedState>,
    backend: Arc<dyn Backend>,
    mut queue: mpsc::Receiver<Job>,
    stop: CancellationToken,
) {
    let mut backlog = VecDeque::new();
    let mut failing = false;
    loop {
        let room = QUEUE.saturating_sub(backlog.len());
        backlog.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
        let mut batch = shared.write(|state, now| backend.next_batch(state, &mut backlog, now));
        if !batch.txns().is_empty() {
            let started = Instant::now();
            let result = backend.commit(&mut batch).await;
            shared.metrics.commit(started.elapsed(), result.is_ok());
            match (std::mem::replace(&mut failing, result.is_err()), &result) {
                (true, Ok(_)) => tracing::info!("the store writes again"),
                (false, Err(error)) => {
                    tracing::error!(%error, "changes are refused until the store can write")
                }
                _ => {}
            }
            batch.answer(result, &mut backlog);
        } else if !backlog.is_empty() || !queue.is_empty() {
            yield_now().await;
        } else if stop.is_cancelled() {
            return backend.close().await;
        } else {
            tokio::select! {
                Some(job) = queue.recv() => backlog.push_back(job),
                () = shared.housekeeping.notified() => {}
                () = stop.cancelled() => {}
            }
        }
    }
}
