//! `livelist list`, and the flags that it shares with `watch`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use clap::Args;
use livelist::{
    client::{Client, Error, Query, Snapshot},
    proto::{
        AddressList, App, ListAppsRequest, ListGroupRequest, admin_client::AdminClient,
        registry_client::RegistryClient,
    },
};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    output::{json, pairs, table, tell},
    remote::{Remote, call},
    values::{check_distinct, selector, some_time},
};

/// `--wait` polls, since a watch would count as a scheduler and hold up other waits.
const ASK_EVERY: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    lists: Lists,

    /// Exit with 1 unless the app has this many addresses [default with --wait: 1]
    #[arg(long, value_name = "N", requires = "app")]
    at_least: Option<usize>,

    /// First wait for those addresses, and for a server that answers
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "45s", value_parser = some_time, requires = "app")]
    wait: Option<Duration>,
}

/// All the pages of one answer.
#[derive(Default)]
struct Found {
    lists: Vec<AddressList>,
    is_stale: bool,
}

impl Found {
    fn addresses(&self) -> usize {
        self.lists.iter().map(|list| list.addresses.len()).sum()
    }
}

impl List {
    pub async fn run(self) -> anyhow::Result<()> {
        self.lists.check()?;
        let wanted = self.at_least.unwrap_or(self.wait.is_some().into());
        let app = self.lists.app();
        ensure!(wanted == 0 || !app.is_empty(), "--at-least and --wait need the name of an app");
        let client = self.lists.remote.client().await?;
        let found = match self.wait {
            Some(limit) => self.wait_for(wanted, limit, &client).await?,
            None => self.lists.fetch(&client).await?,
        };
        let count = found.addresses();
        self.lists.show(found, &client).await?;
        ensure!(count >= wanted, "{app} has {count} of the {wanted} addresses that were asked for");
        Ok(())
    }

    /// Asks until the app has enough addresses. At the time limit, it returns the last answer.
    async fn wait_for(
        &self,
        wanted: usize,
        limit: Duration,
        client: &Client,
    ) -> Result<Found, Error> {
        let deadline = Instant::now() + limit;
        let mut last = self.lists.fetch(client).await;
        let is_settled = |outcome: &Result<Found, Error>| match outcome {
            Ok(found) => found.addresses() >= wanted,
            Err(error) => error.is_final(),
        };
        let keep_asking = async {
            while !is_settled(&last) {
                sleep(ASK_EVERY).await;
                last = self.lists.fetch(client).await;
            }
        };
        let _ = timeout_at(deadline, keep_asking).await;
        last
    }
}

#[derive(Args)]
pub struct Lists {
    /// Only this app
    app: Option<String>,

    /// Only the instances with this label; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = selector)]
    selector: Vec<(String, String)>,

    /// Only those that have this label too, for as long as there are any; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = selector)]
    prefer: Vec<(String, String)>,

    /// Add the weight and the labels of each address
    #[arg(long)]
    pub details: bool,

    #[command(flatten)]
    pub remote: Remote,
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
    pub fn app(&self) -> &str {
        self.app.as_deref().unwrap_or_default().trim()
    }

    async fn explain_empty_list(&self, client: &Client) {
        let group = &self.remote.group;
        let app = self.app();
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

    async fn fetch(&self, client: &Client) -> Result<Found, Error> {
        let mut found = Found::default();
        let mut request = ListGroupRequest {
            group: self.remote.group.clone(),
            appname: self.app().into(),
            selector: self.selector.iter().cloned().collect(),
            prefer: self.prefer.iter().cloned().collect(),
            details: self.details,
            ..Default::default()
        };
        loop {
            let page = call!(client, RegistryClient.list_group(request))?;
            found.lists.extend(page.apps);
            found.is_stale |= page.stale;
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(found);
            }
        }
    }

    async fn show(&self, Found { lists, is_stale }: Found, client: &Client) -> anyhow::Result<()> {
        if is_stale {
            tell("warning: this replica is cut off from etcd, so these lists may be out of date");
        }
        if self.remote.json {
            json(lists.into_iter().map(|list| self.as_json(list)))?;
        } else if lists.iter().all(|list| list.addresses.is_empty()) {
            self.explain_empty_list(client).await;
        } else if self.details {
            let endpoints =
                lists.iter().flat_map(|list| list.endpoints.iter().map(move |one| (list, one)));
            let rows = endpoints.map(|(list, one)| {
                [
                    list.appname.clone(),
                    one.address.clone(),
                    one.weight.to_string(),
                    pairs(&one.labels),
                ]
            });
            table(["APP", "ADDRESS", "WEIGHT", "LABELS"], rows)?;
        } else {
            let rows = lists.iter().flat_map(|list| {
                list.addresses.iter().map(|address| [list.appname.clone(), address.clone()])
            });
            table(["APP", "ADDRESS"], rows)?;
        }
        Ok(())
    }

    fn check(&self) -> anyhow::Result<()> {
        check_distinct("--selector", &self.selector)?;
        check_distinct("--prefer", &self.prefer)
    }

    pub fn query(&self) -> anyhow::Result<Query> {
        self.check()?;
        let query = Query::app(self.app()).group(&self.remote.group);
        let query =
            self.selector.iter().fold(query, |query, (name, value)| query.select(name, value));
        let query =
            self.prefer.iter().fold(query, |query, (name, value)| query.prefer(name, value));
        Ok(if self.details { query.details() } else { query })
    }

    /// One app's list, as a watch has it.
    pub fn list_of(&self, lists: &Snapshot, app: &str) -> AddressList {
        let endpoints = lists.endpoints(app).filter(|_| self.details);
        AddressList {
            group: self.remote.group.trim().to_uppercase(),
            appname: app.into(),
            addresses: lists.addresses(app).map(String::from).collect(),
            revision: lists.revision(),
            endpoints: endpoints.map(Into::into).collect(),
        }
    }

    /// The apps that a watch is to show, now that it has `lists` in place of `seen`. It also tells when
    /// the connection has come or gone.
    pub fn news(&self, seen: &Snapshot, lists: &Snapshot) -> BTreeSet<String> {
        match (seen.problem(), lists.problem()) {
            (None, Some(problem)) => tell(format_args!("{problem}; still trying")),
            (Some(_), None) => tell("connected"),
            _ => {}
        }
        let mut apps = BTreeSet::from_iter(lists.changed_since(seen).map(String::from));
        if lists.is_synced() && !seen.is_synced() && !self.app().is_empty() {
            apps.insert(self.app().into());
        }
        apps
    }

    /// With details it has `endpoints` even if it is empty, so that no script need test for them.
    pub fn as_json(&self, list: AddressList) -> impl Serialize + use<> {
        #[derive(Serialize)]
        struct Json {
            #[serde(flatten)]
            list: AddressList,
            #[serde(skip_serializing_if = "Option::is_none")]
            endpoints: Option<[(); 0]>,
        }
        Json { endpoints: (self.details && list.endpoints.is_empty()).then_some([]), list }
    }
}
