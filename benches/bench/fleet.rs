//! A fleet as it really connects: each executor is attached on a connection of its own.

use std::{
    future::pending,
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
    suspects,
    wire::{Connection, Dialer},
};

const SIZES: [usize; 2] = [800, 8000];
/// How often an executor renews, with etcd too. It is a whole number of livelist's slowest pulses.
const RENEWAL: Duration = Duration::from_secs(27);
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
    Freeze,
    Busy,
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
            Trial::Freeze => {
                for size in [100, 10_000] {
                    suspects::freeze(livelist(false).await, size).await;
                }
            }
            Trial::Busy => suspects::busy(livelist(false).await, 2000).await,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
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

/// What all executors of a fleet share.
#[derive(Default, Clone)]
struct Shared {
    attached: Arc<AtomicUsize>,
    /// Those with a number under this send nothing more, and keep their connections open.
    frozen: Arc<AtomicUsize>,
}

/// Does as the libraries do, until its connection ends.
async fn session(dialer: &Dialer, n: usize, kind: Kind, fleet: &Shared) -> Option<()> {
    let (to, local_address, driver) = timeout(PATIENCE, dialer.connect()).await.ok()?.ok()?;
    let mut driver = AbortOnDropHandle::new(driver);
    // A real fleet has not started all at once.
    let phase = fastrand::Rng::with_seed(n as u64).f64();
    if kind == Kind::Etcd {
        etcd::grant(&to, n).await;
        etcd::put(&to, &instance(n).appname, &address(n), n).await;
        let mut stream = None;
        let mut pause = RENEWAL.mul_f64(phase);
        etcd::beat(&to, &mut stream, n).await;
        let _attached = Attached::new(&fleet.attached);
        loop {
            sleep(std::mem::replace(&mut pause, RENEWAL)).await;
            etcd::beat(&to, &mut stream, n).await;
        }
    }
    let instance_id = format!("{n:016x}");
    let own = RegisterRequest { instance_id: instance_id.clone(), ..instance(n) };
    let attach = Some(AttachRequest { instance: Some(own), local_address, ..Default::default() });
    let renew = KeepAliveRequest {
        renew: Some(RenewRequest { instance_id, ..renewal(n) }),
        ..Default::default()
    };
    let mut stream = to
        .start(KEEP_ALIVE, &KeepAliveRequest { attach, ..Default::default() }, false)
        .await
        .ok()?;
    let first: AttachResponse = stream.try_next().await.ok()?;
    for _ in 0..if kind == Kind::Aged { AGEING } else { 0 } {
        stream.exchange::<()>(&renew).await.ok()?;
    }
    let _attached = Attached::new(&fleet.attached);
    let pulse_of = |reply: AttachResponse| Duration::from_millis(reply.pulse_millis.into());
    let mut pause = pulse_of(first).mul_f64(phase);
    let mut renew_at = Instant::now() + RENEWAL.mul_f64(phase);
    loop {
        tokio::select! {
            () = sleep(pause) => {}
            _ = &mut driver => return None,
        }
        if n < fleet.frozen.load(Relaxed) {
            return pending().await;
        }
        let mut request = &KeepAliveRequest::default();
        if renew_at <= Instant::now() {
            request = &renew;
            renew_at += RENEWAL;
        }
        pause = pulse_of(stream.exchange(request).await.ok()?);
    }
}

#[derive(Default)]
pub struct Fleet {
    /// Dropping one kills its executors.
    halves: [JoinSet<()>; 2],
    shared: Shared,
}

impl Fleet {
    async fn has_attached(&self, size: usize) {
        eventually("the fleet", async || self.shared.attached.load(Relaxed) == size).await;
    }

    /// Freezes the first executors.
    pub fn freeze(&self, count: usize) {
        self.shared.frozen.store(count, Relaxed);
    }

    /// Adds executors, a hundred at a time.
    pub async fn grow(&mut self, server: &Server, size: usize, kind: Kind) {
        for n in self.shared.attached.load(Relaxed)..size {
            let dialer = server.dialer();
            let shared = self.shared.clone();
            // With one address for all, the kernel's search for a free port takes most of the load's time.
            let dialer = Dialer { from: [127, 1, (n >> 8) as u8, n as u8].into(), ..dialer };
            self.halves[n % 2].spawn(async move {
                let mut random = fastrand::Rng::with_seed(n as u64);
                for tries in 0.. {
                    session(&dialer, n, kind, &shared).await;
                    sleep_ms(random.u64(50..=(100 << tries.min(5)).min(2000))).await;
                }
            });
            if (n + 1) % 100 == 0 {
                self.has_attached(n + 1).await;
            }
        }
    }
}

/// What a server takes, over the time in which each executor renews once.
pub async fn percent_of_a_core(server: &Server) -> f64 {
    let cpu = server.cpu();
    sleep(RENEWAL).await;
    100.0 * (server.cpu() - cpu).div_duration_f64(RENEWAL)
}

async fn rest(name: &str, server: Server, kind: Kind) {
    let mut fleet = Fleet::default();
    let mut memory = Vec::new();
    for size in SIZES {
        fleet.grow(&server, size, kind).await;
        sleep_ms(2000).await;
        memory.push(server.resident_mib());
    }
    let [few, many] = SIZES.map(|size| size as f64);
    let percent = percent_of_a_core(&server).await;
    let each = (memory[1] - memory[0]) / (many - few);
    println!(
        "{name}: {:.0} MiB with {few}, {:.0} MiB with {many}; {:.1} KiB each, so {:.0} MiB with ten times as many",
        memory[0],
        memory[1],
        1024.0 * each,
        memory[1] + 9.0 * many * each,
    );
    println!("  at rest, {percent:.1}% of a core with {many}");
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
    let started = Instant::now();
    let over = CancellationToken::new();
    server.restart();
    let beat = longest_heartbeat(server.dialer(), beating, over.clone());
    // On a thread of its own, it does not wait behind the rest of the load.
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let beat = std::thread::spawn(move || runtime().block_on(beat));
    fleet.has_attached(0).await;
    fleet.has_attached(size).await;
    let took = started.elapsed();
    let cpu = server.cpu();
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
    let mut fleet = Fleet::default();
    let size = SIZES[1] - WATCHERS;
    fleet.grow(&server, size, Kind::Fresh).await;
    let mut watchers = Vec::new();
    let mut connections = Connection::many(&server.address, WATCHERS).await;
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
