//! A fleet that beats every 30 s at three replicas on three etcd members, each time at another replica.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
};

use futures_util::future::join_all;
use livelist::proto::{RegisterBatchRequest, RegisterBatchResponse, RegisterResponse};
use tokio::time::Instant;

use crate::{
    load::{self, Latencies, instance, scattered},
    process::sleep_ms,
    server::{Cores, Server, addresses},
    wire::Connection,
};

const BEAT_SECONDS: usize = 30;
const CONNECTIONS: usize = 85;

pub struct Soak {
    size: usize,
    /// Instances in one call.
    batch: usize,
    members: RefCell<Vec<Server>>,
    replicas: RefCell<Vec<Server>>,
    /// For each replica.
    connections: RefCell<Vec<Vec<Connection>>>,
    joined: Cell<usize>,
    rounds: Cell<usize>,
    /// Heartbeats that found their instance gone.
    dropped: Cell<usize>,
    /// Calls that were made again at the next replica.
    repeated: Cell<usize>,
}

/// The CPU seconds of each server that runs.
fn cpu(servers: &RefCell<Vec<Server>>) -> Vec<Option<f64>> {
    let seconds = |server: &Server| server.is_running().then(|| server.cpu().as_secs_f64());
    servers.borrow().iter().map(seconds).collect()
}

fn most(servers: &RefCell<Vec<Server>>, figure: fn(&Server) -> f64) -> f64 {
    servers.borrow().iter().filter(|server| server.is_running()).map(figure).fold(0.0, f64::max)
}

impl Soak {
    /// Returns once the fleet has joined. Those that have joined beat meanwhile.
    pub async fn start(size: usize, batch: usize) -> Self {
        let members = Server::etcd(3, Cores::Shared).await;
        let flag = format!("--etcd {}", addresses(&members));
        let replicas = join_all((0..3).map(|_| Server::livelist(&flag, Cores::Shared))).await;
        let connect = |replica| Connection::many(replica, CONNECTIONS);
        let connections =
            join_all(replicas.iter().map(|replica| connect(&replica.address))).await.into();
        let members = members.into();
        let replicas = replicas.into();
        let soak = Self {
            size,
            batch,
            members,
            replicas,
            connections,
            joined: Cell::default(),
            rounds: Cell::default(),
            dropped: Cell::default(),
            repeated: Cell::default(),
        };
        let started = Instant::now();
        let join = async {
            for first in (0..size).step_by(1000) {
                soak.register(first / 1000, first..first + 1000).await;
                soak.joined.set(first + 1000);
            }
            println!("They joined in {:.0?}.", started.elapsed());
        };
        tokio::join!(join, async {
            while soak.joined.get() < size {
                soak.rounds(1).await;
            }
        });
        println!(
            "| Dropped | Calls repeated | p99 ms | Cores, busiest replica | Cores, busiest member | MiB, a replica | MiB, a member | Database MiB |"
        );
        println!("|---|---|---|---|---|---|---|---|");
        soak
    }

    pub fn replicas(&mut self) -> &mut [Server] {
        self.replicas.get_mut()
    }

    /// Returns how many were new. Like a client, it tries the next replica after a failure.
    async fn register(&self, mut turn: usize, numbers: Range<usize>) -> usize {
        let instances = Vec::from_iter(numbers.map(|n| instance(scattered(n, self.size))));
        let request = RegisterBatchRequest { instances };
        let mut created = 0;
        loop {
            let to = self.connections.borrow()[turn % 3][turn / 3 % CONNECTIONS].clone();
            let replies: Vec<RegisterResponse> = match &request.instances[..] {
                [one] => to.try_call(load::REGISTER, one).await.into_iter().collect(),
                _ => {
                    let reply =
                        to.try_call::<RegisterBatchResponse>(load::REGISTER_BATCH, &request).await;
                    reply
                        .unwrap_or_default()
                        .results
                        .iter()
                        .filter_map(|result| result.response)
                        .collect()
                }
            };
            created += replies.iter().filter(|reply| reply.created).count();
            if replies.len() == request.instances.len() {
                return created;
            }
            self.repeated.update(|count| count + 1);
            turn += 1;
            sleep_ms(100).await;
        }
    }

    async fn rounds(&self, count: usize) -> Latencies {
        let calls = self.size / self.batch;
        let first_round = self.rounds.replace(self.rounds.get() + count);
        let seconds = load::steadily(count * calls, count * BEAT_SECONDS, async |n| {
            let round = first_round + n / calls;
            let call = n % calls;
            let numbers = call * self.batch..(call + 1) * self.batch;
            if numbers.end <= self.joined.get() {
                let created = self.register(call + round, numbers).await;
                self.dropped.update(|count| count + created);
            }
        });
        seconds.await.iter().fold(Latencies::new(), Latencies::merge)
    }

    /// Beats for a minute that begins with `event`, and prints its row.
    pub async fn minute(&self, event: impl AsyncFnOnce(&Self)) {
        let started = Instant::now();
        let before = [&self.replicas, &self.members].map(cpu);
        let (latencies, ()) = tokio::join!(self.rounds(2), event(self));
        let cores = |servers, before: &[Option<f64>]| {
            let used = cpu(servers)
                .into_iter()
                .zip(before)
                .filter_map(|(now, before)| Some(now? - (*before)?));
            used.fold(0.0, f64::max) / started.elapsed().as_secs_f64()
        };
        println!(
            "| {} | {} | {:.0} | {:.2} | {:.2} | {:.0} | {:.0} | {:.0} |",
            self.dropped.take(),
            self.repeated.take(),
            latencies.p99_millis(),
            cores(&self.replicas, &before[0]),
            cores(&self.members, &before[1]),
            most(&self.replicas, Server::resident_mib),
            most(&self.members, Server::resident_mib),
            most(&self.members, |member| member.disk_mib("member/snap/db")),
        );
    }

    pub fn kill_replica(&self) {
        self.replicas.borrow_mut()[2].kill();
        println!("A replica is killed.");
    }

    pub async fn restart_replica(&self) {
        let mut replica = self.replicas.borrow_mut().remove(2);
        let started = Instant::now();
        replica.restart();
        replica.ready().await;
        println!("It is started again, and serves after {:.1?}.", started.elapsed());
        let connections = Connection::many(&replica.address, CONNECTIONS).await;
        self.connections.borrow_mut()[2] = connections;
        self.replicas.borrow_mut().push(replica);
    }

    pub async fn kill_leader(&self) {
        let mut members = self.members.take();
        let leads =
            join_all(members.iter().map(|member| member.metric("etcd_server_is_leader"))).await;
        members[leads.iter().position(|leads| *leads == 1.0).unwrap()].kill();
        self.members.replace(members);
        println!("etcd's leader is killed.");
    }
}
