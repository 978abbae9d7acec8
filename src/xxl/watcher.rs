//! Follows the registry on the admin's behalf, and tells waits which addresses the admin still holds.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt};
use tokio::{
    task::coop::consume_budget,
    time::{Instant, MissedTickBehavior, interval, sleep},
};

use super::{
    ledger::{Held, Hold, Observation, ROW_LIFE, SWEEP},
    shared::Shared,
    table::Table,
};
use crate::{
    model::{AppKey, Departure, EventKind, InstanceKey, LastSeen, Scope, WatcherInfo, limits},
    notices::{Kind, Notice},
    registry::{EventFilter, Form, Profile, Reporter, Update},
};

const TICK: Duration = Duration::from_millis(100);
/// Signs of life and unlisted addresses are looked for once in this many ticks.
const TICKS_PER_LOOK: usize = 5;
/// The executors that can reach a server that has started are back by then.
const STARTING: Duration = Duration::from_secs(10);
/// An admin that holds an address for this long shows in the problems view.
const BEHIND_AFTER: Duration = Duration::from_secs(40);

/// Why an address is looked at.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// It may have changed.
    News,
    /// It has left, so the admin may have it even if the ledger does not.
    Departure,
    /// It has left by its own Deregister.
    Goodbye,
}

/// The addresses to look at, by app.
#[derive(Default)]
struct Agenda(BTreeMap<AppKey, BTreeMap<InstanceKey, Cause>>);

impl Agenda {
    fn add(&mut self, key: &InstanceKey, cause: Cause) {
        let known = self.0.entry(key.app()).or_default().entry(key.clone()).or_insert(cause);
        *known = cause.max(*known);
    }
}

#[derive(PartialEq)]
struct Report {
    applied: u64,
    held: Vec<Held>,
    not_seen: Option<&'static str>,
}

struct Watcher {
    shared: Arc<Shared>,
    table: Arc<Table>,
    scope: Scope,
    started_at: Instant,
    last_seen: Option<LastSeen>,
    /// How far the registry's events have been read.
    position: u64,
    agenda: Agenda,
}

pub async fn run(shared: Arc<Shared>, table: Arc<Table>) {
    let Ok(scope) = Scope::new("", "") else { return };
    let mut watcher = Watcher {
        shared,
        table,
        scope,
        started_at: Instant::now(),
        last_seen: None,
        position: 0,
        agenda: Agenda::default(),
    };
    watcher.add_recent_departures().await;
    // Waits go on counting a stream that has ended, until the next one is open.
    let mut last_stream = None;
    loop {
        let profile = Profile {
            name: WatcherInfo::XXL_ADMIN.into(),
            confirms: true,
            last_seen: watcher.last_seen.clone(),
            ..Profile::new(watcher.scope.clone(), Form::Deltas)
        };
        let watch = watcher.shared.registry.watch(profile).await;
        let reporter = last_stream.insert(watch.reporter());
        watcher.follow(watch.converted(std::future::ready), reporter).await;
        watcher.shared.ledger.lock().has_lists = false;
        sleep(TICK).await;
    }
}

impl Watcher {
    /// An earlier run may have ended before the admin had these.
    async fn add_recent_departures(&mut self) {
        let Ok(filter) = EventFilter::new(self.scope.clone(), "", "") else { return };
        let page = self.shared.registry.inspect().events(filter, None, limits::EVENTS).await;
        self.position = page.end;
        for event in page.events {
            if let (EventKind::Left(_), Some(key)) = (event.kind, event.instance())
                && event.time.elapsed().is_some_and(|age| age < ROW_LIFE + SWEEP)
            {
                self.agenda.add(key, Cause::Departure);
            }
        }
    }

    async fn follow<E>(
        &mut self,
        updates: impl Stream<Item = Result<Update, E>>,
        reporter: &Reporter,
    ) {
        let mut updates = pin!(updates);
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut applied = 0;
        let mut tick = 0;
        let mut reported = None;
        loop {
            tokio::select! {
                update = updates.next() => {
                    let Some(Ok(update)) = update else { return };
                    self.apply(update).await;
                    applied += 1;
                }
                _ = ticks.tick() => {
                    if tick % TICKS_PER_LOOK == 0 {
                        self.add_unlisted().await;
                        self.add_those_due().await;
                    }
                    tick += 1;
                    self.look().await;
                    let report = self.report(applied);
                    if let Some(news) = report.as_ref().filter(|_| report != reported) {
                        let reason = |one: &Held| (one.key.clone(), one.why.to_string().into());
                        let held = Vec::from_iter(news.held.iter().map(reason));
                        reporter.report_with_reasons(applied, &held, news.not_seen);
                        reported = report;
                    }
                }
            }
        }
    }

