//! What operators ask of the registry: counts, groups, apps, instances and hosts.
//! `events.rs`, `find.rs`, `hints.rs`, `history.rs` and `problems.rs` answer their other questions.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Bound,
    sync::Arc,
};

use tokio::{sync::watch, task::yield_now};

use super::{
    queue::ReadQueue,
    rows::{AppSummary, Details, details, summaries},
};
use crate::{
    model::{
        AppFilter, AppKey, Attributes, Awaited, Depth, Hearing, Host, InstanceKey, Labels, Remark,
        Scope, Status, limits,
    },
    registry::{
        apps::{Apps, in_scope},
        backend::Backend,
        catalog::{HostSearch, Instance, Slot},
        clock::Now,
        monitor::History,
        shared::SharedState,
        state::State,
    },
};

/// Instances that a scan looks at in one hold of the lock.
const SCAN: usize = 1024;

/// Gives what `pick` takes of each instance under the lock. An instance that comes or goes meanwhile may
/// be missed, and a few may be seen twice.
pub(super) fn scan<T>(
    shared: &SharedState,
    pick: impl Fn(&State, &InstanceKey, &Slot<Instance>, Now) -> Option<T>,
) -> impl Iterator<Item = T> {
    let count = shared.read(|state, _| state.catalog.instance_count());
    (0..count).step_by(SCAN).rev().flat_map(move |start| {
        shared.read(|state, now| {
            let instances = state.catalog.instances(start..start + SCAN);
            Vec::from_iter(instances.filter_map(|(key, slot)| pick(state, key, slot, now)))
        })
    })
}

/// For a host, these are its addresses that are registered or on a manual list.
pub async fn awaited_addresses(shared: &SharedState, awaited: &Awaited) -> BTreeSet<InstanceKey> {
    let host = match awaited {
        Awaited::Address(key) => return [key.clone()].into(),
        Awaited::Host(host) => host,
    };
    let mut search = HostSearch::new(host.clone());
    let mut keys = BTreeSet::new();
    while !search.is_done() {
        keys.extend(shared.read(|state, _| state.catalog.search_host(&mut search)));
        yield_now().await;
    }
    keys
}

pub struct Counts {
    pub instances: usize,
    pub unhealthy: usize,
    pub stopping: usize,
    pub suspect: usize,
    /// The suspects that stay listed.
    pub spared: usize,
    pub ejected: usize,
    pub apps: usize,
    pub drains: usize,
    pub host_drains: usize,
    pub attached: usize,
    pub watchers: usize,
}

pub struct Inspector {
    pub(super) shared: Arc<SharedState>,
    backend: Arc<dyn Backend>,
    history: watch::Receiver<History>,
    /// Operators' reads have their own queue, so that they never delay a scheduler's list.
    queue: ReadQueue,
    /// For reads of every instance, which would hold up an operator's short ones.
    searches: ReadQueue,
}

impl Inspector {
    pub(in crate::registry) fn new(
        shared: Arc<SharedState>,
        backend: Arc<dyn Backend>,
        history: watch::Receiver<History>,
    ) -> Self {
        Self {
            shared,
            backend,
            history,
            queue: ReadQueue::default(),
            searches: ReadQueue::default(),
        }
    }

    /// See [`Backend::catch_up`].
    pub async fn catch_up(&self) -> bool {
        self.backend.catch_up().await
    }

