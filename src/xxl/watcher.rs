//! Follows the lists on the admin's behalf, and holds each removed address until the admin has let go.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::{
    table::Table,
    view::{SWEEP, SharedView},
};
use crate::{
    metrics::Metrics,
    model::{AppKey, EventKind, InstanceKey, LastSeen, Scope, Via, WallTime, WatcherInfo, limits},
    notices::{Kind, Notice},
    registry::{EventFilter, Form, Profile, Registry, Reporter, Update},
};

const NAME: &str = "xxl-job admin";
const TICK: Duration = Duration::from_millis(100);
/// The unlisted addresses are looked for once in this many ticks.
const TICKS_PER_LOOK: usize = 10;
/// Each row of the admin's table is renewed once in this many, as an executor would renew it.
const TICKS_PER_BEAT: usize = 300;
/// A start takes the departures of this long before it as not yet applied.
const RECENT: Duration = Duration::from_secs(125);

/// Only a watcher inside the server has no origin.
pub fn is_admin(watcher: &WatcherInfo) -> bool {
    watcher.origin.is_none() && watcher.name == NAME
}

struct Watcher {
    registry: Arc<Registry>,
    shared: Arc<SharedView>,
    table: Arc<Table>,
    metrics: Arc<Metrics>,
    scope: Scope,
    last_seen: Option<LastSeen>,
    /// The addresses whose rows are still to be renewed in this round, and how many to renew in a tick.
    to_renew: (Vec<InstanceKey>, usize),
    next_round: Instant,
}

pub async fn run(
    registry: Arc<Registry>,
    shared: Arc<SharedView>,
    table: Arc<Table>,
    metrics: Arc<Metrics>,
) {
    let Ok(scope) = Scope::new("", "") else { return };
    let ((last_seen, to_renew), next_round) = (Default::default(), Instant::now());
    let mut watcher =
        Watcher { registry, shared, table, metrics, scope, last_seen, to_renew, next_round };
    watcher.take_recent_departures().await;
    // Waits go on counting a stream that has ended, until the next one is open.
    let mut _last_stream = None;
    loop {
        let profile = Profile::new(watcher.scope.clone(), Form::Deltas);
        let profile = Profile {
            name: NAME.into(),
            confirms: true,
            last_seen: watcher.last_seen.clone(),
            ..profile
        };
        let watch = watcher.registry.watch(profile).await;
        let reporter = _last_stream.insert(watch.reporter());
        watcher.follow(watch.converted(std::future::ready), reporter).await;
        watcher.shared.view.lock().is_current = false;
        sleep(TICK).await;
    }
}

impl Watcher {
    /// The admin can call nothing but HTTP. Its oldest executors give their address with no scheme.
    fn concerns(&self, key: &InstanceKey) -> bool {
        let scheme = key.address().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let came_by_its_route = || {
            self.registry
                .inspect()
                .details(key)
                .and_then(|it| it.record)
                .is_some_and(|(record, _)| record.via == Via::XxlJob)
        };
        scheme.map_or_else(came_by_its_route, |scheme| scheme == "http" || scheme == "https")
    }

    /// An earlier run may have ended before the admin had these.
    async fn take_recent_departures(&self) {
        let Ok(filter) = EventFilter::new(self.scope.clone(), "", "") else { return };
        let since = WallTime::now().0.saturating_sub(RECENT.as_millis() as u64);
        for event in self.registry.inspect().events(filter, None, limits::EVENTS).await.events {
            if let (EventKind::Left(_), Some(key)) = (event.kind, event.instance())
                && event.time.0 > since
                && self.concerns(key)
            {
                self.shared.view.lock().remove(key, Instant::now());
            }
        }
    }

