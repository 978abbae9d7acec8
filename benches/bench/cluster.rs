//! Three replicas and three etcd members, which share this machine with the load.

use std::cell::Cell;

use futures_util::future::join_all;
use livelist::{
    client::{Client, Executor, Query},
    proto::{ListReplicasRequest, RegisterResponse, cluster_client::ClusterClient},
};
use tokio::time::Instant;

use crate::{
    load::{self, INSTANCES, Latencies, instance, millis, scattered},
    process::{eventually, sleep_ms},
    server::{Cores, Server},
    wire::Connection,
};

const BEAT_SECONDS: usize = 30;

pub async fn run(minutes: u32) {
    let members = Server::etcd(3, Cores::Shared).await;
    let flag = format!("--etcd {}", addresses(&members));
    let mut replicas = join_all((0..3).map(|_| Server::livelist(&flag, Cores::Shared))).await;
    let mut connections = Vec::new();
    for _ in 0..85 {
        connections.extend(
            join_all(replicas.iter().map(|replica| Connection::open(&replica.address))).await,
        );
    }
    println!(
        "| Minute | New or back from expiry | Failed | p99 ms | Cores, a replica | Cores, a member | MiB, a replica | MiB, a member | Database MiB |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    // Minute 0 is the half in which the fleet joins. Each round takes an instance to another replica.
    for minute in 0..=minutes as usize {
        let (rounds, created, failed) =
            (if minute == 0 { 1 } else { 2 }, Cell::new(0), Cell::new(0));
        let cpu = |servers: &[Server]| {
            servers.iter().map(|server| server.cpu().as_secs_f64()).sum::<f64>() / 3.0
        };
        let (started, replica_cpu, member_cpu) = (Instant::now(), cpu(&replicas), cpu(&members));
        let seconds = load::steadily(rounds * INSTANCES, rounds * BEAT_SECONDS, async |n| {
            let to = &connections[(n + 2 * minute * INSTANCES) % connections.len()];
            match to
                .try_call::<RegisterResponse>(load::REGISTER, &instance(scattered(n, INSTANCES)))
                .await
            {
                Ok(reply) => created.set(created.get() + usize::from(reply.created)),
                Err(_) => failed.set(failed.get() + 1),
            }
        })
        .await;
        let most = |servers: &[Server], figure: fn(&Server) -> f64| {
            servers.iter().map(figure).fold(0.0, f64::max)
        };
        println!(
            "| {minute} | {} | {} | {:.0} | {:.2} | {:.2} | {:.0} | {:.0} | {:.0} |",
            created.get(),
            failed.get(),
            seconds.iter().fold(Latencies::new(), Latencies::merge).p99_millis(),
            (cpu(&replicas) - replica_cpu) / started.elapsed().as_secs_f64(),
            (cpu(&members) - member_cpu) / started.elapsed().as_secs_f64(),
            most(&replicas, Server::resident_mib),
            most(&members, Server::resident_mib),
            most(&members, |member| member.disk_mib("member/snap/db")),
        );
    }
    let mut times = Vec::new();
    for _ in 0..5 {
        times.push(fail_over(&mut replicas).await.round());
    }
    println!(
        "From SIGKILL of a replica until an executor and a view of every app have moved, ms: {times:?}"
    );
}

fn addresses(servers: &[Server]) -> String {
    Vec::from_iter(servers.iter().map(|server| &*server.address)).join(",")
}

async fn fail_over(replicas: &mut [Server]) -> f64 {
    let client = Client::new(&addresses(replicas)).unwrap();
    let (mut executor, mut view) =
        (client.attach(Executor::new("moving", "a:1")), client.watch(Query::all_apps()));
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
