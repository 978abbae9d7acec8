//! The commands that make one change: `deregister`, `drain`, `undrain`, `pin` and `unpin`.

use std::time::Duration;

use anyhow::bail;
use clap::Args;
use livelist::proto::{
    DeregisterRequest, DrainRequest, PinRequest, UnpinRequest, WaitResult,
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
            wait_millis: 0,
        }
    }

    pub async fn undrain(&self) -> anyhow::Result<()> {
        let reply = call!(self.remote.client()?, AdminClient.undrain(self.request()))?;
        report(
            &self.remote,
            &reply,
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
    /// Even a wait of no time looks once at the watchers.
    fn limit(&self) -> Duration {
        self.wait.map_or(Duration::ZERO, |wait| wait.max(Duration::from_millis(1)))
    }

    fn finish(&self, result: Option<WaitResult>) -> anyhow::Result<()> {
        let Address { remote, address, .. } = &self.target;
        match result.unwrap_or_default() {
            _ if self.wait.is_none() => Ok(()),
            WaitResult { done: true, .. } if remote.json => Ok(()),
            WaitResult { done: true, .. } => {
                Ok(say(format_args!("every watcher has let go of {address}"))?)
            }
            failed => bail!("{address} may still get jobs: {}", why_not_done(&failed)),
        }
    }

    pub async fn deregister(&self) -> anyhow::Result<()> {
        let Address { remote, address, .. } = &self.target;
        let call = |to, wait_millis| {
            let DrainRequest { group, appname, address, .. } = self.target.request();
            let request =
                DeregisterRequest { group, appname, address, wait_millis, ..Default::default() };
            async { RegistryClient::new(to).deregister(request).await }
        };
        let reply = remote.client()?.call_waiting(self.limit(), call).await?;
        report(
            remote,
            &reply,
            if reply.removed { "removed" } else { "was not registered" },
            address,
        )?;
        self.finish(reply.wait)
    }

    pub async fn drain(&self) -> anyhow::Result<()> {
        let Address { remote, address, .. } = &self.target;
        let call = |to, wait_millis| async move {
            AdminClient::new(to).drain(DrainRequest { wait_millis, ..self.target.request() }).await
        };
        let reply = remote.client()?.call_waiting(self.limit(), call).await?;
        report(
            remote,
            &reply,
            if reply.changed { "drained" } else { "was drained already" },
            address,
        )?;
        self.finish(reply.wait)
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
            &reply,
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
            &reply,
            if reply.changed { "unpinned" } else { "had no manual list" },
            &request.appname,
        )
    }
}
