//! What operators ask of the registry: counts, groups, apps, instances, hints and events.

use std::{collections::BTreeSet, ops::Bound, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::watch;

use super::pace::{Lane, Pace, Walk};
use crate::{
    model::{AppFilter, AppKey, Event, Host, InstanceKey, Record, Remark, Scope, limits},
    registry::{
        apps::Apps, clock::Now, directory::Heard, error::Error, fleet::Fleet, holds::Held,
        monitor::History, roster::Roster,
    },
    store::Store,
};

/// A hint compares a name with at most this many others.
const NAMES_PER_HINT: usize = 100_000;

pub struct Counts {
    pub instances: usize,
    pub apps: usize,
    pub drains: usize,
    pub host_drains: usize,
    pub attached: usize,
    pub watchers: usize,
}

pub struct AppSummary {
    pub key: AppKey,
    pub instances: usize,
    pub listed: usize,
    pub drained: usize,
    pub manual: bool,
}

/// Of these, an address is in the first that applies.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Draining,
    /// On a manual list.
    Manual,
    /// Not heard from since the server started.
    Restored,
    /// Silent for over half its timeout.
    Overdue,
    Live,
}

impl State {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

pub struct Details {
    pub key: InstanceKey,
    pub state: State,
    pub listed: bool,
    /// It has a drain of its own.
    pub drained_alone: bool,
    pub drained_host: Option<Host>,
    /// Of its drain, or else of its host's, or else of its app's manual list.
    pub remark: Remark,
    /// With the time that it has left. None for an address that is only drained or pinned.
    pub record: Option<(Record, Duration)>,
}

/// None if the address is not known any more.
fn details(fleet: &Fleet, key: &InstanceKey, now: Now) -> Option<Details> {
    let (app, slot) = (fleet.directory().app_of(key)?, fleet.directory().instance(key));
    let state = match slot {
        _ if app.drained().contains_key(key) => State::Draining,
        _ if app.is_pinned(key) => State::Manual,
        None => return None,
        Some(slot) if slot.value.heard != Heard::Lately => State::Restored,
        Some(_) if fleet.is_overdue(key, now.time) => State::Overdue,
        Some(_) => State::Live,
    };
    let record = slot.map(|slot| {
        let record = &slot.value.record;
        let left = match fleet.held(key) {
            Some(Held::Open) => fleet.timeout(record),
            Some(Held::Closing(leaves_at)) => now.time.until(leaves_at),
            None | Some(Held::Renewing) => now.time.until(slot.deadline),
        };
        (Record { last_heartbeat: fleet.last_heard(key, now), ..record.clone() }, left)
    });
    let (host, own) = (
        fleet.directory().drained_host(key),
        app.drained().get(key).and_then(|drained| drained.own.as_ref()),
    );
    let remark = own
        .or(host.as_ref().map(|(_, slot)| &slot.value.drain.remark))
        .or(app.pin().map(|pin| &pin.remark));
    let (remark, drained_alone, drained_host) =
        (remark.cloned().unwrap_or_default(), own.is_some(), host.map(|(host, _)| host));
    Some(Details {
        key: key.clone(),
        state,
        remark,
        drained_alone,
        drained_host,
        listed: app.listing(key).is_some(),
        record,
    })
}

/// Remembers which of the names offered is most like the wanted one.
struct Nearest {
    wanted: String,
    best: Option<(f64, String)>,
    offered: usize,
    pace: Pace,
}

impl Nearest {
    /// False when it has seen enough.
    async fn offer(&mut self, name: &str) -> bool {
        self.pace.visit(name.len()).await;
        let score = strsim::sorensen_dice(&self.wanted, &name.to_lowercase());
        if score >= self.best.as_ref().map_or(0.4, |(best, _)| *best) {
            self.best = Some((score, name.into()));
        }
        self.offered += 1;
        self.offered < NAMES_PER_HINT
    }
}

pub struct Inspector {
    roster: Arc<Roster>,
    store: Arc<dyn Store>,
    history: watch::Receiver<History>,
    /// Apart from the lanes of lists, so that no operator's search delays a scheduler.
    lane: Lane,
}

impl Inspector {
    pub(in crate::registry) fn new(
        roster: Arc<Roster>,
        store: Arc<dyn Store>,
        history: watch::Receiver<History>,
    ) -> Self {
        Self { roster, store, history, lane: Lane::default() }
    }

