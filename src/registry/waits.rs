//! Waits until every watcher has let go of an address, and lists the watchers.

use std::{sync::Arc, time::Duration};

use tokio::{task::coop::consume_budget, time::Instant};

use super::{read::awaited_addresses, roll_call::RollCall, shared::SharedState};
use crate::model::{AppFilter, Awaited, Scope, Tally, WatcherInfo, limits};

/// Why an address is on its app's list.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Listed {
    Manual,
    Registered,
}

/// Why a server cannot tell yet who its watchers are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsure {
    JustStarted,
    /// A client has shown that it knew a store which this one does not continue.
    LostItsData,
}

/// How a wait came out, or one pass of it.
#[derive(Debug, Default, PartialEq)]
pub struct Waited {
    /// No watcher will let go of an address that is listed.
    pub still_listed: Option<Listed>,
    /// The number of watchers that were not done, and the first of them.
    pub behind: usize,
    pub watchers: Vec<WatcherInfo>,
    /// The servers that may have watchers, and did not answer.
    pub silent_servers: Vec<String>,
    pub unsure: Option<Unsure>,
    pub done: Tally,
}

impl Waited {
    pub fn is_done(&self) -> bool {
        *self == Self { done: self.done.clone(), ..Self::default() }
    }
}

#[derive(Default)]
pub struct Pass {
    pub result: Waited,
    /// The pass had to wait for a watcher, so new watchers may have connected meanwhile.
    pub took_time: bool,
}

/// A place among the watchers: a server's id, and a number on that server.
pub type WatcherCursor = (u64, usize);

/// Stands for a server in the cursor of the last pages, which have the watchers that are missing.
const NO_SERVER: u64 = u64::MAX;

/// Some watchers of one server.
#[derive(Default)]
pub struct WatcherPage {
    pub watchers: Vec<WatcherInfo>,
    /// The server's name, if it did not answer.
    pub silent_server: String,
    pub next: Option<WatcherCursor>,
}

/// All the watchers that a wait has to answer for.
#[async_trait::async_trait]
pub trait WatcherSet: Send + Sync {
    /// Goes once through the watchers of the awaited addresses, and waits for each until `deadline`.
    /// With `newcomers_only`, only their initial states and the addresses that they hold count.
    async fn pass(&self, awaited: &Awaited, newcomers_only: bool, deadline: Instant) -> Pass;

    /// The watchers from `start` on that are told of `scope`'s app, or of any app in its group.
    /// With no scope, those of every group.
    async fn page(
        &self,
        scope: Option<&Scope>,
        only_lagging: bool,
        start: WatcherCursor,
    ) -> WatcherPage;
}

pub struct Waits {
    shared: Arc<SharedState>,
    watchers: Arc<dyn WatcherSet>,
}

impl Waits {
    pub(super) fn new(shared: Arc<SharedState>, watchers: Arc<dyn WatcherSet>) -> Self {
        Self { shared, watchers }
    }

    async fn listed(&self, awaited: &Awaited) -> Option<Listed> {
        let keys = awaited_addresses(&self.shared, awaited).await;
        let apps = self.shared.read(|state, _| state.catalog.apps().clone());
        for key in keys {
            if let Some(app) = apps.get(key.app_str()).filter(|app| app.may_list_endpoint(&key)) {
                return Some(if app.pin().is_some() { Listed::Manual } else { Listed::Registered });
            }
            consume_budget().await;
        }
        None
    }

    /// Waits until every watcher has let go. Call it only after the removal has been committed.
    pub async fn wait(&self, awaited: &Awaited, limit: Duration) -> Waited {
        let deadline = Instant::now() + limit;
        let roll_call = || RollCall::of(&self.shared, |watcher| watcher.may_hold(awaited));
        let mut newcomers_only = false;
        loop {
            if let Some(listed) = self.listed(awaited).await {
                return Waited { still_listed: Some(listed), ..Waited::default() };
            }
            // The missing come first, so that the pass finds those that have returned.
            roll_call().await.wait_for_the_missing(&self.shared, deadline).await;
            let Pass { mut result, took_time } =
                self.watchers.pass(awaited, newcomers_only, deadline).await;
            let mut absent = roll_call().await;
            let has_time = Instant::now() < deadline;
            let may_have_moved = match absent.is_anybody_missing() {
                true => has_time,
                false => took_time,
            };
            // While one watcher was waited for, another may have moved to where the pass had been.
            if result.is_done() && may_have_moved {
                newcomers_only = true;
                continue;
            }
            let given_up = std::mem::take(&mut absent.given_up);
            result.done.given_up.add(given_up.count, given_up.names);
            let missing = absent.into_missing();
            result.behind += missing.len();
            result.watchers.extend(missing);
            result.watchers.truncate(limits::NAMED_WATCHERS);
            return Waited { still_listed: self.listed(awaited).await, ..result };
        }
    }

    async fn missing_page(
        &self,
        scope: Option<&Scope>,
        only_lagging: bool,
        from: usize,
    ) -> WatcherPage {
        let call = RollCall::of(&self.shared, |one| scope.is_none_or(|scope| one.overlaps(scope)));
        let mut missing = call.await.into_missing();
        missing.retain(|one| !only_lagging || one.lags());
        let end = from.saturating_add(limits::BATCH);
        WatcherPage {
            next: (end < missing.len()).then_some((NO_SERVER, end)),
            watchers: missing.into_iter().take(end).skip(from).collect(),
            ..WatcherPage::default()
        }
    }

    /// A page of the watchers of `scope`, or of every group, that `filter` lets the caller see.
    pub async fn watchers(
        &self,
        (scope, filter): (Option<&Scope>, &AppFilter),
        only_lagging: bool,
        start: WatcherCursor,
    ) -> WatcherPage {
        let mut page = match start {
            (NO_SERVER, from) => self.missing_page(scope, only_lagging, from).await,
            _ => self.watchers.page(scope, only_lagging, start).await,
        };
        if page.next.is_none() && start.0 != NO_SERVER {
            let missing = self.missing_page(scope, only_lagging, 0).await;
            page.next = (!missing.watchers.is_empty()).then_some((NO_SERVER, 0));
        }
        let is_one_app = scope.is_some_and(|scope| scope.app.is_some());
        page.watchers.retain(|watcher| match &watcher.app {
            Some(app) => filter.allows_app(app),
            None if !filter.allows_group(&watcher.group) => false,
            // Two tokens that each cover only some apps may have none in common.
            None => is_one_app || filter.allows_whole_groups() || !watcher.narrowed,
        });
        page
    }
}
