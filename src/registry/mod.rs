//! The registry itself: a roster in memory, a store behind it, and the tasks that keep both going.
//!
//! docs/architecture.md says which part owns each piece of state.

mod apps;
mod attachment;
mod batch;
mod beater;
mod clock;
mod command;
mod committer;
mod directory;
mod emptied;
mod error;
mod expiry;
mod fleet;
mod holds;
mod journal;
mod lineage;
mod mode;
mod monitor;
mod origins;
mod plan;
mod read;
mod report;
mod roster;
mod settings;
mod tasks;
#[cfg(test)]
mod tests;
mod waits;
mod watchers;

use std::{collections::HashSet, sync::Arc};

use futures_util::Stream;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

pub use self::{
    attachment::Attachment,
    command::{Command, Outcome},
    error::Error,
    journal::Cursor,
    read::{
        AppSummary, Delta, Details, Encoder, EventFilter, EventPage, First, Inspector, List, Page,
        Reporter, Update, Watch,
    },
    roster::Roster,
    settings::Settings,
    tasks::Crashed,
    waits::{Waited, Waits},
    watchers::{Form, Profile},
};
use self::{
    batch::Job,
    committer::Committer,
    mode::{Shortcut, Ticket},
    plan::Answer,
    read::Pages,
    tasks::Tasks,
};
use crate::{
    model::{
        AppFilter, AppKey, Entry, InstanceId, InstanceKey, LastSeen, Life, Registration, Remark,
        Scope, Standing, limits,
    },
    notices::Notices,
    store::{Store, peers::Peer},
};

pub struct Registry {
    roster: Arc<Roster>,
    store: Arc<dyn Store>,
    pages: Pages,
    inspector: Inspector,
    waits: Waits,
    queue: mpsc::Sender<Job>,
    stop_monitor: CancellationToken,
    stop_committer: CancellationToken,
    tasks: Tasks,
}

impl Registry {
    /// Starts on a `roster` that `store` has loaded.
    pub fn start(roster: Arc<Roster>, store: Arc<dyn Store>) -> Self {
        roster.start(store.peers());
        let ((queue, jobs), (samples, history)) =
            (mpsc::channel(committer::QUEUE), watch::channel(Default::default()));
        let (tasks, stop_committer) = (Tasks::default(), CancellationToken::new());
        let stop_monitor = stop_committer.child_token();
        let monitor = monitor::run(roster.clone(), samples);
        tasks.spawn("the monitor", stop_monitor.clone().run_until_cancelled_owned(monitor));
        let committer = Committer::new(roster.clone(), store.clone());
        tasks.spawn("the committer", committer.run(jobs, stop_committer.clone()));
        tasks.spawn(
            "the beater",
            beater::run(roster.clone(), store.clone(), stop_committer.clone()),
        );
        let follower = store.clone();
        tasks.spawn("the store's own task", async move { follower.follow().await });
        let waits = Waits::new(roster.clone(), &store);
        if let Some(answering) = waits.answering() {
            tasks.spawn(
                "the task that answers other replicas",
                stop_committer.clone().run_until_cancelled_owned(answering),
            );
        }
        Self {
            waits,
            inspector: Inspector::new(roster.clone(), store.clone(), history),
            pages: Pages::default(),
            roster,
            store,
            queue,
            stop_monitor,
            stop_committer,
            tasks,
        }
    }

    pub fn settings(&self) -> &Settings {
        self.roster.settings()
    }

    /// Tells whether this replica is cut off, whenever that changes.
    pub fn staleness(&self) -> watch::Receiver<bool> {
        self.roster.staleness()
    }

    pub fn notices(&self) -> &Arc<Notices> {
        self.roster.notices()
    }

    pub fn epoch(&self) -> Arc<str> {
        self.roster.read(|fleet, _| fleet.shown(None).epoch.clone())
    }

    pub fn is_stale(&self) -> bool {
        *self.staleness().borrow()
    }

    /// Resolves if one of the registry's tasks panics. Its answers cannot be trusted after that.
    pub async fn crashed(&self) -> Crashed {
        self.tasks.crashed().await
    }

    pub fn inspect(&self) -> &Inspector {
        &self.inspector
    }