    /// Runs `read` on the apps as they are when its turn comes.
    async fn walk<F>(&self, read: impl FnOnce(Apps) -> F + Send + 'static) -> F::Output
    where
        F: Future<Output: Send + 'static> + Send,
    {
        let roster = self.roster.clone();
        self.lane.run(async move { read(roster.snapshot().0).await }).await
    }

    pub fn counts(&self) -> Counts {
        self.roster.read(|fleet, _| Counts {
            instances: fleet.directory().instance_count(),
            apps: fleet.directory().apps().len(),
            drains: fleet.directory().drain_count(),
            host_drains: fleet.directory().host_drain_count(),
            attached: fleet.holds().streams(),
            watchers: fleet.watchers().len(),
        })
    }

    /// The drained hosts in order, each with its number of addresses.
    pub async fn host_drains(&self) -> Vec<(Host, Remark, usize)> {
        self.store.catch_up().await;
        let mut hosts = self.roster.read(|fleet, _| {
            let hosts = fleet.directory().host_drains();
            Vec::from_iter(
                hosts.map(|(host, one)| (host.clone(), one.drain.remark.clone(), one.addresses)),
            )
        });
        hosts.sort_by(|a, b| a.0.cmp(&b.0));
        hosts
    }

    pub fn is_on_drained_host(&self, key: &InstanceKey) -> bool {
        self.roster.read(|fleet, _| fleet.directory().drained_host(key).is_some())
    }

    /// See `Directory::on_host`.
    pub fn on_host(&self, host: &Host) -> BTreeSet<InstanceKey> {
        self.roster.read(|fleet, _| fleet.directory().on_host(host))
    }

    /// The apps of these addresses that would have a list, were it not for drains.
    pub fn emptied_by_drains<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a InstanceKey>,
    ) -> BTreeSet<AppKey> {
        let (apps, _) = self.roster.snapshot();
        let mut names = BTreeSet::from_iter(keys.into_iter().map(InstanceKey::app));
        names.retain(|name| {
            apps.get(name).is_some_and(|app| app.listed() == 0 && app.candidates() > 0)
        });
        names
    }

    pub fn history(&self) -> History {
        self.history.borrow().clone()
    }

    /// The groups in which `filter` allows an app.
    pub async fn groups(&self, filter: AppFilter) -> Vec<String> {
        self.walk(async move |apps| {
            let (mut groups, mut start, mut pace) = (Vec::new(), String::new(), Pace::default());
            'groups: while groups.len() < limits::BATCH {
                for (app, _) in apps.range::<_, str>((Bound::Included(&*start), Bound::Unbounded)) {
                    pace.visit(1).await;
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

    /// Up to `limit` apps whose name holds `search`, and the app to resume after if there are more.
    pub async fn apps(
        &self,
        scope: Scope,
        search: &str,
        after: Option<AppKey>,
        limit: usize,
    ) -> (Vec<AppSummary>, Option<AppKey>) {
        self.store.catch_up().await;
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
                walk.pace.visit(app.pinned().len()).await;
                found.push(AppSummary {
                    key: key.clone(),
                    instances: app.member_count(),
                    listed: app.listed(),
                    drained: app.drained().len(),
                    manual: app.pin().is_some(),
                });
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
        self.store.catch_up().await;
        let roster = self.roster.clone();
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
            walk.pace.visit(8 * keys.len()).await;
            let rows = roster.read(|fleet, now| {
                keys.iter().filter_map(|key| details(fleet, key, now)).collect()
            });
            (rows, keys.pop().filter(|_| more).cloned())
        })
        .await
    }

    /// The address, or failing that the app, that was probably meant by an unknown `key`.
    pub async fn near_match(&self, key: InstanceKey, filter: AppFilter) -> Option<String> {
        self.walk(async move |apps| {
            let nearest = |wanted: &str| Nearest {
                wanted: wanted.to_lowercase(),
                best: None,
                offered: 0,
                pace: Pace::default(),
            };
            let Some(app) = apps.get(key.app_str()) else {
                let scope = Scope { filter, ..Scope::new(key.group(), "").ok()? };
                let (mut walk, mut nearest) =
                    (Walk::new(&apps, &scope, Bound::Unbounded), nearest(key.appname()));
                while let Some((app, _)) = walk.next().await
                    && nearest.offer(app.appname()).await
                {}
                return Some(nearest.best?.1);
            };
            let mut nearest = nearest(key.address());
            let mut known = app.pinned().iter().chain(app.drained().keys()).chain(app.members());
            while let Some(known) = known.next()
                && nearest.offer(known.address()).await
            {}
            Some(nearest.best?.1)
        })
        .await
    }

    /// The newest events, and the position from which to [`follow`](Self::follow) on.
    pub async fn events(&self, scope: Scope, limit: usize) -> (Vec<Event>, u64) {
        self.store.catch_up().await;
        let roster = self.roster.clone();
        let read = async move {
            Pace::default().visit(limits::EVENTS).await;
            roster.read(|fleet, _| fleet.journal().newest(&scope, limit))
        };
        self.lane.run(read).await
    }

    /// The events of every group from `position` on, or from now. It ends after an error.
    pub fn follow(
        &self,
        position: Option<u64>,
    ) -> impl Stream<Item = Result<Vec<Event>, Error>> + use<> {
        let end = self.roster.read(|fleet, _| fleet.journal().subscribe());
        let position = position.unwrap_or_else(|| *end.borrow());
        stream::unfold(Some((self.roster.clone(), end, position)), |next| async {
            let (roster, mut end, mut position) = next?;
            end.wait_for(|end| *end > position).await.ok()?;
            Some(match roster.read(|fleet, _| fleet.journal().read(&mut position, limits::BATCH)) {
                Some(events) => (Ok(events), Some((roster, end, position))),
                None => (Err(Error::Behind), None),
            })
        })
        .boxed()
    }
}
