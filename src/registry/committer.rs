//! The one task that writes: it plans a batch, commits it, applies it and replies.
//!
//! Callers only wait for their reply, so one that cancels cannot leave a change half made.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    Error, State,
    clock::Now,
    plan::{Command, Growth, subject_of},
    roster::Roster,
};
use crate::{
    model::Key,
    store::{Store, Txn, Write},
};

/// Callers beyond this many wait to be queued.
pub const QUEUE: usize = 4096;
/// Commands in one batch. Larger batches make sled hoard memory.
const COMMANDS: usize = 256;
/// How often a command is planned again after losing a race with another replica.
const ATTEMPTS: u32 = 32;
/// After a failed commit, nothing is tried for this long.
const RETRY: Duration = Duration::from_secs(1);

pub struct Job {
    pub command: Command,
    pub reply: oneshot::Sender<Result<bool, Error>>,
    pub attempts: u32,
}

#[derive(Default)]
struct Batch {
    txns: Vec<Txn>,
    /// For each transaction, the job that waits for it and its outcome; none for a dirty entry.
    waiting: Vec<Option<(Job, Result<bool, Error>)>>,
}

impl Batch {
    fn add_chore(&mut self, txn: Txn) {
        if !txn.writes.is_empty() {
            self.txns.push(txn);
            self.waiting.push(None);
        }
    }
}

pub struct Committer {
    state: Arc<State>,
    store: Arc<dyn Store>,
    backlog: VecDeque<Job>,
    /// Set while commits fail: why, and when to try again.
    failure: Option<(Error, Instant)>,
}

impl Committer {
    pub fn new(state: Arc<State>, store: Arc<dyn Store>) -> Self {
        Self { state, store, backlog: VecDeque::new(), failure: None }
    }

    /// Once `stop` is cancelled, writes what is left and closes the store.
    pub async fn run(mut self, mut queue: mpsc::Receiver<Job>, stop: CancellationToken) {
        loop {
            let room = COMMANDS.saturating_sub(self.backlog.len());
            self.backlog.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
            let state = self.state.clone();
            let batch = state.with(|roster, now| self.plan(roster, now));
            if !batch.txns.is_empty() {
                self.commit(batch).await;
            } else if stop.is_cancelled() {
                break;
            } else if queue.is_empty() {
                tokio::select! {
                    Some(job) = queue.recv() => self.backlog.push_back(job),
                    () = state.chores.notified() => {}
                    () = stop.cancelled() => {}
                }
            } else {
                tokio::task::yield_now().await;
            }
        }
        self.store.close().await;
    }

    fn plan(&mut self, roster: &mut Roster, now: Now) -> Batch {
        let (mut batch, mut growth, mut subjects) =
            (Batch::default(), Growth::default(), HashSet::new());
        let shared = roster.settings.shared;
        // Only the repair of the failed batch probes a local store. If new commands did, each
        // would leave one more uncertain entry, without bound.
        let failure = self.failure.clone().filter(|_| !shared);
        for job in std::mem::take(&mut self.backlog) {
            if roster.stale {
                let _ = job.reply.send(Err(Error::CutOff));
                continue;
            }
            let subject = job.command.subject();
            if subjects.contains(&subject) {
                self.backlog.push_back(job);
                continue;
            }
            let (txn, outcome) = roster.plan(&job.command, &mut growth, now);
            if let Some((error, _)) = &failure {
                let _ = job.reply.send(outcome.and(Err(error.clone())));
                continue;
            }
            // An answer may not rest on what only memory knows: "it is gone already" must
            // still be true after a crash.
            let chores = batch.txns.len();
            for (key, _) in txn.guards.iter().filter(|_| !shared && outcome.is_ok()) {
                if roster.dirty.swap_remove(key) {
                    batch.add_chore(roster.settle(key.clone(), now));
                }
            }
            // On a shared store even a refusal has to be checked, since the roster may lag.
            if shared || !txn.writes.is_empty() || batch.txns.len() > chores {
                subjects.insert(subject);
                batch.txns.push(txn);
                batch.waiting.push(Some((job, outcome)));
            } else {
                let _ = job.reply.send(outcome);
            }
        }
        if roster.stale || self.failure.as_ref().is_some_and(|(_, at)| Instant::now() < *at) {
            return batch;
        }
        let mut later = Vec::new();
        // Dirty entries get at least as many places as commands, or they could pile up.
        let full = COMMANDS.max(2 * batch.txns.len());
        while batch.txns.len() < full
            && let Some(key) = roster.dirty.pop()
        {
            if subjects.insert(subject_of(&key)) {
                batch.add_chore(roster.settle(key, now));
            } else {
                later.push(key);
            }
        }
        roster.dirty.extend(later);
        batch
    }

    async fn commit(&mut self, batch: Batch) {
        let started = Instant::now();
        let result = self.store.commit(&batch.txns).await;
        self.state.metrics.commit(started.elapsed(), result.is_ok());
        let held = match result {
            Ok(held) => held,
            Err(error) => return self.fail(batch, error.into()),
        };
        if self.failure.take().is_some() {
            tracing::info!("the store writes again");
        }
        if !self.state.settings.shared {
            // Memory already holds what the dirty entries wrote, and may have moved on since.
            let commands =
                batch.txns.into_iter().zip(&batch.waiting).filter(|(_, job)| job.is_some());
            self.state.with(|roster, now| {
                roster.apply(None, commands.flat_map(|(txn, _)| txn.writes), now)
            });
        }
        for (waiting, held) in batch.waiting.into_iter().zip(held).rev() {
            let Some((mut job, outcome)) = waiting else { continue };
            job.attempts += 1;
            if held || job.attempts == ATTEMPTS {
                let _ = job.reply.send(if held { outcome } else { Err(Error::Contended) });
            } else {
                self.backlog.push_front(job);
            }
        }
    }

    fn fail(&mut self, batch: Batch, error: Error) {
        if self.failure.replace((error.clone(), Instant::now() + RETRY)).is_none() {
            tracing::error!(%error, "changes are refused until the store can write");
        }
        // Any of the batch may have been stored, so all of it is to be set right from memory.
        let keys =
            batch.txns.into_iter().flat_map(|txn| txn.writes).filter_map(|write| match write {
                Write::Put(entry) => Some(entry.key()),
                Write::Delete(key) => Some(key),
                Write::Note(_) => None,
            });
        // A shared store's mirror learns the truth by itself, and timers repeat their chores.
        let shared = self.state.settings.shared;
        let uncertain = keys.filter(|key| !shared || matches!(key, Key::Events(_)));
        self.state.with(|roster, _| roster.dirty.extend(uncertain));
        for (job, _) in batch.waiting.into_iter().flatten() {
            let _ = job.reply.send(Err(error.clone()));
        }
    }
}
