//! A fleet as it really connects: each executor is attached on a connection of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use clap::ValueEnum;
use futures_util::future::join_all;
use livelist::proto::*;
use tokio::{
    runtime::Builder,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    etcd,
    load::{self, KEEP_ALIVE, address, instance, renewal},
    process::{eventually, sleep_ms},
    server::{Cores, Server},
    wire::{Connection, Dialer},
};

const SIZES: [usize; 2] = [800, 8000];
/// What livelist tells executors at its default timeout. Every third pulse is a renewal.
const PULSE: Duration = Duration::from_secs(9);
/// Renewals at full speed, which use a connection's buffers as an hour does.
const AGEING: usize = 120;
/// The libraries' own, for a first answer.
const PATIENCE: Duration = Duration::from_secs(5);
const WATCHERS: usize = 100;

#[derive(Clone, Copy, ValueEnum)]
pub enum Trial {
    Rest,
    Peers,
    Restart,
    Kill,
}

pub async fn run(only: Vec<Trial>, binary: &str) {
    let livelist = async |tls| Server::build_of_livelist(binary, "", tls, Cores::Apart).await;
    for trial in if only.is_empty() { Trial::value_variants() } else { &only } {
        match trial {
            Trial::Rest => {
                rest("livelist", livelist(false).await, Kind::Aged).await;
                rest("livelist with TLS", livelist(true).await, Kind::Aged).await;
            }
            Trial::Peers => {
                rest("do-nothing", Server::do_nothing().await, Kind::Aged).await;
                rest("etcd", Server::etcd(1, Cores::Apart).await.remove(0), Kind::Etcd).await;
            }
            Trial::Restart => {
                for size in SIZES {
                    restart(livelist(true).await, size).await;
                }
            }
            Trial::Kill => {
                for deltas in [true, false] {
                    kill_half(livelist(false).await, deltas).await;
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Fresh,
    Aged,
    Etcd,
}

/// Counts an executor as attached for as long as it lives.
struct Attached(Arc<AtomicUsize>);

impl Attached {
    fn new(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count.clone())
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Does as the libraries do, until its connection ends.
async fn session(dialer: &Dialer, n: usize, kind: Kind, count: &Arc<AtomicUsize>) -> Option<()> {
    let (to, local_address, driver) = timeout(PATIENCE, dialer.connect()).await.ok()?.ok()?;
    let mut driver = AbortOnDropHandle::new(driver);
    // A real fleet has not started all at once.
    let phase = fastrand::Rng::with_seed(n as u64).f64();
    if kind == Kind::Etcd {
        etcd::grant(&to, n).await;
        etcd::put(&to, &instance(n).appname, &address(n), n).await;
        let (mut stream, mut pause) = (None, PULSE.mul_f64(3.0 * phase));
        etcd::beat(&to, &mut stream, n).await;
        let _attached = Attached::new(count);
        loop {
            sleep(std::mem::replace(&mut pause, 3 * PULSE)).await;
            etcd::beat(&to, &mut stream, n).await;
        }
    }
    let instance_id = format!("{n:016x}");
    let own = RegisterRequest { instance_id: instance_id.clone(), ..instance(n) };
    let attach = Some(AttachRequest { instance: Some(own), local_address, ..Default::default() });
    let renew =
        KeepAliveRequest { attach: None, renew: Some(RenewRequest { instance_id, ..renewal(n) }) };
    let mut stream =
        to.start(KEEP_ALIVE, &KeepAliveRequest { attach, renew: None }, false).await.ok()?;
    stream.try_next::<()>().await.ok()?;
    for _ in 0..if kind == Kind::Aged { AGEING } else { 0 } {
        stream.exchange::<()>(&renew).await.ok()?;
    }
    let (_attached, mut pause) = (Attached::new(count), PULSE.mul_f64(phase));
    for request in
        [KeepAliveRequest::default(), Default::default(), renew].iter().cycle().skip(n % 3)
    {
        tokio::select! {
            () = sleep(std::mem::replace(&mut pause, PULSE)) => stream.exchange::<()>(request).await.ok()?,
            _ = &mut driver => break,
        }
    }
    None
}

#[derive(Default)]
struct Fleet {
    /// Dropping one kills its executors.
    halves: [JoinSet<()>; 2],
    attached: Arc<AtomicUsize>,
}

impl Fleet {
    async fn has_attached(&self, size: usize) {
        eventually("the fleet", async || self.attached.load(Relaxed) == size).await;
    }

    /// Adds executors, a hundred at a time.
    async fn grow(&mut self, server: &Server, size: usize, kind: Kind) {
        for n in self.attached.load(Relaxed)..size {
            let (dialer, count) = (server.dialer(), self.attached.clone());
            // With one address for all, the kernel's search for a free port takes most of the load's time.
            let dialer = Dialer { from: [127, 1, (n >> 8) as u8, n as u8].into(), ..dialer };
            self.halves[n % 2].spawn(async move {
                let mut random = fastrand::Rng::with_seed(n as u64);
                for tries in 0.. {
                    session(&dialer, n, kind, &count).await;
                    sleep_ms(random.u64(50..=(100 << tries.min(5)).min(2000))).await;
                }
            });
            if (n + 1) % 100 == 0 {
                self.has_attached(n + 1).await;
            }
        }
    }
}

async fn rest(name: &str, server: Server, kind: Kind) {
    let (mut fleet, mut memory) = (Fleet::default(), Vec::new());
    for size in SIZES {
        fleet.grow(&server, size, kind).await;
        sleep_ms(2000).await;
        memory.push(server.resident_mib());
    }
    let (cpu, [few, many]) = (server.cpu(), SIZES.map(|size| size as f64));
    sleep(3 * PULSE).await;
    let percent = 100.0 * (server.cpu() - cpu).div_duration_f64(3 * PULSE) * 10_000.0 / many;
    let each = (memory[1] - memory[0]) / (many - few);
    println!(
        "{name}: {:.0} MiB with {few}, {:.0} MiB with {many}; {:.1} KiB each, so {:.0} MiB with ten times as many",
        memory[0],
        memory[1],
        1024.0 * each,
        memory[1] + 9.0 * many * each,
    );
    println!("  at rest, {percent:.1}% of a core for each 10,000");
}

/// Of an executor that is back early, and goes on beating while the others connect.
async fn longest_heartbeat(
    dialer: Dialer,
    own: RegisterRequest,
    over: CancellationToken,
) -> Duration {
    let to = loop {
        match dialer.connect().await {
            Ok((to, ..)) => break to,
            Err(_) => sleep_ms(5).await,
        }
    };
    let mut longest = Duration::ZERO;
    while !over.is_cancelled() {
        let sent = Instant::now();
        assert!(!load::register(&to, &own).await);
        longest = longest.max(sent.elapsed());
        sleep_ms(10).await;
    }
    longest
}

async fn restart(mut server: Server, size: usize) {
    let mut fleet = Fleet::default();
    fleet.grow(&server, size, Kind::Fresh).await;
    let beating = load::in_app("beating", 0);
    load::register(&server.dialer().connect().await.unwrap().0, &beating).await;
    server.kill();
    let (started, over) = (Instant::now(), CancellationToken::new());
    server.restart();
    let beat = longest_heartbeat(server.dialer(), beating, over.clone());
    // On a thread of its own, it does not wait behind the rest of the load.
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let beat = std::thread::spawn(move || runtime().block_on(beat));
    fleet.has_attached(0).await;
    fleet.has_attached(size).await;
    let (took, cpu) = (started.elapsed(), server.cpu());
    over.cancel();
    let longest = beat.join().unwrap();
    let request = ListEventsRequest { kind: "left".into(), ..Default::default() };
    let (to, ..) = server.dialer().connect().await.unwrap();
    let left: ListEventsResponse = to.call("/livelist.v1.Admin/ListEvents", &request).await;
    println!(
        "a restart under {size} with TLS: all are back in {took:.2?}, for {cpu:.2?} of CPU; {} left; a heartbeat waited {:.0?}",
        left.events.len(),
        longest,
    );
}

async fn kill_half(server: Server, deltas: bool) {
    let (mut fleet, size) = (Fleet::default(), SIZES[1] - WATCHERS);
    fleet.grow(&server, size, Kind::Fresh).await;
    let (mut watchers, mut connections) =
        (Vec::new(), Connection::many(&server.address, WATCHERS).await);
    for to in &mut connections {
        let watcher = watchers.push_mut(load::watch(to, "", deltas).await);
        while !watcher.next::<WatchGroupResponse>().await.synced {}
    }
    let started = Instant::now();
    fleet.halves[0].abort_all();
    join_all(watchers.iter_mut().map(async |watcher| {
        let mut lengths = vec![load::APP_SIZE; size / load::APP_SIZE];
        let place = |app: &str| app.rsplit('-').next().unwrap().parse::<usize>().unwrap();
        while lengths.iter().any(|length| *length != load::APP_SIZE / 2) {
            let message: WatchGroupResponse = watcher.next().await;
            message
                .apps
                .iter()
                .for_each(|list| lengths[place(&list.appname)] = list.addresses.len());
            message
                .deltas
                .iter()
                .for_each(|delta| lengths[place(&delta.appname)] -= delta.removed.len());
        }
    }))
    .await;
    let form = if deltas { "deltas" } else { "whole lists" };
    println!(
        "half of {size} killed: {WATCHERS} watchers of the group's {form} are right in {:.0?}",
        started.elapsed()
    );
}
