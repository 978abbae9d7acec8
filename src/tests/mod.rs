//! The rules on a paused clock, on a single server with real sled and on replicas with a fake store.
//!
//! Here `sleep` lets time pass, while `advance` freezes the process.

/// Runs each test with one server as both its nodes, and with two replicas.
macro_rules! on_both_backends {
    ($($test:ident,)*) => {$(
        mod $test {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn standalone() {
                let rig = Rig::new();
                pass(WARM_UP).await;
                super::$test(&rig, &rig).await;
            }

            #[tokio::test(start_paused = true)]
            async fn on_replicas() {
                let [a, b] = Replica::cluster();
                pass(WARM_UP).await;
                super::$test(&a, &b).await;
            }

        }
    )*};
}

mod attaching;
mod beside_admin;
mod bounds;
mod ejections;
mod fake_store;
mod heartbeats;
mod history;
mod hosts;
mod large;
mod looking;
mod lost_memory;
mod model;
mod replicas;
mod retiring;
mod roster;
mod routing;
mod rules;
mod simulation;
mod spellings;
mod status;
mod suspects;
mod waiting;
mod watching;
mod workers;

use std::{
    future::poll_fn,
    net::{IpAddr, Ipv4Addr},
    ops::Deref,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, StreamExt};
use tempfile::TempDir;
use tokio::{
    sync::watch,
    task::{unconstrained, yield_now},
};

use self::fake_store::{Cluster, Link};
use crate::{
    cluster::{self, Mirror},
    model::{
        Departure, Depth, Entry, EventKind, Field, Grace, InstanceId, InstanceKey, Labels, Life,
        Record, Registration, Renewal, Scope, Status, Txn, Via, Write,
    },
    registry::{
        Attachment, Command, Error, EventFilter, Form, List, Outcome, Page, Profile, Registry,
        Settings, SharedState, Update, Watch,
        read::rows::InstanceState,
        state::{Load, State},
    },
    server::Config,
    standalone::{
        self,
        disk::{self, SledDisk},
    },
    storage::StoreError,
    testing::key,
};

const NONE: [&str; 0] = [];
/// The seconds after its start from which a server knows its watchers.
const WARM_UP: u64 = 5;
const PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const BEHIND_PROXY: Grace = Grace::BehindProxy(Duration::from_secs(5), PROXY);

#[derive(Clone, Copy, PartialEq)]
enum Disk {
    Fine,
    Stalled,
    /// It writes, and reports a failure all the same.
    Unsure,
    Dead,
}

/// With the number of commits.
struct Faulty(SledDisk, watch::Receiver<Disk>, Arc<AtomicUsize>);

#[async_trait::async_trait]
impl disk::Disk for Faulty {
    async fn commit(&self, txns: &[Txn], revision: u64) -> Result<(), StoreError> {
        self.2.fetch_add(1, Relaxed);
        let disk = *self.1.clone().wait_for(|disk| *disk != Disk::Stalled).await.unwrap();
        if disk != Disk::Dead {
            self.0.commit(txns, revision).await?;
        }
        if disk == Disk::Fine { Ok(()) } else { Err(StoreError("no space".into())) }
    }

    async fn close(&self) {
        self.0.close().await;
    }
}

/// A registry on either backend, with short forms of the calls about the app "app".
struct Node {
    registry: Arc<Registry>,
    shared: Arc<SharedState>,
}

/// A registry on sled.
struct Rig {
    node: Node,
    disk: watch::Sender<Disk>,
    commits: Arc<AtomicUsize>,
    dir: TempDir,
}

struct Replica {
    node: Node,
    link: Arc<Link>,
    cluster: Cluster,
}

