//! `livelist watch`, which prints each list or hands it to a command.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use clap::Args;
use livelist::{
    client::{Query, Snapshot, View},
    proto::{AddressList, Endpoint},
};
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    children::Children,
    exec::Exec,
    lists::Lists,
    output::{json, pairs, say, tell},
    signals::{STOPS, Signals},
    values::some_time,
};

/// For a confirming watch to tell the registry that it has ended.
const LEAVE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Watch {
    /// What operators see this watcher as [default: the program and its host]
    #[arg(long)]
    name: Option<String>,

    /// Confirm each list once it is printed. If a program must apply it first, use --exec
    #[arg(long)]
    confirm: bool,

    /// Run this shell command for the first list and each change, with the list as JSON on its standard input. The list is confirmed once it has exited with 0
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    exec: Option<String>,

    /// Kill that command after this time, and run it again
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = some_time, requires = "exec")]
    exec_timeout: Duration,

    #[command(flatten)]
    lists: Lists,
}

impl Watch {
    pub async fn run(self) -> anyhow::Result<()> {
        let (client, query) = (self.lists.remote.client().await?, self.lists.query()?);
        let query = self.name.clone().into_iter().fold(query, Query::name);
        if !self.confirm && self.exec.is_none() {
            return self.follow(client.watch(query), None).await;
        }
        let exec = |command| {
            Children::new().map(|children| Exec { command, limit: self.exec_timeout, children })
        };
        let exec = self.exec.clone().map(exec).transpose()?;
        let (view, mut signals) = (client.watch_confirming(query), Signals::listen(STOPS)?);
        let (shown, stop, runtime) = (view.clone(), CancellationToken::new(), Handle::current());
        let stopped = stop.clone();
        // Printing blocks while the reader does, and a signal must end the command all the same.
        let following = spawn_blocking(move || {
            runtime.block_on(stopped.run_until_cancelled(self.follow(shown, exec)))
        });
        let result = tokio::select! {
            followed = following => followed?.unwrap_or(Ok(())),
            _ = signals.next() => Ok(()),
        };
        stop.cancel();
        let _ = timeout(LEAVE_WITHIN, view.leave()).await;
        result
    }

    async fn follow(&self, mut view: View, exec: Option<Exec>) -> anyhow::Result<()> {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250));
        let pauses = pauses.with_max_delay(Duration::from_secs(5)).without_max_times();
        // An app whose run has failed stays due, since that run may have applied half of its list.
        let (mut seen, mut due, mut retry) = (Snapshot::default(), BTreeSet::new(), pauses.build());
        loop {
            let pause = if due.is_empty() { None } else { retry.next() };
            let lists = timeout(pause.unwrap_or(Duration::MAX), view.changed())
                .await
                .unwrap_or(Ok(view.current()))?;
            match (seen.problem(), lists.problem()) {
                (None, Some(problem)) => tell(format_args!("{problem}; still trying")),
                (Some(_), None) => tell("connected"),
                _ => {}
            }
            due.extend(lists.changed_since(&seen).map(String::from));
            if lists.is_synced() && !seen.is_synced() && !self.lists.app().is_empty() {
                due.insert(self.lists.app().into());
            }
            for app in std::mem::take(&mut due) {
                let list = self.list_of(&lists, &app);
                let Some(exec) = &exec else {
                    self.show(list)?;
                    continue;
                };
                if let Err(error) = exec.run(self.lists.as_json(list)).await {
                    tell(format_args!("warning: {app}: {error:#}; trying again"));
                    view.report_problem(&format!("{error:#}"));
                    due.insert(app);
                }
            }
            if due.is_empty() {
                retry = pauses.build();
                view.report_problem("");
                view.confirm(&lists);
            }
            seen = lists;
        }
    }

    fn list_of(&self, lists: &Snapshot, app: &str) -> AddressList {
        let endpoints = lists.endpoints(app).filter(|_| self.lists.details);
        AddressList {
            group: self.lists.remote.group.trim().to_uppercase(),
            appname: app.into(),
            addresses: lists.addresses(app).map(String::from).collect(),
            revision: lists.revision(),
            endpoints: endpoints
                .map(|one| Endpoint {
                    address: one.address.into(),
                    weight: one.weight,
                    labels: one.labels.clone(),
                })
                .collect(),
        }
    }

    fn show(&self, list: AddressList) -> std::io::Result<()> {
        if self.lists.remote.json {
            return json([self.lists.as_json(list)]);
        }
        let detailed = |one: &Endpoint| {
            format!("{} {} {}", one.address, one.weight, pairs(&one.labels)).trim_end().into()
        };
        let entries = if self.lists.details {
            list.endpoints.iter().map(detailed).collect()
        } else {
            list.addresses
        };
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        say(format_args!("{time}  {}  [{}]", list.appname, entries.join(", ")))
    }
}
