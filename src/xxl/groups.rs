//! Edits the address lists of the admin's groups at once, where the admin would take until its next sweep.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep, timeout},
};

use super::{
    database::{Database, Group, Groups},
    ledger::{Edit, Sight, Unrest},
    shared::Shared,
};
use crate::{
    model::{AppKey, InstanceKey},
    notices::{Kind, Notice},
};

/// The time between reads of the apps that have just changed, of those that have a withheld address,
/// and of all.
const READ_CHANGED: Duration = Duration::from_millis(100);
const READ_WITHHELD: Duration = Duration::from_millis(500);
const READ_ALL: Duration = Duration::from_secs(5);
const CONNECT_AGAIN: Duration = Duration::from_secs(1);
/// A problem is found again by each read of all groups.
const NOTICED_FOR: Duration = Duration::from_secs(12);
/// The apps without a group that the problems view names.
const NAMED: i64 = 100;

/// The apps that one read has found a problem with.
#[derive(Default)]
struct Problems {
    too_long: i64,
    without_group: i64,
}

struct Editor {
    shared: Arc<Shared>,
    table: Box<dyn Groups>,
}

pub async fn run(database: Arc<dyn Database>, shared: Arc<Shared>) {
    loop {
        let Err(error) = edit_through(&*database, &shared).await;
        shared.ledger.lock().set_sight(Sight::Lost);
        shared.metrics.xxl.database_down.set(1);
        let notice = Notice::of_server(Kind::XxlDatabase, format!("{database}: {error:#}"));
        shared.registry.notices().raise(notice, NOTICED_FOR);
        sleep(CONNECT_AGAIN).await;
    }
}

async fn edit_through(database: &dyn Database, shared: &Arc<Shared>) -> anyhow::Result<Infallible> {
    let mut editor = Editor { shared: shared.clone(), table: database.groups().await? };
    tracing::info!(%database, "connected to the xxl-job admin's database");
    shared.registry.notices().clear(Kind::XxlDatabase);
    shared.metrics.xxl.database_down.set(0);
    shared.ledger.lock().set_sight(Sight::Clear);
    let mut next_withheld = Instant::now();
    let mut next_all = Instant::now();
    loop {
        let started = Instant::now();
        let mut least = Unrest::Changed;
        if next_withheld <= started {
            next_withheld = started + READ_WITHHELD;
            least = Unrest::Withheld;
        }
        if next_all <= started {
            next_all = started + READ_ALL;
            least = Unrest::None;
        }
        editor.edit_all(least).await?;
        // However many changes come, the database is left alone for half of the time.
        sleep(started.elapsed().min(READ_CHANGED)).await;
        let _ = timeout(READ_CHANGED, shared.read_groups.notified()).await;
    }
}

/// As the admin stores it.
fn joined(addresses: &BTreeSet<String>) -> Option<String> {
    (!addresses.is_empty()).then(|| Vec::from_iter(addresses.iter().map(String::as_str)).join(","))
}

impl Editor {
    /// Reads the groups of the apps that have at least this much [`Unrest`], and corrects their lists.
    async fn edit_all(&mut self, least: Unrest) -> anyhow::Result<()> {
        let read_at = Instant::now();
        let apps = self.shared.ledger.lock().restless(least, read_at);
        let reads_all = least == Unrest::None;
        if apps.is_empty() && !reads_all {
            return Ok(());
        }
        self.shared.metrics.xxl.queries.inc();
        let names = (!reads_all).then(|| apps.iter().map(AppKey::appname).collect());
        let groups = self.table.read(names).await?;
        let mut by_app = HashMap::<_, Vec<_>>::new();
        for group in &groups {
            by_app.entry(&*group.app_name).or_default().push(group);
        }
        let mut problems = Problems::default();
        for app in &apps {
            let own = by_app.remove(app.appname()).unwrap_or_default();
            self.edit_app(app, &own, read_at, &mut problems).await?;
            consume_budget().await;
        }
        if reads_all {
            self.shared.metrics.xxl.lists_too_long.set(problems.too_long);
            self.shared.metrics.xxl.apps_without_group.set(problems.without_group);
        }
        Ok(())
    }

    async fn edit_app(
        &mut self,
        app: &AppKey,
        groups: &[&Group],
        read_at: Instant,
        problems: &mut Problems,
    ) -> anyhow::Result<()> {
        let findings = self.shared.ledger.lock().saw(app, groups, read_at, Instant::now());
        for key in &findings.in_manual_groups {
            self.notice(Kind::XxlManualGroup, key, "take it out of that group in the admin");
        }
        if let Some(key) = findings.listed.as_ref().filter(|_| groups.is_empty()) {
            problems.without_group += 1;
            if problems.without_group <= NAMED {
                self.notice(Kind::XxlNoGroup, key, "create one with exactly this AppName");
            }
        }
        let limit = self.table.column_bytes();
        for group in groups.iter().filter(|group| !group.is_manual) {
            let edit = self
                .shared
                .trusted_ledger()
                .and_then(|ledger| ledger.edit(app, group, Instant::now()));
            let Some(Edit { kept, added, listed_bytes }) = edit else { continue };
            let mut new = &kept | &added;
            if listed_bytes > limit {
                problems.too_long += 1;
                let cause = format!(
                    "it takes {listed_bytes} bytes, and address_list holds {limit}: widen that column"
                );
                findings
                    .listed
                    .iter()
                    .for_each(|key| self.notice(Kind::XxlListTooLong, key, &cause));
                new = kept;
            }
            if new != group.addresses() {
                self.shared.metrics.xxl.queries.inc();
                self.table.write(group, joined(&new).as_deref()).await?;
                self.shared.read_groups.notify_one();
            }
        }
        Ok(())
    }

    fn notice(&self, kind: Kind, key: &InstanceKey, cause: &str) {
        let notice = Notice { kind, subject: Some(key.clone()), cause: cause.into() };
        self.shared.registry.notices().raise(notice, NOTICED_FOR);
    }
}
