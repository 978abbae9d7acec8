//! `livelist set` and `unset`.

use clap::{ArgGroup, Args};
use livelist::proto::{SetRequest, UnsetRequest, admin_client::AdminClient};

use super::{
    remote::{Remote, call},
    steer::{Reason, report_change},
    values::{check_distinct, label, weight},
};

#[derive(Args)]
struct Subject {
    /// The app's name
    app: String,

    /// The address, in any spelling of its host, port and path
    address: String,

    #[command(flatten)]
    reason: Reason,
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").args(["weight", "label"]).multiple(true).required(true))]
pub struct Set {
    #[command(flatten)]
    subject: Subject,

    /// Its share of the app's jobs, in proportion to the others', from 1 to 10000
    #[arg(long, value_name = "N", value_parser = weight, allow_negative_numbers = true)]
    weight: Option<u32>,

    /// A label for selectors; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,

    #[command(flatten)]
    remote: Remote,
}

impl Set {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { subject: Subject { app: appname, address, reason }, weight, label, remote } =
            self;
        check_distinct("--label", &label)?;
        let group = remote.group.clone();
        let labels = label.into_iter().collect();
        let request = SetRequest { group, appname, address, weight, labels, reason: reason.text() };
        let changed = call!(remote.client().await?, AdminClient.set(request))?.changed;
        report_change(&remote, changed, ["set", "was set already"], &request.address)
    }
}

#[derive(Args)]
pub struct Unset {
    #[command(flatten)]
    subject: Subject,

    /// Only the weight
    #[arg(long)]
    weight: bool,

    /// Only this label; may be repeated
    #[arg(long, value_name = "NAME", value_parser = label_name)]
    label: Vec<String>,

    #[command(flatten)]
    remote: Remote,
}

fn label_name(text: &str) -> Result<String, &'static str> {
    if text.contains('=') { Err("give the label's name alone") } else { Ok(text.into()) }
}

impl Unset {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self {
            subject: Subject { app: appname, address, reason },
            weight,
            label: labels,
            remote,
        } = self;
        let request = UnsetRequest {
            group: remote.group.clone(),
            appname,
            address,
            weight,
            labels,
            reason: reason.text(),
        };
        let changed = call!(remote.client().await?, AdminClient.unset(request))?.changed;
        report_change(&remote, changed, ["unset", "had no such setting"], &request.address)
    }
}
