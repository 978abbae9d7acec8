//! The simulated registry: one server on sled or three replicas, and what can befall them.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Single,
    Replicas,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Stop,
    Kill,
    /// Its connections get no FIN.
    PowerCut,
}

/// What the registry starts on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Start {
    Same,
    OldCopy,
    Empty,
}

/// One run of a server.
#[derive(Clone)]
pub struct Server {
    pub node: Arc<Node>,
    pub ended: CancellationToken,
    /// From then on, nothing that it has sent arrives.
    pub vanished: CancellationToken,
    way_to_store: Way,
}

#[derive(Clone)]
enum Way {
    Disk(watch::Sender<Disk>),
    /// With the revision that it had reached, while it is cut off.
    Link(Arc<Link>, Arc<Mutex<Option<u64>>>),
}

enum Store {
    Sled(TempDir),
    Shared(Cluster),
}

impl Store {
    fn empty(kind: Kind) -> Self {
        match kind {
            Kind::Single => Self::Sled(tempfile::tempdir().unwrap()),
            Kind::Replicas => Self::Shared(Cluster::default()),
        }
    }

    fn kind(&self) -> Kind {
        if matches!(self, Self::Sled(_)) { Kind::Single } else { Kind::Replicas }
    }

    fn copy(&self) -> Self {
        match self {
            Self::Sled(dir) => Self::Sled(copy_of(dir.path())),
            Self::Shared(cluster) => Self::Shared(cluster.copy()),
        }
    }

    fn open(self, number: usize) -> (Self, Server) {
        let (store, node, way_to_store) = match self {
            Self::Sled(dir) => {
                // Revisions skip by the wall clock, which is not paused.
                std::thread::sleep(Duration::from_millis(2));
                let Rig { node, disk, dir, .. } = Rig::open(dir);
                (Self::Sled(dir), node, Way::Disk(disk))
            }
            Self::Shared(cluster) => {
                let Replica { node, link, .. } = Replica::open_as(&format!("r{number}"), &cluster);
                (Self::Shared(cluster), node, Way::Link(link, Arc::default()))
            }
        };
        let ended = CancellationToken::new();
        let vanished = CancellationToken::new();
        (store, Server { node: node.into(), ended, vanished, way_to_store })
    }
}

impl Server {
    async fn end(self, ending: Ending) {
        match &self.way_to_store {
            _ if ending == Ending::Stop => {}
            Way::Disk(disk) => drop(disk.send_replace(Disk::Dead)),
            Way::Link(link, cut_at) => drop(cut_at.lock().get_or_insert_with(|| link.cut())),
        }
        if ending == Ending::PowerCut {
            self.vanished.cancel();
        }
        self.node.registry.begin_stop();
        self.ended.cancel();
        self.node.registry.stop().await;
    }
}

#[derive(Default)]
pub struct Servers {
    running: Mutex<Vec<Option<Server>>>,
    store: Mutex<Option<Store>>,
    /// The store as it was at some earlier restart.
    backup: Mutex<Option<Store>>,
}

impl Servers {
    pub async fn begin(&self, kind: Kind) {
        let count = if kind == Kind::Single { 1 } else { 3 };
        *self.store.lock() = Some(Store::empty(kind));
        *self.running.lock() = vec![None; count];
        (0..count).for_each(|number| self.start(number));
        pass(WARM_UP).await;
    }

    fn start(&self, number: usize) {
        let mut store = self.store.lock();
        let (same, server) = store.take().unwrap().open(number);
        *store = Some(same);
        self.running.lock()[number] = Some(server);
    }

    async fn end_one(&self, number: usize, ending: Ending) {
        let server = self.running.lock()[number].take();
        server.unwrap().end(ending).await;
    }

    pub async fn end(&self) {
        let count = self.running.lock().len();
        for number in 0..count {
            self.end_one(number, Ending::Kill).await;
        }
    }

    /// What a client reaches that dials one of the servers.
    pub fn any(&self) -> Option<Server> {
        let running = self.running.lock();
        running[fastrand::usize(..running.len())].clone()
    }

    /// One replica may restart by itself. On other data, all do.
    pub async fn restart(&self, ending: Ending, downtime: Duration, start: Start) {
        let count = self.running.lock().len();
        let one = fastrand::usize(..count);
        let which = if start == Start::Same && fastrand::bool() { one..one + 1 } else { 0..count };
        for number in which.clone() {
            self.end_one(number, ending).await;
        }
        sleep(downtime).await;
        self.change_store(start);
        which.for_each(|number| self.start(number));
    }

    fn change_store(&self, start: Start) {
        let mut store = self.store.lock();
        let current = store.as_mut().unwrap();
        let backup = self.backup.lock().replace(current.copy());
        *current = match (start, backup) {
            (Start::Same, _) => return,
            (Start::OldCopy, Some(backup)) => backup,
            (Start::OldCopy | Start::Empty, _) => Store::empty(current.kind()),
        };
        if let Store::Shared(cluster) = current {
            cluster.restore();
        }
    }

    /// A single server has no such fault.
    pub fn cut_one_off(&self, span: Duration, truth: &Truth) {
        let Some(Server { way_to_store: Way::Link(link, cut_at), ended, .. }) = self.any() else {
            return;
        };
        if cut_at.lock().is_some() {
            return;
        }
        let revision = *cut_at.lock().insert(link.cut());
        truth.note(format_args!("a replica is cut off for {span:?}"));
        truth.trouble_until(Instant::now() + span + Duration::from_secs(25));
        tokio::spawn(ended.run_until_cancelled_owned(async move {
            sleep(span).await;
            link.resume(revision).await;
            *cut_at.lock() = None;
        }));
    }
}
