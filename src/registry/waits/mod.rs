//! Waits until every watcher of the cluster has let go of an address, and lists those watchers.

mod elsewhere;
mod here;

use std::{sync::Arc, time::Duration};

use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep_until},
};

use self::{elsewhere::Elsewhere, here::Here};
use super::roster::Roster;
use crate::{
    model::{Awaited, Scope, Tally, WatcherInfo, limits},
    store::Store,
};

/// Why an address is on its app's list.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Listed {
    Manual,
    Registered,
}

/// How a wait came out.
#[derive(Debug, Default, PartialEq)]
pub struct Waited {
    /// No watcher will let go of an address that is listed.
    pub still_listed: Option<Listed>,
    /// The number of watchers that were not done, and the first of them.
    pub behind: usize,
    pub watchers: Vec<WatcherInfo>,
    pub silent_replicas: Vec<String>,
    /// The server has only just restarted, and does not know its watchers yet.
    pub restarted: bool,
    pub done: Tally,
}

impl Waited {
    pub fn is_done(&self) -> bool {
        *self == Self { done: self.done, ..Self::default() }
    }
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

    async fn listed(&self, awaited: &Awaited) -> Option<Listed> {
        let keys = self.here.addresses(awaited).await;
        let apps = self.here.roster.read(|fleet, _| fleet.directory().apps().clone());
        for key in keys {
            if let Some(app) = apps.get(key.app_str()).filter(|app| app.lists_endpoint(&key)) {
                return Some(if app.pin().is_some() { Listed::Manual } else { Listed::Registered });
            }
            consume_budget().await;
        }
        None
    }

    /// After a restart, gives the watchers their time to come back. False if `deadline` comes first.
    async fn know_the_watchers(&self, deadline: Instant) -> bool {
        let roster = &self.here.roster;
        let left = roster.read(|fleet, now| now.time.until(fleet.lineage().watchers_known_from()));
        let known_at = Instant::now() + left;
        if !left.is_zero() {
            sleep_until(known_at.min(deadline)).await;
        }
        left.is_zero() || known_at <= deadline
    }

    /// The change that took the addresses off their lists must have been committed.
    pub async fn wait(&self, awaited: &Awaited, limit: Duration) -> Waited {
        let (deadline, mut newcomers_only) = (Instant::now() + limit, false);
        loop {
            if let Some(listed) = self.listed(awaited).await {
                return Waited { still_listed: Some(listed), ..Waited::default() };
            }
            self.know_the_cluster().await;
            let restarted = !self.know_the_watchers(deadline).await;
            let elsewhere = async {
                match &self.elsewhere {
                    Some(elsewhere) => elsewhere.pass(awaited, newcomers_only, deadline).await,
                    None => Default::default(),
                }
            };
            let (here, (passes, silent_replicas)) =
                tokio::join!(self.here.pass(awaited, newcomers_only, deadline), elsewhere);
            let (mut all, mut waited) =
                (Waited { silent_replicas, restarted, ..Waited::default() }, false);
            for pass in passes.into_iter().chain([here]) {
                waited |= pass.waited;
                all.behind += pass.behind;
                all.done.confirmed += pass.done.confirmed;
                all.done.assumed += pass.done.assumed;
                all.watchers.extend(pass.watchers);
            }
            if !all.is_done() || !waited {
                all.watchers.truncate(limits::NAMED_WATCHERS);
                return Waited { still_listed: self.listed(awaited).await, ..all };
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
