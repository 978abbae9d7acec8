//! The commands that make one change: `deregister`, `drain`, `undrain`, `pin` and `unpin`.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use livelist::proto::{
    DeregisterRequest, DrainRequest, PinRequest, UnpinRequest, WaitResponse,
    admin_client::AdminClient, registry_client::RegistryClient,
};
use serde::Serialize;

use super::{
    output::{json, say},
    remote::{Remote, call},
    watchers::why_not_done,
};

fn report(
    remote: &Remote,
    reply: impl Serialize,
    outcome: &str,
    subject: &str,
) -> anyhow::Result<()> {
    Ok(if remote.json { json([reply]) } else { say(format_args!("{outcome}: {subject}")) }?)
}

#[derive(Args)]
pub struct Address {
    /// The app's name
    app: String,
    /// The address, exactly as it is registered
    address: String,
    #[command(flatten)]
    remote: Remote,
}

impl Address {
    fn request(&self) -> DrainRequest {
        DrainRequest {
            group: self.remote.group.clone(),
            appname: self.app.clone(),
            address: self.address.clone(),
        }
    }

    pub async fn undrain(&self) -> anyhow::Result<()> {
        let reply = call!(self.remote.client()?, AdminClient.undrain(self.request()))?;
        report(
            &self.remote,
            reply,
            if reply.changed { "undrained" } else { "was not drained" },
            &self.address,
        )
    }
}

#[derive(Args)]
pub struct TakeOut {
    /// Wait until every watcher has let go of the address, and fail if one has not in this time
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "30s", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    target: Address,
}

impl TakeOut {
    /// `field` is the name that the plain call's reply has for whether anything changed.
    fn finish(
        &self,
        reply: WaitResponse,
        field: &str,
        [changed, unchanged]: [&str; 2],
    ) -> anyhow::Result<()> {
        let (Address { remote, address, .. }, result) =
            (&self.target, reply.wait.unwrap_or_default());
        let mut shown = serde_json::json!({ field: reply.changed });
        if self.wait.is_some() {
            shown["wait"] = serde_json::to_value(&result)?;
        }
        report(remote, shown, if reply.changed { changed } else { unchanged }, address)?;
        ensure!(
            self.wait.is_none() || result.done,
            "{address} may still get jobs: {}",
            why_not_done(&result)
        );
        if result.done && !remote.json {
            say(format_args!("every watcher has let go of {address}"))?;
        }
        Ok(())
    }

    pub async fn deregister(&self) -> anyhow::Result<()> {
        let (client, DrainRequest { group, appname, address }) =
            (self.target.remote.client()?, self.target.request());
        let request = DeregisterRequest { group, appname, address, ..Default::default() };
        let reply = match self.wait {
            Some(limit) => client.deregister_and_wait(request, limit).await?,
            None => WaitResponse {
                changed: call!(client, RegistryClient.deregister(request))?.removed,
                wait: None,
            },
        };
        self.finish(reply, "removed", ["removed", "was not registered"])
    }

    pub async fn drain(&self) -> anyhow::Result<()> {
        let (client, request) = (self.target.remote.client()?, self.target.request());
        let reply = match self.wait {
            Some(limit) => client.drain_and_wait(request, limit).await?,
            None => WaitResponse {
                changed: call!(client, AdminClient.drain(request))?.changed,
                wait: None,
            },
        };
        self.finish(reply, "changed", ["drained", "was drained already"])
    }
}

#[derive(Args)]
pub struct Pin {
    /// The app's name
    app: String,
    /// The whole list; addresses may also be joined by commas
    #[arg(required = true)]
    addresses: Vec<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Pin {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = PinRequest {
            group: self.remote.group.clone(),
            appname: self.app,
            addresses: self.addresses,
        };
        let reply = call!(self.remote.client()?, AdminClient.pin(request))?;
        report(
            &self.remote,
            reply,
            if reply.changed { "pinned" } else { "had this list already" },
            &request.appname,
        )
    }
}

#[derive(Args)]
pub struct Unpin {
    /// The app's name
    app: String,
    #[command(flatten)]
    remote: Remote,
}

impl Unpin {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = UnpinRequest { group: self.remote.group.clone(), appname: self.app };
        let reply = call!(self.remote.client()?, AdminClient.unpin(request))?;
        report(
            &self.remote,
            reply,
            if reply.changed { "unpinned" } else { "had no manual list" },
            &request.appname,
        )
    }
}