    /// This replica and the others, unless this server is no replica.
    pub fn replicas(&self) -> Option<(Peer, Vec<Peer>)> {
        self.store.peers().map(|peers| (peers.own(), peers.others()))
    }

    /// Whether this replica knows of another, to which its clients could move. One with its own name
    /// is an earlier run of itself.
    pub fn has_other_replica(&self) -> bool {
        self.replicas().is_some_and(|(own, others)| others.iter().any(|peer| peer.name != own.name))
    }

    /// Whether this is a replica whose store still has the first format.
    pub fn awaits_raise(&self) -> bool {
        self.roster.awaits_raise()
    }

    /// See [`Store::raise_format`].
    pub async fn raise_format(&self) -> Result<bool, Error> {
        Ok(self.store.raise_format().await?)
    }

    pub fn waits(&self) -> &Waits {
        &self.waits
    }

    pub async fn change(&self, command: Command) -> Answer {
        self.change_with(command, Remark::default()).await
    }

    pub async fn change_with(&self, command: Command, remark: Remark) -> Answer {
        let (job, answer) = Job::new(command, remark);
        // If the committer has gone, the job is dropped, and so is its reply.
        let _ = self.queue.send(job).await;
        answer.await.unwrap_or(Err(Error::ShuttingDown))
    }

    /// Commits changes in their order. They are queued together, so that they share commits.
    pub async fn change_all(&self, commands: Vec<Command>, remark: &Remark) -> Vec<Answer> {
        let (jobs, replies): (Vec<_>, Vec<_>) =
            commands.into_iter().map(|command| Job::new(command, remark.clone())).unzip();
        let mut jobs = jobs.into_iter();
        while jobs.len() > 0
            && let Ok(places) = self.queue.reserve_many(jobs.len().min(limits::BATCH)).await
        {
            places.zip(&mut jobs).for_each(|(place, job)| place.send(job));
        }
        drop(jobs);
        let mut answers = Vec::with_capacity(replies.len());
        for reply in replies {
            answers.push(reply.await.unwrap_or(Err(Error::ShuttingDown)));
        }
        answers
    }

    /// Waits for what has come of one heartbeat's shortcut. True when that was all that it needed.
    async fn took(
        &self,
        key: &InstanceKey,
        offered: (Shortcut, Option<Ticket>),
    ) -> Result<bool, Error> {
        let (Shortcut::Gathered(read), Some(ticket)) = offered else {
            return Ok(offered.0 == Shortcut::Renewed);
        };
        ticket.written().await?;
        Ok(self.roster.check_gathered(|counts| counts(key, read)))
    }

    pub async fn register(&self, call: Registration) -> Answer {
        log_heartbeat(&call);
        if self.took(&call.key, self.roster.offer(|offer| offer(&call))).await? {
            return Ok(Outcome::Renewed);
        }
        self.change(Command::Register(call, None)).await
    }

    pub async fn register_all(&self, calls: Vec<Registration>) -> Vec<Answer> {
        calls.iter().for_each(log_heartbeat);
        let (mut answers, mut changing) = (vec![Ok(Outcome::Renewed); calls.len()], HashSet::new());
        let (mut shortcuts, ticket) = self.roster.offer(|offer| {
            Vec::from_iter(calls.iter().map(|call| {
                // An entry must not overtake an earlier change to the same instance.
                let shortcut =
                    if changing.contains(&call.key) { Shortcut::None } else { offer(call) };
                changing.extend((shortcut == Shortcut::None).then(|| call.key.clone()));
                shortcut
            }))
        });
        let gathered = shortcuts.iter().any(|shortcut| matches!(shortcut, Shortcut::Gathered(_)));
        if let Some(ticket) = ticket.filter(|_| gathered) {
            let written = ticket.written().await;
            self.roster.check_gathered(|counts| {
                for ((call, shortcut), answer) in calls.iter().zip(&mut shortcuts).zip(&mut answers)
                {
                    match (*shortcut, &written) {
                        (Shortcut::Gathered(_), Err(error)) => *answer = Err(error.clone()),
                        (Shortcut::Gathered(read), Ok(())) if !counts(&call.key, read) => {
                            *shortcut = Shortcut::None
                        }
                        _ => {}
                    }
                }
            });
        }
        let slow =
            calls.into_iter().enumerate().filter(|(place, _)| shortcuts[*place] == Shortcut::None);
        let (places, commands): (Vec<_>, _) =
            slow.map(|(place, call)| (place, Command::Register(call, None))).unzip();
        for (place, answer) in
            places.into_iter().zip(self.change_all(commands, &Remark::default()).await)
        {
            answers[place] = answer;
        }
        answers
    }

