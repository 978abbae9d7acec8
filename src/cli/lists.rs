//! `livelist list`, and the flags that it shares with `watch`.

use clap::Args;
use livelist::{
    client::{Client, Query},
    proto::{
        AddressList, App, ListAppsRequest, ListGroupRequest, admin_client::AdminClient,
        registry_client::RegistryClient,
    },
};
use serde::Serialize;

use super::{
    output::{json, pairs, table, tell},
    remote::{Remote, call},
    values::{check_distinct, selector},
};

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
        self.check()?;
        let (client, mut lists, mut stale) = (self.remote.client().await?, Vec::new(), false);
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
        if self.remote.json {
            json(lists.into_iter().map(|list| self.as_json(list)))?;
        } else if lists.iter().all(|list| list.addresses.is_empty()) {
            self.explain_empty_list(&client).await;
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
