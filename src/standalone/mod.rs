//! One server on a store of its own. Memory is the authority, and the disk converges on it.
//!
//! A caller's change is committed first and applied afterwards. Heartbeats and expiries go the
//! other way: they change memory at once, so they cannot race each other or wait for the disk.

mod database;
pub mod disk;
#[cfg(test)]
mod tests;
mod thread;
pub mod write_behind;

use std::{collections::VecDeque, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;

use self::{
    disk::{Disk, SledDisk},
    write_behind::WriteBehind,
};
use crate::{
    model::{InstanceKey, Key, Life, Verdict},
    registry::{
        Command, Error, LocalWatchers, Registry, SharedState,
        backend::{Backend, in_order},
        batch::{Batch, Job},
        clock::Now,
        plan::Answer,
        state::State,
    },
};

const SAVE_EVENTS_EVERY: Duration = Duration::from_secs(1);
const SAVE_ALIVE_EVERY: Duration = Duration::from_secs(5);

struct Standalone {
    shared: Arc<SharedState>,
    disk: Arc<dyn Disk>,
    /// It is only ever locked inside the state's lock.
    behind: Mutex<WriteBehind>,
}

/// Opens or creates the store in `dir`, and starts a registry on it.
pub async fn open(dir: PathBuf, shared: Arc<SharedState>) -> anyhow::Result<Registry> {
    let disk = SledDisk::start(dir, shared.clone()).await?;
    Ok(start(shared, Arc::new(disk)))
}

/// Starts a registry on a state that has been loaded from `disk`.
pub fn start(shared: Arc<SharedState>, disk: Arc<dyn Disk>) -> Registry {
    let this = Arc::new(Standalone {
        shared: shared.clone(),
        disk: disk.clone(),
        behind: Mutex::default(),
    });
    let registry = Registry::start(shared.clone(), this.clone(), Arc::new(LocalWatchers(shared)));
    let saver = this.clone();
    let sweeper = this;
    registry.spawn("the task that saves events", async move {
        loop {
            sleep(SAVE_EVENTS_EVERY).await;
            saver.save_events();
        }
    });
    registry.spawn("the sweep", async move {
        loop {
            sleep(sweeper.shared.settings.monitor_interval).await;
            sweeper.sweep().await;
        }
    });
    registry.spawn("the task that saves the time", async move {
        loop {
            disk.save_alive().await;
            sleep(SAVE_ALIVE_EVERY).await;
        }
    });
    registry
}

impl Standalone {
    fn save_events(&self) {
        self.shared.write(|state, _| self.behind.lock().save_events(state));
    }

    async fn sweep(&self) {
        self.shared.in_steps(|state, now| self.behind.lock().mark_overdue(state, now.time)).await;
    }
}

#[async_trait::async_trait]
impl Backend for Standalone {
    async fn shortcut(&self, commands: &[Command]) -> Vec<Option<Answer>> {
        self.shared.write(|state, now| {
            let mut behind = self.behind.lock();
            in_order(commands, |command| behind.heartbeat(state, command, now))
        })
    }

    fn next_batch(&self, state: &mut State, backlog: &mut VecDeque<Job>, now: Now) -> Batch {
        self.behind.lock().next_batch(state, backlog, now)
    }

    async fn commit(&self, batch: &mut Batch) -> Result<Vec<Verdict>, Error> {
        // Callers' changes take the next revision once they are applied.
        let revision = self.shared.read(|state, _| state.catalog.current().revision);
        let result =
            self.disk.commit(batch.txns(), revision + u64::from(batch.has_callers())).await;
        let result = result.map_err(|error| Error::Store(error.0));
        self.shared.read(|_, now| self.behind.lock().after_commit(batch.txns(), &result, now.time));
        result?;
        let count = batch.txns().len();
        let mut txns = batch.take_requested().into_iter();
        self.shared
            .in_steps(|state, now| {
                state.publish_some() || self.behind.lock().apply_committed(state, &mut txns, now)
            })
            .await;
        Ok(vec![Verdict::Committed; count])
    }

    fn on_timer(&self, state: &mut State, key: Key, now: Now) {
        self.behind.lock().on_timer(state, key, now);
    }

    /// A stream that showed its executor's life did so until now.
    fn on_close(&self, state: &mut State, key: &InstanceKey, life: Option<Life>, now: Now) {
        if life == Some(Life::Stream) {
            self.behind.lock().renew(state, key, now);
        }
        self.on_timer(state, Key::Instance(key.clone()), now);
    }

    async fn close(&self) {
        self.sweep().await;
        self.save_events();
        loop {
            let mut batch =
                self.shared.write(|state, now| self.next_batch(state, &mut VecDeque::new(), now));
            if batch.txns().is_empty() || self.commit(&mut batch).await.is_err() {
                return self.disk.close().await;
            }
        }
    }
}
