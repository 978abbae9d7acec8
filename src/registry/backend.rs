//! What the registry needs from whatever orders its changes and makes them durable.

use std::collections::{HashSet, VecDeque};

use super::{
    batch::{Batch, Job},
    clock::Now,
    command::Command,
    error::Error,
    plan::Answer,
    state::State,
};
use crate::model::{InstanceKey, Key, Life, Verdict};

/// One way of committing. The methods that take the [`State`] are called under its lock.
#[async_trait::async_trait]
pub trait Backend: Send + Sync {
    /// Answers the commands that need no transaction, which is true of nearly every heartbeat.
    /// Those for which it gives None are planned and committed.
    async fn shortcut(&self, commands: &[Command]) -> Vec<Option<Answer>>;

    /// Plans the next commit from the commands in `backlog`, and adds the backend's own writes.
    fn next_batch(&self, state: &mut State, backlog: &mut VecDeque<Job>, now: Now) -> Batch;

    /// Makes a batch durable, applies it to the state, and gives each transaction's verdict. After
    /// an error, any of the transactions may have been stored. Calls never overlap.
    async fn commit(&self, batch: &mut Batch) -> Result<Vec<Verdict>, Error>;

    /// Carries out what is [due](super::expiry::due) for an entry, or sets its next timer.
    fn on_timer(&self, state: &mut State, key: Key, now: Now);

    /// An Attach stream has gone. `life` is set if the stream was holding its instance.
    fn on_close(&self, state: &mut State, key: &InstanceKey, _life: Option<Life>, now: Now) {
        self.on_timer(state, Key::Instance(key.clone()), now);
    }

    /// Waits until the state has every change that has been acknowledged. False if that is not sure.
    async fn catch_up(&self) -> bool {
        true
    }

    /// Writes what is left, and lets go of files and connections.
    async fn close(&self);
}

/// Tries a shortcut for each command. Once one has to be committed, so do the later ones about the
/// same instance, or they would overtake it.
pub fn in_order<T>(
    commands: &[Command],
    mut shortcut: impl FnMut(&Command) -> Option<T>,
) -> Vec<Option<T>> {
    let mut waiting = HashSet::new();
    let mut attempt = |command: &Command| {
        let is_next = waiting.is_empty() || !waiting.contains(&command.subject());
        let result = if is_next { shortcut(command) } else { None };
        waiting.extend(result.is_none().then(|| command.subject()));
        result
    };
    commands.iter().map(&mut attempt).collect()
}
