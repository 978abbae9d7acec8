//! What the heaviest reads and changes among a million instances cost the heartbeats beside them.

use std::{cell::Cell, time::Duration};

use futures_util::future::join_all;
use livelist::proto::*;
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::TcpStream,
    time::{Instant, sleep},
};

use crate::{
    load::{self, in_app},
    server::{Cores, Server},
    wire::Connection,
};

const INSTANCES: usize = 1_000_000;
/// One app has this many instances, near the most that a list can hold. The others have nine each.
const LARGE: usize = 100_000;
/// It has one instance of each of those.
const CROWDED_HOST: &str = "10.255.0.1";

fn instance(n: usize) -> RegisterRequest {
    let one =
        in_app(&if n < LARGE { "large".into() } else { format!("job-executor-{:06}", n / 9) }, n);
    let crowded = n >= LARGE && n.is_multiple_of(9);
    RegisterRequest {
        address: if crowded { format!("http://{CROWDED_HOST}:9999/") } else { one.address.clone() },
        ..one
    }
}

/// Beats every millisecond while `read` runs, and prints the longest wait and the most memory.
async fn measure(name: &str, server: &Server, read: impl Future) {
    let to = Connection::open(&server.address).await;
    let before = server.resident_mib();
    let started = Instant::now();
    let longest = Cell::new(Duration::ZERO);
    let most = Cell::new(before);
    let beats = async {
        for n in 0.. {
            let sent = Instant::now();
            assert!(!load::register(&to, &instance(load::scattered(n, INSTANCES))).await);
            longest.set(longest.get().max(sent.elapsed()));
            most.set(most.get().max(server.resident_mib()));
            sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        // The pause lets the last heartbeat be answered.
        () = async { (read.await, sleep(Duration::from_millis(100)).await).1 } => {}
        () = beats => {}
    }
    println!(
        "  {name}: {:.1?}; a heartbeat waits at most {:.1} ms; {:.0} MiB more",
        started.elapsed(),
        load::millis(longest.get()),
        most.get() - before
    );
}

async fn all_pages(to: &Connection, mut request: ListGroupRequest) {
    #[derive(Clone, prost::Message)]
    struct Token(#[prost(string, tag = "2")] String);
    loop {
        Token(request.page_token) = to.call("/livelist.v1.Registry/ListGroup", &request).await;
        if request.page_token.is_empty() {
            return;
        }
    }
}

async fn xds_endpoints(to: &Connection, name: &str) {
    #[derive(Clone, prost::Message)]
    struct Request(#[prost(string, tag = "3")] String, #[prost(string, tag = "4")] String);
    #[derive(Clone, prost::Message)]
    struct Reply(#[prost(bytes, tag = "2")] Vec<u8>);
    let path = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
    let kind = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";
    let mut stream = to.start(path, &Request(name.into(), kind.into()), false).await.unwrap();
    assert!(stream.next::<Reply>().await.0.len() > 10 * LARGE);
}

pub async fn run() {
    let server = Server::livelist("--dead-timeout 1h", Cores::Apart).await;
    let to = Connection::open(&server.address).await;
    load::fill(&to, 0..INSTANCES, instance).await;
    println!("Reads of 1,000,000 instances in 100,000 apps:");

    let selecting = |appname: &str, n: usize, bytes| ListGroupRequest {
        appname: appname.into(),
        selector: [(n.to_string(), "x".repeat(bytes))].into(),
        ..Default::default()
    };
    let lists = (0..8).map(|n| all_pages(&to, selecting("", n, 2000)));
    measure("8 lists of the group, each with a selector of 2 KiB", &server, join_all(lists)).await;
    let lists = (0..150).map(|n| all_pages(&to, selecting("large", n, 1)));
    measure("150 lists of an app of 100,000, each with a selector", &server, join_all(lists)).await;
    let lists = (0..4).map(|_| all_pages(&to, ListGroupRequest::default()));
    measure("4 lists of the whole group", &server, join_all(lists)).await;
    let clients = (0..4).map(|_| xds_endpoints(&to, "large"));
    measure("4 xDS clients of an app of 100,000", &server, join_all(clients)).await;
    let watch = async |_| {
        let request =
            WatchGroupRequest { selector: selecting("", 0, 1).selector, ..Default::default() };
        let mut stream =
            to.start("/livelist.v1.Registry/WatchGroup", &request, true).await.unwrap();
        assert!(stream.next::<WatchGroupResponse>().await.synced);
    };
    measure(
        "150 new watchers of the group, with a selector",
        &server,
        join_all((0..150).map(watch)),
    )
    .await;

    let search = ListAppsRequest { search: "none".into(), ..Default::default() };
    let searches = (0..8).map(|_| to.call::<()>("/livelist.v1.Admin/ListApps", &search));
    measure("8 searches", &server, join_all(searches)).await;
    let find = FindRequest { text: "10.1.2.3".into(), limit: 0 };
    measure("A find", &server, to.call::<()>("/livelist.v1.Search/Find", &find)).await;
    let problems = (0..4).map(|_| to.call::<()>("/livelist.v1.Search/ListProblems", &()));
    measure("4 lists of problems", &server, join_all(problems)).await;
    let host = DrainHostRequest { host: "10.1.2.3".into(), ..Default::default() };
    measure("A host's drain", &server, to.call::<()>("/livelist.v1.Hosts/DrainHost", &host)).await;
    let host = DrainHostRequest { host: CROWDED_HOST.into(), ..Default::default() };
    let drain = async {
        let reply: DrainHostResponse = to.call("/livelist.v1.Hosts/DrainHost", &host).await;
        assert_eq!(reply.addresses, 100_000);
    };
    measure("The drain of a host with 100,000 addresses", &server, drain).await;
    let hint = async |appname: &str| {
        let request = DrainRequest {
            appname: appname.into(),
            address: "10.0.0.1".into(),
            ..Default::default()
        };
        to.try_call::<()>("/livelist.v1.Admin/Drain", &request).await.unwrap_err()
    };
    measure(
        "4 hints",
        &server,
        join_all(["large", "job-executor"].repeat(2).into_iter().map(hint)),
    )
    .await;
    let export = async |_| {
        let to = Connection::open(&server.address).await;
        to.start("/livelist.v1.Admin/Export", &(), true).await.unwrap().finish().await;
    };
    measure("4 exports", &server, join_all((0..4).map(export))).await;
    let discovery = async |_| {
        let mut socket = TcpStream::connect(&server.http).await.unwrap();
        let request = b"GET /discovery HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
        socket.write_all(request).await.unwrap();
        assert!(copy(&mut socket, &mut sink()).await.unwrap() > 100 * INSTANCES as u64);
    };
    measure("3 of /discovery", &server, join_all((0..3).map(discovery))).await;
}
