//! The rules, on a paused clock and real sled. Here `sleep` lets time pass, while `advance`
//! freezes the process.

mod model;
mod rules;
mod watching;

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use tempfile::TempDir;
use tokio::sync::watch;

use super::{Command, Error, List, Registry, Settings, State, Update, Watch};
use crate::{
    model::{Registration, Scope, Via},
    server::Config,
    store::{Store, StoreError, Txn, sled::SledStore},
    testing::key,
};

#[derive(Clone, Copy, PartialEq)]
enum Disk {
    Fine,
    Stalled,
    /// It writes, and reports a failure all the same.
    Unsure,
    Dead,
}

struct Faulty(SledStore, watch::Receiver<Disk>);

#[async_trait::async_trait]
impl Store for Faulty {
    async fn commit(&self, txns: &[Txn]) -> Result<Vec<bool>, StoreError> {
        let disk = *self.1.clone().wait_for(|disk| *disk != Disk::Stalled).await.unwrap();
        let held = if disk == Disk::Dead { Vec::new() } else { self.0.commit(txns).await? };
        if disk == Disk::Fine { Ok(held) } else { Err(StoreError("no space".into())) }
    }

    async fn close(&self) {
        self.0.close().await;
    }
}

struct Rig {
    registry: Registry,
    disk: watch::Sender<Disk>,
    dir: TempDir,
}

fn defaults() -> Settings {
    let Config { dead_timeout, monitor_interval, max_instances, .. } = Config::default();
    Settings { dead_timeout, monitor_interval, max_instances, shared: false }
}

fn beat(app: &str, address: &str) -> Registration {
    Registration::new(key(app, address), Via::Grpc, None)
}

fn scope(app: &str) -> Scope {
    Scope::new("", app).unwrap()
}

fn addresses(list: &List) -> Vec<String> {
    list.instances.iter().map(|key| key.address().to_owned()).collect()
}

/// The message that a watcher would get now, if any.
fn unread(watch: &mut Watch) -> Option<Update> {
    watch.next().now_or_never().map(|update| update.unwrap().unwrap())
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

impl Rig {
    fn new() -> Self {
        Self::open(tempfile::tempdir().unwrap())
    }

    fn open(dir: TempDir) -> Self {
        let (state, disk) =
            (State::new(defaults(), Arc::default()), watch::Sender::new(Disk::Fine));
        let store = Faulty(SledStore::open(dir.path(), &*state).unwrap(), disk.subscribe());
        Self { registry: Registry::start(state, Arc::new(store)), disk, dir }
    }

    async fn restart(self, downtime: u64) -> Self {
        self.registry.stop().await;
        pass(downtime).await;
        Self::open(self.dir)
    }

    /// Restarts without writing anything more.
    async fn crash(self) -> Self {
        self.disk.send_replace(Disk::Dead);
        self.restart(0).await
    }

    async fn register(&self, address: &str) -> Result<bool, Error> {
        self.registry.register(beat("app", address)).await
    }

    async fn deregister(&self, address: &str) -> Result<bool, Error> {
        self.registry.change(Command::Deregister(key("app", address), None)).await
    }

    async fn list(&self) -> Vec<String> {
        addresses(&self.registry.list(&scope("app"), None, 1).await.page.lists[0])
    }

    async fn revision(&self) -> u64 {
        self.registry.list(&scope("app"), None, 1).await.revision
    }

    async fn state(&self) -> &'static str {
        self.registry.instances(&scope("app"), None, 1).await[0].state
    }
}
