//! Executors and watchers behind real proxies, set up as docs/proxies.md says.

use std::time::Duration;

use livelist::{
    client::{Client, Executor, Query},
    proto::{ListEventsRequest, registry_client::RegistryClient},
};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::harness::*;

const TIMEOUT: Duration = Duration::from_secs(8);

async fn disturb(front: &mut Front, server: &str) {
    let reload = if front.kind == Kind::Nginx { Signal::HUP } else { Signal::USR2 };
    front.process.as_ref().unwrap().signal(reload);
    sleep(TIMEOUT / 2).await;

    // Longer than clients wait for a pulse. With the time between two heartbeats, it is under the timeout.
    front.signal_all(Signal::STOP);
    sleep(TIMEOUT * 3 / 8).await;
    front.signal_all(Signal::CONT);
    sleep(TIMEOUT).await;

    let address = front.backend.take().unwrap().address.clone();
    sleep_ms(2000).await;
    front.backend = Some(Proxy::at(&address, server).await);
    sleep(TIMEOUT).await;

    front.signal_all(Signal::KILL);
    sleep_ms(1000).await;
    front.up().await;
    sleep(TIMEOUT).await;
}

/// Runs the fleet against `server` while `disturb` does its worst, and then restarts the server.
async fn keeps_its_promises(mut node: Node, server: &str, disturbance: impl Future) {
    let client = || Client::new(server).unwrap();
    let shared = client();
    let executor = |n: usize| Executor::new("living", format!("host{n:03}"));
    // More streams share one client than a proxy allows on a connection.
    let mut living: Vec<_> = (0..140).map(|n| shared.attach(executor(n))).collect();
    living.extend((140..145).map(|n| client().attach(executor(n))));
    living.extend((145..150).map(|n| client().heartbeat(executor(n))));
    let doomed = |address| {
        Process::spawn(node.command(&format!("register doomed {address} --server {server}")))
    };
    // With the short timeout, the grace behind a proxy would end about when that does.
    let frozen = doomed("frozen");
    let mut killed = doomed("killed --timeout 20s");
    let view = client().watch(Query::all_apps());
    let watch = Process::spawn(node.command(&format!("watch doomed --server {server}")));
    for executor in &mut living {
        soon("an executor", executor.registered()).await.unwrap();
    }
    watch.prints("[frozen, killed]").await;

    disturbance.await;
    node.stop().await;
    node.up().await;
    sleep(TIMEOUT + Duration::from_secs(1)).await;
    frozen.signal(Signal::STOP);
    killed.kill();

    let is_right = async || {
        let lists = view.current();
        lists.addresses("living").count() == 150 && lists.addresses("doomed").count() == 0
    };
    eventually("the view to be right", is_right).await;
    eventually("the command to be right", async || watch.output().ends_with("doomed  []\n")).await;
    let request = ListEventsRequest { limit: 1000, ..Default::default() };
    let mut left = node.admin().list_events(request).await.unwrap().into_inner().events;
    left.retain(|event| event.kind == "left");
    left.sort_by_key(|event| event.address.clone());
    let reasons: Vec<_> = left.iter().map(|event| (&*event.address, &*event.reason)).collect();
    assert_eq!(reasons, [("frozen", "expired"), ("killed", "disconnected")]);
    let time = |text: &str| humantime::parse_rfc3339(text).unwrap();
    let silence = time(&left[0].time).duration_since(time(&left[0].last_heartbeat)).unwrap();
    assert!(
        (TIMEOUT - Duration::from_millis(10)..TIMEOUT * 3 / 2).contains(&silence),
        "{silence:?}"
    );
}

async fn through(kind: Kind) {
    let flags = format!("--dead-timeout {TIMEOUT:?} --trusted-proxies 127.0.0.1");
    let node = Node::start(&flags).await;
    let mut front = Front::start(kind, &node, str::to_owned).await;

    let from = Some([127, 0, 0, 2].into());
    let xxl = http_client()
        .local_address(from)
        .build()
        .unwrap()
        .post(format!("http://{}/api/registry", front.http));
    let body = xxl_body("origin", A).replace("EXECUTOR", "ADMIN");
    assert_eq!(json_of(xxl.header("x-forwarded-for", "192.0.2.1").body(body)).await["code"], 200);
    let channel = tonic::transport::Endpoint::new(format!("http://{}", front.grpc)).unwrap();
    let channel = channel.local_address(from).connect_lazy();
    let request =
        livelist::proto::RegisterRequest { group: "ADMIN".into(), ..instance("origin", B) };
    RegistryClient::new(channel).register(request).await.unwrap();
    let shown = node.cli("instances --group ADMIN").await.ok();
    assert_eq!(
        shown.matches("127.0.0.2").count(),
        if kind == Kind::Tcp { 0 } else { 2 },
        "{shown}"
    );

    let server = front.grpc.clone();
    let backend = node.grpc.clone();
    keeps_its_promises(node, &server, disturb(&mut front, &backend)).await;
}