    async fn follow<E>(
        &mut self,
        updates: impl Stream<Item = Result<Update, E>>,
        reporter: &Reporter,
    ) {
        let (mut updates, mut ticks) = (pin!(updates), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The apps from before this stream that its initial state has not named yet.
        let mut unnamed = BTreeSet::from_iter(self.shared.view.lock().apps().cloned());
        let (mut applied, mut tick, mut reported) = (0, 0, None);
        loop {
            tokio::select! {
                update = updates.next() => {
                    let Some(Ok(update)) = update else { return };
                    update.lists.iter().for_each(|list| _ = unnamed.remove(&list.name.app));
                    if update.synced {
                        for app in std::mem::take(&mut unnamed) {
                            self.set_list(&app, BTreeSet::new());
                        }
                    }
                    let completes = update.synced && !self.shared.view.lock().is_current;
                    self.apply(update);
                    if completes {
                        self.look_for_unlisted().await;
                    }
                    applied += 1;
                    self.shared.news.notify_one();
                }
                _ = ticks.tick(), if self.shared.view.lock().is_current => {
                    if tick % TICKS_PER_LOOK == 0 {
                        self.look_for_unlisted().await;
                    }
                    self.send_what_is_due();
                    tick += 1;
                    let report = self.held().map(|held| (applied, held));
                    if let Some((applied, held)) = report.as_ref().filter(|_| report != reported) {
                        reporter.report(*applied, held);
                        reported = report;
                    }
                }
            }
        }
    }

    fn apply(&mut self, update: Update) {
        for list in &update.lists {
            let keys = list.endpoints.iter().map(|endpoint| &endpoint.key);
            self.set_list(&list.name.app, keys.filter(|key| self.concerns(key)).cloned().collect());
        }
        for delta in &update.deltas {
            let was_listed = |key: &&InstanceKey| self.shared.view.lock().is_listed(key);
            delta.removed.iter().filter(was_listed).for_each(|key| self.edit(key, false));
            delta
                .added
                .iter()
                .filter(|key| self.concerns(key))
                .for_each(|key| self.edit(key, true));
        }
        let epoch = update.epoch.as_deref().or(self.last_seen.as_ref().map(|seen| &*seen.epoch));
        // A message that holds this watcher back has no revision.
        if update.revision > 0 {
            self.last_seen = LastSeen::new(epoch.unwrap_or_default(), update.revision);
        }
        self.shared.view.lock().is_current = update.synced && !update.stale;
    }

    fn set_list(&self, app: &AppKey, new: BTreeSet<InstanceKey>) {
        let old = BTreeSet::from_iter(self.shared.view.lock().listed(app).cloned());
        old.difference(&new).for_each(|key| self.edit(key, false));
        new.difference(&old).for_each(|key| self.edit(key, true));
    }

    fn edit(&self, key: &InstanceKey, listed: bool) {
        let mut view = self.shared.view.lock();
        if listed {
            view.add(key, Instant::now())
        } else {
            view.remove(key, Instant::now())
        }
        // The first lists reach the admin at the pace of renewals, so that they hold up no remove.
        if !listed || view.is_current {
            self.table.correct(key);
        }
    }

    async fn look_for_unlisted(&self) {
        let mut keys = self.registry.inspect().unlisted(self.scope.clone()).await;
        keys.retain(|key| self.concerns(key));
        let new = self.shared.view.lock().set_unlisted(keys, Instant::now());
        new.iter().for_each(|key| self.table.correct(key));
    }

    fn send_what_is_due(&mut self) {
        let (mut view, (keys, per_tick)) = (self.shared.view.lock(), &mut self.to_renew);
        view.pass_time(Instant::now()).iter().for_each(|key| self.table.correct(key));
        if keys.is_empty() && self.next_round <= Instant::now() {
            self.next_round = Instant::now() + TICK * TICKS_PER_BEAT as u32;
            *keys = view.known();
            *per_tick = keys.len().div_ceil(TICKS_PER_BEAT);
        }
        drop(view);
        if !self.table.is_backed_up() {
            std::iter::from_fn(|| keys.pop())
                .take(*per_tick)
                .for_each(|key| self.table.renew(&key));
        }
    }

    /// Also shows how far the admin is behind.
    fn held(&self) -> Option<Vec<InstanceKey>> {
        let held = self.shared.view.lock().held(self.registry.settings().settle)?;
        let oldest = held.iter().min_by_key(|(_, since)| *since);
        let lag = oldest.map(|(_, since)| since.elapsed()).unwrap_or_default();
        self.metrics.xxl.held.set(held.len() as i64);
        self.metrics.xxl.lag_seconds.set(lag.as_secs_f64());
        if let Some((key, _)) = oldest.filter(|_| lag > SWEEP + Duration::from_secs(5)) {
            let cause = format!(
                "it may still send jobs to {} of {}, {} s after its removal",
                key.address(),
                key.appname(),
                lag.as_secs()
            );
            self.registry.notices().raise(Notice::of_server(Kind::XxlBehind, cause), 10 * TICK);
        }
        Some(held.into_iter().map(|(key, _)| key).collect())
    }
}
