//! Checks waits and lists against what schedulers really hold, under seeded faults on the paused clock.
//!
//! `registry.rs` has the servers and their faults, and `network.rs` the processes and their connections.
//! `executor.rs` and `scheduler.rs` do what the libraries and the gRPC adapters do, and tell `truth.rs`,
//! which judges. SIMULATION_SEEDS asks for a longer run, and SIMULATION_FIRST_SEED for other seeds.
//!
//! The faults stop short of what no registry can know. When a store loses its data, no scheduler stays
//! away for half a timeout. And no new scheduler starts on an old copy in its first timeout.

mod executor;
mod network;
mod registry;
mod scheduler;
mod truth;

use std::ops::Range;

use tokio::time::{Instant, sleep};

use self::{
    executor::Executor,
    network::Process,
    registry::{Ending, Kind, Servers, Start},
    truth::Truth,
};
use super::*;
use crate::{
    model::{Awaited, Host},
    registry::Waited,
};

const EXECUTORS: usize = 6;
const SCHEDULERS: usize = 3;
const FAULTS_PER_SEED: usize = 120;
const WAIT: Duration = Duration::from_secs(45);

/// What all processes share.
#[derive(Default)]
struct World {
    servers: Servers,
    proxy_is_down: watch::Sender<bool>,
    truth: Truth,
}

fn seconds(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range.start * 1000..range.end * 1000))
}

struct Simulation {
    world: Arc<World>,
    executors: Vec<Executor>,
    /// The first is xxl-job's admin.
    schedulers: Vec<Process>,
    started: usize,
    /// When the last scheduler that is away will be back.
    schedulers_back_at: Instant,
    /// Until this time, the store is still making up for lost data.
    recovering_until: Instant,
}

impl Simulation {
    async fn new(kind: Kind) -> Self {
        let world = Arc::new(World::default());
        world.servers.begin(kind).await;
        let mut this = Self {
            executors: Vec::new(),
            schedulers: vec![scheduler::start_admin(&world)],
            world,
            started: 0,
            schedulers_back_at: Instant::now(),
            recovering_until: Instant::now(),
        };
        this.replenish();
        this
    }

    fn replenish(&mut self) {
        while self.executors.len() < EXECUTORS {
            self.started += 1;
            // Those that start one after the other share a host.
            let address = format!("host-{}:{}", self.started / 2, self.started);
            if !self.world.truth.is_on_drained_host(&address) {
                self.executors.push(Executor::start(&self.world, address));
            }
        }
        while self.schedulers.len() <= SCHEDULERS && self.recovering_until <= Instant::now() {
            self.started += 1;
            self.schedulers.push(scheduler::start(&self.world, format!("s{}", self.started)));
        }
    }

    fn take_executor(&mut self) -> Executor {
        self.executors.swap_remove(fastrand::usize(..self.executors.len()))
    }

    fn disturb_an_executor(&self) {
        let process = &self.executors[fastrand::usize(..self.executors.len())].process;
        match fastrand::bool() {
            true => process.freeze(seconds(1..60)),
            false => process.cut_off(seconds(1..60)),
        }
    }

    fn disturb_a_scheduler(&mut self) {
        let which = fastrand::usize(..self.schedulers.len());
        let span = if fastrand::u8(..4) == 0 { seconds(60..200) } else { seconds(1..30) };
        match fastrand::u8(..5) {
            _ if Instant::now() < self.recovering_until => return,
            0 if which > 0 => return drop(self.schedulers.swap_remove(which)),
            0..3 => self.schedulers[which].freeze(span),
            _ => self.schedulers[which].cut_off(span),
        }
        self.schedulers_back_at = self.schedulers_back_at.max(Instant::now() + span);
    }

