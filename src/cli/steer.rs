//! `livelist deregister`, `pin`, `unpin` and `retire`, and what every command that makes one change shares.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use livelist::client::Client;
use livelist::proto::{
    DeregisterRequest, PinRequest, RetireRequest, UnpinRequest, WaitResponse, WaitResult,
    admin_client::AdminClient, registry_client::RegistryClient,
};
use serde::Serialize;
use serde_json::Value;

use super::{
    output::{json, say, tell},
    remote::{Remote, call},
    split::check_one_registry,
    values::check_host,
    watchers::{given_up, tally, why_not_done},
};

/// Prints the reply as JSON, or else the first of `words` if something `changed`, and the second if not.
pub fn report(
    remote: &Remote,
    reply: impl Serialize,
    changed: bool,
    words: [&str; 2],
    subject: &str,
) -> anyhow::Result<()> {
    let outcome = words[usize::from(!changed)];
    Ok(if remote.json { json([reply]) } else { say(format_args!("{outcome}: {subject}")) }?)
}

/// The same, for a reply that tells only whether something changed.
pub fn report_change(
    remote: &Remote,
    changed: bool,
    words: [&str; 2],
    subject: &str,
) -> anyhow::Result<()> {
    report(remote, serde_json::json!({ "changed": changed }), changed, words, subject)
}

#[derive(Args)]
pub struct Reason {
    /// Why, for the events, the log and `livelist instances`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Reason {
    pub fn text(&self) -> String {
        self.reason.clone().unwrap_or_default()
    }
}

#[derive(Args)]
pub struct Wait {
    /// Wait until every watcher has let go, and fail if one has not in this time
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "45s", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

impl Wait {
    pub fn limit(&self) -> Option<Duration> {
        self.wait
    }

    /// A wait at one of several separate registries would say nothing of the others' watchers.
    pub async fn client(&self, remote: &Remote) -> anyhow::Result<Client> {
        if self.wait.is_none() {
            return remote.client().await;
        }
        let client = remote.offline_client()?;
        check_one_registry(&client).await.map(|()| client)
    }

    /// Adds the result to the JSON that is `shown`, if a wait was asked for.
    pub fn add_to(&self, mut shown: Value, result: &Option<WaitResult>) -> Value {
        if self.wait.is_some() {
            shown["wait"] = serde_json::json!(result.clone().unwrap_or_default());
        }
        shown
    }

    pub fn conclude(
        &self,
        remote: &Remote,
        result: Option<WaitResult>,
        subject: &str,
    ) -> anyhow::Result<()> {
        let result = result.unwrap_or_default();
        ensure!(
            self.wait.is_none() || result.done,
            "{subject} may still get jobs: {}",
            why_not_done(&result)
        );
        if result.done && !remote.json {
            say(tally(&result))?;
            match given_up(&result) {
                Some(caveat) => say(format_args!("done with {subject}, but {caveat}"))?,
                None => say(format_args!("every watcher has let go of {subject}"))?,
            }
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Deregister {
    #[command(flatten)]
    wait: Wait,

    /// The app's name
    app: String,

    /// The address, exactly as it is registered
    address: String,

    #[command(flatten)]
    remote: Remote,
}

impl Deregister {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { wait, app: appname, address, remote } = self;
        let request = DeregisterRequest {
            group: remote.group.clone(),
            appname,
            address: address.clone(),
            ..Default::default()
        };
        let client = wait.client(&remote).await?;
        let reply = match wait.limit() {
            Some(limit) => client.deregister_and_wait(request, limit).await?,
            None => WaitResponse {
                changed: call!(client, RegistryClient.deregister(request))?.removed,
                ..WaitResponse::default()
            },
        };
        // The check comes last, since a plain gRPC client may have registered an address with no host,
        // and that must be removable.
        if !reply.changed {
            check_host(&address)?;
        }
        let shown = wait.add_to(serde_json::json!({ "removed": reply.changed }), &reply.wait);
        report(&remote, shown, reply.changed, ["removed", "was not registered"], &address)?;
        wait.conclude(&remote, reply.wait, &address)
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
    reason: Reason,

    #[command(flatten)]
    remote: Remote,
}

impl Pin {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { app: appname, addresses, reason, remote } = self;
        addresses.iter().flat_map(|joined| joined.split(',')).try_for_each(check_host)?;
        let request =
            PinRequest { group: remote.group.clone(), appname, addresses, reason: reason.text() };
        let changed = call!(remote.client().await?, AdminClient.pin(request))?.changed;
        let words = ["pinned", "had this list already"];
        report_change(&remote, changed, words, &request.appname)
    }
}

#[derive(Args)]
pub struct Unpin {
    /// The app's name
    app: String,

    #[command(flatten)]
    reason: Reason,

    #[command(flatten)]
    remote: Remote,
}

impl Unpin {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { app: appname, reason, remote } = self;
        let request = UnpinRequest { group: remote.group.clone(), appname, reason: reason.text() };
        let changed = call!(remote.client().await?, AdminClient.unpin(request))?.changed;
        let words = ["unpinned", "had no manual list"];
        report_change(&remote, changed, words, &request.appname)
    }
}

#[derive(Args)]
pub struct Retire {
    /// The app's name
    app: String,

    #[command(flatten)]
    reason: Reason,

    #[command(flatten)]
    remote: Remote,
}

impl Retire {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { app: appname, reason, remote } = self;
        let request = RetireRequest { group: remote.group.clone(), appname, reason: reason.text() };
        let reply = call!(remote.client().await?, AdminClient.retire(request))?;
        if !reply.was_known {
            tell("warning: no app of this name has had an instance in the last hour");
        }
        report(&remote, reply, true, ["retired"; 2], &request.appname)
    }
}
