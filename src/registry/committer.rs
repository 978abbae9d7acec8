//! The one task that writes: it has a batch planned, commits it, has it applied, and replies.
//!
//! Callers only wait for their reply, so one that cancels cannot leave a change half made.

use std::{collections::VecDeque, sync::Arc};

use tokio::{sync::mpsc, task::yield_now, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    batch::{Batch, Job},
    error::Error,
    roster::Roster,
};
use crate::store::Store;

/// The channel holds this many jobs, and the backlog as many again. Further callers wait.
pub const QUEUE: usize = 2048;

pub struct Committer {
    roster: Arc<Roster>,
    store: Arc<dyn Store>,
    backlog: VecDeque<Job>,
    /// The last commit failed.
    failing: bool,
}

impl Committer {
    pub fn new(roster: Arc<Roster>, store: Arc<dyn Store>) -> Self {
        Self { roster, store, backlog: VecDeque::new(), failing: false }
    }

    /// Once `stop` is cancelled, writes what is left and closes the store.
    pub async fn run(mut self, mut queue: mpsc::Receiver<Job>, stop: CancellationToken) {
        loop {
            let room = QUEUE.saturating_sub(self.backlog.len());
            self.backlog.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
            let batch = self.roster.next_batch(&mut self.backlog);
            if !batch.txns().is_empty() {
                self.commit(batch).await;
            } else if !self.backlog.is_empty() || !queue.is_empty() {
                yield_now().await;
            } else if stop.is_cancelled() {
                break;
            } else {
                tokio::select! {
                    Some(job) = queue.recv() => self.backlog.push_back(job),
                    () = self.roster.housekeeping_is_due() => {}
                    () = stop.cancelled() => {}
                }
            }
        }
        self.store.close().await;
    }

    async fn commit(&mut self, mut batch: Batch) {
        let started = Instant::now();
        // Callers' changes take the next revision once they are applied.
        let revision = self.roster.read(|fleet, _| fleet.directory().current().revision);
        let result =
            self.store.commit(batch.txns(), revision + u64::from(batch.has_callers())).await;
        self.roster.metrics().commit(started.elapsed(), result.is_ok());
        let was_failing = std::mem::replace(&mut self.failing, result.is_err());
        match result.map_err(Error::from) {
            Ok(verdicts) => {
                if was_failing {
                    tracing::info!("the store writes again");
                }
                let mut txns = batch.take_requested().into_iter();
                while self.roster.committed(&mut txns) {
                    yield_now().await;
                }
                batch.settle(verdicts, &mut self.backlog);
            }
            Err(error) => {
                if !was_failing {
                    tracing::error!(%error, "changes are refused until the store can write");
                }
                self.roster.commit_failed(batch.txns(), &error);
                batch.fail(&error);
            }
        }
    }
}
