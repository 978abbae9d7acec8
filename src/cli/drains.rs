//! `livelist drain`, `undrain` and `hosts`.

use clap::Args;
use livelist::client::{Client, Error};
use livelist::proto::{
    DrainHostRequest, DrainRequest, HostDrain, ListHostDrainsRequest, PreviewDrainRequest,
    UndrainHostRequest, WaitResponse, admin_client::AdminClient, hosts_client::HostsClient,
};

use super::{
    output::{json, remark, table, tell},
    remote::{Remote, call},
    steer::{Reason, Wait, report, report_change},
    values::check_host,
};

#[derive(Args)]
pub struct Subject {
    /// The app's name
    #[arg(required_unless_present = "host")]
    app: Option<String>,

    /// The address, in any spelling of its host, port and path
    #[arg(required_unless_present = "host")]
    address: Option<String>,

    /// In place of one address: every address on this host, in every group
    #[arg(long, conflicts_with = "app")]
    host: Option<String>,

    #[command(flatten)]
    reason: Reason,

    #[command(flatten)]
    remote: Remote,
}

impl Subject {
    fn request(&self) -> DrainRequest {
        DrainRequest {
            group: self.remote.group.clone(),
            appname: self.app.clone().unwrap_or_default(),
            address: self.address.clone().unwrap_or_default(),
            reason: self.reason.text(),
        }
    }

    /// If an unknown address names no host, the error says so.
    fn explain(&self, error: Error) -> anyhow::Error {
        let unknown =
            matches!(&error, Error::Refused(status) if status.code() == tonic::Code::NotFound);
        let cause = check_host(&self.request().address).err().filter(|_| unknown);
        cause.unwrap_or(error.into())
    }

    /// The drain has been made, so a failure here is no failure of the command.
    async fn warn_of_dead_lists(&self, client: &Client) {
        let DrainRequest { group, appname, address, .. } = self.request();
        let host = self.host.clone().unwrap_or_default();
        let request = PreviewDrainRequest { group, appname, address, host };
        let preview = call!(client, AdminClient.preview_drain(request)).unwrap_or_default();
        for app in preview.apps_left_with_dead {
            tell(format_args!(
                "warning: no instance is serving at any address that is left on the manual list of {app}"
            ));
        }
    }

    pub async fn undrain(&self) -> anyhow::Result<()> {
        let client = self.remote.client().await?;
        let words = ["undrained", "was not drained"];
        if let Some(host) = &self.host {
            let request = UndrainHostRequest { host: host.clone(), reason: self.reason.text() };
            let reply = call!(client, HostsClient.undrain_host(request))?;
            return report(&self.remote, reply, reply.changed, words, host);
        }
        let request = self.request();
        let reply = call!(client, AdminClient.undrain(request)).map_err(|e| self.explain(e))?;
        if reply.host_drained {
            tell(
                "warning: its host is drained, so it stays off the list until `livelist undrain --host`",
            );
        }
        report_change(&self.remote, reply.changed, words, &request.address)
    }
}

#[derive(Args)]
pub struct Drain {
    #[command(flatten)]
    wait: Wait,

    #[command(flatten)]
    subject: Subject,
}

const DRAINED: [&str; 2] = ["drained", "was drained already"];

fn warn_of_emptied(app: &str) {
    tell(format_args!("warning: {app} now has no address to send jobs to"));
}

impl Drain {
    pub async fn run(&self) -> anyhow::Result<()> {
        if let Some(host) = &self.subject.host {
            return self.drain_host(host).await;
        }
        let remote = &self.subject.remote;
        let request = self.subject.request();
        let client = self.wait.client(remote).await?;
        let reply = match self.wait.limit() {
            Some(limit) => client.drain_and_wait(request.clone(), limit).await,
            None => call!(client, AdminClient.drain(request)).map(|reply| WaitResponse {
                changed: reply.changed,
                emptied: reply.emptied,
                wait: None,
            }),
        };
        let reply = reply.map_err(|error| self.subject.explain(error))?;
        if reply.emptied {
            warn_of_emptied(&request.appname);
        }
        self.subject.warn_of_dead_lists(&client).await;
        let shown = self.wait.add_to(serde_json::json!({ "changed": reply.changed }), &reply.wait);
        report(remote, shown, reply.changed, DRAINED, &request.address)?;
        self.wait.conclude(remote, reply.wait, &request.address)
    }

    async fn drain_host(&self, host: &str) -> anyhow::Result<()> {
        let Subject { remote, reason, .. } = &self.subject;
        let request = DrainHostRequest { host: host.into(), reason: reason.text(), wait_millis: 0 };
        let client = self.wait.client(remote).await?;
        let reply = client.drain_host(request, self.wait.limit()).await?;
        self.subject.warn_of_dead_lists(&client).await;
        reply.emptied_apps.iter().for_each(|app| warn_of_emptied(app));
        if !reply.near_hosts.is_empty() {
            let near = reply.near_hosts.join(" or ");
            tell(format_args!("warning: no address is on that host now: did you mean {near}?"));
        } else if reply.addresses == 0 {
            tell(
                "warning: no address is on that host now. `livelist find` shows how they spell it",
            );
        }
        let noun = if reply.addresses == 1 { "address" } else { "addresses" };
        report(
            remote,
            &reply,
            reply.changed,
            DRAINED,
            &format!("{host}, with {} {noun}", reply.addresses),
        )?;
        self.wait.conclude(remote, reply.wait, host)
    }
}

pub async fn hosts(remote: &Remote) -> anyhow::Result<()> {
    let hosts =
        call!(remote.client().await?, HostsClient.list_host_drains(ListHostDrainsRequest {}))?
            .hosts;
    let row = |drain: HostDrain| {
        [
            drain.host,
            drain.addresses.to_string(),
            remark(&drain.operator_reason, &drain.token_name, &drain.caller),
        ]
    };
    if remote.json {
        json(hosts)?;
    } else if hosts.is_empty() {
        tell("no host is drained");
    } else {
        table(["HOST", "ADDRESSES", "WHY"], hosts.into_iter().map(row))?;
    }
    Ok(())
}
