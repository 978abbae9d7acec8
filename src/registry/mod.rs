//! The registry itself: its state in memory, its rules, its reads and its waits.
//!
//! It commits through a [`Backend`], and knows nothing else of where its state is kept.

mod apply;
mod apps;
mod attachment;
pub mod backend;
pub mod batch;
pub mod catalog;
mod census;
pub mod clock;
pub mod command;
mod committer;
mod deaths;
pub mod ejections;
mod emptied;
mod error;
pub mod expiry;
mod inquest;
mod journal;
mod lineage;
mod local_watchers;
mod monitor;
mod origins;
mod pace;
pub mod plan;
mod proxies;
pub mod read;
mod roll_call;
mod roster;
mod servers;
pub mod sessions;
mod settings;
mod shared;
pub mod state;
pub mod suspects;
mod tasks;
pub mod waits;
mod watchers;
mod workers;

use std::{net::IpAddr, sync::Arc, time::Duration};

use futures_util::Stream;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use self::{
    apps::App,
    backend::Backend,
    batch::Job,
    plan::Answer,
    read::{Lists, unheard},
    tasks::Tasks,
    waits::WatcherSet,
};
pub use self::{
    attachment::{Attachment, Pulsed, ThroughProxy},
    command::{Command, Outcome},
    deaths::Death,
    error::Error,
    journal::Cursor,
    local_watchers::LocalWatchers,
    read::{
        AppSummary, Delta, Details, Ejector, EventFilter, EventPage, First, Inspector, List, Page,
        Period, Presence, Reporter, Update, Watch,
    },
    settings::Settings,
    shared::SharedState,
    tasks::Crashed,
    waits::{Unsure, Waited, Waits},
    watchers::{Form, Profile},
};
use crate::{
    model::{
        AppFilter, AppKey, Entry, InstanceId, InstanceKey, LastSeen, Life, Registration, Remark,
        Scope, Standing, Status, limits,
    },
    notices::Notices,
};

pub struct Registry {
    shared: Arc<SharedState>,
    backend: Arc<dyn Backend>,
    lists: Lists,
    inspector: Inspector,
    waits: Waits,
    queue: mpsc::Sender<Job>,
    tasks: Tasks,
    stop_monitor: CancellationToken,
    stop_committer: CancellationToken,
    /// Cancelled when the committer has ended, and has closed the backend.
    closed: CancellationToken,
}

impl Registry {
    /// Starts on a state that `backend` has loaded. Waits ask the `watchers`.
    pub fn start(
        shared: Arc<SharedState>,
        backend: Arc<dyn Backend>,
        watchers: Arc<dyn WatcherSet>,
    ) -> Self {
        shared.start_clock();
        let (queue, jobs) = mpsc::channel(committer::QUEUE);
        let (samples, history) = watch::channel(Default::default());
        let tasks = Tasks::default();
        let stop_committer = CancellationToken::new();
        let closed = CancellationToken::new();
        let stop_monitor = stop_committer.child_token();
        let monitor = monitor::run(shared.clone(), backend.clone(), samples);
        tasks.spawn("the monitor", stop_monitor.clone().run_until_cancelled_owned(monitor));
        let committer =
            committer::run(shared.clone(), backend.clone(), jobs, stop_committer.clone());
        let until_closed = closed.clone().drop_guard();
        tasks.spawn("the committer", async move {
            committer.await;
            drop(until_closed);
        });
        let inspector = Inspector::new(shared.clone(), backend.clone(), history);
        let lists = Lists::default();
        let waits = Waits::new(shared.clone(), watchers);
        Self {
            shared,
            backend,
            lists,
            inspector,
            waits,
            queue,
            tasks,
            stop_monitor,
            stop_committer,
            closed,
        }
    }

    /// Runs one of the backend's own tasks until the backend has been closed.
    pub fn spawn(&self, name: &'static str, work: impl Future + Send + 'static) {
        self.tasks.spawn(name, self.closed.clone().run_until_cancelled_owned(work));
    }

