//! `livelist list` and `livelist watch`.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use clap::Args;
use livelist::{
    client::{Client, Query, Snapshot, View},
    proto::{
        AddressList, App, ListAppsRequest, ListGroupRequest, admin_client::AdminClient,
        registry_client::RegistryClient,
    },
};

use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    output::{json, say, table, tell},
    remote::{Remote, call, check_distinct, selector},
    signals::{STOPS, Signals},
};

/// For a confirming watch to tell the registry that it has ended.
const LEAVE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Lists {
    /// Only this app
    app: Option<String>,

    /// Only the instances with this label; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = selector)]
    selector: Vec<(String, String)>,

    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Watch {
    /// What operators see this watcher as [default: the program and its host]
    #[arg(long)]
    name: Option<String>,

    /// Confirm each list once it is printed. A wait ends just then, whether or not a program that reads the output has applied it
    #[arg(long)]
    confirm: bool,

    #[command(flatten)]
    lists: Lists,
}

impl Watch {
    pub async fn run(self) -> anyhow::Result<()> {
        check_distinct("--selector", &self.lists.selector)?;
        let (client, query) = (self.lists.remote.client().await?, self.lists.query());
        let query = self.name.into_iter().fold(query, Query::name);
        if !self.confirm {
            return self.lists.follow(client.watch(query)).await;
        }
        let (view, mut signals) = (client.watch_confirming(query), Signals::listen(STOPS)?);
        let (shown, stop, runtime) = (view.clone(), CancellationToken::new(), Handle::current());
        let stopped = stop.clone();
        // Printing blocks while the reader does, and a signal must end the command all the same.
        let printing = spawn_blocking(move || {
            runtime.block_on(stopped.run_until_cancelled(self.lists.follow(shown)))
        });
        let result = tokio::select! {
            printed = printing => printed?.unwrap_or(Ok(())),
            _ = signals.next() => Ok(()),
        };
        stop.cancel();
        let _ = timeout(LEAVE_WITHIN, view.leave()).await;
        result
    }
}

/// The apps whose names contain `app`. There are none if the server does not say.
async fn apps_like(client: &Client, group: &str, app: &str) -> Vec<App> {
    let request = ListAppsRequest { group: group.into(), search: app.into(), ..Default::default() };
    call!(client, AdminClient.list_apps(request)).unwrap_or_default().apps
}

/// Says that nothing was found, and names an app whose name is close to `app`.
pub async fn nothing_found(client: &Client, group: &str, app: &str, what: &str) {
    let apps = if app.is_empty() { Vec::new() } else { apps_like(client, group, app).await };
    nothing_found_among(&apps, group, app, what);
}

/// The same, for a caller that already has the result of [`apps_like`].
fn nothing_found_among(apps: &[App], group: &str, app: &str, what: &str) {
    if app.is_empty() {
        return tell(format_args!(
            "no {what} in group {group}: `livelist register APP ADDRESS` adds one"
        ));
    }
    match apps.iter().map(|near| &near.appname).min_by_key(|near| (*near != app, near.len())) {
        Some(near) if near != app => {
            tell(format_args!("no {what} in app {app:?}: did you mean {near:?}?"))
        }
        _ => tell(format_args!("no {what} in app {app:?}")),
    }
}

impl Lists {
    fn app(&self) -> &str {
        self.app.as_deref().unwrap_or_default().trim()
    }

    async fn explain_empty_list(&self, client: &Client) {
        let (group, app) = (&self.remote.group, self.app());
        let apps = apps_like(client, group, app).await;
        let has_instances = apps
            .iter()
            .any(|found| found.instances > 0 && (app.is_empty() || found.appname == app));
        if !has_instances {
            nothing_found_among(&apps, group, app, "address");
        } else if self.selector.is_empty() {
            tell("no registered address is listed: `livelist instances` shows their states");
        } else {
            tell("no listed address matches the selector: `livelist instances` shows the labels");
        }
    }

    pub async fn list(&self) -> anyhow::Result<()> {
        check_distinct("--selector", &self.selector)?;
        let (client, mut lists, mut stale) = (self.remote.client().await?, Vec::new(), false);
        let mut request = ListGroupRequest {
            group: self.remote.group.clone(),
            appname: self.app().into(),
            selector: self.selector.iter().cloned().collect(),
            ..Default::default()
        };
        loop {
            let page = call!(client, RegistryClient.list_group(request))?;
            lists.extend(page.apps);
            stale |= page.stale;
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        if stale {
            tell("warning: this replica is cut off from etcd, so these lists may be out of date");
        }
        let mut rows = lists
            .iter()
            .flat_map(|list| {
                list.addresses.iter().map(|address| [list.appname.clone(), address.clone()])
            })
            .peekable();
        if self.remote.json {
            json(&lists)?;
        } else if rows.peek().is_some() {
            table(["APP", "ADDRESS"], rows)?;
        } else {
            self.explain_empty_list(&client).await;
        }
        Ok(())
    }

    fn query(&self) -> Query {
        let query = Query::app(self.app()).group(&self.remote.group);
        self.selector.iter().fold(query, |query, (name, value)| query.select(name, value))
    }

    async fn follow(&self, mut view: View) -> anyhow::Result<()> {
        let mut shown = Snapshot::default();
        loop {
            let lists = view.changed().await?;
            match (shown.problem(), lists.problem()) {
                (None, Some(problem)) => tell(format_args!("{problem}; still trying")),
                (Some(_), None) => tell("connected"),
                _ => {}
            }
            let mut changed: BTreeSet<_> = lists.changed_since(&shown).collect();
            if lists.is_synced() && !shown.is_synced() && !self.app().is_empty() {
                changed.insert(self.app());
            }
            changed.into_iter().try_for_each(|app| self.show(&lists, app))?;
            view.confirm(&lists);
            shown = lists;
        }
    }

    fn show(&self, lists: &Snapshot, app: &str) -> std::io::Result<()> {
        let addresses: Vec<_> = lists.addresses(app).map(String::from).collect();
        if self.remote.json {
            let group = self.remote.group.trim().to_uppercase();
            return json([AddressList {
                group,
                appname: app.into(),
                addresses,
                revision: lists.revision(),
                endpoints: Vec::new(),
            }]);
        }
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        say(format_args!("{time}  {app}  [{}]", addresses.join(", ")))
    }
}
