//! Goes through the watchers that are connected to this server, for a wait or for a listing.

use std::sync::Arc;

use tokio::{
    task::{coop::consume_budget, yield_now},
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    clock::{Now, Time},
    read::awaited_addresses,
    shared::SharedState,
    waits::{Pass, Waited, WatcherCursor, WatcherPage, WatcherSet},
    watchers::{Found, Removal},
};
use crate::model::{Awaited, Scope, WatcherInfo, limits};

/// A page may have to travel between servers, in a small message.
const PAGE_BYTES: usize = 256 << 10;

pub struct LocalWatchers(pub Arc<SharedState>);

impl LocalWatchers {
    fn describe(&self, number: usize) -> Option<WatcherInfo> {
        self.0.read(|state, now| state.watchers.describe(number, now.time))
    }

    /// After a restart, gives the watchers their time to come back. False if `deadline` comes first.
    async fn are_back(&self, deadline: Instant) -> bool {
        let left = self.0.read(|state, now| now.time.until(state.lineage.watchers_known_from()));
        let known_at = Instant::now() + left;
        if !left.is_zero() {
            sleep_until(known_at.min(deadline)).await;
        }
        left.is_zero() || known_at <= deadline
    }
}

#[async_trait::async_trait]
impl WatcherSet for LocalWatchers {
    async fn pass(&self, awaited: &Awaited, newcomers_only: bool, deadline: Instant) -> Pass {
        let mut result = Waited { restarted: !self.are_back(deadline).await, ..Waited::default() };
        let (now, mut progress) = self.0.read(|state, now| (now.time, state.watchers.progress()));
        let mut removal = Removal::new((!newcomers_only).then_some(now));
        for key in awaited_addresses(&self.0, awaited).await {
            removal.add(&key);
            consume_budget().await;
        }
        let (mut start, mut took_time) = (0, false);
        loop {
            progress.mark_unchanged();
            let (found, now) = self.0.read(|state, Now { time, .. }| {
                (state.watchers.first_not_done(&removal, start, &mut result.done, time), time)
            });
            match found {
                Found::Nobody => return Pass { result, took_time },
                Found::NobodyBefore(number) => {
                    start = number;
                    yield_now().await;
                }
                Found::Watcher(number, done_at) if Instant::now() < deadline => {
                    (start, took_time) = (number, true);
                    let settled =
                        (done_at != Time::NEVER).then(|| Instant::now() + now.until(done_at));
                    let until = deadline.min(settled.unwrap_or(deadline));
                    let _ = timeout_at(until, progress.changed()).await;
                }
                Found::Watcher(number, _) => {
                    (start, result.behind) = (number + 1, result.behind + 1);
                    if result.watchers.len() < limits::NAMED_WATCHERS {
                        result.watchers.extend(self.describe(number));
                    }
                    consume_budget().await;
                }
            }
        }
    }

    async fn page(
        &self,
        scope: Option<&Scope>,
        only_lagging: bool,
        (server, mut start): WatcherCursor,
    ) -> WatcherPage {
        let (mut page, mut bytes) = (WatcherPage::default(), 0);
        while page.watchers.len() < limits::BATCH && bytes < PAGE_BYTES {
            match self.0.read(|state, _| state.watchers.first_of(scope, start)) {
                Found::Nobody => return page,
                Found::NobodyBefore(number) => {
                    start = number;
                    yield_now().await;
                }
                Found::Watcher(number, _) => {
                    start = number + 1;
                    consume_budget().await;
                    if let Some(info) =
                        self.describe(number).filter(|it| !only_lagging || it.lags())
                    {
                        let app = info.app.as_ref().map_or(0, |app| app.as_str().len());
                        bytes += 128
                            + info.name.len()
                            + info.problem.len()
                            + app
                            + 2 * (info.selector.bytes() + info.prefer.bytes());
                        page.watchers.push(info);
                    }
                }
            }
        }
        WatcherPage { next: Some((server, start)), ..page }
    }
}
