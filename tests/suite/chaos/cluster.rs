//! The replicas, their links to etcd and the proxy before them. One of them fails at a time.

use fastrand::Rng;
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use super::{
    TIMEOUT, between,
    checks::{History, now},
};
use crate::harness::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    KillReplica,
    FreezeReplica,
    ResetLink,
    HangLink,
    RestartProxy,
}

impl Fault {
    pub const ALL: [Self; 5] = [
        Self::KillReplica,
        Self::FreezeReplica,
        Self::ResetLink,
        Self::HangLink,
        Self::RestartProxy,
    ];
}

pub struct Cluster {
    replicas: Vec<Node>,
    /// Each replica's way to etcd.
    links: Vec<Proxy>,
    nginx: Front,
    etcd: Etcd,
}

impl Cluster {
    pub async fn start() -> Self {
        let etcd = Etcd::start(1).await;
        let mut links = Vec::new();
        let mut replicas = Vec::new();
        for _ in 0..3 {
            let link = &links.push_mut(Proxy::to(&etcd.addresses[0]).await).address;
            let flags = format!("--etcd {link} --dead-timeout {TIMEOUT:?} --ping-interval 1s");
            replicas.push(Node::start(&flags).await);
        }
        let all = String::from_iter(replicas.iter().map(|one| format!("server {}; ", one.grpc)));
        let to_all = |config: &str| config.replace("server 10.0.0.1:50051; ", &all);
        let nginx = Front::start(Kind::Nginx, &replicas[0], to_all).await;
        Self { replicas, links, nginx, etcd }
    }

    /// What a client is given as its servers: the replicas themselves, or the proxy.
    pub fn ways(&self) -> [String; 2] {
        [
            Vec::from_iter(self.replicas.iter().map(|one| &*one.grpc)).join(","),
            self.nginx.grpc.clone(),
        ]
    }

    pub async fn apis(&self) -> Vec<Api> {
        join_all(self.replicas.iter().map(|one| Api::new(&one.grpc, None))).await
    }

    /// Returns once the fault is over. One in five outlasts the timeout.
    pub async fn suffer(&mut self, fault: Fault, random: &mut Rng, history: &History) {
        let which = random.usize(..3);
        let began = now();
        let longest = if random.u8(..5) == 0 { 18_000..25_000 } else { 200..8000 };
        let length = between(random, longest);
        let moment = between(random, 0..2000);
        let replica = &mut self.replicas[which];
        let link = &self.links[which];
        history.fault(format!("{fault:?}"), format_args!("{} {length:?} {moment:?}", replica.grpc));
        match fault {
            Fault::KillReplica => {
                replica.kill();
                sleep(length).await;
                replica.up().await;
            }
            Fault::FreezeReplica => {
                replica.process().signal(Signal::STOP);
                sleep(length).await;
                replica.process().signal(Signal::CONT);
            }
            Fault::ResetLink => {
                let address = self.links.remove(which).address;
                sleep(moment).await;
                self.links.insert(which, Proxy::at(&address, &self.etcd.addresses[0]).await);
            }
            Fault::HangLink => {
                link.forward(false);
                sleep(length).await;
                link.forward(true);
            }
            Fault::RestartProxy => {
                self.nginx.signal_all(Signal::KILL);
                sleep(moment).await;
                self.nginx.up().await;
            }
        }
        if fault != Fault::RestartProxy {
            let api = Api::new(&self.replicas[which].grpc, None).await;
            eventually("the replica to serve", async || {
                api.page("app").await.is_ok_and(|page| !page.stale)
            })
            .await;
            history.stalled(which, began..now());
        }
    }
}