    /// Runs `read` on another thread, with the apps as they are when its turn comes.
    pub(super) async fn walk<T: Send + 'static>(
        &self,
        read: impl FnOnce(Apps, &SharedState) -> T + Send + 'static,
    ) -> T {
        let shared = self.shared.clone();
        self.queue.run(move || read(shared.read(|state, _| state.snapshot(None).0), &shared)).await
    }

    /// As [`Self::walk`], for a read that also [`scan`]s.
    pub(super) async fn search<T: Send + 'static>(
        &self,
        read: impl FnOnce(Apps, &SharedState) -> T + Send + 'static,
    ) -> T {
        let shared = self.shared.clone();
        self.searches
            .run(move || read(shared.read(|state, _| state.snapshot(None).0), &shared))
            .await
    }

    pub fn counts(&self) -> Counts {
        self.shared.read(|state, now| Counts {
            instances: state.catalog.instance_count(),
            unhealthy: state.catalog.count_with(Status::Unhealthy),
            stopping: state.catalog.count_with(Status::Stopping),
            suspect: state.catalog.count_heard_as(Hearing::Unlisted)
                + state.catalog.count_heard_as(Hearing::Spared),
            spared: state.catalog.count_heard_as(Hearing::Spared),
            ejected: state.ejections.addresses(now.time).len(),
            apps: state.catalog.apps().len(),
            drains: state.catalog.drain_count(),
            host_drains: state.catalog.host_drain_count(),
            attached: state.sessions.streams(),
            watchers: state.watchers.len(),
        })
    }

    /// The drained hosts in order, each with its number of addresses.
    pub async fn host_drains(&self) -> Vec<(Host, Remark, usize)> {
        self.catch_up().await;
        let mut hosts = self.shared.read(|state, _| {
            let hosts = state.catalog.host_drains();
            Vec::from_iter(
                hosts.map(|(host, one)| (host.clone(), one.drain.remark.clone(), one.addresses)),
            )
        });
        hosts.sort_by(|a, b| a.0.cmp(&b.0));
        hosts
    }

    /// See [`App::unlisted`](crate::registry::apps::App::unlisted).
    pub async fn unlisted(&self, scope: Scope) -> BTreeSet<InstanceKey> {
        self.walk(move |apps, _| {
            in_scope(&apps, &scope, Bound::Unbounded)
                .flat_map(|(_, app)| app.unlisted())
                .cloned()
                .collect()
        })
        .await
    }

    pub fn is_on_drained_host(&self, key: &InstanceKey) -> bool {
        self.shared.read(|state, _| state.catalog.drained_host(key).is_some())
    }

    /// The addresses on a host that are registered or on a manual list.
    pub async fn on_host(&self, host: &Host) -> BTreeSet<InstanceKey> {
        awaited_addresses(&self.shared, &Awaited::Host(host.clone())).await
    }

    /// The apps of these addresses that would have a list, were it not for drains.
    pub async fn emptied_by_drains(&self, keys: BTreeSet<InstanceKey>) -> BTreeSet<AppKey> {
        self.walk(move |apps, _| {
            let mut names = BTreeSet::from_iter(keys.iter().map(InstanceKey::app));
            names.retain(|name| {
                apps.get(name).is_some_and(|app| app.listed() == 0 && app.candidates() > 0)
            });
            names
        })
        .await
    }

    /// The length of up to `limit` apps' lists, and the number of apps that are left out. The empty
    /// ones go first, since alerts are about those.
    pub async fn list_lengths(&self, limit: usize) -> (Vec<(AppKey, usize)>, usize) {
        self.walk(move |apps, shared| {
            let mut kept = [Vec::new(), Vec::new()];
            let mut count = 0_usize;
            for AppSummary { key, listed, .. } in summaries(shared, &apps) {
                let kept = &mut kept[usize::from(listed > 0)];
                kept.extend((kept.len() < limit).then_some((key, listed)));
                count += 1;
            }
            (kept.into_iter().flatten().take(limit).collect(), count.saturating_sub(limit))
        })
        .await
    }

    /// The apps that were retired in the last hour, and are not back.
    pub async fn retired(&self) -> Vec<AppKey> {
        self.walk(|apps, shared| {
            let mut retired = shared.read(|state, now| state.emptied.retired(now.time));
            retired.retain(|app| !apps.contains_key(app));
            retired
        })
        .await
    }

    /// The addresses for which an app has only drains or settings left. None while it has an instance or a
    /// manual list.
    pub async fn leftovers(&self, name: AppKey) -> Vec<InstanceKey> {
        self.catch_up().await;
        self.walk(move |apps, _| {
            let app = apps.get(&name).filter(|app| app.member_count() == 0 && app.pin().is_none());
            let keys =
                app.into_iter().flat_map(|app| app.drained().keys().chain(app.overrides().keys()));
            BTreeSet::from_iter(keys).into_iter().cloned().collect()
        })
        .await
    }

    pub fn history(&self) -> History {
        self.history.borrow().clone()
    }

    /// The groups in which `filter` allows an app, though that may be only remembered.
    pub async fn groups(&self, filter: AppFilter) -> Vec<String> {
        self.walk(move |apps, shared| {
            let first_from = |start: &str| {
                let mut rest = apps.range::<_, str>((Bound::Included(start), Bound::Unbounded));
                Some(rest.find(|(app, _)| filter.allows_app(app))?.0.group().to_owned())
            };
            // '0' is the character after '/'.
            let groups =
                std::iter::successors(first_from(""), |last| first_from(&format!("{last}0")));
            let mut groups = BTreeSet::from_iter(groups.take(limits::BATCH));
            let emptied = shared.read(|state, now| state.emptied.all(now.time));
            let allowed = emptied.iter().filter(|(app, _)| filter.allows_app(app));
            groups.extend(allowed.map(|(app, _)| app.group().to_owned()));
            groups.into_iter().take(limits::BATCH).collect()
        })
        .await
    }

    /// One app, also if it is only remembered.
    pub async fn app(&self, key: &AppKey) -> Option<AppSummary> {
        self.catch_up().await;
        let ((apps, _), last) = self
            .shared
            .read(|state, now| (state.snapshot(None), state.emptied.get(key, now.time).cloned()));
        apps.get(key)
            .map(|app| AppSummary::new(key, app))
            .or(last.map(|event| AppSummary::emptied(key, &event)))
    }

    /// Up to `limit` apps whose name holds `search`, and the app to resume after if there are more.
    pub async fn apps(
        &self,
        scope: Scope,
        search: &str,
        after: Option<AppKey>,
        limit: usize,
    ) -> (Vec<AppSummary>, Option<AppKey>) {
        self.catch_up().await;
        let search = search.trim().to_lowercase();
        self.walk(move |apps, _| {
            let start = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
            let mut found = in_scope(&apps, &scope, start)
                .filter(|(key, _)| key.appname().to_lowercase().contains(&search));
            let rows = Vec::from_iter(
                found.by_ref().take(limit).map(|(key, app)| AppSummary::new(key, app)),
            );
            let last = found.next().and(rows.last()).map(|last| last.key.clone());
            (rows, last)
        })
        .await
    }

    /// Up to `limit` known addresses, and the one to resume after if there are more.
    pub async fn instances(
        &self,
        scope: Scope,
        start: Bound<InstanceKey>,
        limit: usize,
    ) -> (Vec<Details>, Option<InstanceKey>) {
        self.catch_up().await;
        self.walk(move |apps, shared| {
            let first_app = match &start {
                Bound::Included(key) | Bound::Excluded(key) => Bound::Included(key.app()),
                Bound::Unbounded => Bound::Unbounded,
            };
            let mut walk = in_scope(&apps, &scope, first_app.as_ref());
            let mut keys = Vec::new();
            while keys.len() <= limit
                && let Some((name, app)) = walk.next()
            {
                let is_first = first_app.as_ref() == Bound::Included(name);
                let start = if is_first { start.as_ref() } else { Bound::Unbounded };
                keys.extend(app.known(start, limit + 1 - keys.len()));
            }
            let more = keys.len() > limit;
            keys.truncate(limit);
            let rows = shared.read(|state, now| {
                keys.iter().filter_map(|key| details(state, key, now)).collect()
            });
            (rows, keys.pop().filter(|_| more).cloned())
        })
        .await
    }

    /// Gives each row its endpoint's part of the weight on its app's list. That visits the whole app.
    pub async fn with_shares(&self, mut rows: Vec<Details>) -> Vec<Details> {
        self.walk(move |apps, _| {
            let mut totals = HashMap::new();
            let all = Labels::default();
            let weight = |attributes: Attributes| f64::from(attributes.weight.get());
            for Details { key, share, .. } in &mut rows {
                let Some(app) = apps.get(key.app_str()) else { continue };
                let total = totals.entry(key.app()).or_insert_with(|| {
                    app.select(&all, Depth::Weights).map(|one| weight(one.attributes)).sum::<f64>()
                });
                let listings = app.spellings(key).into_iter().filter_map(|key| app.listing(&key));
                *share = listings.map(weight).fold(0.0, |sum, one| sum + one) / total.max(1.0);
            }
            rows
        })
        .await
    }
}