    /// An operator drains a host and waits, and then turns it off. An executor there may die meanwhile.
    fn drain_a_host(&mut self) {
        let host = self.executors[fastrand::usize(..self.executors.len())].host();
        let mut there = Vec::from_iter(self.executors.extract_if(.., |one| one.host() == host));
        let world = self.world.clone();
        world.truth.drain(&host);
        let operator = Process::new(&world, "an operator");
        let dies_first = there.pop().filter(|_| fastrand::bool());
        tokio::spawn(async move {
            // A wait that follows finds no instance on the host.
            drop(dies_first);
            pass(1).await;
            let waited = operator.insist(WAIT, |server, left| drain_and_wait(server, &host, left));
            let waited = waited.await;
            world
                .truth
                .waited(|address| Host::of(&key("app", address)) == Some(host.clone()), waited);
            drop(there);
        });
    }

    async fn restart(&mut self) {
        let ending = [Ending::Stop, Ending::Kill, Ending::PowerCut][fastrand::usize(..3)];
        let all_are_soon_back = self.schedulers_back_at < Instant::now() + Duration::from_secs(25);
        let start = match fastrand::u8(..4) {
            0 if all_are_soon_back => Start::OldCopy,
            1 if all_are_soon_back => Start::Empty,
            _ => Start::Same,
        };
        self.world.truth.trouble_until(Instant::now() + Duration::from_secs(10));
        if start == Start::Same && fastrand::u8(..3) == 0 {
            // The schedulers' path is down for longer than the restart takes.
            self.schedulers.iter().for_each(|one| one.cut_off(seconds(8..20)));
        }
        self.world.truth.note(format_args!("a restart: {ending:?}, {start:?}"));
        self.world.servers.restart(ending, seconds(0..5), start).await;
        if start != Start::Same {
            self.world.truth.lost_data();
        }
        if start != Start::Same || Instant::now() < self.recovering_until {
            self.recovering_until = Instant::now() + Duration::from_secs(95);
        }
        let soon = Instant::now() + Duration::from_secs(35);
        self.world.truth.trouble_until(self.recovering_until.max(soon));
    }

    async fn fail_the_proxy(&self) {
        let span = seconds(1..15);
        self.world.truth.trouble_until(Instant::now() + span + Duration::from_secs(15));
        self.world.truth.note(format_args!("the proxy is down for {span:?}"));
        self.world.proxy_is_down.send_replace(true);
        sleep(span).await;
        self.world.proxy_is_down.send_replace(false);
    }

    async fn run(&mut self) {
        for _ in 0..FAULTS_PER_SEED {
            sleep(seconds(0..20)).await;
            match fastrand::u8(..20) {
                0..5 => self.take_executor().stop(),
                5..7 => drop(self.take_executor()),
                7..10 => self.disturb_an_executor(),
                10..14 => self.disturb_a_scheduler(),
                14..16 => self.drain_a_host(),
                16..18 => self.restart().await,
                18 => self.fail_the_proxy().await,
                _ => self.world.servers.cut_one_off(seconds(5..120), &self.world.truth),
            }
            self.replenish();
        }
        pass(60).await;
    }
}

async fn drain_and_wait(server: Arc<Node>, host: &Host, limit: Duration) -> Result<Waited, Error> {
    server.change(Command::DrainHost(host.clone())).await?;
    Ok(server.registry.waits().wait(&Awaited::Host(host.clone()), limit).await)
}

fn simulate(kind: Kind) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let seeds = setting("SIMULATION_SEEDS", 3);
    let first = setting("SIMULATION_FIRST_SEED", 1);
    let mut totals = truth::Totals::default();
    for seed in first..first + seeds {
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let mut simulation = Simulation::new(kind).await;
            let world = simulation.world.clone();
            tokio::select! {
                () = simulation.run() => {}
                () = truth::watch_the_list(&world) => {}
            }
            world.truth.conclude(seed, &mut totals);
            world.servers.end().await;
        });
    }
    println!("{seeds} seeds of {FAULTS_PER_SEED} faults: {totals:?}");
    assert!(totals.broken.is_empty(), "{:#?}", totals.broken);
    assert!(totals.waits_done > totals.waits / 3, "too few waits were done to tell");
    assert!(totals.silent_ones_checked > 0, "no executor was silent in a quiet time");
}

#[test]
fn waits_and_lists_are_true_on_a_single_server() {
    simulate(Kind::Single);
}

#[test]
fn waits_and_lists_are_true_on_replicas() {
    simulate(Kind::Replicas);
}