    /// Resolves if one of the registry's tasks panics. Its answers cannot be trusted after that.
    pub async fn crashed(&self) -> Crashed {
        self.tasks.crashed().await
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub fn notices(&self) -> &Arc<Notices> {
        &self.shared.notices
    }

    pub fn inspect(&self) -> &Inspector {
        &self.inspector
    }

    pub fn waits(&self) -> &Waits {
        &self.waits
    }

    pub fn revision(&self) -> u64 {
        self.shared.read(|state, _| state.as_of(None).revision)
    }

    pub fn epoch(&self) -> Arc<str> {
        self.shared.read(|state, _| state.as_of(None).epoch)
    }

    /// Tells whether reads are stale, whenever that changes.
    pub fn staleness(&self) -> watch::Receiver<bool> {
        self.shared.staleness.subscribe()
    }

    pub fn is_stale(&self) -> bool {
        *self.shared.staleness.borrow()
    }

    /// Unlike [`Self::is_stale`], this is false from the first moment of an interruption.
    pub fn is_current(&self) -> bool {
        self.shared.read(|state, _| state.is_current())
    }

    /// False while it is not current, and for a few seconds after that or after a freeze.
    pub fn is_calm(&self) -> bool {
        self.shared.read(|state, now| !state.explains_closes(now))
    }

    /// The deaths that this server sees from now on. Only the first caller gets any.
    pub fn deaths(&self) -> mpsc::Receiver<Death> {
        self.shared.deaths.subscribe()
    }

    pub fn tell_of(&self, death: Death) {
        self.shared.read(|state, now| self.shared.deaths.tell(death, state, now));
    }

    /// Whether a death is certain. Finding out takes 5 s or more, since the process may come back.
    pub async fn is_certain(&self, death: &Death) -> bool {
        inquest::is_certain(death, &self.shared, &*self.backend).await
    }

    pub async fn change(&self, command: Command) -> Answer {
        self.change_with(command, Remark::default()).await
    }

    pub async fn change_with(&self, command: Command, remark: Remark) -> Answer {
        self.change_all(vec![command], &remark).await.remove(0)
    }

    /// Every change that a caller asks for comes through here. The commands take effect in their
    /// order, and are queued together so that they share commits.
    pub async fn change_all(&self, commands: Vec<Command>, remark: &Remark) -> Vec<Answer> {
        commands.iter().for_each(log_heartbeat);
        let mut answers = self.backend.shortcut(&commands).await;
        let unanswered =
            commands.into_iter().zip(&mut answers).filter(|(_, answer)| answer.is_none());
        let mut jobs = Vec::new();
        let mut replies = Vec::new();
        for (command, answer) in unanswered {
            let (job, reply) = Job::new(command, remark.clone());
            jobs.push(job);
            replies.push((reply, answer));
        }
        let mut jobs = jobs.into_iter();
        while jobs.len() > 0
            && let Ok(places) = self.queue.reserve_many(jobs.len().min(limits::BATCH)).await
        {
            places.zip(&mut jobs).for_each(|(place, job)| place.send(job));
        }
        // If the committer has gone, this drops the jobs that are left, and so ends their replies.
        drop(jobs);
        for (reply, answer) in replies {
            *answer = reply.await.ok();
        }
        answers.into_iter().map(|answer| answer.unwrap_or(Err(Error::ShuttingDown))).collect()
    }

    pub async fn register(&self, call: Registration) -> Answer {
        self.change(Command::Register(call, None)).await
    }

    pub async fn register_all(&self, calls: Vec<Registration>) -> Vec<Answer> {
        let commands = calls.into_iter().map(|call| Command::Register(call, None));
        self.change_all(commands.collect(), &Remark::default()).await
    }

    /// Registers an instance, and holds it for as long as the attachment lives.
    pub async fn attach(
        &self,
        call: Registration,
        life: Life,
    ) -> Result<(Outcome, Attachment), Error> {
        let attachment =
            Attachment::open(self.shared.clone(), self.backend.clone(), &call.key, life);
        let outcome = self.change(Command::Register(call, Some(attachment.session()))).await?;
        Ok((outcome, attachment))
    }

    pub fn through_proxy(&self, proxy: IpAddr) -> ThroughProxy {
        ThroughProxy::new(self.shared.clone(), proxy)
    }

    /// The time between pulses that suits the number of streams.
    pub fn pace(&self) -> Duration {
        self.shared.untimed(|state| state.pace.period())
    }

    /// Whether a worker other than this one is serving at the address.
    pub fn is_served_by_others(&self, key: &InstanceKey, id: &Option<InstanceId>) -> bool {
        self.shared.untimed(|state| {
            let shared =
                state.catalog.record(key).filter(|record| !record.claims.workers().is_empty());
            let others =
                shared.map(|record| workers::others(state, key, record, id)).unwrap_or_default();
            id.is_some() && others.iter().any(|worker| worker.status == Status::Serving)
        })
    }

    pub fn standing(&self, key: &InstanceKey) -> Standing {
        self.shared.untimed(|state| state.catalog.standing(key))
    }

    /// The keys under which the endpoint of `key` is drained. If it is not drained, the key that its
    /// drain would take.
    pub async fn drain_keys(&self, key: &InstanceKey) -> Vec<InstanceKey> {
        self.spellings_with(key, App::has_own_drain).await
    }

    /// The keys under which the endpoint of `key` has overrides. If it has none, the key that they
    /// would take.
    pub async fn override_keys(&self, key: &InstanceKey) -> Vec<InstanceKey> {
        self.spellings_with(key, App::has_own_overrides).await
    }

    async fn spellings_with(
        &self,
        key: &InstanceKey,
        has: fn(&App, &InstanceKey) -> bool,
    ) -> Vec<InstanceKey> {
        self.backend.catch_up().await;
        let app = self.shared.read(|state, _| state.catalog.apps().get(key.app_str()).cloned());
        let app = app.unwrap_or_default();
        let (with, others): (Vec<_>, _) =
            app.spellings(key).into_iter().partition(|one| has(&app, one));
        let best = others.into_iter().min_by_key(|one| (!app.has_member(one), one != key));
        if with.is_empty() { vec![best.unwrap_or(key.clone())] } else { with }
    }

    pub async fn list(
        &self,
        scope: Scope,
        after: Option<AppKey>,
        max_apps: usize,
    ) -> Result<Page, Error> {
        let current = self.backend.catch_up().await;
        let shared = self.shared.clone();
        let snapshot = move || Ok(shared.read(|state, _| state.snapshot(None)));
        let limits = (max_apps, limits::MESSAGE_BYTES);
        let mut page = self.lists.page(snapshot, scope.into(), after, limits).await?;
        page.as_of.stale |= !current;
        Ok(page)
    }

    /// Compares the history that a client has `seen` with this store's. True if the store has just lost
    /// that history. It has then lost its watchers too, and waits must allow for them.
    pub async fn meet(&self, seen: &LastSeen) -> bool {
        let has_lost = || self.shared.read(|state, now| state.has_just_lost(seen, now.time));
        // The client may only have been at a server that is further ahead.
        if has_lost() && self.backend.catch_up().await && has_lost() {
            self.shared.write(|state, _| state.lineage.note_loss());
        }
        has_lost()
    }

    /// Whether a reader of `scope` that has `seen` this should keep its own lists for now.
    pub async fn holds_back(&self, seen: Option<&LastSeen>, scope: &Scope) -> bool {
        match seen {
            Some(seen) if self.meet(seen).await => unheard::may_be_wrong(&self.shared, scope).await,
            _ => false,
        }
    }

    pub async fn watch(&self, profile: Profile) -> Watch {
        // A first message that is not marked stale must have every change that was acknowledged.
        while !self.backend.catch_up().await && !self.is_stale() {
            tokio::time::sleep(clock::TICK).await;
        }
        let held_back = self.holds_back(profile.last_seen.as_ref(), &profile.scope).await;
        self.watch_as_is(profile, held_back)
    }

    /// Starts a watch on the state as it is now, which may be behind the store.
    pub(crate) fn watch_as_is(&self, profile: Profile, held_back: bool) -> Watch {
        Watch::new(
            self.shared.clone(),
            self.backend.clone(),
            self.lists.clone(),
            profile,
            held_back,
        )
    }

    /// See [`read::export`].
    pub async fn export(
        &self,
        filter: AppFilter,
    ) -> Result<impl Stream<Item = Vec<Entry>> + use<>, Error> {
        self.backend.catch_up().await;
        read::export(self.shared.clone(), filter)
    }

    /// From now on, neither time nor a closed stream removes an instance.
    pub fn begin_stop(&self) {
        self.stop_monitor.cancel();
        self.shared.write(|state, _| {
            let linger = state.watchers.accounted_for_within();
            state.stopping.get_or_insert(linger);
        });
    }

    /// Commits what is queued, and closes the backend.
    pub async fn stop(&self) {
        self.begin_stop();
        self.stop_committer.cancel();
        self.tasks.finished().await;
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop_committer.cancel();
    }
}

fn log_heartbeat(command: &Command) {
    if let Command::Register(Registration { key, .. }, None) = command {
        tracing::debug!(
            group = key.group(),
            app = key.appname(),
            address = key.address(),
            "heartbeat"
        );
    }
}
