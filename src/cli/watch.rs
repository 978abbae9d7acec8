//! `livelist watch`, which prints each list or hands it to a command.

use std::time::{Duration, SystemTime};

use clap::Args;
use livelist::{
    client::{Query, Snapshot, View},
    proto::{AddressList, Endpoint},
};
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    applier::Applier,
    children::Children,
    exec::Exec,
    lists::Lists,
    output::{json, pairs, say},
    signals::{STOPS, Signals},
    values::some_time,
};

/// The time that a confirming watch gets to tell the registry that it has ended.
const LEAVE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Watch {
    /// What operators see this watcher as [default: the program and its host]
    #[arg(long)]
    name: Option<String>,

    /// Confirm each list once it is printed. If a program must apply it first, use --exec
    #[arg(long)]
    confirm: bool,

    /// Run this shell command for the first list and each change, with the list as JSON on its standard input. The list is confirmed once it has exited with 0. If it writes to file descriptor 3, the next run need not wait for that
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    exec: Option<String>,

    /// Kill that command after this time, and run it again
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = some_time, requires = "exec")]
    exec_timeout: Duration,

    /// Run it at most once in this time for changes that remove no address
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = some_time, requires = "exec")]
    exec_every: Duration,

    #[command(flatten)]
    lists: Lists,
}

impl Watch {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.lists.remote.client().await?;
        let query = self.lists.query()?;
        let query = self.name.clone().into_iter().fold(query, Query::name);
        if !self.confirm && self.exec.is_none() {
            return self.follow(client.watch(query), None).await;
        }
        let exec = |command| {
            Children::new().map(|children| Exec { command, limit: self.exec_timeout, children })
        };
        let exec = self.exec.clone().map(exec).transpose()?;
        let view = client.watch_confirming(query);
        let mut signals = Signals::listen(STOPS)?;
        let shown = view.clone();
        let stop = CancellationToken::new();
        let runtime = Handle::current();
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
        if let Some(exec) = exec {
            return Applier::new(view, &self.lists, exec, self.exec_every).run().await;
        }
        let mut seen = Snapshot::default();
        loop {
            let lists = view.changed().await?;
            for app in self.lists.news(&seen, &lists) {
                self.show(self.lists.list_of(&lists, &app))?;
            }
            view.confirm(&lists);
            seen = lists;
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
