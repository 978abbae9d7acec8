//! `livelist events`.

use std::time::Duration;

use anyhow::Context;
use clap::Args;
use livelist::{
    client::{Client, Error},
    proto::{Event, ListEventsRequest, admin_client::AdminClient},
};
use tokio::time::timeout;

use super::{
    lists::nothing_found,
    output::{json, remark, say, table, tell},
    remote::{Remote, call},
};

pub const COLUMNS: [&str; 5] = ["TIME", "APP", "ADDRESS", "EVENT", "REASON"];

#[derive(Args)]
pub struct Events {
    /// Only this app
    app: Option<String>,

    /// Only this address in any spelling, or every address on this host
    #[arg(long)]
    address: Option<String>,

    /// Only this kind, such as joined, left or drained; or this reason for leaving, such as expired
    #[arg(long)]
    kind: Option<String>,

    /// Go on showing new events
    #[arg(short, long)]
    follow: bool,

    /// How many of the newest events to show
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,

    /// Show all that are kept
    #[arg(long, conflicts_with_all = ["limit", "follow"])]
    all: bool,

    #[command(flatten)]
    remote: Remote,
}

pub fn why(event: &Event) -> String {
    let detail = match &*event.reason {
        "expired" if !event.last_heartbeat.is_empty() => {
            format!("; last heartbeat {}", event.last_heartbeat)
        }
        _ => format!(" {}", remark(&event.operator_reason, &event.token_name, &event.caller)),
    };
    let settings = match &*event.settings {
        "" => String::new(),
        settings => format!(" ({settings})"),
    };
    format!("{}{settings}{}", event.reason, detail.trim_end())
}

pub fn event_row(event: Event) -> [String; 5] {
    let why = why(&event);
    [event.time, event.appname, event.address, event.kind, why]
}

impl Events {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client().await?;
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        let request = ListEventsRequest {
            group: self.remote.group.clone(),
            appname: text(&self.app),
            address: text(&self.address),
            kind: text(&self.kind),
            limit: if self.all { u32::MAX } else { self.limit },
            pulses: true,
            page_token: String::new(),
        };
        if self.follow {
            self.follow(&client, request).await
        } else {
            self.list(&client, request).await
        }
    }

    async fn follow(&self, client: &Client, request: ListEventsRequest) -> anyhow::Result<()> {
        let mut stream = call!(client, AdminClient.watch_events(request))?;
        let mut silence = Duration::MAX;
        let frozen = "the server has fallen silent";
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
        Ok(())
    }

    async fn list(&self, client: &Client, mut request: ListEventsRequest) -> anyhow::Result<()> {
        let mut events = Vec::new();
        loop {
            let page = call!(client, AdminClient.list_events(request))?;
            request.limit = request.limit.saturating_sub(page.events.len() as u32);
            request.page_token = page.next_page_token;
            events.splice(..0, page.events);
            if !page.dropped_before.is_empty() {
                tell(format_args!("events before {} have been dropped", page.dropped_before));
            }
            if request.limit == 0 || request.page_token.is_empty() {
                break;
            }
        }
        if self.remote.json {
            json(events)?;
        } else if !events.is_empty() {
            if !request.page_token.is_empty() {
                tell("there are earlier events: raise --limit, or give --all");
            }
            table(COLUMNS, events.into_iter().map(event_row))?;
        } else if self.address.is_some() || self.kind.is_some() {
            tell("no event matches");
        } else {
            nothing_found(client, &request.group, request.appname.trim(), "event").await;
        }
        Ok(())
    }
}
