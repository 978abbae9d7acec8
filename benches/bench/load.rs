//! The fleet that every mode uses, and two ways of driving it.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use hdrhistogram::Histogram;
use livelist::proto::*;
use tokio::time::{Instant, interval};

use crate::{
    server::Server,
    wire::{Connection, Stream},
};

pub const INSTANCES: usize = 100_000;
pub const CONNECTIONS: usize = 256;
pub const APP_SIZE: usize = 100;
pub const REGISTER: &str = "/livelist.v1.Registry/Register";
pub const REGISTER_BATCH: &str = "/livelist.v1.Registry/RegisterBatch";

pub const KEEP_ALIVE: &str = "/livelist.v1.Liveness/KeepAlive";

pub fn address(n: usize) -> String {
    format!("http://10.{}.{}.{}:9999/", n >> 16, n >> 8 & 255, n & 255)
}

pub fn in_app(appname: &str, n: usize) -> RegisterRequest {
    RegisterRequest {
        group: "EXECUTOR".into(),
        appname: appname.into(),
        address: address(n),
        ..Default::default()
    }
}

pub fn instance(n: usize) -> RegisterRequest {
    in_app(&format!("job-executor-{:05}", n / APP_SIZE), n)
}

pub fn renewal(n: usize) -> RenewRequest {
    let RegisterRequest { group, appname, address, .. } = instance(n);
    RenewRequest { group, appname, address, ..Default::default() }
}

/// Visits all of `0..count` in no useful order, as a real fleet's calls arrive.
pub fn scattered(n: usize, count: usize) -> usize {
    n * 7919 % count
}

/// True when the instance is new.
pub async fn register(to: &Connection, request: &RegisterRequest) -> bool {
    to.call::<RegisterResponse>(REGISTER, request).await.created
}

pub async fn deregister(to: &Connection, request: RegisterRequest) {
    let RegisterRequest { group, appname, address, .. } = request;
    let request = DeregisterRequest { group, appname, address, ..Default::default() };
    assert!(
        to.call::<DeregisterResponse>("/livelist.v1.Registry/Deregister", &request).await.removed
    );
}

pub async fn batch(to: &Connection, instances: impl Iterator<Item = RegisterRequest>) {
    let request = RegisterBatchRequest { instances: instances.collect() };
    let reply: RegisterBatchResponse = to.call(REGISTER_BATCH, &request).await;
    reply.results.iter().for_each(|result| assert_eq!(result.code, 0, "{}", result.message));
}

pub async fn fill(
    to: &Connection,
    numbers: Range<usize>,
    instance: impl Fn(usize) -> RegisterRequest,
) {
    for first in numbers.clone().step_by(1000) {
        batch(to, (first..numbers.end.min(first + 1000)).map(&instance)).await;
    }
}

pub async fn watch(to: &Connection, appname: &str, deltas: bool) -> Stream {
    let request = WatchGroupRequest { appname: appname.into(), deltas, ..Default::default() };
    to.start("/livelist.v1.Registry/WatchGroup", &request, true).await.unwrap()
}

pub fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[derive(Clone)]
pub struct Latencies(Histogram<u32>);

impl Latencies {
    pub fn new() -> Self {
        Self(Histogram::new(2).unwrap())
    }

    fn record(&mut self, since: Instant) {
        self.0.record(since.elapsed().as_micros() as u64).unwrap();
    }

    pub fn merge(mut self, other: &Self) -> Self {
        self.0.add(&other.0).unwrap();
        self
    }

    pub fn p99_millis(&self) -> f64 {
        self.0.value_at_quantile(0.99) as f64 / 1000.0
    }
}

#[derive(Clone, Copy)]
pub enum Until {
    Calls(usize),
    Seconds(u64),
}

pub struct Measured {
    pub per_second: f64,
    pub p99_millis: f64,
    /// The server's, for each call.
    pub cpu_micros: f64,
}

/// Keeps one call in flight on each connection. `call` gets the call's number, and a place for a
/// stream that lasts as long as the connection.
pub async fn saturate(
    server: &Server,
    until: Until,
    call: impl AsyncFn(&Connection, &mut Option<Stream>, usize),
) -> Measured {
    let connections = Connection::many(&server.address, CONNECTIONS).await;
    let calls = Cell::new(0);
    let latencies = RefCell::new(Latencies::new());
    let started = Instant::now();
    let cpu = server.cpu();
    let more = || match until {
        Until::Calls(limit) => calls.get() < limit,
        Until::Seconds(limit) => started.elapsed().as_secs() < limit,
    };
    join_all(connections.iter().map(async |to| {
        let mut stream = None;
        while more() {
            let sent = Instant::now();
            call(to, &mut stream, calls.replace(calls.get() + 1)).await;
            latencies.borrow_mut().record(sent);
        }
    }))
    .await;
    Measured {
        per_second: calls.get() as f64 / started.elapsed().as_secs_f64(),
        p99_millis: latencies.borrow().p99_millis(),
        cpu_micros: (server.cpu() - cpu).as_micros() as f64 / calls.get() as f64,
    }
}

/// Renews instances of the first `count`, as fast as the server allows.
pub async fn heartbeats(server: &Server, count: usize) -> Measured {
    saturate(server, Until::Seconds(3), async |to, _, n| {
        assert!(!register(to, &instance(scattered(n, count))).await)
    })
    .await
}

/// The same on a stream for each connection, as etcd takes them.
pub async fn renewals(server: &Server) -> Measured {
    saturate(server, Until::Seconds(3), async |to, stream, n| {
        if stream.is_none() {
            let attach =
                AttachRequest { instance: Some(in_app("holder", n)), ..Default::default() };
            let first = KeepAliveRequest { attach: Some(attach), ..Default::default() };
            stream.insert(to.start(KEEP_ALIVE, &first, false).await.unwrap()).next::<()>().await;
        }
        let request = KeepAliveRequest {
            renew: Some(renewal(scattered(n, INSTANCES))),
            ..Default::default()
        };
        stream.as_mut().unwrap().exchange::<AttachResponse>(&request).await.unwrap();
    })
    .await
}

/// The same in batches of 100.
pub async fn batches(server: &Server) -> Measured {
    let call = async |to: &Connection, _: &mut _, n: usize| {
        batch(to, (100 * n..100 * (n + 1)).map(|n| instance(scattered(n, INSTANCES)))).await;
    };
    saturate(server, Until::Seconds(5), call).await
}

/// Starts `calls` evenly over `seconds`, whether or not the earlier ones have been answered.
/// Returns each second's latencies, which count from when a call was due.
pub async fn steadily(calls: usize, seconds: usize, call: impl AsyncFn(usize)) -> Vec<Latencies> {
    let mut by_second = vec![Latencies::new(); seconds];
    let mut pending = FuturesUnordered::new();
    let mut ticks = interval(Duration::from_secs(seconds as u64) / calls as u32);
    let timed = async |n, due| (call(n).await, n * seconds / calls, due);
    let mut started = 0;
    loop {
        tokio::select! {
            due = ticks.tick(), if started < calls => {
                pending.push(timed(started, due));
                started += 1;
            }
            Some(((), second, due)) = pending.next() => by_second[second].record(due),
            else => return by_second,
        }
    }
}
