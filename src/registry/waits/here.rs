//! This server's part in a wait, and in a list of watchers.

use std::{collections::BTreeSet, sync::Arc};

use tokio::{
    task::yield_now,
    time::{Instant, timeout_at},
};

use crate::{
    model::{Awaited, InstanceKey, Pass, Scope, WatcherInfo, WatcherPage, limits},
    registry::{
        clock::Time,
        read::addresses_on,
        roster::Roster,
        watchers::{Found, Removal},
    },
};

/// A page of watchers goes through the shared store, whose requests are small.
const PAGE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Here {
    pub roster: Arc<Roster>,
    /// This replica's name.
    pub name: Arc<str>,
}

impl Here {
    fn describe(&self, number: usize) -> Option<WatcherInfo> {
        let info = self.roster.read(|fleet, now| fleet.watchers().describe(number, now.time))?;
        Some(WatcherInfo { replica: self.name.to_string(), ..info })
    }

    pub async fn addresses(&self, awaited: &Awaited) -> BTreeSet<InstanceKey> {
        match awaited {
            Awaited::Address(key) => [key.clone()].into(),
            Awaited::Host(host) => addresses_on(&self.roster, host).await,
        }
    }

    /// Goes once through the watchers of the awaited addresses, and waits for each until `deadline`.
    /// With `newcomers_only`, only their initial states and what they hold count.
    pub async fn pass(&self, awaited: &Awaited, newcomers_only: bool, deadline: Instant) -> Pass {
        let (now, mut progress) =
            self.roster.read(|fleet, now| (now.time, fleet.watchers().progress()));
        let mut removal = Removal::new((!newcomers_only).then_some(now));
        for key in self.addresses(awaited).await {
            removal.add(&key);
            tokio::task::coop::consume_budget().await;
        }
        let (mut pass, mut start) = (Pass::default(), 0);
        loop {
            progress.mark_unchanged();
            let (found, now) = self.roster.read(|fleet, now| {
                (
                    fleet.watchers().first_not_done(&removal, start, &mut pass.done, now.time),
                    now.time,
                )
            });
            match found {
                Found::Nobody => return pass,
                Found::NobodyBefore(number) => {
                    start = number;
                    yield_now().await;
                }
                Found::Watcher(number, done_at) if Instant::now() < deadline => {
                    (start, pass.waited) = (number, true);
                    let settled =
                        (done_at != Time::NEVER).then(|| Instant::now() + now.until(done_at));
                    let _ =
                        timeout_at(deadline.min(settled.unwrap_or(deadline)), progress.changed())
                            .await;
                }
                Found::Watcher(number, _) => {
                    (start, pass.behind) = (number + 1, pass.behind + 1);
                    if pass.watchers.len() < limits::NAMED_WATCHERS {
                        pass.watchers.extend(self.describe(number));
                    }
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
    }

    /// The watchers from `start` on that are told of `scope`'s app, or of any app in its group.
    pub async fn page(&self, scope: &Scope, only_lagging: bool, mut start: usize) -> WatcherPage {
        let (mut page, mut bytes) = (WatcherPage::default(), 0);
        while page.watchers.len() < limits::BATCH && bytes < PAGE_BYTES {
            match self.roster.read(|fleet, _| fleet.watchers().first_of(scope, start)) {
                Found::Nobody => return page,
                Found::NobodyBefore(number) => {
                    start = number;
                    yield_now().await;
                }
                Found::Watcher(number, _) => {
                    start = number + 1;
                    tokio::task::coop::consume_budget().await;
                    let Some(info) =
                        self.describe(number).filter(|info| !only_lagging || info.lags())
                    else {
                        continue;
                    };
                    let app = info.app.as_ref().map_or(0, |app| app.as_str().len());
                    bytes += 128
                        + info.name.len()
                        + info.replica.len()
                        + app
                        + 2 * info.selector.bytes();
                    page.watchers.push(info);
                }
            }
        }
        WatcherPage { next: Some(start), ..page }
    }
}
