//! The registry itself: a roster in memory, a store behind it, a monitor and the watchers.
//!
//! One lock guards the roster. It is never held across an await or a write to the store.

mod attach;
mod clock;
mod committer;
mod error;
mod inspect;
mod journal;
mod lists;
mod monitor;
mod plan;
mod roster;
mod table;
#[cfg(test)]
mod tests;
mod timers;
mod watchers;

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::Stream;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    attach::Attachment,
    error::Error,
    inspect::{AppSummary, Details},
    lists::{List, Page},
    plan::Command,
    watchers::{Delta, Update},
};
use self::{
    clock::{Clock, Now},
    committer::{Committer, Job},
    roster::Roster,
};
use crate::{
    metrics::Metrics,
    model::{AppKey, Entry, Registration, Scope, WallTime, limits},
    store::{Mirror, Store},
};

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub dead_timeout: Duration,
    pub monitor_interval: Duration,
    pub max_instances: usize,
    /// Other replicas write to the store too. Then every heartbeat and expiry is a commit, and
    /// the store feeds the roster. Otherwise the committer applies what it has committed.
    pub shared: bool,
}

impl Settings {
    pub fn timeout(&self, ttl_seconds: u32) -> Duration {
        if ttl_seconds == 0 { self.dead_timeout } else { Duration::from_secs(ttl_seconds.into()) }
    }
}

/// The roster with its clock. It exists before the store opens, as that store's [`Mirror`].
pub struct State {
    roster: Mutex<(Roster, Clock)>,
    settings: Settings,
    metrics: Arc<Metrics>,
    /// Tells the committer of dirty entries.
    chores: Notify,
    stale: watch::Sender<bool>,
    history: Mutex<VecDeque<(WallTime, usize)>>,
}

impl State {
    pub fn new(settings: Settings, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            roster: Mutex::new((Roster::new(settings, metrics.clone()), Clock::new())),
            settings,
            metrics,
            chores: Notify::new(),
            stale: watch::Sender::new(false),
            history: Mutex::default(),
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Roster, Now) -> T) -> T {
        let (roster, clock) = &mut *self.roster.lock();
        work(roster, clock.read())
    }
}

impl Mirror for State {
    fn load(&self, epoch: &str, revision: u64, entries: &mut dyn Iterator<Item = (Entry, u64)>) {
        self.with(|roster, now| roster.load(epoch, revision, entries, now));
        self.stale.send_replace(false);
    }

    fn apply(&self, revision: u64, writes: Vec<crate::store::Write>) {
        self.with(|roster, now| roster.apply(Some(revision), writes, now));
    }

    fn cut_off(&self) {
        self.with(|roster, _| roster.set_stale(true));
        self.stale.send_replace(true);
    }

    fn skip(&self, key: &[u8], cause: &str) {
        self.metrics.undecodable_record();
        tracing::warn!(key = ?String::from_utf8_lossy(key), cause, "skipped a stored record that does not decode");
    }
}

/// A page of lists, all exact as of `revision`.
pub struct Listed {
    pub page: Page,
    pub revision: u64,
    pub epoch: Arc<str>,
    pub stale: bool,
}

pub struct Registry {
    state: Arc<State>,
    store: Arc<dyn Store>,
    queue: mpsc::Sender<Job>,
    stop_monitor: CancellationToken,
    stop_committer: CancellationToken,
    tasks: TaskTracker,
}

impl Registry {
    /// Starts on a `state` that `store` has loaded.
    pub fn start(state: Arc<State>, store: Arc<dyn Store>) -> Self {
        state.roster.lock().1.resume();
        let (queue, jobs) = mpsc::channel(committer::QUEUE);
        let (tasks, stop_committer) = (TaskTracker::new(), CancellationToken::new());
        let stop_monitor = stop_committer.child_token();
        tasks.spawn(stop_monitor.clone().run_until_cancelled_owned(monitor::run(state.clone())));
        tasks.spawn(Committer::new(state.clone(), store.clone()).run(jobs, stop_committer.clone()));
        tasks.close();
        Self { state, store, queue, stop_monitor, stop_committer, tasks }
    }

    pub fn settings(&self) -> &Settings {
        &self.state.settings
    }

