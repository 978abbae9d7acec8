//! `livelist instances` and `events`.

use std::time::Duration;

use anyhow::Context;
use clap::Args;
use livelist::{
    client::Error,
    proto::{Event, Instance, ListEventsRequest, ListInstancesRequest, admin_client::AdminClient},
};
use tokio::time::timeout;

use super::{
    lists::nothing_found,
    output::{json, pairs, remark, say, table},
    remote::{Remote, call},
};

#[derive(Args)]
pub struct Instances {
    /// Only this app
    app: Option<String>,

    #[command(flatten)]
    remote: Remote,
}

fn instance_row(instance: Instance) -> [String; 10] {
    let left = humantime::format_duration(Duration::from_secs(instance.millis_left.div_ceil(1000)));
    [
        instance.appname,
        instance.address,
        if instance.drained_host.is_empty() { instance.state } else { instance.state + " (host)" },
        if instance.listed { "yes" } else { "no" }.into(),
        match instance.last_heartbeat {
            _ if !instance.registered => "not seen".into(),
            time if time.is_empty() => "unknown".into(),
            time => time,
        },
        if instance.registered { left.to_string() } else { String::new() },
        instance.via,
        instance.peer,
        pairs(&instance.labels),
        remark(&instance.operator_reason, &instance.token_name, &instance.caller),
    ]
}

impl Instances {
    pub async fn run(self) -> anyhow::Result<()> {
        let (client, mut all) = (self.remote.client()?, Vec::new());
        let (group, appname) = (self.remote.group, self.app.unwrap_or_default());
        let mut request = ListInstancesRequest { group, appname, ..Default::default() };
        loop {
            let page = call!(client, AdminClient.list_instances(request))?;
            if self.remote.json {
                json(page.instances)?;
            } else {
                all.extend(page.instances.into_iter().map(instance_row));
            }
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        if !all.is_empty() {
            table(
                [
                    "APP",
                    "ADDRESS",
                    "STATE",
                    "LISTED",
                    "LAST HEARTBEAT",
                    "LEFT",
                    "VIA",
                    "FROM",
                    "LABELS",
                    "WHY",
                ],
                all,
            )?;
        } else if !self.remote.json {
            nothing_found(&client, &request.group, request.appname.trim(), "instance").await;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Events {
    /// Only this app
    app: Option<String>,

    /// Go on showing new events
    #[arg(short, long)]
    follow: bool,

    /// How many of the newest events to show, up to 4000
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..=4000))]
    limit: u32,

    #[command(flatten)]
    remote: Remote,
}

fn event_row(event: Event) -> [String; 5] {
    let reason = match &*event.reason {
        "expired" if !event.last_heartbeat.is_empty() => {
            format!("expired; last heartbeat {}", event.last_heartbeat)
        }
        _ => event.reason,
    };
    let remark = remark(&event.operator_reason, &event.token_name, &event.caller);
    [event.time, event.appname, event.address, event.kind, [reason, remark].join(" ").trim().into()]
}

impl Events {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client()?;
        let request = ListEventsRequest {
            group: self.remote.group,
            appname: self.app.unwrap_or_default(),
            limit: self.limit,
            pulses: true,
        };
        if self.follow {
            let mut stream = call!(client, AdminClient.watch_events(request))?;
            let (mut silence, frozen) = (Duration::MAX, "the server has fallen silent");
            while let Some(news) =
                timeout(silence, stream.message()).await.context(frozen)?.map_err(Error::Refused)?
            {
                if news.pulse_millis > 0 {
                    silence = 3 * Duration::from_millis(news.pulse_millis.into());
                }
                match self.remote.json {
                    true => json(news.events)?,
                    false => news
                        .events
                        .into_iter()
                        .try_for_each(|event| say(event_row(event).join("  ")))?,
                }
            }
            return Ok(());
        }
        let events = call!(client, AdminClient.list_events(request))?.events;
        if self.remote.json {
            json(events)?;
        } else if events.is_empty() {
            nothing_found(&client, &request.group, request.appname.trim(), "event").await;
        } else {
            table(
                ["TIME", "APP", "ADDRESS", "EVENT", "REASON"],
                events.into_iter().map(event_row),
            )?;
        }
        Ok(())
    }
}
