//! Edits the address lists of the admin's groups at once, where the admin would take until its next sweep.
//!
//! It adds what is listed, and takes out what is known not to be. Any other address stays, since its
//! executor may be beating at the admin itself.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    database::{Connection, Database, Group},
    view::{Row, SharedView},
};
use crate::{
    metrics::Metrics,
    model::{AppKey, EndpointId, InstanceKey},
    notices::{Kind, Notice},
    registry::Registry,
};

/// The time between reads of the apps that have just changed, of those that have an unlisted address,
/// and of all.
const READ_CHANGED: Duration = Duration::from_millis(100);
const READ_UNLISTED: Duration = Duration::from_millis(500);
const READ_ALL: Duration = Duration::from_secs(5);
const CONNECT_AGAIN: Duration = Duration::from_secs(1);
/// A problem is found again by each read of all groups.
const NOTICED_FOR: Duration = Duration::from_secs(12);
/// The apps without a group that the problems view names.
const NAMED: usize = 100;

struct Editor {
    shared: Arc<SharedView>,
    registry: Arc<Registry>,
    metrics: Arc<Metrics>,
}

pub async fn run(
    database: Database,
    shared: Arc<SharedView>,
    registry: Arc<Registry>,
    metrics: Arc<Metrics>,
) {
    let editor = Editor { shared, registry, metrics };
    loop {
        let Err(error) = editor.edit_through(&database).await;
        editor.shared.view.lock().lost_database();
        editor.metrics.xxl.database_down.set(1);
        let notice = Notice::of_server(Kind::XxlDatabase, format!("{database}: {error:#}"));
        editor.registry.notices().raise(notice, NOTICED_FOR);
        sleep(CONNECT_AGAIN).await;
    }
}

fn addresses(group: &Group) -> BTreeSet<&str> {
    group
        .address_list
        .iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .filter(|one| !one.is_empty())
        .collect()
}

/// As the admin stores it.
fn joined(addresses: &BTreeSet<&str>) -> Option<String> {
    (!addresses.is_empty()).then(|| Vec::from_iter(addresses.iter().copied()).join(","))
}

impl Editor {
    async fn edit_through(&self, database: &Database) -> anyhow::Result<Infallible> {
        let mut connection = database.connect(self.metrics.clone()).await?;
        tracing::info!(%database, "connected to the xxl-job admin's database");
        self.registry.notices().clear(Kind::XxlDatabase);
        self.metrics.xxl.database_down.set(0);
        let (mut next_unlisted, mut next_all) = (Instant::now(), Instant::now());
        loop {
            let started = Instant::now();
            let (is_current, apps) = {
                let view = self.shared.view.lock();
                (view.is_current, view.unsettled(next_unlisted <= started))
            };
            if is_current && next_all <= started {
                next_all = started + READ_ALL;
                self.edit(&mut connection, None).await?;
            } else if is_current && !apps.is_empty() {
                self.edit(&mut connection, Some(apps)).await?;
            }
            if next_unlisted <= started {
                next_unlisted = started + READ_UNLISTED;
            }
            // However many changes come, the database is left alone for half of the time.
            sleep_until(Instant::now() + started.elapsed().min(READ_CHANGED)).await;
            let _ = timeout(READ_CHANGED, self.shared.news.notified()).await;
        }
    }

