//! What operators ask of the registry: details, events, and a copy of everything.

use std::{collections::BTreeSet, ops::Bound, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};

use super::{Error, Registry, attach::Hold, clock::Now, lists::App, roster::Roster};
use crate::model::{AppFilter, AppKey, Entry, Event, InstanceKey, Record, Scope, WallTime, limits};

pub struct AppSummary {
    pub key: AppKey,
    pub instances: usize,
    pub listed: usize,
    pub drained: usize,
    pub manual: bool,
}

pub struct Details {
    pub key: InstanceKey,
    pub state: &'static str,
    pub listed: bool,
    /// With the time that it has left. None for an address that is only drained or pinned.
    pub record: Option<(Record, Duration)>,
}

pub struct Counts {
    pub instances: usize,
    pub apps: usize,
    pub drains: usize,
    pub attached: usize,
    pub watchers: usize,
    pub stale: bool,
}

impl Roster {
    fn details(&self, app: &App, key: InstanceKey, now: Now) -> Details {
        let slot = self.instances.get(&key);
        let state = match slot {
            _ if app.drained.contains(&key) => "draining",
            _ if app.pinned().binary_search(&key).is_ok() => "manual",
            Some(slot) if !slot.value.heard => "restored",
            _ if self.is_overdue(&key, now) => "overdue",
            _ => "live",
        };
        let record = slot.map(|slot| {
            let record = &slot.value.record;
            let left = match self.hold(record) {
                Some(Hold::Open(_)) => self.settings.timeout(record.ttl_seconds),
                Some(Hold::Closed(leaves)) => now.time.until(*leaves),
                None => now.time.until(slot.deadline),
            };
            (Record { last_heartbeat: self.last_heard(record, now), ..record.clone() }, left)
        });
        Details { state, listed: self.listing(&key).is_in(), record, key }
    }
}

impl Registry {
    pub fn counts(&self) -> Counts {
        self.state.with(|roster, _| Counts {
            instances: roster.instances.len(),
            apps: roster.apps.len(),
            drains: roster.drains.len(),
            attached: roster.holds.len(),
            watchers: roster.watchers.len(),
            stale: roster.stale,
        })
    }

    pub fn history(&self) -> Vec<(WallTime, usize)> {
        self.state.history.lock().iter().copied().collect()
    }

    pub fn is_drained(&self, key: &InstanceKey) -> bool {
        self.state.with(|roster, _| roster.drains.get(key).is_some())
    }

    /// The groups in which `filter` allows an app.
    pub fn groups(&self, filter: &AppFilter) -> Vec<String> {
        self.state.with(|roster, _| {
            let (mut groups, mut start) = (Vec::new(), String::new());
            while groups.len() < limits::BATCH {
                let mut rest =
                    roster.apps.range::<str, _>((Bound::Included(&*start), Bound::Unbounded));
                let Some((app, _)) = rest.find(|(app, _)| filter.allows(app.appname())) else {
                    break;
                };
                groups.push(app.group().to_owned());
                // '0' is the character after '/'.
                start = format!("{}0", app.group());
            }
            groups.sort();
            groups
        })
    }

    pub async fn apps(
        &self,
        scope: &Scope,
        search: &str,
        after: Option<&AppKey>,
        limit: usize,
    ) -> Vec<AppSummary> {
        self.store.catch_up().await;
        let search = search.trim().to_lowercase();
        let summary = |(key, app): (&AppKey, &App)| AppSummary {
            key: key.clone(),
            instances: app.members.len(),
            listed: app.listed,
            drained: app.drained.len(),
            manual: app.pin.is_some(),
        };
        self.state.with(|roster, _| {
            (roster.apps_in(scope, after.map_or(Bound::Unbounded, Bound::Excluded)))
                .filter(|(key, _)| {
                    search.is_empty() || key.appname().to_lowercase().contains(&search)
                })
                .take(limit)
                .map(summary)
                .collect()
        })
    }

    pub async fn instances(
        &self,
        scope: &Scope,
        after: Option<&InstanceKey>,
        limit: usize,
    ) -> Vec<Details> {
        self.store.catch_up().await;
        let first_app = after.map(InstanceKey::app);
        self.state.with(|roster, now| {
            let mut found = Vec::new();
            for (name, app) in
                roster.apps_in(scope, first_app.as_ref().map_or(Bound::Unbounded, Bound::Included))
            {
                let room = limit - found.len();
                let after = after.filter(|_| Some(name) == first_app.as_ref());
                let rest = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
                let keys: BTreeSet<_> = (app.members.range::<InstanceKey, _>(rest).take(room))
                    .chain(app.drained.range::<InstanceKey, _>(rest).take(room))
                    .chain(app.pinned().iter().filter(|key| Some(*key) > after))
                    .collect();
                found.extend(
                    keys.into_iter().take(room).map(|key| roster.details(app, key.clone(), now)),
                );
                if found.len() == limit {
                    break;
                }
            }
            found
        })
    }

