//! What operators ask of the registry: counts, groups, apps, instances and hosts.
//! `events.rs`, `find.rs`, `hints.rs` and `problems.rs` answer their other questions.

use std::{collections::BTreeSet, ops::Bound, sync::Arc};

use tokio::{sync::watch, task::yield_now};

use super::{
    fairness::{ReadQueue, Walk, Yielder},
    rows::{AppSummary, Details, details},
};
use crate::{
    model::{AppFilter, AppKey, Awaited, Host, InstanceKey, Remark, Scope, Status, limits},
    registry::{
        apps::Apps,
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

/// Calls `pick` for each instance under the lock, and `visit` with each result outside it. An instance
/// that comes or goes meanwhile may be missed, and a few may be seen twice.
pub(super) async fn scan<T>(
    shared: &SharedState,
    pick: impl Fn(&State, &InstanceKey, &Slot<Instance>, Now) -> Option<T>,
    mut visit: impl FnMut(T),
) {
    let (mut end, mut yielder) =
        (shared.read(|state, _| state.catalog.instance_count()), Yielder::default());
    while end > 0 {
        let numbers = end.saturating_sub(SCAN)..end;
        end = numbers.start;
        let picked = shared.read(|state, now| {
            Vec::from_iter(
                state
                    .catalog
                    .instances(numbers)
                    .filter_map(|(key, slot)| pick(state, key, slot, now)),
            )
        });
        picked.into_iter().for_each(&mut visit);
        yielder.visit(2 * SCAN).await;
    }
}

/// For a host, these are its addresses that are registered or on a manual list.
pub async fn awaited_addresses(shared: &SharedState, awaited: &Awaited) -> BTreeSet<InstanceKey> {
    let host = match awaited {
        Awaited::Address(key) => return [key.clone()].into(),
        Awaited::Host(host) => host,
    };
    let (mut search, mut keys) = (HostSearch::new(host.clone()), BTreeSet::new());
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
    pub apps: usize,
    pub drains: usize,
    pub host_drains: usize,
    pub attached: usize,
    pub watchers: usize,
}

pub struct Inspector {
    shared: Arc<SharedState>,
    backend: Arc<dyn Backend>,
    history: watch::Receiver<History>,
    /// Apart from the queues of lists, so that no operator's search delays a scheduler.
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

    pub(super) fn shared(&self) -> Arc<SharedState> {
        self.shared.clone()
    }

    pub(super) async fn catch_up(&self) {
        self.backend.catch_up().await;
    }

    fn apps_now(shared: &SharedState) -> Apps {
        shared.read(|state, _| state.snapshot(None).0)
    }

    /// Runs `read` on the apps as they are when its turn comes.
    pub(super) async fn walk<F>(&self, read: impl FnOnce(Apps) -> F + Send + 'static) -> F::Output
    where
        F: Future<Output: Send + 'static> + Send,
    {
        let shared = self.shared.clone();
        self.queue.run(async move { read(Self::apps_now(&shared)).await }).await
    }

    /// As [`Self::walk`], for a read that also [`scan`]s.
    pub(super) async fn search<F>(&self, read: impl FnOnce(Apps) -> F + Send + 'static) -> F::Output
    where
        F: Future<Output: Send + 'static> + Send,
    {
        let shared = self.shared.clone();
        self.searches.run(async move { read(Self::apps_now(&shared)).await }).await
    }

    pub fn counts(&self) -> Counts {
        self.shared.read(|state, _| Counts {
            instances: state.catalog.instance_count(),
            unhealthy: state.catalog.count_with(Status::Unhealthy),
            stopping: state.catalog.count_with(Status::Stopping),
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

    pub fn is_on_drained_host(&self, key: &InstanceKey) -> bool {
        self.shared.read(|state, _| state.catalog.drained_host(key).is_some())
    }

    /// The addresses on a host that are registered or on a manual list.
    pub async fn on_host(&self, host: &Host) -> BTreeSet<InstanceKey> {
        awaited_addresses(&self.shared, &Awaited::Host(host.clone())).await
    }

    /// The apps of these addresses that would have a list, were it not for drains.
    pub async fn emptied_by_drains<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a InstanceKey>,
    ) -> BTreeSet<AppKey> {
        let (apps, mut yielder, mut names) =
            (Self::apps_now(&self.shared), Yielder::default(), BTreeSet::new());
        for key in keys {
            let Some(app) = apps.get(key.app_str()) else { continue };
            names.extend((app.listed() == 0 && app.candidates() > 0).then(|| key.app()));
            yielder.visit(1 + app.pinned().len()).await;
        }
        names
    }

    /// The length of up to `limit` apps' lists, and the number of apps that are left out. The empty
    /// ones go first, since alerts are about those.
    pub async fn list_lengths(&self, limit: usize) -> (Vec<(AppKey, usize)>, usize) {
        let shared = self.shared();
        self.walk(async move |apps| {
            let (emptied, now) = shared.read(|state, now| (state.emptied.apps().clone(), now.time));
            let emptied = emptied.iter(&apps, now).map(|(key, _)| (key, 0, 0));
            let (mut kept, mut count, mut yielder) =
                ([Vec::new(), Vec::new()], 0, Yielder::default());
            for (key, listed, work) in
                emptied.chain(apps.iter().map(|(key, app)| (key, app.listed(), app.pinned().len())))
            {
                let kept = &mut kept[usize::from(listed > 0)];
                kept.extend((kept.len() < limit).then(|| (key.clone(), listed)));
                count += 1;
                yielder.visit(1 + work).await;
            }
            let lengths = Vec::from_iter(kept.into_iter().flatten().take(limit));
            let left_out = count - lengths.len();
            (lengths, left_out)
        })
        .await
    }

    pub fn history(&self) -> History {
        self.history.borrow().clone()
    }

    /// The groups in which `filter` allows an app.
    pub async fn groups(&self, filter: AppFilter) -> Vec<String> {
        self.walk(async move |apps| {
            let (mut groups, mut start, mut yielder) =
                (Vec::new(), String::new(), Yielder::default());
            'groups: while groups.len() < limits::BATCH {
                for (app, _) in apps.range::<_, str>((Bound::Included(&*start), Bound::Unbounded)) {
                    yielder.visit(1).await;
                    if filter.allows_app(app) {
                        groups.push(app.group().to_owned());
                        // '0' is the character after '/'.
                        start = format!("{}0", app.group());
                        continue 'groups;
                    }
                }
                break;
            }
            groups.sort();
            groups
        })
        .await
    }

    /// One app, also if it is only remembered.
    pub async fn app(&self, key: &AppKey) -> Option<AppSummary> {
        self.catch_up().await;
        let (apps, gone, now) = self
            .shared()
            .read(|state, now| (state.snapshot(None).0, state.emptied.apps().clone(), now.time));
        let remembered = || gone.get(key, now).map(|event| AppSummary::emptied(key, event));
        apps.get(key).map(|app| AppSummary::new(key, app)).or_else(remembered)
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
        self.walk(async move |apps| {
            let start = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
            let (mut walk, mut found) = (Walk::new(&apps, &scope, start), Vec::<AppSummary>::new());
            while let Some((key, app)) = walk.next().await {
                if !key.appname().to_lowercase().contains(&search) {
                    continue;
                }
                if found.len() == limit {
                    let last = found.last().map(|last| last.key.clone());
                    return (found, last);
                }
                walk.yielder.visit(app.pinned().len()).await;
                found.push(AppSummary::new(key, app));
            }
            (found, None)
        })
        .await
    }

    /// Up to `limit` known addresses, and the one to resume after if there are more.
    pub async fn instances(
        &self,
        scope: Scope,
        after: Option<InstanceKey>,
        limit: usize,
    ) -> (Vec<Details>, Option<InstanceKey>) {
        self.catch_up().await;
        let shared = self.shared.clone();
        self.walk(async move |apps| {
            let first_app = after.as_ref().map(InstanceKey::app);
            let start = first_app.as_ref().map_or(Bound::Unbounded, Bound::Included);
            let (mut walk, mut keys) = (Walk::new(&apps, &scope, start), Vec::new());
            while keys.len() <= limit
                && let Some((name, app)) = walk.next().await
            {
                let after = after.as_ref().filter(|_| Some(name) == first_app.as_ref());
                keys.extend(app.known(after, limit + 1 - keys.len()));
            }
            let more = keys.len() > limit;
            keys.truncate(limit);
            // The look-ups, and the caller's encoding of each row, cost several times a visit.
            walk.yielder.visit(8 * keys.len()).await;
            let rows = shared.read(|state, now| {
                keys.iter().filter_map(|key| details(state, key, now)).collect()
            });
            (rows, keys.pop().filter(|_| more).cloned())
        })
        .await
    }
}