    /// Reads the groups of these apps, or all, and sets them right.
    async fn edit(
        &self,
        connection: &mut Connection,
        only: Option<BTreeSet<AppKey>>,
    ) -> anyhow::Result<()> {
        let read_at = Instant::now();
        let groups = connection
            .read(only.as_ref().map(|apps| apps.iter().map(AppKey::appname).collect()))
            .await?;
        let reads_all = only.is_none();
        let apps = only.unwrap_or_else(|| {
            let view = self.shared.view.lock();
            view.apps().cloned().chain(view.with_removals()).chain(view.unsettled(true)).collect()
        });
        let mut by_app =
            BTreeMap::from_iter(apps.iter().map(|app| (app.appname(), (app, Vec::new()))));
        for group in &groups {
            by_app.get_mut(&*group.app_name).into_iter().for_each(|(_, own)| own.push(group));
        }
        let (mut too_long, mut without_group) = (0, 0);
        for (app, groups) in by_app.into_values() {
            too_long += i64::from(!self.edit_app(connection, app, &groups, read_at).await?);
            let first = self.shared.view.lock().listed(app).next().cloned();
            if let Some(key) = first.filter(|_| groups.is_empty()) {
                without_group += 1;
                if without_group <= NAMED {
                    self.notice(
                        Kind::XxlNoGroup,
                        key,
                        "create one with exactly this AppName".into(),
                    );
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        if reads_all {
            self.metrics.xxl.lists_too_long.set(too_long);
            self.metrics.xxl.apps_without_group.set(without_group as i64);
        }
        Ok(())
    }

    /// False if the app's list is too long to store.
    async fn edit_app(
        &self,
        connection: &mut Connection,
        app: &AppKey,
        groups: &[&Group],
        read_at: Instant,
    ) -> anyhow::Result<bool> {
        let (listed, unwanted) = {
            let view = self.shared.view.lock();
            if !view.is_current {
                return Ok(true);
            }
            (Vec::from_iter(view.listed(app).cloned()), view.unwanted(app))
        };
        let unwanted = HashSet::<_>::from_iter(unwanted.iter().map(EndpointId::of));
        let is_listed =
            |address: &str| listed.binary_search_by(|key| key.address().cmp(address)).is_ok();
        // The unwanted endpoints that were found, each with whether a manual group has it.
        let (mut found, mut fits) = (BTreeMap::new(), true);
        for group in groups {
            let old = addresses(group);
            let mut kept = old.clone();
            for address in old.iter().filter(|address| !unwanted.is_empty() && !is_listed(address))
            {
                let Ok(key) = app.instance(address) else { continue };
                if unwanted.contains(&EndpointId::of(&key)) {
                    kept.remove(address);
                    *found.entry(EndpointId::of(&key)).or_default() |= group.is_manual;
                    if group.is_manual {
                        self.notice(
                            Kind::XxlManualGroup,
                            key,
                            "take it out of that group in the admin".into(),
                        );
                    }
                }
            }
            let missing =
                listed.iter().filter(|key| !old.contains(key.address()) && self.may_add(key));
            let mut new =
                BTreeSet::from_iter(kept.iter().copied().chain(missing.map(InstanceKey::address)));
            let bytes = joined(&new).map_or(0, |list| list.len());
            if group.is_manual || new == old {
                continue;
            }
            if bytes > connection.column_bytes {
                let cause = format!(
                    "it takes {bytes} bytes, and address_list holds {}: widen that column",
                    connection.column_bytes
                );
                listed
                    .first()
                    .into_iter()
                    .for_each(|key| self.notice(Kind::XxlListTooLong, key.clone(), cause.clone()));
                (new, fits) = (kept, false);
            }
            if new != old && !connection.write(group, joined(&new).as_deref()).await? {
                self.shared.news.notify_one();
            }
        }
        self.shared.view.lock().saw(app, read_at, |key| match found.get(&EndpointId::of(key)) {
            _ if groups.is_empty() => Row::NoGroup,
            Some(true) => Row::Manual,
            Some(false) => Row::Unknown,
            None => Row::Without(read_at, read_at),
        });
        Ok(fits)
    }

    /// An instance that has not been heard from since the server started may have gone long ago.
    fn may_add(&self, key: &InstanceKey) -> bool {
        self.registry.inspect().details(key).is_none_or(|details| details.heard || details.pinned)
    }

    fn notice(&self, kind: Kind, key: InstanceKey, cause: String) {
        self.registry.notices().raise(Notice { kind, subject: Some(key), cause }, NOTICED_FOR);
    }
}
