//! The commands that make one change: `deregister`, `drain`, `undrain`, `pin` and `unpin`.

use clap::Args;
use livelist::proto::{
    DeregisterRequest, DrainRequest, PinRequest, UnpinRequest, admin_client::AdminClient,
    registry_client::RegistryClient,
};
use serde::Serialize;

use super::{
    output::{json, say},
    remote::{Remote, call},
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

    pub async fn deregister(&self) -> anyhow::Result<()> {
        let DrainRequest { group, appname, address } = self.request();
        let request = DeregisterRequest { group, appname, address, ..Default::default() };
        let reply = call!(self.remote.client()?, RegistryClient.deregister(request))?;
        report(
            &self.remote,
            reply,
            if reply.removed { "removed" } else { "was not registered" },
            &self.address,
        )
    }

    pub async fn drain(&self) -> anyhow::Result<()> {
        let reply = call!(self.remote.client()?, AdminClient.drain(self.request()))?;
        report(
            &self.remote,
            reply,
            if reply.changed { "drained" } else { "was drained already" },
            &self.address,
        )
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