    /// Moves the deadline of a registered instance. It never adds one, or calls off a grace.
    pub async fn renew(&self, key: InstanceKey, id: Option<InstanceId>) -> Answer {
        if self.took(&key, self.roster.offer_renewal(&key, &id)?).await? {
            return Ok(Outcome::Renewed);
        }
        self.change(Command::Renew(key, id)).await
    }

    pub fn standing(&self, key: &InstanceKey) -> Standing {
        self.roster.standing(key)
    }

    /// The keys by which the endpoint of `key` is drained. If it is not, the one that its drain would take.
    pub async fn drain_keys(&self, key: &InstanceKey) -> Vec<InstanceKey> {
        self.store.catch_up().await;
        let app = self.roster.read(|fleet, _| fleet.directory().apps().get(key.app_str()).cloned());
        let app = app.unwrap_or_default();
        let (drained, others): (Vec<_>, _) =
            app.spellings(key).into_iter().partition(|one| app.has_own_drain(one));
        let best = others.into_iter().min_by_key(|one| (!app.has_member(one), one != key));
        if drained.is_empty() { vec![best.unwrap_or(key.clone())] } else { drained }
    }

    /// Registers an instance, and holds it for as long as the attachment lives.
    pub async fn attach(
        &self,
        call: Registration,
        life: Life,
    ) -> Result<(Outcome, Attachment), Error> {
        let (session, ended, registered) = self.roster.open_stream(&call, life);
        let attachment = Attachment::new(self.roster.clone(), call.key.clone(), session, ended);
        if registered {
            return Ok((Outcome::Renewed, attachment));
        }
        Ok((self.change(Command::Register(call, Some(session))).await?, attachment))
    }

    pub async fn list(
        &self,
        scope: Scope,
        after: Option<AppKey>,
        max_apps: usize,
    ) -> Result<Page, Error> {
        let (current, roster) = (self.store.catch_up().await, self.roster.clone());
        let (snapshot, limits) = (move || Ok(roster.snapshot()), (max_apps, limits::MESSAGE_BYTES));
        let mut page = self.pages.read(snapshot, scope.into(), after, limits).await?;
        page.as_of.stale |= !current;
        Ok(page)
    }

    /// Whether a reader that has `seen` this should keep its own lists for now.
    pub fn holds_back(&self, seen: Option<&LastSeen>) -> bool {
        seen.is_some() && self.roster.read(|fleet, now| now.time < fleet.holds_back_until(seen))
    }

    pub async fn watch(&self, profile: Profile) -> Watch {
        // A first message that is not called stale must have every change that was acknowledged.
        while !self.store.catch_up().await && !self.is_stale() {
            tokio::time::sleep(clock::TICK).await;
        }
        Watch::new(self.roster.clone(), self.pages.clone(), profile)
    }

    /// See [`read::export`].
    pub async fn export(
        &self,
        filter: AppFilter,
    ) -> Result<impl Stream<Item = Result<Vec<Entry>, Error>> + use<>, Error> {
        self.store.catch_up().await;
        read::export(self.roster.clone(), filter)
    }

    /// From now on, neither time nor a closed stream removes an instance.
    pub fn begin_stop(&self) {
        if let Some(peers) = self.store.peers().filter(|_| !self.stop_monitor.is_cancelled()) {
            let timeout = self.settings().dead_timeout;
            peers.linger(
                self.roster.read(|fleet, _| fleet.watchers().accounted_for_within(timeout)),
            );
        }
        self.stop_monitor.cancel();
        self.roster.begin_stop();
    }

    /// Sweeps once more, writes what is left and closes the store.
    pub async fn stop(&self) {
        self.begin_stop();
        monitor::sweep(&self.roster).await;
        self.roster.save_events();
        self.stop_committer.cancel();
        self.tasks.finished().await;
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop_committer.cancel();
    }
}

fn log_heartbeat(Registration { key, .. }: &Registration) {
    tracing::debug!(group = key.group(), app = key.appname(), address = key.address(), "heartbeat");
}
