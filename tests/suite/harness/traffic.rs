//! Seeded clients that keep servers busy while a test disturbs them, and record a [`History`].

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use livelist::{
    client::{Client, Executor},
    proto::{RegisterRequest, WatchGroupRequest},
};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::timeout};
use tonic::Status;

use super::{
    Api, Node, Process, command, eventually,
    history::{Addresses, Call, History, Sight},
    instance, sleep_ms, soon,
};

const WRITERS: u64 = 4;
const LIVING: usize = 8;
/// For a call to a server that may be frozen.
const CALL: Duration = Duration::from_secs(1);

type Log = Arc<Mutex<History>>;

pub struct Traffic {
    log: Log,
    writers: JoinSet<()>,
    _readers: JoinSet<()>,
    _living: Vec<Box<dyn Send>>,
}

impl Traffic {
    /// Half of the living executors attach and half beat. They and one that dies have `ttl`.
    pub async fn start(nodes: &[&Node], ttl: Duration) -> Self {
        Self::begin(nodes, ttl, None).await
    }

    /// The same, and those that attach are wrappers of this `binary`.
    #[cfg(feature = "etcd")]
    pub async fn with_wrappers(nodes: &[&Node], ttl: Duration, binary: &str) -> Self {
        Self::begin(nodes, ttl, Some(binary)).await
    }

    async fn begin(nodes: &[&Node], ttl: Duration, wrapper: Option<&str>) -> Self {
        let mut living = Vec::<Box<dyn Send>>::new();
        for n in 0..LIVING {
            let servers: Vec<_> =
                nodes.iter().cycle().skip(n).take(nodes.len()).map(|node| &*node.grpc).collect();
            if let Some(binary) = wrapper.filter(|_| n % 2 == 0) {
                let args = format!(
                    "register living host{n} --timeout {ttl:?} --server {}",
                    servers.join(",")
                );
                let process = Process::spawn(command(binary, &args));
                process.prints("registered").await;
                living.push(Box::new(process));
                continue;
            }
            let client =
                Client::builder(&servers.join(",")).ping_interval(ttl / 12).build().unwrap();
            let executor = Executor::new("living", format!("host{n}")).timeout(ttl);
            let mut registration =
                if n % 2 == 0 { client.attach(executor) } else { client.heartbeat(executor) };
            soon("an executor to register", registration.registered()).await.unwrap();
            living.push(Box::new(registration));
        }
        let dead = RegisterRequest { ttl_seconds: ttl.as_secs() as u32, ..instance("dead", "a") };
        nodes[0].register(dead).await.unwrap();
        let apis: Vec<Api> = nodes.iter().map(|node| Api::clone(node)).collect();
        let log = Log::default();
        let mut writers = JoinSet::new();
        let mut readers = JoinSet::new();
        for seed in 0..WRITERS {
            writers.spawn(write(apis.clone(), seed, log.clone()));
        }
        for api in apis {
            readers.spawn(read(api.clone(), log.clone()));
            readers.spawn(watch(api.clone(), false, log.clone()));
            readers.spawn(watch(api, true, log.clone()));
        }
        let traffic = Self { log, writers, _readers: readers, _living: living };
        traffic.flows().await;
        traffic
    }

    /// Waits until some more changes have been acknowledged.
    pub async fn flows(&self) {
        let count =
            || self.log.lock().leaves.values().filter(|call| call.acknowledged.is_some()).count();
        let wanted = count() + 20;
        eventually("traffic to flow", async || count() >= wanted).await;
    }

    /// Checks that the dead go, that all `nodes` and new watchers agree, and the whole history.
    pub async fn finish(mut self, nodes: &[&Node]) {
        self.flows().await;
        self.writers.abort_all();
        while let Some(Err(end)) = self.writers.join_next().await {
            assert!(end.is_cancelled(), "{end}");
        }
        eventually("the dead to go and the servers to agree", async || {
            let mut states = std::collections::BTreeSet::new();
            for node in nodes {
                states.insert(list(node, &self.log).await.ok().flatten());
            }
            states.len() == 1 && !states.contains(&None) && nodes[0].list("dead").await.is_empty()
        })
        .await;
        eventually("every watcher to catch up", async || {
            let last = nodes[0].list("churn").await.into_iter().collect();
            let log = self.log.lock();
            let current = log
                .streams
                .iter()
                .filter(|stream| stream.last().is_some_and(|sight| sight.addresses == last));
            current.count() >= 2 * nodes.len()
        })
        .await;
        self.log.lock().check(LIVING);
    }
}