    async fn apply(&mut self, update: Update) {
        let epoch = update.epoch.as_deref().or(self.last_seen.as_ref().map(|seen| &*seen.epoch));
        // A message that holds this watcher back has no revision.
        if update.revision > 0 {
            self.last_seen = LastSeen::new(epoch.unwrap_or_default(), update.revision);
        }
        for list in &update.lists {
            let earlier = self.shared.ledger.lock().keys(&list.name.app);
            for key in list.endpoints.iter().map(|endpoint| &endpoint.key).chain(&earlier) {
                self.agenda.add(key, Cause::News);
            }
        }
        for delta in &update.deltas {
            delta.added.iter().for_each(|key| self.agenda.add(key, Cause::News));
            delta.removed.iter().for_each(|key| self.agenda.add(key, Cause::Departure));
        }
        let has_lists = update.synced && !update.stale;
        if has_lists && !self.shared.ledger.lock().has_lists {
            self.add_all().await;
        }
        self.look().await;
        self.shared.ledger.lock().has_lists = has_lists;
        self.shared.read_groups.notify_one();
    }

    async fn add_all(&mut self) {
        self.add_unlisted().await;
        let ledger = self.shared.ledger.lock();
        for app in ledger.apps() {
            ledger.keys(&app).iter().for_each(|key| self.agenda.add(key, Cause::News));
        }
    }

    async fn add_unlisted(&mut self) {
        for key in self.shared.registry.inspect().unlisted(self.scope.clone()).await {
            self.agenda.add(&key, Cause::News);
        }
    }

    async fn add_those_due(&mut self) {
        let apps = self.shared.ledger.lock().apps();
        for app in apps {
            let keys = self.shared.ledger.lock().to_look_at(&app, Instant::now());
            keys.iter().for_each(|key| self.agenda.add(key, Cause::News));
            consume_budget().await;
        }
    }

    /// Only the events say why an address has left, and that a listed one has become a suspect.
    fn add_events(&mut self) {
        loop {
            let events = self.shared.registry.inspect().events_from(&mut self.position);
            if events.is_empty() {
                return;
            }
            for event in events {
                let cause = match event.kind {
                    EventKind::Left(Departure::Expired | Departure::Disconnected) => {
                        Cause::Departure
                    }
                    EventKind::Left(_) => Cause::Goodbye,
                    _ => Cause::News,
                };
                if let Some(key) = event.instance().filter(|key| self.scope.covers(&key.app())) {
                    self.agenda.add(key, cause);
                }
            }
        }
    }

    /// Gives the ledger the facts about all that is on the agenda, and queues the calls that follow.
    async fn look(&mut self) {
        self.add_events();
        let Shared { registry, ledger, read_log, .. } = &*self.shared;
        let is_starting = self.started_at.elapsed() < STARTING;
        for (app, keys) in std::mem::take(&mut self.agenda).0 {
            let mut news = Vec::new();
            for (key, cause) in keys {
                let presence = registry.inspect().presence(&key);
                if cause > Cause::News {
                    // Read the log now, to date its runs before another process can take the address.
                    read_log.notify_one();
                }
                if presence.is_known || cause > Cause::News || ledger.lock().has(&key) {
                    news.push((
                        key,
                        Observation {
                            presence,
                            said_goodbye: cause == Cause::Goodbye,
                            is_starting,
                        },
                    ));
                }
            }
            let due = ledger.lock().observe(&app, &news, Instant::now());
            due.iter().for_each(|key| self.table.queue_errand(key));
            consume_budget().await;
        }
    }

    /// None while the ledger cannot be trusted. Waits then go by the last report.
    fn report(&self, applied: u64) -> Option<Report> {
        let settle = self.shared.registry.settings().settle;
        let mut ledger = self.shared.trusted_ledger()?;
        let held = ledger.held(settle, Instant::now())?;
        let not_seen = ledger.not_seen();
        drop(ledger);
        if held.iter().any(|one| one.why == Hold::Triggers) {
            self.shared.read_log.notify_one();
        }
        self.show_lag(&held);
        Some(Report { applied, held, not_seen })
    }

    fn show_lag(&self, held: &[Held]) {
        let oldest = held.iter().filter(|one| one.why.is_lag()).min_by_key(|one| one.since);
        let lag = oldest.map(|one| one.since.elapsed()).unwrap_or_default();
        self.shared.metrics.xxl.held.set(held.len() as i64);
        self.shared.metrics.xxl.lag_seconds.set(lag.as_secs_f64());
        if let Some(Held { key, why, .. }) = oldest.filter(|_| lag > BEHIND_AFTER) {
            let cause = format!(
                "it may still send jobs to {} of {}, {} s after its removal: {why}",
                key.address(),
                key.appname(),
                lag.as_secs()
            );
            self.shared
                .registry
                .notices()
                .raise(Notice::of_server(Kind::XxlBehind, cause), 10 * TICK);
        }
    }
}
