//! `livelist instances`, `find` and `groups`.

use std::time::Duration;

use clap::Args;
use livelist::proto::{
    App, Event, FindRequest, GetOverviewRequest, Instance, ListInstancesRequest,
    admin_client::AdminClient, search_client::SearchClient,
};

use super::{
    events::{self, event_row, why},
    lists::nothing_found,
    output::{json, pairs, remark, say, table, tell},
    remote::{Remote, call},
};

const INSTANCE_COLUMNS: [&str; 11] = [
    "APP",
    "ADDRESS",
    "STATE",
    "LISTED",
    "LAST HEARTBEAT",
    "LEFT",
    "VIA",
    "FROM",
    "WEIGHT",
    "LABELS",
    "WHY",
];

/// Where the column of running jobs goes, which is after LISTED.
const JOBS_COLUMN: usize = 4;

#[derive(Args)]
pub struct Instances {
    /// Only this app
    app: Option<String>,

    #[command(flatten)]
    remote: Remote,
}

fn instance_row(mut instance: Instance) -> [String; 11] {
    let mut why = vec![remark(&instance.operator_reason, &instance.token_name, &instance.caller)];
    if let Some(settings) = instance.settings {
        let weight = settings.weight.map(|_| "weight");
        let parts =
            Vec::from_iter(weight.into_iter().chain(settings.labels.keys().map(String::as_str)))
                .join(", ");
        why.push(format!(
            "{parts} set {}",
            remark(&settings.operator_reason, &settings.token_name, &settings.caller)
        ));
        instance.labels.extend(settings.labels);
    }
    if instance.ejected_by > 0 {
        let Instance { ejected_by, schedulers, .. } = instance;
        why.push(format!("{ejected_by} of {schedulers} schedulers cannot use this address"));
    }
    if instance.admin_has_no_group {
        why.push("the xxl-job admin has no group for this app".into());
    }
    why.retain(|text| !text.is_empty());
    let left = humantime::format_duration(Duration::from_secs(instance.millis_left.div_ceil(1000)));
    [
        instance.appname,
        instance.address,
        match &*instance.state {
            state if !instance.drained_host.is_empty() => format!("{state} (host)"),
            "manual" if instance.overdue => "manual (overdue)".into(),
            _ => instance.state,
        },
        if instance.listed { "yes" } else { "no" }.into(),
        match instance.last_heartbeat {
            _ if !instance.registered => "not seen".into(),
            time if time.is_empty() => "unknown".into(),
            time => time,
        },
        if instance.registered { left.to_string() } else { String::new() },
        instance.via,
        instance.peer,
        instance.weight.to_string(),
        pairs(&instance.labels),
        why.join("; "),
    ]
}

/// It has a column for running jobs if the server can count those.
fn instance_table(instances: Vec<Instance>) -> anyhow::Result<()> {
    let has_jobs = instances.iter().any(|instance| instance.running_jobs.is_some());
    let mut columns = INSTANCE_COLUMNS.to_vec();
    if has_jobs {
        columns.insert(JOBS_COLUMN, "JOBS");
    }
    let row = |instance: Instance| {
        let jobs = instance.running_jobs.map(|count| count.to_string());
        let mut cells = instance_row(instance).to_vec();
        if has_jobs {
            cells.insert(JOBS_COLUMN, jobs.unwrap_or_default());
        }
        cells
    };
    Ok(table(columns, instances.into_iter().map(row))?)
}

impl Instances {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client().await?;
        let mut all = Vec::new();
        let group = self.remote.group;
        let appname = self.app.unwrap_or_default();
        let mut request = ListInstancesRequest { group, appname, ..Default::default() };
        loop {
            let page = call!(client, AdminClient.list_instances(request))?;
            if self.remote.json {
                json(page.instances)?;
            } else {
                all.extend(page.instances);
            }
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        if !all.is_empty() {
            instance_table(all)?;
        } else if !self.remote.json {
            nothing_found(&client, &request.group, request.appname.trim(), "instance").await;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Find {
    /// Part of an app's name, an address, an origin, or a label as NAME=VALUE
    text: String,

    /// How many to show of each kind, up to 500
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..=500))]
    limit: u32,

    #[command(flatten)]
    remote: Remote,
}

fn app_row(app: App) -> [String; 4] {
    let note = match &app.emptied_by {
        Some(last) => {
            format!("emptied at {}: {} {} {}", last.time, last.address, last.kind, why(last))
        }
        None if app.manual => "has a manual list".into(),
        None => String::new(),
    };
    [
        format!("{}/{}", app.group, app.appname),
        app.instances.to_string(),
        app.listed.to_string(),
        note,
    ]
}

/// One kind of finding, under a line that counts them.
fn section<const N: usize>(
    what: &str,
    count: u32,
    header: [&str; N],
    rows: Vec<[String; N]>,
) -> std::io::Result<()> {
    match rows.len() {
        0 => return Ok(()),
        shown if shown < count as usize => {
            say(format_args!("{what}: the first {shown} of {count}"))?
        }
        _ => say(format_args!("{what}: {count}"))?,
    }
    table(header, rows)
}

impl Find {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = FindRequest { text: self.text, limit: self.limit };
        let found = call!(self.remote.client().await?, SearchClient.find(request))?;
        if self.remote.json {
            return Ok(json([found])?);
        }
        if found.app_total + found.instance_total + found.departure_total == 0 {
            tell("nothing was found");
        }
        let instance = |one: Instance| {
            instance_row(Instance { appname: format!("{}/{}", one.group, one.appname), ..one })
        };
        let departure = |one: Event| {
            event_row(Event { appname: format!("{}/{}", one.group, one.appname), ..one })
        };
        let mut exact = Vec::from_iter(found.departures.into_iter().map(departure));
        let others = exact.split_off(exact.len().min(found.exact_departures as usize));
        let other_total = found.departure_total - exact.len() as u32;
        let others_heading =
            if exact.is_empty() { "Recently left" } else { "Others that have left" };
        section("Recently left", exact.len() as u32, events::COLUMNS, exact)?;
        let header = ["APP", "INSTANCES", "LISTED", "NOTE"];
        section("Apps", found.app_total, header, found.apps.into_iter().map(app_row).collect())?;
        section(
            "Addresses",
            found.instance_total,
            INSTANCE_COLUMNS,
            found.instances.into_iter().map(instance).collect(),
        )?;
        Ok(section(others_heading, other_total, events::COLUMNS, others)?)
    }
}

pub async fn groups(remote: &Remote) -> anyhow::Result<()> {
    let groups =
        call!(remote.client().await?, AdminClient.get_overview(GetOverviewRequest {}))?.groups;
    if remote.json {
        json(groups.iter().map(|group| serde_json::json!({ "group": group })))?;
    } else if groups.is_empty() {
        tell("no group has an app");
    } else {
        groups.iter().try_for_each(say)?;
    }
    Ok(())
}