async fn write(apis: Vec<Api>, seed: u64, log: Log) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut mine = VecDeque::new();
    for n in 0.. {
        let leaving = if mine.len() > random.usize(..8) { mine.pop_front() } else { None };
        let address = leaving.clone().unwrap_or_else(|| format!("{seed}-{n}"));
        let request = RegisterRequest { ttl_seconds: 86_400, ..instance("churn", &address) };
        let api = &apis[random.usize(..apis.len())];
        let sent = Instant::now();
        let record = |acknowledged| {
            let History { joins, leaves, .. } = &mut *log.lock();
            if leaving.is_some() { leaves } else { joins }
                .insert(address.clone(), Call { sent, acknowledged });
        };
        record(None);
        let call = async {
            if leaving.is_some() {
                api.deregister(request).await
            } else {
                api.register(request).await
            }
        };
        if let Ok(Ok(changed)) = timeout(CALL, call).await {
            assert!(changed, "{address} was lost, or came from nowhere");
            record(Some(Instant::now()));
            mine.extend(leaving.is_none().then_some(address));
        }
        sleep_ms(random.u64(..20)).await;
    }
}

/// Returns the churning app's list unless it is stale.
async fn list(api: &Api, log: &Log) -> Result<Option<Addresses>, Status> {
    let asked = Instant::now();
    let page = api.page("").await?;
    let of = |app| page.apps.iter().find(|list| list.appname == app).cloned().unwrap_or_default();
    let (addresses, living): (Addresses, _) =
        (of("churn").addresses.into_iter().collect(), of("living"));
    let mut log = log.lock();
    log.living.insert(living.addresses.len());
    log.epochs.insert(page.epoch.clone());
    let asked = (!page.stale).then_some(asked);
    log.lists.push(Sight {
        asked,
        answered: Instant::now(),
        revision: living.revision,
        addresses: addresses.clone(),
    });
    Ok(asked.map(|_| addresses))
}

async fn read(api: Api, log: Log) {
    loop {
        let _ = list(&api, &log).await;
        sleep_ms(20).await;
    }
}

async fn watch(api: Api, deltas: bool, log: Log) {
    loop {
        let _ = watch_once(&api, deltas, &log).await;
        sleep_ms(20).await;
    }
}

async fn watch_once(api: &Api, deltas: bool, log: &Log) -> Result<(), Status> {
    let mut asked = Some(Instant::now());
    let mut stream = api
        .registry()
        .watch_group(WatchGroupRequest { deltas, ..Default::default() })
        .await?
        .into_inner();
    let mut addresses = Addresses::new();
    let mut place = None;
    while let Some(message) = stream.message().await? {
        let mut log = log.lock();
        let mut revision = None;
        for list in message.apps {
            match &*list.appname {
                "churn" => {
                    (revision, addresses) =
                        (Some(list.revision), list.addresses.into_iter().collect())
                }
                "living" => drop(log.living.insert(list.addresses.len())),
                _ => {}
            }
        }
        for delta in message.deltas {
            match &*delta.appname {
                "churn" => {
                    addresses.retain(|address| !delta.removed.contains(address));
                    addresses.extend(delta.added);
                    revision = Some(delta.revision);
                }
                "living" => drop(log.living.insert(LIVING - delta.removed.len())),
                _ => {}
            }
        }
        let asked = asked.take().filter(|_| !message.stale);
        let place = *place.get_or_insert_with(|| {
            log.streams.push(Vec::new());
            log.streams.len() - 1
        });
        log.streams[place].extend(revision.map(|revision| Sight {
            asked,
            answered: Instant::now(),
            revision,
            addresses: addresses.clone(),
        }));
    }
    Ok(())
}
