//! Tells the store of many heartbeats in one write.
//!
//! Such a write changes no instance's key, so it cannot make a guarded delete fail. Two safeguards
//! take the place of that:
//!
//! 1. An instance is deleted only after a write has condemned it, and only by a replica
//!    that has seen the mark. That replica has also seen every heartbeat before the mark.
//! 2. A heartbeat counts only if its record is still the same when the write comes back. So one
//!    that comes after a mark is committed like any change, which makes the delete fail.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

use super::Store;
use crate::{
    metrics::Metrics,
    model::{InstanceKey, Mark},
    registry::{
        Command, Error, Outcome, SharedState, backend::in_order, plan::Answer, state::State,
    },
};

/// The time from one write to the next, unless enough heartbeats are waiting. Each write costs
/// every etcd member a sync, however few it holds.
const EVERY: Duration = Duration::from_millis(50);
const ENOUGH: usize = 200;
/// A write takes no further call past this many heartbeats, which are 256 KiB.
const FULL: usize = 32_768;
/// Past this many waiting calls, heartbeats go to the committer's queue.
const CALLS: usize = 1 << 17;

/// The numbers of some instances, and where to tell how their write came out.
type Call = (Vec<u64>, oneshot::Sender<Result<(), Error>>);

pub struct Heartbeats {
    queue: mpsc::Sender<Call>,
    /// The queue's receiver, until [`Self::run`] takes it.
    calls: Mutex<Option<mpsc::Receiver<Call>>>,
    /// A record up to this version may be from another epoch or format, whose servers did not keep the
    /// safeguards. Its next heartbeat therefore writes its key.
    bulk_after: AtomicU64,
}

impl Heartbeats {
    pub fn new() -> Self {
        let (queue, calls) = mpsc::channel(CALLS);
        Self { queue, calls: Mutex::new(Some(calls)), bulk_after: AtomicU64::new(0) }
    }

    pub fn set_bulk_after(&self, revision: u64) {
        self.bulk_after.store(revision, Relaxed);
    }

    /// The version of an instance's record, if its next heartbeat may go in bulk.
    fn version(&self, state: &State, key: &InstanceKey) -> Option<u64> {
        let slot = state.catalog.instance(key)?;
        let is_plain = slot.value.record.mark != Mark::Condemned && !slot.value.record.silent;
        (is_plain && slot.version > self.bulk_after.load(Relaxed)).then_some(slot.version)
    }

    fn enqueue(&self, numbers: Vec<u64>) -> Option<oneshot::Receiver<Result<(), Error>>> {
        let (reply, written) = oneshot::channel();
        (!numbers.is_empty() && self.queue.try_send((numbers, reply)).is_ok()).then_some(written)
    }

    /// Queues a heartbeat for which nobody waits. False if it cannot go in bulk.
    pub fn beat_for(&self, state: &State, key: &InstanceKey) -> bool {
        self.version(state, key)
            .and_then(|_| self.enqueue(vec![state.catalog.number(key)]))
            .is_some()
    }

    /// See [`Backend::shortcut`](crate::registry::backend::Backend::shortcut).
    pub async fn shortcut(
        &self,
        shared: &SharedState,
        commands: &[Command],
    ) -> Vec<Option<Answer>> {
        let mut numbers = Vec::new();
        let read = shared.read(|state, _| {
            in_order(commands, |command| {
                let key = changes_nothing(state, command).filter(|_| !state.is_stale())?;
                let version = self.version(state, key)?;
                numbers.push(state.catalog.number(key));
                Some((key.clone(), version))
            })
        });
        let Some(written) = self.enqueue(numbers) else { return vec![None; commands.len()] };
        let written = written.await.unwrap_or(Err(Error::ShuttingDown));
        shared.read(|state, _| {
            let answer = |(key, version)| match &written {
                Ok(()) => {
                    (self.version(state, &key) == Some(version)).then_some(Ok(Outcome::Renewed))
                }
                Err(error) => Some(Err(error.clone())),
            };
            read.into_iter().map(|read| read.and_then(answer)).collect()
        })
    }

    /// Writes what is queued. It runs beside the committer, so that the living never wait behind joins
    /// or a mass expiry.
    pub fn run(&self, store: Arc<dyn Store>, metrics: Arc<Metrics>) -> impl Future + use<> {
        let calls = self.calls.lock().take();
        let mut next_write = Instant::now();
        async move {
            let Some(mut calls) = calls else { return };
            while let Some((mut numbers, reply)) = calls.recv().await {
                let mut replies = vec![reply];
                while numbers.len() < FULL {
                    let next = match numbers.len() >= ENOUGH || next_write <= Instant::now() {
                        true => calls.try_recv().ok(),
                        false => timeout_at(next_write, calls.recv()).await.ok().flatten(),
                    };
                    let Some((more, reply)) = next else { break };
                    numbers.extend(more);
                    replies.push(reply);
                }
                let started = Instant::now();
                next_write = started + EVERY;
                let result = store.beat(&numbers).await;
                metrics.commit(started.elapsed(), result.is_ok());
                replies.into_iter().for_each(|reply| _ = reply.send(result.clone()));
            }
        }
    }
}

/// The instance of a command that is a heartbeat, and would leave its record as it is.
fn changes_nothing<'a>(state: &State, command: &'a Command) -> Option<&'a InstanceKey> {
    match command {
        Command::Renew(call) => call.repeats(state.catalog.record(&call.key)?).then_some(&call.key),
        Command::Register(call, None) => {
            let record = state.catalog.record(&call.key)?;
            let same_way = (call.via, call.peer) == (record.via, record.peer);
            // A Register calls off a stream's grace, so it must write a record that names a stream.
            (call.repeats(record) && same_way && record.claims.sessions().is_empty())
                .then_some(&call.key)
        }
        _ => None,
    }
}
