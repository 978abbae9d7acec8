//! livelist alone, far past its usual size. Each trial has a new server.

use std::cell::Cell;

use clap::ValueEnum;
use futures_util::{StreamExt, future::join_all, stream};
use livelist::{
    client::{Client, Query},
    proto::*,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::Instant,
};

use crate::{
    load::{
        self, CONNECTIONS, INSTANCES, Latencies, Until, in_app, instance, median, saturate,
        scattered,
    },
    server::{Cores, Server},
    wire::{Connection, Stream},
};

#[derive(Clone, Copy, ValueEnum)]
pub enum Trial {
    Million,
    Labelled,
    Reads,
    Burst,
    Expiry,
    Fill,
    Watchers,
    Group,
    Churn,
    Waits,
}

pub async fn run(only: Vec<Trial>) {
    for trial in if only.is_empty() { Trial::value_variants() } else { &only } {
        match trial {
            Trial::Million => million().await,
            Trial::Labelled => labelled().await,
            Trial::Reads => crate::reads::run().await,
            Trial::Burst => burst().await,
            Trial::Expiry => expiry().await,
            Trial::Fill => fill().await,
            Trial::Watchers => watchers().await,
            Trial::Group => group().await,
            Trial::Waits => crate::waits::run().await,
            Trial::Churn => churn().await,
        }
    }
}

async fn start(flags: &str) -> (Server, Connection) {
    let server = Server::livelist(flags, Cores::Apart).await;
    let to = Connection::open(&server.address).await;
    (server, to)
}

async fn million() {
    const MILLION: usize = 1_000_000;
    let ((small, to_small), (mut large, to_large)) =
        (start("--dead-timeout 1h").await, start("--dead-timeout 1h").await);
    load::fill(&to_small, 0..INSTANCES, instance).await;
    let started = Instant::now();
    load::fill(&to_large, 0..MILLION, |n| instance(scattered(n, MILLION))).await;
    println!(
        "1,000,000 instances: registered in {:.0?}, {:.0} MiB of disk",
        started.elapsed(),
        large.disk_mib("")
    );
    let mut few = Vec::new();
    let mut many = Vec::new();
    for _ in 0..3 {
        few.push(load::heartbeats(&small, INSTANCES).await.cpu_micros);
        many.push(load::heartbeats(&large, MILLION).await.cpu_micros);
    }
    let few = median(few);
    let many = median(many);
    println!(
        "  a heartbeat takes {many:.1} µs of CPU, {:.2} times the {few:.1} µs at 100,000",
        many / few
    );
    println!("  peak memory {:.0} MiB", large.peak_mib());
    let started = Instant::now();
    large.restart();
    large.ready().await;
    println!(
        "  serving {:.1?} after SIGKILL, with a peak of {:.0} MiB",
        started.elapsed(),
        large.peak_mib()
    );
    load::heartbeats(&large, MILLION).await;
}

async fn labelled() {
    const COUNT: usize = 500_000;
    let (server, to) = start("--dead-timeout 1h").await;
    let labelled = |n| {
        let n = scattered(n, COUNT);
        let labels = [
            ("environment", "production".into()),
            ("host", format!("worker-{n:06}.example.com")),
            ("team", format!("team-{}", n / 100 % 50)),
            ("version", format!("1.{}.0", n % 7)),
            ("zone", format!("eu-west-{}", n % 3)),
        ];
        let labels = labels.map(|(name, value)| (name.to_owned(), value)).into();
        RegisterRequest { labels, instance_id: format!("{n:032x}"), ..instance(n) }
    };
    load::fill(&to, 0..COUNT, labelled).await;
    println!(
        "500,000 instances, each with a 32-byte id and five labels: peak memory {:.0} MiB",
        server.peak_mib()
    );
}

