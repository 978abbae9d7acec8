//! Replicas on etcd. Unless a trial pins them, all share this machine with the load.

use clap::ValueEnum;
use futures_util::future::join_all;
use livelist::{
    client::{Client, Executor, Query},
    proto::{ListReplicasRequest, cluster_client::ClusterClient},
};
use tokio::time::Instant;

use crate::{
    load::{self, INSTANCES, instance, median, millis},
    process::{eventually, sleep_ms},
    server::{Cores, Server, addresses},
    soak::Soak,
    wire::Connection,
};

#[derive(Clone, Copy, ValueEnum)]
pub enum Trial {
    Steady,
    Expiry,
    Million,
    /// It comes last, since it leaves the load pinned to one core.
    Heartbeats,
}

pub async fn run(only: Vec<Trial>) {
    for trial in if only.is_empty() { Trial::value_variants() } else { &only } {
        match trial {
            Trial::Steady => steady().await,
            Trial::Expiry => expiry().await,
            Trial::Million => million().await,
            Trial::Heartbeats => heartbeats().await,
        }
    }
}

async fn heartbeats() {
    let member = Server::etcd(1, Cores::Apart).await;
    let mut servers = Vec::new();
    for store in [String::new(), format!("--etcd {}", addresses(&member))] {
        let server = Server::livelist(&format!("--dead-timeout 1h {store}"), Cores::Apart).await;
        load::fill(&Connection::open(&server.address).await, 0..INSTANCES, instance).await;
        servers.push(server);
    }
    println!("Heartbeats/s of one replica and its etcd on one core, beside the built-in store:");
    for (name, size) in [("single", 1.0), ("in batches of 100", 100.0)] {
        let mut sled = Vec::new();
        let mut etcd = Vec::new();
        let mut ratios = Vec::new();
        let rate = async |server| match size {
            1.0 => load::heartbeats(server, INSTANCES).await.per_second,
            _ => load::batches(server).await.per_second * size,
        };
        // Single rounds differ by a third on a shared host.
        for _ in 0..15 {
            let built_in = *sled.push_mut(rate(&servers[0]).await);
            ratios.push(*etcd.push_mut(rate(&servers[1]).await) / built_in);
        }
        println!(
            "  {name}: {:.0} and {:.0}, or {:.3} of it; by round, {ratios:.2?}",
            median(etcd),
            median(sled),
            median(ratios.clone())
        );
    }
}

async fn steady() {
    println!("100,000 instances with single heartbeats, on three replicas and three members:");
    let mut soak = Soak::start(INSTANCES, 1).await;
    for _ in 0..3 {
        soak.minute(async |_| {}).await;
    }
    let mut times = Vec::new();
    for _ in 0..5 {
        times.push(fail_over(soak.replicas()).await.round());
    }
    println!(
        "From SIGKILL of a replica until an executor and a view of every app have moved, ms: {times:?}"
    );
}

async fn million() {
    println!("1,000,000 instances in batches of 100, on three replicas and three members:");
    let soak = Soak::start(1_000_000, 100).await;
    for minute in 1..=10 {
        soak.minute(async |soak| match minute {
            3 => soak.kill_replica(),
            5 => soak.restart_replica().await,
            7 => soak.kill_leader().await,
            _ => {}
        })
        .await;
    }
}

/// Replicas that start together give every instance the same deadline.
async fn expiry() {
    const DEAD: usize = 300_000;
    const LIVING: usize = 200;
    let member = Server::etcd(1, Cores::Shared).await;
    let flags = |timeout| format!("--etcd {} --dead-timeout {timeout}", addresses(&member));
    let first = Server::livelist(&flags("1h"), Cores::Shared).await;
    load::fill(&Connection::open(&first.address).await, 0..DEAD, instance).await;
    drop(first);
    let flags = flags("20s");
    let replicas = join_all((0..2).map(|_| Server::livelist(&flags, Cores::Shared))).await;
    let client = Client::new(&addresses(&replicas)).unwrap();
    let mut living = Vec::from_iter(
        (0..LIVING).map(|n| client.attach(Executor::new("living", format!("host{n}")))),
    );
    join_all(living.iter_mut().map(async |one| one.registered().await.unwrap())).await;
    let left = async || replicas[0].metric(r#"livelist_departures_total{reason="expired"}"#).await;
    let due = Instant::now() + replicas[0].time_left("job-executor-00000").await;
    while left().await < DEAD as f64 {
        sleep_ms(200).await;
    }
    let took = due.elapsed().as_secs_f64();
    println!(
        "300,000 expire at once on two replicas: {:.0} a second, the last {took:.0} s late; {} of 200 attached were dropped",
        DEAD as f64 / took,
        left().await - DEAD as f64
    );
}

async fn fail_over(replicas: &mut [Server]) -> f64 {
    let client = Client::new(&addresses(replicas)).unwrap();
    let mut executor = client.attach(Executor::new("moving", "a:1"));
    let mut view = client.watch(Query::all_apps());
    executor.registered().await.unwrap();
    view.synced().await.unwrap();
    // The counts of streams are passed on once a second.
    sleep_ms(4000).await;
    let ask = |to| async { ClusterClient::new(to).list_replicas(ListReplicasRequest {}).await };
    let known = client.call(ask).await.unwrap().replicas;
    // Nothing else has a stream open.
    let used = known
        .iter()
        .find(|replica| replica.state == "serving" && replica.streams > 0)
        .unwrap()
        .name
        .rsplit(':')
        .next();
    let replica =
        replicas.iter_mut().find(|replica| replica.address.rsplit(':').next() == used).unwrap();
    let started = Instant::now();
    replica.kill();
    eventually("the client to notice", async || {
        !executor.is_registered() && !view.current().is_connected()
    })
    .await;
    eventually("the client to move", async || {
        executor.is_registered() && view.current().is_connected()
    })
    .await;
    let took = millis(started.elapsed());
    replica.restart();
    replica.ready().await;
    took
}