impl Deref for Rig {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Deref for Replica {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

fn defaults() -> Settings {
    let Config { dead_timeout, suspect_after, monitor_interval, settle, max_instances, .. } =
        Config::default();
    Settings { dead_timeout, suspect_after, monitor_interval, settle, max_instances }
}

fn beat(app: &str, address: &str) -> Registration {
    Registration::new(key(app, address), Via::Grpc, None)
}

fn with_id(address: &str, id: &str) -> Registration {
    Registration { id: InstanceId::new(id).unwrap(), ..beat("app", address) }
}

fn renewal(Registration { key, id, .. }: &Registration) -> Renewal {
    Renewal { key: key.clone(), id: id.clone(), status: None, weight: None }
}

fn scope(app: &str) -> Scope {
    Scope::new("", app).unwrap()
}

fn events_of(app: &str) -> EventFilter {
    EventFilter::new(scope(app), "", "").unwrap()
}

fn addresses(list: &List) -> Vec<String> {
    keys(list).map(|key| key.address().to_owned()).collect()
}

fn keys(list: &List) -> impl Iterator<Item = InstanceKey> {
    list.endpoints.iter().map(|endpoint| endpoint.key.clone())
}

/// Labels or a selector; none for an empty name.
fn zone(name: &str) -> Labels {
    let pair = (!name.is_empty()).then(|| ("zone".to_owned(), name.to_owned()));
    Labels::new(Field::Labels, &pair.into_iter().collect()).unwrap()
}

/// The message that a watcher gets before any time has passed, if any.
async fn unread(watch: &mut Watch) -> Option<Update> {
    let update = tokio::time::timeout(Duration::from_millis(1), watch.next()).await;
    update.ok().map(|update| update.unwrap().unwrap())
}

/// Why the registry has ended a stream, if it has.
fn ending(stream: &mut Attachment) -> Option<Error> {
    unconstrained(poll_fn(|cx| stream.poll_ended(cx))).now_or_never()
}

fn load(shared: &SharedState, extra_time: u64, entries: impl Iterator<Item = Entry>) {
    let load = Load {
        epoch: "epoch".into(),
        revision: 1,
        extra_time: Duration::from_secs(extra_time),
        ..Load::default()
    };
    shared.write(|state, now| {
        *state = State::load(defaults(), load, entries.map(|entry| (entry, 0)), now)
    });
}

fn instance(app: impl ToString, address: impl ToString) -> Entry {
    Entry::Instance(key(&app.to_string(), &address.to_string()), Record::default())
}

/// Counts the times that another task gets to run while `work` does.
async fn pauses_in(work: impl Future) -> usize {
    let mut pauses = 0;
    let other = async {
        loop {
            yield_now().await;
            pauses += 1;
        }
    };
    tokio::select! {
        _ = work => {}
        _ = other => {}
    }
    pauses
}

/// It starts no `cp`. A child process would hold the locks of other tests' stores until its exec.
fn copy_of(dir: &Path) -> TempDir {
    fn copy_files(from: &Path, to: &Path) -> std::io::Result<()> {
        for entry in std::fs::read_dir(from)? {
            let entry = entry?;
            let target = to.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                std::fs::create_dir(&target)?;
                copy_files(&entry.path(), &target)?;
            } else {
                std::fs::copy(entry.path(), target)?;
            }
        }
        Ok(())
    }
    let copy = tempfile::tempdir().unwrap();
    copy_files(dir, copy.path()).unwrap();
    copy
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

impl Rig {
    fn new() -> Self {
        Self::open(tempfile::tempdir().unwrap())
    }

    fn open(dir: TempDir) -> Self {
        Self::open_with(defaults(), dir)
    }

    fn open_with(settings: Settings, dir: TempDir) -> Self {
        let shared = SharedState::new(settings, Arc::default());
        let disk = watch::Sender::new(Disk::Fine);
        let commits = Arc::<AtomicUsize>::default();
        let store =
            Faulty(SledDisk::open(dir.path(), &shared).unwrap(), disk.subscribe(), commits.clone());
        Self {
            node: Node {
                registry: standalone::start(shared.clone(), Arc::new(store)).into(),
                shared,
            },
            disk,
            commits,
            dir,
        }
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
}

impl Replica {
    fn cluster<const N: usize>() -> [Self; N] {
        let cluster = Cluster::default();
        std::array::from_fn(|_| Self::open(&cluster))
    }

    fn open(cluster: &Cluster) -> Self {
        Self::open_as(&format!("r{}", cluster.revision()), cluster)
    }

    fn open_as(name: &str, cluster: &Cluster) -> Self {
        let shared = SharedState::new(defaults(), Arc::default());
        let mirror = Mirror::new(shared.clone(), name);
        let link = Link::open(cluster, mirror.clone());
        let registry = cluster::start(mirror, link.clone()).into();
        Self { node: Node { registry, shared }, link, cluster: cluster.clone() }
    }

    /// Stops them all, and only then starts any.
    async fn restart<const N: usize>(replicas: [Self; N]) -> [Self; N] {
        for replica in &replicas {
            replica.registry.stop().await;
        }
        replicas.map(|replica| Self::open(&replica.cluster))
    }
}

impl Node {
    /// True when the instance is new.
    async fn beat(&self, registration: Registration) -> Result<bool, Error> {
        Ok(self.registry.register(registration).await? == Outcome::Joined)
    }

    async fn register(&self, address: &str) -> Result<bool, Error> {
        self.beat(beat("app", address)).await
    }

    async fn renew(&self, call: &Registration) -> Result<Outcome, Error> {
        self.registry.change(Command::Renew(renewal(call))).await
    }

    async fn attach(&self, registration: Registration) -> Result<Attachment, Error> {
        self.attach_by(Life::Stream, registration).await
    }

    async fn attach_by(&self, life: Life, call: Registration) -> Result<Attachment, Error> {
        Ok(self.registry.attach(Registration { via: Via::Attach, ..call }, life).await?.1)
    }

    /// True when the command changed something.
    async fn change(&self, command: Command) -> Result<bool, Error> {
        Ok(self.registry.change(command).await? != Outcome::Unchanged)
    }

    async fn deregister(&self, address: &str) -> Result<bool, Error> {
        self.change(Command::Deregister(key("app", address), None, Departure::Deregistered)).await
    }

    async fn page(&self, scope: Scope) -> Page {
        self.registry.list(scope, None, usize::MAX).await.unwrap()
    }

    async fn list(&self) -> Vec<String> {
        addresses(&self.page(scope("app")).await.lists[0])
    }

    async fn revision(&self) -> u64 {
        self.page(scope("app")).await.as_of.revision
    }

    async fn state(&self) -> InstanceState {
        self.registry.inspect().instances(scope("app"), std::ops::Bound::Unbounded, 1).await.0[0]
            .state
    }

    async fn events(&self) -> Vec<EventKind> {
        let events =
            self.registry.inspect().events(events_of("app"), None, usize::MAX).await.events;
        events.iter().map(|event| event.kind).collect()
    }
}