#[tokio::test]
async fn the_promises_hold_with_no_proxy() {
    let node = Node::start(&format!("--dead-timeout {TIMEOUT:?}")).await;
    let server = node.grpc.clone();
    keeps_its_promises(node, &server, async {}).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn the_promises_hold_behind_nginx() {
    through(Kind::Nginx).await;
}

#[tokio::test]
#[ignore = "needs haproxy"]
async fn the_promises_hold_behind_haproxy() {
    through(Kind::Haproxy).await;
}

#[tokio::test]
#[ignore = "needs haproxy"]
async fn the_promises_hold_behind_a_tcp_balancer() {
    through(Kind::Tcp).await;
}

/// The proxies' timeouts are cut down with the server's, from the 50 s and 60 s that they default to.
#[tokio::test]
#[ignore = "needs nginx and haproxy"]
async fn with_no_flag_set_quiet_streams_stay_open_and_a_crash_is_noticed() {
    for kind in [Kind::Nginx, Kind::Haproxy] {
        let node = Node::start("--dead-timeout 9s").await;
        let front = Front::start(kind, &node, |config| {
            config.replace("7d", "4s").replace(
                "client_max_body_size 0;",
                "client_max_body_size 0; client_body_timeout 4s;",
            )
        })
        .await;
        let spawn = |args| Process::spawn(node.command(&format!("{args} --server {}", front.grpc)));
        let mut executor = spawn("register app a");
        let watch = spawn("watch --confirm");
        let events = spawn("events -f");
        watch.prints("[a]").await;
        sleep_ms(10_000).await;
        assert_eq!(executor.output(), "livelist: registered a in app\n");
        node.cli("deregister app absent --wait").await.ok();
        executor.kill();
        events.prints("left  disconnected").await;
        watch.prints("[]").await;
        assert_eq!((watch.output().lines().count(), events.output().lines().count()), (2, 2));
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_stub_that_freezes_behind_nginx_leaves_and_a_live_one_stays() {
    let node = Node::start("--dead-timeout 6s").await;
    let front = Front::start(Kind::Nginx, &node, str::to_owned).await;
    let stub = Api::new(&front.grpc, None).await;
    let _frozen = stub.attach(instance("app", OWN[0]), None).await.unwrap();
    for _ in 0..6 {
        ending(&mut stub.attach(instance("app", OWN[1]), None).await.unwrap()).await;
    }
    assert_eq!(node.list("app").await, [OWN[1]]);
    assert_eq!(node.events("app").await[2..], ["left expired"]);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn the_client_notices_a_server_that_freezes_behind_a_proxy() {
    let mut node = Node::start("--dead-timeout 3s").await;
    let front = Front::start(Kind::Nginx, &node, str::to_owned).await;
    let client = Client::new(&front.grpc).unwrap();
    let executor = client.attach(Executor::new("app", A));
    let view = client.watch(Query::app("app"));
    for signal in [Signal::CONT, Signal::STOP, Signal::CONT] {
        node.process().signal(signal);
        let states = || [executor.is_registered(), view.current().is_connected()];
        eventually("the client to notice", async || states() == [signal == Signal::CONT; 2]).await;
    }
    sleep_ms(4000).await;
    assert_eq!(node.events("app").await, ["joined attach"]);
}

/// Newer etcds let only root compact. Debian's lets anyone, so nginx refuses in its place.
#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs nginx"]
async fn a_refused_compaction_is_counted_names_its_cure_and_cuts_no_replica_off() {
    let etcd = Etcd::start(1).await;
    let refusing = |_: &str| {
        "events {} http { access_log off; server { listen 0.0.0.0:50051 http2;
            location / { grpc_pass 10.0.0.1:50051; }
            location = /etcdserverpb.KV/Compact {
                default_type application/grpc; add_header grpc-status 7;
                add_header grpc-message 'etcdserver: permission denied'; return 200;
            }
        } }"
        .to_string()
    };
    let front = Front::before(Kind::Nginx, &etcd.addresses[0], "", refusing).await;
    let mut node = Node::start(&format!("--etcd {} --etcd-compact 200ms", front.grpc)).await;
    let failures = async || node.metric("livelist_etcd_compaction_failures_total").await;
    eventually("three refusals", async || failures().await > 2.0).await;
    node.process().prints("etcdserver: permission denied").await;
    node.process().prints("--etcd-compact off").await;
    assert!(node.add("app", A).await);
    assert!(!node.process().output().contains("cut off"));
}