    /// Adds to [`Error::Unknown`] the address, or failing that the app, that was probably meant.
    pub async fn suggest(&self, error: Error, key: &InstanceKey, filter: &AppFilter) -> Error {
        let Error::Unknown(message) = error else { return error };
        let scope =
            Scope::new(key.group(), "").map(|scope| Scope { filter: filter.clone(), ..scope });
        let (wanted, names): (_, Vec<String>) =
            self.state.with(|roster, _| match roster.apps.get(key.app_str()) {
                Some(app) => (
                    key.address(),
                    app.addresses().iter().map(|key| key.address().into()).collect(),
                ),
                None => {
                    let apps =
                        scope.iter().flat_map(|scope| roster.apps_in(scope, Bound::Unbounded));
                    (key.appname(), apps.map(|(app, _)| app.appname().into()).collect())
                }
            });
        let wanted = wanted.to_lowercase();
        let nearest = tokio::task::spawn_blocking(move || {
            let score = |name: &str| strsim::sorensen_dice(&wanted, &name.to_lowercase());
            let scored = names.into_iter().map(|name| (score(&name), name));
            scored.filter(|(score, _)| *score >= 0.4).max_by(|a, b| a.0.total_cmp(&b.0))
        });
        Error::Unknown(match nearest.await {
            Ok(Some((_, name))) => format!("{message}: did you mean {name:?}?"),
            _ => format!("{message}: `livelist instances` shows the known ones"),
        })
    }

    /// The newest events, and the position from which to [`follow`](Self::follow) on.
    pub async fn events(&self, scope: &Scope, limit: usize) -> (Vec<Event>, u64) {
        self.store.catch_up().await;
        self.state.with(|roster, _| roster.journal.newest(scope, limit))
    }

    /// The events of every group from `position` on, or from now. It ends after an error.
    pub fn follow(
        &self,
        position: Option<u64>,
    ) -> impl Stream<Item = Result<Vec<Event>, Error>> + use<> {
        let end = self.state.with(|roster, _| roster.journal.end.subscribe());
        let position = position.unwrap_or_else(|| *end.borrow());
        stream::unfold(Some((Arc::clone(&self.state), end, position)), |next| async {
            let (state, mut end, mut position) = next?;
            end.wait_for(|end| *end > position).await.ok()?;
            Some(match state.with(|roster, _| roster.journal.read(&mut position, limits::BATCH)) {
                Some(events) => (Ok(events), Some((state, end, position))),
                None => (Err(Error::Behind), None),
            })
        })
        .boxed()
    }

    /// Manual lists, drains and instances as of one moment, each sorted. In that order, an import
    /// never lists an address that it is about to take out.
    pub async fn export(&self, filter: &AppFilter) -> Result<Vec<Entry>, Error> {
        self.store.catch_up().await;
        let mut entries: Vec<_> = self.state.with(|roster, now| {
            if roster.stale {
                return Err(Error::CutOff);
            }
            let apps = || roster.apps.iter().filter(|(key, _)| filter.allows(key.appname()));
            let pins =
                apps().filter_map(|(key, app)| Some(Entry::Pin(key.clone(), app.pin.clone()?.0)));
            let drains =
                apps().flat_map(|(_, app)| &app.drained).map(|key| Entry::Drain(key.clone(), 0));
            let allowed = roster
                .instances
                .iter()
                .filter(|(key, _)| filter.allows_all() || filter.allows(key.appname()));
            let instances = allowed.map(|(key, slot)| {
                let record = &slot.value.record;
                Entry::Instance(
                    key.clone(),
                    Record { last_heartbeat: roster.last_heard(record, now), ..record.clone() },
                )
            });
            Ok(pins.chain(drains).chain(instances).collect())
        })?;
        let sorting = tokio::task::spawn_blocking(move || {
            entries.sort_by_cached_key(|entry| match entry {
                Entry::Instance(key, _) => Some(key.clone()),
                _ => None,
            });
            entries
        });
        sorting.await.map_err(|_| Error::ShuttingDown)
    }
}
