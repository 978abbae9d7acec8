//! Goes through the watchers that are connected to this server, for a wait or for a listing.

use std::{sync::Arc, time::Duration};

use tokio::{
    task::{coop::consume_budget, yield_now},
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    clock::{Now, Time},
    shared::SharedState,
    state::State,
    waits::{Pass, Unsure, Waited, WatcherCursor, WatcherPage, WatcherSet},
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

    /// Why it does not know its watchers yet, and for how much longer.
    fn doubt(&self) -> Option<(Unsure, Duration)> {
        self.0.read(|State { lineage, settings, .. }, now| {
            let left = now.time.until(lineage.watchers_known_from(settings.dead_timeout));
            let why =
                if lineage.has_lost_history() { Unsure::LostItsData } else { Unsure::JustStarted };
            (!left.is_zero()).then_some((why, left))
        })
    }

    /// After a start, gives the watchers their time to come back. True if that took any.
    async fn let_them_return(&self, deadline: Instant) -> bool {
        let mut took_time = false;
        while let Some((_, left)) = self.doubt().filter(|_| Instant::now() < deadline) {
            sleep_until(deadline.min(Instant::now() + left)).await;
            took_time = true;
        }
        took_time
    }
}

#[async_trait::async_trait]
impl WatcherSet for LocalWatchers {
    async fn pass(&self, awaited: &Awaited, newcomers_only: bool, deadline: Instant) -> Pass {
        let (now, mut progress) = self.0.read(|state, now| (now.time, state.watchers.progress()));
        let removal = Removal::new(awaited, (!newcomers_only).then_some(now));
        let mut took_time = false;
        let mut result = Waited::default();
        let mut start = 0;
        loop {
            progress.mark_unchanged();
            let (found, now) = self.0.read(|state, Now { time, .. }| {
                (state.watchers.first_not_done(&removal, start, &mut result.done, time), time)
            });
            match found {
                Found::Nobody => {
                    // Those that return meanwhile are newcomers to the next pass.
                    took_time |= self.let_them_return(deadline).await;
                    result.unsure = self.doubt().map(|(why, _)| why);
                    return Pass { result, took_time };
                }
                Found::NobodyBefore(number) => {
                    start = number;
                    yield_now().await;
                }
                Found::Watcher(number, done_at) if Instant::now() < deadline => {
                    start = number;
                    took_time = true;
                    let settled =
                        (done_at != Time::NEVER).then(|| Instant::now() + now.until(done_at));
                    let until = deadline.min(settled.unwrap_or(deadline));
                    let _ = timeout_at(until, progress.changed()).await;
                }
                Found::Watcher(number, _) => {
                    start = number + 1;
                    result.behind += 1;
                    if result.watchers.len() < limits::NAMED_WATCHERS {
                        result.watchers.extend(self.0.read(|state, now| {
                            state.watchers.describe_for(&removal, number, now.time)
                        }));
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
        let mut page = WatcherPage::default();
        let mut bytes = 0;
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