async fn burst() {
    let (server, to) = start("").await;
    load::fill(&to, 0..INSTANCES, instance).await;
    let connections = Connection::many(&server.address, CONNECTIONS).await;
    let failed = Cell::new(0);
    let started = Instant::now();
    load::steadily(INSTANCES, 1, async |n| {
        let reply = connections[n % CONNECTIONS]
            .try_call::<RegisterResponse>(load::REGISTER, &instance(n))
            .await;
        failed.set(failed.get() + usize::from(!reply.is_ok_and(|reply| !reply.created)));
    })
    .await;
    println!(
        "100,000 heartbeats due in one second: {} failed, the last answered at {:.1?}",
        failed.take(),
        started.elapsed()
    );

    let over_http = async |n| {
        let RegisterRequest { appname, address, .. } = instance(n);
        let body = serde_json::json!({ "registryGroup": "EXECUTOR", "registryKey": appname, "registryValue": address }).to_string();
        let head = format!(
            "POST /api/registry HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let mut socket = TcpStream::connect(&server.http).await?;
        let mut reply = String::new();
        socket.write_all((head + &body).as_bytes()).await?;
        socket.read_to_string(&mut reply).await.map(|_| reply.contains(r#""code":200"#))
    };
    let started = Instant::now();
    let replies = stream::iter(0..INSTANCES).map(over_http).buffer_unordered(1000);
    let failed =
        replies.filter(|reply| std::future::ready(!matches!(reply, Ok(true)))).count().await;
    println!(
        "  by xxl-job's route, each on a new connection: {failed} failed, the last answered at {:.1?}",
        started.elapsed()
    );
}

/// After a restart, the silent are all stored by the sweep at 60 s, and all expire at 90 s.
async fn expiry() {
    const LIVING: usize = 10_000;
    let (mut server, to) = start("").await;
    load::fill(&to, 0..LIVING + INSTANCES, instance).await;
    server.restart();
    server.ready().await;
    let connections = Connection::many(&server.address, CONNECTIONS).await;
    let beat = async |n| {
        assert!(!load::register(&connections[n % CONNECTIONS], &instance(n % LIVING)).await)
    };
    let seconds = load::steadily(100 * 3000, 100, beat).await;
    let request = ListGroupRequest::default();
    let left: ListGroupResponse =
        connections[0].call("/livelist.v1.Registry/ListGroup", &request).await;
    assert_eq!(left.apps.iter().map(|list| list.addresses.len()).sum::<usize>(), LIVING);
    let worst =
        |seconds: &[Latencies]| seconds.iter().map(Latencies::p99_millis).fold(0.0, f64::max);
    println!(
        "p99 of 3,000 heartbeats/s in the worst second: {:.1} ms at rest",
        worst(&seconds[5..40])
    );
    println!("  {:.1} ms while a sweep stores 100,000 overdue instances", worst(&seconds[40..85]));
    println!("  {:.1} ms while they all expire at once", worst(&seconds[85..]));
}

async fn fill() {
    for size in [12_500, 50_000] {
        let (server, _) = start("").await;
        let mut view = Client::new(&server.address).unwrap().watch(Query::app("large"));
        view.synced().await.unwrap();
        let started = Instant::now();
        saturate(&server, Until::Calls(size), async |to, _, n| {
            assert!(load::register(to, &in_app("large", n)).await)
        })
        .await;
        while view.current().addresses("large").count() < size {
            view.changed().await.unwrap();
        }
        println!(
            "One app filled with {size} addresses under a delta watcher in {:.2?}",
            started.elapsed()
        );
    }
}

async fn watchers() {
    let (server, to) = start("").await;
    let size = (100 << 10) / (load::address(1000).len() + 2);
    load::fill(&to, 0..size, |n| in_app("large", n)).await;
    let connections = Connection::many(&server.address, 500).await;
    let mut watchers =
        join_all(connections.iter().cycle().take(10_000).map(|to| load::watch(to, "large", false)))
            .await;
    for n in size..size + 5 {
        join_all(watchers.iter_mut().map(Stream::next::<()>)).await;
        load::register(&to, &in_app("large", n)).await;
    }
    println!(
        "10,000 watchers of a changing 100 KiB list: peak memory {:.0} MiB",
        server.peak_mib()
    );
}

async fn group() {
    const CHANGES: u32 = 2000;
    for apps in [100, 100_000] {
        let (server, to) = start("").await;
        load::fill(&to, 0..apps, |n| in_app(&n.to_string(), n)).await;
        let mut watchers = join_all((0..20).map(|_| load::watch(&to, "", false))).await;
        join_all(
            watchers
                .iter_mut()
                .map(async |watch| while !watch.next::<WatchGroupResponse>().await.synced {}),
        )
        .await;
        let cpu = server.cpu();
        for n in 0..CHANGES as usize {
            load::register(&to, &in_app(&(n % 100).to_string(), apps + n)).await;
            join_all(watchers.iter_mut().map(Stream::next::<()>)).await;
        }
        println!(
            "20 watchers of a group of {apps} apps: {} µs of CPU for a change",
            ((server.cpu() - cpu) / CHANGES).as_micros()
        );
    }
}

async fn churn() {
    const LIVE: usize = 10_000;
    const STEP: usize = 250_000;
    let (server, to) = start("").await;
    let newcomer = |n: usize| in_app(&format!("app-{}", n / 10), n);
    load::fill(&to, 0..LIVE, newcomer).await;
    println!("Ever-new addresses and apps, with 10,000 live:");
    for done in (0..2_000_000).step_by(STEP) {
        saturate(&server, Until::Calls(STEP), async |to, _, n| {
            load::register(to, &newcomer(done + n + LIVE)).await;
            load::deregister(to, newcomer(done + n)).await;
        })
        .await;
        println!(
            "  {} joined and left: {:.0} MiB of memory, {:.0} MiB of disk",
            done + STEP,
            server.resident_mib(),
            server.disk_mib("")
        );
    }
}
