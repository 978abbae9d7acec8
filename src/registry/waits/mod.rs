//! Waits until every watcher of the cluster has let go of an address, and lists those watchers.

mod elsewhere;
mod here;

use std::{future::ready, pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use self::{elsewhere::Elsewhere, here::Here};
use super::roster::Roster;
use crate::{
    model::{InstanceKey, Scope, WatcherInfo, limits},
    store::Store,
};

/// Of one call. Each writes to the other replicas.
const WAITS_AT_ONCE: usize = 64;

/// Why an address is on its app's list.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Listed {
    Manual,
    Registered,
}

/// How a wait came out. The default is success.
#[derive(Debug, Default, PartialEq)]
pub struct Waited {
    /// No watcher will let go of an address that is listed.
    pub still_listed: Option<Listed>,
    /// The number of watchers that were not done, and the first of them.
    pub behind: usize,
    pub watchers: Vec<WatcherInfo>,
    pub silent_replicas: Vec<String>,
}

/// A place in the list of the cluster's watchers: a replica's id, and a number on that replica.
pub type WatcherCursor = (u64, usize);

pub struct ClusterPage {
    /// An error has the name of a replica that did not answer.
    pub watchers: Result<Vec<WatcherInfo>, String>,
    pub next: Option<WatcherCursor>,
}

pub struct Waits {
    here: Here,
    elsewhere: Option<Elsewhere>,
}

impl Waits {
    pub(super) fn new(roster: Arc<Roster>, store: &Arc<dyn Store>) -> Self {
        let elsewhere = store.peers().map(|peers| Elsewhere { store: store.clone(), peers });
        let name = elsewhere.as_ref().map_or("", |elsewhere| elsewhere.peers.name()).into();
        Self { here: Here { roster, name }, elsewhere }
    }

    /// Answers the other replicas, if there can be any.
    pub(super) fn answering(&self) -> Option<impl Future<Output = ()> + use<>> {
        Some(self.elsewhere.clone()?.answer(self.here.clone()))
    }

    async fn know_the_cluster(&self) {
        if let Some(elsewhere) = &self.elsewhere {
            elsewhere.peers.all_heard().await;
        }
    }

    fn listed(&self, key: &InstanceKey) -> Option<Listed> {
        self.here.roster.read(|fleet, _| {
            let app = fleet.directory().app_of(key).filter(|app| app.listing(key).is_some())?;
            Some(if app.pin().is_some() { Listed::Manual } else { Listed::Registered })
        })
    }

    /// The change that took `key` off its list must have been committed.
    pub async fn wait(&self, key: &InstanceKey, limit: Duration) -> Waited {
        self.wait_until(key, Instant::now() + limit).await
    }

    /// As [`Self::wait`], for many. It tells of the first whose wait fails.
    pub async fn wait_for_all(&self, keys: Vec<InstanceKey>, limit: Duration) -> Waited {
        let deadline = Instant::now() + limit;
        let waits =
            stream::iter(keys).map(|key| async move { self.wait_until(&key, deadline).await });
        let failed = waits
            .buffer_unordered(WAITS_AT_ONCE)
            .filter(|waited| ready(*waited != Waited::default()));
        pin!(failed).next().await.unwrap_or_default()
    }

    async fn wait_until(&self, key: &InstanceKey, deadline: Instant) -> Waited {
        let mut newcomers_only = false;
        loop {
            if let Some(listed) = self.listed(key) {
                return Waited { still_listed: Some(listed), ..Waited::default() };
            }
            self.know_the_cluster().await;
            let elsewhere = async {
                match &self.elsewhere {
                    Some(elsewhere) => elsewhere.pass(key, newcomers_only, deadline).await,
                    None => Default::default(),
                }
            };
            let (here, (mut passes, silent_replicas)) =
                tokio::join!(self.here.pass(key.clone(), newcomers_only, deadline), elsewhere);
            passes.push(here);
            let (behind, waited) = (
                passes.iter().map(|pass| pass.behind).sum(),
                passes.iter().any(|pass| pass.waited),
            );
            if behind > 0 || !silent_replicas.is_empty() || !waited {
                let watchers = passes
                    .into_iter()
                    .flat_map(|pass| pass.watchers)
                    .take(limits::NAMED_WATCHERS)
                    .collect();
                return Waited {
                    still_listed: self.listed(key),
                    behind,
                    watchers,
                    silent_replicas,
                };
            }
            // While one watcher was waited for, another may have moved to where the pass had been.
            newcomers_only = true;
        }
    }

    /// A page of one replica's watchers of `scope`, of those that its filter lets the caller see.
    pub async fn watchers(
        &self,
        scope: &Scope,
        only_lagging: bool,
        (replica, start): WatcherCursor,
    ) -> ClusterPage {
        self.know_the_cluster().await;
        let own = self.elsewhere.as_ref().map_or(0, |elsewhere| elsewhere.peers.id());
        let others = self.elsewhere.iter().flat_map(|elsewhere| elsewhere.peers.others());
        let mut left: Vec<_> =
            others.map(|peer| (peer.id, peer.name)).chain([(own, String::new())]).collect();
        left.retain(|(id, _)| *id >= replica);
        left.sort();
        let Some((id, name)) = left.first().cloned() else {
            return ClusterPage { watchers: Ok(Vec::new()), next: None };
        };
        let start = if id == replica { start } else { 0 };
        let page = match self.elsewhere.as_ref().filter(|_| id != own) {
            Some(elsewhere) => elsewhere.page(id, scope, only_lagging, start).await,
            None => Some(self.here.page(scope, only_lagging, start).await),
        };
        let next = page.as_ref().and_then(|page| Some((id, page.next?)));
        let visible = |watcher: &WatcherInfo| match &watcher.app {
            Some(app) => scope.covers(app),
            // Two tokens that each cover only some apps may have none in common.
            None => scope.app.is_some() || scope.filter.allows_whole_groups() || !watcher.narrowed,
        };
        ClusterPage {
            watchers: page
                .map(|page| page.watchers.into_iter().filter(visible).collect())
                .ok_or(name),
            next: next.or(left.get(1).map(|(id, _)| (*id, 0))),
        }
    }
}