    pub fn stale(&self) -> watch::Receiver<bool> {
        self.state.stale.subscribe()
    }

    /// Commits a change. See [`Command`] for what the result means.
    pub async fn change(&self, command: Command) -> Result<bool, Error> {
        self.submit(command).await.await
    }

    /// Commits changes in their order, sharing commits.
    pub async fn change_all(&self, commands: Vec<Command>) -> Vec<Result<bool, Error>> {
        let mut replies = Vec::with_capacity(commands.len());
        for command in commands {
            replies.push(self.submit(command).await);
        }
        futures_util::future::join_all(replies).await
    }

    async fn submit(&self, command: Command) -> impl Future<Output = Result<bool, Error>> + use<> {
        let (reply, outcome) = oneshot::channel();
        // If the committer has gone, the job is dropped, and so is its reply.
        let _ = self.queue.send(Job { command, reply, attempts: 0 }).await;
        async { outcome.await.unwrap_or(Err(Error::ShuttingDown)) }
    }

    fn beat(roster: &mut Roster, beat: &Registration, now: Now) -> bool {
        let key = &beat.key;
        tracing::debug!(
            group = key.group(),
            app = key.appname(),
            address = key.address(),
            "heartbeat"
        );
        roster.beat(beat, now)
    }

    /// True when the instance is new.
    pub async fn register(&self, registration: Registration) -> Result<bool, Error> {
        if self.state.with(|roster, now| Self::beat(roster, &registration, now)) {
            return Ok(false);
        }
        self.change(Command::Register(registration, None)).await
    }

    pub async fn register_all(&self, registrations: Vec<Registration>) -> Vec<Result<bool, Error>> {
        let mut results = vec![Ok(false); registrations.len()];
        let (mut places, mut commands) = (Vec::new(), Vec::new());
        self.state.with(|roster, now| {
            // An entry must not overtake an earlier change to the same instance.
            let mut changing = std::collections::HashSet::new();
            for (place, registration) in registrations.into_iter().enumerate() {
                if !Self::beat(roster, &registration, now) || changing.contains(&registration.key) {
                    changing.insert(registration.key.clone());
                    places.push(place);
                    commands.push(Command::Register(registration, None));
                }
            }
        });
        for (place, result) in places.into_iter().zip(self.change_all(commands).await) {
            results[place] = result;
        }
        results
    }

    /// Registers an instance that needs no heartbeats while the attachment lives.
    pub async fn attach(&self, registration: Registration) -> Result<(bool, Attachment), Error> {
        self.state.with(|roster, now| roster.beat(&registration, now));
        let attachment = Attachment::new(self.state.clone(), registration.key.clone());
        let created =
            self.change(Command::Register(registration, Some(attachment.session))).await?;
        Ok((created, attachment))
    }

    pub async fn list(&self, scope: &Scope, after: Option<&AppKey>, max_apps: usize) -> Listed {
        let current = self.store.catch_up().await;
        self.state.with(|roster, _| Listed {
            page: roster.page(scope, after, max_apps, limits::MESSAGE_BYTES),
            revision: roster.revision,
            epoch: roster.epoch.clone(),
            stale: roster.stale || !current,
        })
    }

    pub async fn watch(&self, scope: Scope, deltas: bool) -> Watch {
        self.store.catch_up().await;
        let id = self.state.with(|roster, _| roster.watchers.add(scope, deltas));
        Watch { state: self.state.clone(), id }
    }

    /// From now on, neither time nor a closed stream removes an instance.
    pub fn begin_stop(&self) {
        self.stop_monitor.cancel();
        self.state.with(|roster, _| roster.stopping = true);
    }

    /// Sweeps once more, writes what is left and closes the store.
    pub async fn stop(&self) {
        self.begin_stop();
        monitor::sweep(&self.state).await;
        self.state.with(|roster, _| roster.save_events());
        self.stop_committer.cancel();
        self.tasks.wait().await;
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop_committer.cancel();
    }
}

/// A watcher's messages. An error is the last of them.
pub struct Watch {
    state: Arc<State>,
    id: usize,
}

impl Stream for Watch {
    type Item = Result<Update, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        self.state.roster.lock().0.poll_watcher(self.id, cx).map(Some)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.state.roster.lock().0.watchers.remove(self.id);
    }
}
