//! Three replicas on three etcd members, under traffic and through faults.
//! [`Traffic::finish`] makes the same checks after each.

use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, Permission, TlsOptions};
use futures_util::{
    FutureExt,
    future::{join_all, try_join_all},
};
use livelist::{
    client::{Client, Query},
    proto::RegisterRequest,
};
use rustix::process::Signal;
use tokio::time::{Instant, sleep};
use tonic::Code;

use crate::harness::*;

const TTL: Duration = Duration::from_secs(12);
const PAST_TTL: Duration = Duration::from_secs(14);

struct Cluster {
    nodes: Vec<Node>,
    /// Between the first replica and etcd.
    proxies: Vec<Proxy>,
    traffic: Traffic,
    etcd: Etcd,
}

impl Cluster {
    async fn start() -> Self {
        let etcd = Etcd::start(3).await;
        let mut proxies = Vec::new();
        for address in &etcd.addresses {
            proxies.push(Proxy::to(address).await);
        }
        let proxied: Vec<_> = proxies.iter().map(|proxy| &*proxy.address).collect();
        let mut nodes = Vec::new();
        for flag in [format!("--etcd {}", proxied.join(",")), etcd.flag(), etcd.flag()] {
            nodes.push(Node::start(&format!("{flag} --ping-interval 1s --dead-timeout 1h")).await);
        }
        Self { traffic: Traffic::start(&Vec::from_iter(&nodes), TTL).await, nodes, proxies, etcd }
    }

    async fn finish(self) {
        self.traffic.finish(&Vec::from_iter(&self.nodes)).await;
    }
}

async fn becomes_stale(node: &Node, stale: bool) {
    eventually("staleness to change", async || node.page("app").await.unwrap().stale == stale)
        .await;
}

#[tokio::test]
async fn a_replica_is_killed() {
    let mut cluster = Cluster::start().await;
    cluster.nodes[0].kill();
    sleep(PAST_TTL).await;
    cluster.nodes[0].up().await;
    cluster.finish().await;
}

async fn rides_out_the_leaders(signal: Signal) {
    let mut cluster = Cluster::start().await;
    let mut streams = Vec::new();
    for (node, address) in cluster.nodes.iter().zip([A, B, C]) {
        streams.push(
            Api::new(&node.grpc, None).await.attach(instance("app", address), None).await.unwrap(),
        );
    }
    let leader = cluster.etcd.leader().await.unwrap();
    cluster.etcd.members[leader].as_ref().unwrap().signal(signal);
    sleep(PAST_TTL).await;
    for (node, stream) in cluster.nodes.iter_mut().zip(&mut streams) {
        assert!(stream.message().now_or_never().is_none());
        assert_eq!(node.process().output().matches("loaded everything").count(), 1);
    }
    cluster.finish().await;
}

#[tokio::test]
async fn etcds_leader_is_killed() {
    rides_out_the_leaders(Signal::KILL).await;
}

#[tokio::test]
async fn etcds_leader_is_frozen() {
    rides_out_the_leaders(Signal::STOP).await;
}

#[tokio::test]
async fn quorum_is_lost_for_longer_than_the_timeout() {
    let mut cluster = Cluster::start().await;
    cluster.etcd.members[..2].fill_with(|| None);
    sleep(PAST_TTL).await;
    for node in &cluster.nodes {
        assert!(node.page("").await.unwrap().stale);
        assert_eq!(node.list("dead").await, ["a"]);
    }
    (0..2).for_each(|member| cluster.etcd.up(member));
    cluster.finish().await;
}

#[tokio::test]
async fn one_replica_is_cut_off() {
    let cluster = Cluster::start().await;
    let cut = &cluster.nodes[0];
    let other = &cluster.nodes[1];
    other.add("app", A).await;
    // No instance with a short timeout uses this connection, so it outlasts the cut-off.
    let mut watch = Api::new(&cut.grpc, None).await.watch("app").await.unwrap();
    assert_eq!(next_list(&mut watch).await, [A]);
    let view = |servers: &str| Client::new(servers).unwrap().watch(Query::app("app"));
    let mut alone = view(&cut.grpc);
    let mut moving = view(&format!("{},{}", cut.grpc, other.grpc));
    alone.synced().await.unwrap();
    moving.synced().await.unwrap();

    cluster.proxies.iter().for_each(|proxy| proxy.forward(false));
    other.add("app", B).await;
    assert!(soon("the stale flag", watch.message()).await.unwrap().unwrap().stale);
    assert!(refused(cut.register(instance("app", C)).await, Code::Unavailable).contains("cut off"));
    cut.says_not_serving().await;
    assert_eq!(cut.request("GET", "/healthz").send().await.unwrap().status(), 503);
    eventually("the view to move", async || moving.current().addresses("app").eq([A, B])).await;
    sleep(PAST_TTL).await;
    let kept = alone.current();
    assert!(kept.is_stale() && !kept.is_connected() && kept.addresses("app").eq([A]));
    assert_eq!(cut.list("dead").await, ["a"]);

    cluster.proxies.iter().for_each(|proxy| proxy.forward(true));
    let mut lists = Vec::new();
    eventually("the recovery", async || {
        let message = watch.message().await.unwrap().unwrap();
        lists.extend(message.apps);
        !message.stale
    })
    .await;
    assert!(lists.len() == 1 && lists[0].addresses == [A, B]);
    eventually("the view to recover", async || alone.current().is_connected()).await;
    assert_eq!(cut.cli("health").await.ok(), "SERVING\n");
    cluster.finish().await;
}

#[tokio::test]
async fn a_replica_is_frozen() {
    let mut cluster = Cluster::start().await;
    cluster.nodes[1].process().signal(Signal::STOP);
    sleep(PAST_TTL).await;
    cluster.nodes[1].process().signal(Signal::CONT);
    cluster.finish().await;
}

#[tokio::test]
async fn all_replicas_stop_for_longer_than_the_timeout() {
    let mut cluster = Cluster::start().await;
    for node in &mut cluster.nodes {
        node.stop().await;
    }
    sleep(PAST_TTL).await;
    for node in &mut cluster.nodes {
        node.up().await;
    }
    cluster.finish().await;
}

#[tokio::test]
async fn history_is_compacted_past_a_replicas_watch() {
    let etcd = Etcd::start(1).await;
    let mut slow = Node::start(&etcd.flag()).await;
    let other = Node::start(&etcd.flag()).await;
    let client = etcd.client(0).await;
    eventually("etcd to cancel the watch", async || {
        slow.add("app", A).await;
        slow.process().signal(Signal::STOP);
        // These fill the connection, and then etcd's queue, after which the watch falls behind.
        let put = async |bytes| client.clone().put("/livelist//head", vec![0; bytes], None).await;
        try_join_all((0..12).map(|_| put(500_000))).await.unwrap();
        try_join_all((0..1500).map(|_| put(1))).await.unwrap();
        other.deregister(instance("app", A)).await.unwrap();
        let revision = put(0).await.unwrap().header().unwrap().revision();
        client.clone().compact(revision, None).await.unwrap();
        slow.process().signal(Signal::CONT);
        slow.comes_to_list("app", &[]).await;
        slow.process().output().contains("the watch was cancelled")
    })
    .await;
}

#[tokio::test]
async fn a_crowd_of_watchers_with_a_selector_cuts_no_replica_off() {
    let etcd = Etcd::start(1).await;
    let mut nodes = [Node::start(&etcd.flag()).await, Node::start(&etcd.flag()).await];
    for first in (0..20_000).step_by(1000) {
        let batch = (first..first + 1000)
            .map(|n| RegisterRequest { ttl_seconds: 3600, ..instance(&n.to_string(), A) });
        nodes[0].batch(batch.collect()).await.unwrap();
    }
    let client = Client::new(&format!("{},{}", nodes[0].grpc, nodes[1].grpc)).unwrap();
    let mut views: Vec<_> =
        (0..150).map(|_| client.watch(Query::all_apps().select("zone", "b"))).collect();
    soon("every view", try_join_all(views.iter_mut().map(|view| view.synced()))).await.unwrap();
    for node in &mut nodes {
        assert!(!node.add("0", A).await && !node.process().output().contains("cut off"));
    }
}

#[tokio::test]
async fn a_start_whose_load_is_cut_short_serves_only_what_etcd_then_holds() {
    let etcd = Etcd::start(1).await;
    let first = Node::start(&etcd.flag()).await;
    let member = &etcd.addresses[0];
    let large = |n| RegisterRequest {
        labels: [("padding".into(), "x".repeat(2000))].into(),
        ..instance(&format!("app-{n:03}"), A)
    };
    first.batch((0..500).map(large).collect()).await.unwrap();
    // The first app is in the half that has been read, and leaves before the next try.
    let address = free_address();
    let disturb = async {
        forward_only(500_000, &address, member).await;
        assert!(first.deregister(instance("app-000", A)).await.unwrap());
        Proxy::at(&address, member).await
    };
    let flag = format!("--etcd {address}");
    let (_proxy, second) = tokio::join!(disturb, Node::start(&flag));

    assert_eq!(second.list("app-000").await, NONE);
    for n in 1..500 {
        assert_eq!(second.list(&format!("app-{n:03}")).await, [A]);
    }
    assert_eq!(second.events("app-001").await, ["joined grpc"]);
    assert!(second.add("app-499", B).await);
}

#[tokio::test]
async fn replicas_compact_history_unless_told_not_to() {
    let etcd = Etcd::start(1).await;
    let client = etcd.client(0).await;
    let oldest = async || {
        client.clone().get("any", Some(etcd_client::GetOptions::new().with_revision(1))).await
    };
    let _keeps = Node::start(&format!("{} --etcd-compact off", etcd.flag())).await;
    sleep_ms(1000).await;
    oldest().await.unwrap();
    let _compacts = Node::start(&format!("{} --etcd-compact 200ms", etcd.flag())).await;
    eventually("a compaction", async || {
        oldest().await.is_err_and(|e| e.to_string().contains("compacted"))
    })
    .await;
}

#[tokio::test]
async fn by_default_only_an_etcd_with_no_other_programs_keys_is_compacted() {
    let (own, shared) = tokio::join!(Etcd::start(1), Etcd::start(1));
    shared.client(0).await.put("/livelist2/x/config", "theirs", None).await.unwrap();
    let mut guest = Node::start(&shared.flag()).await;
    let mut owners = Vec::new();
    for prefix in ["/livelist", "/teams/b", "c"] {
        owners.push(Node::start(&format!("{} --etcd-prefix {prefix}", own.flag())).await);
    }
    sleep(Duration::from_secs(68)).await;
    let is_compacted = async |etcd: &Etcd| {
        let oldest = etcd_client::GetOptions::new().with_revision(1);
        etcd.client(0).await.get("any", Some(oldest)).await.is_err()
    };
    assert_eq!((is_compacted(&own).await, is_compacted(&shared).await), (true, false));
    assert_eq!(guest.process().output().matches("left to its owner").count(), 1);
    assert_eq!(guest.metric("livelist_etcd_quota_bytes").await, 2147483648.0);
}

#[tokio::test]
async fn replicas_share_one_compaction_in_each_period_and_go_on_when_one_dies() {
    const PERIOD: Duration = Duration::from_secs(1);
    let etcd = Etcd::start(1).await;
    let flags = format!("{} --etcd-compact {PERIOD:?}", etcd.flag());
    let mut nodes = join_all((0..5).map(|_| Node::start(&flags))).await;
    let done = async || {
        etcd.metric(0, "etcd_debugging_mvcc_index_compaction_pause_duration_milliseconds_count")
            .await
    };
    // Each replica takes its first turn without looking.
    sleep(2 * PERIOD).await;
    let started = Instant::now();
    let before = done().await;
    eventually("eight compactions", async || done().await >= before + 8.0).await;
    assert!(started.elapsed() > 5 * PERIOD, "eight in {:?}", started.elapsed());
    while nodes.len() > 1 {
        nodes.pop();
        let before = done().await;
        eventually("another replica's turn", async || done().await > before).await;
    }
}

#[tokio::test]
async fn a_wiped_etcd_begins_a_new_epoch() {
    let mut etcd = Etcd::start(1).await;
    let node = Node::start(&etcd.flag()).await;
    node.add("app", A).await;
    let before = node.page("app").await.unwrap();
    let mut watch = node.watch("app").await.unwrap();
    etcd.members[0] = None;
    becomes_stale(&node, true).await;
    std::fs::remove_dir_all(etcd.dir.path().join("m0")).unwrap();
    etcd.up(0);
    assert_eq!(ending(&mut watch).await, Code::Aborted);
    becomes_stale(&node, false).await;
    assert_ne!(node.page("app").await.unwrap().epoch, before.epoch);
    assert!(node.add("app", A).await);
}

#[tokio::test]
async fn bad_records_are_skipped_and_a_newer_format_is_refused() {
    let etcd = Etcd::start(1).await;
    let mut client = etcd.client(0).await;
    client.put(format!("/livelist/EXECUTOR/app/{A}"), [0xff], None).await.unwrap();
    let node = Node::start(&etcd.flag()).await;
    assert_eq!(node.metric("livelist_undecodable_records_total").await, 1.0);
    assert!(node.add("app", A).await);
    assert_eq!(
        Node::start(&format!("{} --etcd-prefix /other", etcd.flag())).await.list("app").await,
        NONE
    );
    client.put("/livelist//meta", [0x08, 5], None).await.unwrap();
    run(command(BINARY, &Node::new(&etcd.flag()).await.serve_args()))
        .await
        .fails_with("upgrade livelist");
}

#[tokio::test]
async fn etcd_may_demand_tls_and_a_password() {
    let Certificates { ca, cert, key, .. } = &certificates();
    let etcd = Etcd::spawn(
        1,
        &format!("--cert-file {cert} --key-file {key} --trusted-ca-file {ca} --client-cert-auth"),
    );
    let (read, url) =
        (|path| std::fs::read(path).unwrap(), format!("https://{}", etcd.addresses[0]));
    let tls = TlsOptions::new()
        .ca_certificate(Certificate::from_pem(read(ca)))
        .identity(Identity::from_pem(read(cert), read(key)));
    let mut client =
        etcd_client::Client::connect([&url], Some(ConnectOptions::new().with_tls(tls)))
            .await
            .unwrap();
    eventually("etcd", async || client.role_add("root").await.is_ok()).await;
    client.role_add("livelist").await.unwrap();
    client
        .role_grant_permission("livelist", Permission::read_write("/livelist/").with_prefix())
        .await
        .unwrap();
    for user in ["root", "livelist"] {
        client.user_add(user, "hunter2", None).await.unwrap();
        client.user_grant_role(user, user).await.unwrap();
    }
    client.auth_enable().await.unwrap();
    let flags = format!(
        "--etcd {url} --etcd-ca {ca} --etcd-cert {cert} --etcd-key {key} --etcd-user livelist --etcd-password"
    );
    run(command(BINARY, &Node::new(&format!("{flags} wrong")).await.serve_args()))
        .await
        .fails_with("authentication failed");
    let mut node = Node::start(&format!("{flags} hunter2")).await;
    assert!(node.add("app", A).await);
    // This login cannot see whether others use the etcd.
    node.process().prints("left to its owner").await;
    eventually("etcd's size", async || node.metric("livelist_etcd_bytes").await > 0.0).await;
    assert!(!node.process().output().contains("hunter2"));
}

#[tokio::test]
async fn a_replica_that_stays_cut_off_closes_its_connections_and_still_answers_readers() {
    let mut etcd = Etcd::start(1).await;
    let flags = format!("{} --dead-timeout 9s", etcd.flag());
    let node = Node::start(&flags).await;
    let other = Node::start(&flags).await;
    other.add("app", A).await;
    let mut watch = node.watch("app").await.unwrap();
    etcd.members[0] = None;
    ending(&mut watch).await;
    // That connection was a watcher's, so the next is turned away.
    node.cli("list").await.fails_with("cannot reach");
    let listed = node.cli("list").await;
    assert!(listed.out.contains(A) && listed.err.contains("cut off"), "{}", listed.err);
}

#[tokio::test]
async fn the_only_replica_keeps_its_connections_while_it_is_cut_off() {
    let mut etcd = Etcd::start(1).await;
    let node = Node::start(&format!("{} --dead-timeout 4s", etcd.flag())).await;
    node.add("app", A).await;
    let mut watch = node.watch("app").await.unwrap();
    etcd.members[0] = None;
    while !watch.message().await.unwrap().unwrap().stale {}
    for _ in 0..15 {
        sleep_ms(200).await;
        refused(node.register(instance("app", A)).await, Code::Unavailable);
        assert!(node.cli("list").await.ok().contains(A));
    }
    assert!(watch.message().now_or_never().is_none());
}

#[tokio::test]
async fn every_replica_that_starts_after_a_long_outage_gives_extra_time() {
    let etcd = Etcd::start(1).await;
    Node::start(&etcd.flag()).await.add("app", A).await;
    sleep_ms(500).await;
    // The last sign of a replica is now from 1970.
    etcd.client(0).await.put("/livelist//head", [0x0a, 2, 0x08, 1], None).await.unwrap();
    for node in [Node::start(&etcd.flag()).await, Node::start(&etcd.flag()).await] {
        assert!((200_000..=240_000).contains(&node.instances("app").await[0].millis_left));
    }
}

#[tokio::test]
async fn a_wait_is_held_up_by_a_killed_replica_and_not_by_a_stopped_one() {
    let etcd = Etcd::start(1).await;
    let start = async |name| Node::start(&format!("{} --replica-name {name}", etcd.flag())).await;
    let a = start("a").await;
    let mut stopped = start("stopped").await;
    let mut killed = start("killed").await;
    let _watch = killed.watch("app").await.unwrap();
    assert!(a.cli("watchers").await.ok().contains("killed"));
    stopped.stop().await;
    a.cli("deregister app a --wait").await.ok();
    killed.kill();
    a.cli("deregister app a --wait=100ms")
        .await
        .fails_with("not done: replica killed (no answer)\n");
    assert!(a.cli("watchers").await.err.contains("replica killed did not answer"));
}

#[tokio::test]
async fn etcd_over_its_quota_drops_nobody_and_the_replica_recovers_with_it() {
    let etcd = Etcd::spawn(1, "--quota-backend-bytes 4000000");
    let node = Node::start(&format!("{} --dead-timeout 1h", etcd.flag())).await;
    let mut client = etcd.client(0).await;
    let beating = Api::new(&node.grpc, None).await;
    beating.register(with_ttl(A, 8)).await.unwrap();
    while client.put("ballast", vec![0; 500_000], None).await.is_ok() {}
    becomes_stale(&node, true).await;
    sleep_ms(9000).await;
    assert_eq!(node.list("app").await, [A]);
    let is_told = async || node.notices().await.iter().any(|one| one.starts_with("etcd-quota"));
    eventually("the problem", is_told).await;

    let revision = client.delete("ballast", None).await.unwrap().header().unwrap().revision();
    client
        .compact(revision, Some(etcd_client::CompactionOptions::new().with_physical()))
        .await
        .unwrap();
    client.defragment().await.unwrap();
    let mut alarm = etcd_client::AlarmOptions::new();
    alarm.with_member(client.status().await.unwrap().header().unwrap().member_id());
    let action = etcd_client::AlarmAction::Deactivate;
    let kind = etcd_client::AlarmType::Nospace;
    client.alarm(action, kind, Some(alarm)).await.unwrap();
    becomes_stale(&node, false).await;
    assert!(!node.register(with_ttl(A, 8)).await.unwrap());
}

#[tokio::test]
async fn a_restored_etcd_begins_a_new_epoch_even_once_it_has_passed_the_old_revision() {
    let mut etcd = Etcd::start(1).await;
    let mut node = Node::start(&etcd.flag()).await;
    let dir = etcd.dir.path().display().to_string();
    node.add("app", A).await;
    etcd.members[0] = None;
    run(command("cp", &format!("-R {dir}/m0 {dir}/backup"))).await.ok();
    etcd.up(0);
    eventually("a later change", async || node.register(instance("app", B)).await.is_ok()).await;
    let before = node.page("app").await.unwrap();

    node.process().signal(Signal::STOP);
    etcd.members[0] = None;
    std::fs::remove_dir_all(format!("{dir}/m0")).unwrap();
    std::fs::rename(format!("{dir}/backup"), format!("{dir}/m0")).unwrap();
    etcd.up(0);
    let fresh = Node::start(&etcd.flag()).await;
    while fresh.page("app").await.unwrap().apps[0].revision < before.apps[0].revision + 20 {
        fresh.add("app", C).await;
    }
    node.process().signal(Signal::CONT);
    node.comes_to_list("app", &[A, C]).await;
    assert_ne!(node.page("app").await.unwrap().epoch, before.epoch);
}

#[tokio::test]
async fn watches_that_open_together_share_their_reads_of_etcd() {
    let etcd = Etcd::start(1).await;
    let node = Node::start(&etcd.flag()).await;
    let _watches = try_join_all((0..2000).map(|_| node.watch("app"))).await.unwrap();
    let metrics =
        http_client().build().unwrap().get(format!("http://{}/metrics", etcd.addresses[0]));
    let metrics = metrics.send().await.unwrap().text().await.unwrap();
    let counter = r#"grpc_server_started_total{grpc_method="Range""#;
    let reads = metrics.lines().find(|line| line.starts_with(counter)).unwrap().rsplit(' ').next();
    assert!(reads.unwrap().parse::<usize>().unwrap() < 500, "{reads:?}");
}

#[tokio::test]
async fn operators_see_each_replica_and_which_are_down() {
    let etcd = Etcd::start(1).await;
    let start = async |name| Node::start(&format!("{} --replica-name {name}", etcd.flag())).await;
    let a = start("a").await;
    let mut b = start("b").await;
    let _watch = b.watch("app").await.unwrap();
    let shows = async |row: &str| {
        let table = a.cli("replicas").await.ok();
        table
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(&format!("b {} {row}", env!("CARGO_PKG_VERSION")))
    };
    eventually("b's stream", async || shows("serving 1").await).await;
    b.kill();
    eventually("b's silence", async || shows("silent 1").await).await;
    let health = a.cli(&format!("health --server {},{}", b.grpc, a.grpc)).await;
    assert!(health.err.starts_with(&format!("warning: {} is down", b.grpc)), "{}", health.err);
    assert_eq!(health.ok(), "SERVING\n");
}

#[tokio::test]
async fn a_login_works_whether_or_not_etcd_asks_for_one() {
    let etcd = Etcd::start(1).await;
    let mut node =
        Node::start(&format!("{} --etcd-user root --etcd-password secret", etcd.flag())).await;
    let mut client = etcd.client(0).await;
    client.role_add("root").await.unwrap();
    client.user_add("root", "secret", None).await.unwrap();
    client.user_grant_role("root", "root").await.unwrap();
    client.auth_enable().await.unwrap();
    eventually("a write", async || node.register(instance("app", A)).await.is_ok()).await;
    let login = ConnectOptions::new().with_user("root", "secret");
    let mut root = etcd_client::Client::connect([&etcd.addresses[0]], Some(login)).await.unwrap();
    root.auth_disable().await.unwrap();
    eventually("another write", async || node.register(instance("app", B)).await.is_ok()).await;
    assert_eq!(node.process().output().matches("loaded everything").count(), 1);
}

#[tokio::test]
async fn a_user_that_is_added_under_jwt_fails_no_call() {
    let keys = tempfile::tempdir().unwrap();
    let [public, private] =
        ["public", "private"].map(|name| keys.path().join(name).display().to_string());
    run(command("openssl", &format!("genrsa -out {private} 2048"))).await.ok();
    run(command("openssl", &format!("rsa -in {private} -pubout -out {public}"))).await.ok();
    let etcd = Etcd::spawn(
        1,
        &format!("--auth-token jwt,pub-key={public},priv-key={private},sign-method=RS256"),
    );
    let mut client = etcd.client(0).await;
    eventually("etcd", async || client.role_add("root").await.is_ok()).await;
    client.user_add("root", "secret", None).await.unwrap();
    client.user_grant_role("root", "root").await.unwrap();
    client.auth_enable().await.unwrap();
    let mut node =
        Node::start(&format!("{} --etcd-user root --etcd-password secret", etcd.flag())).await;
    let mut stream = node.attach(instance("app", A), None).await.unwrap();
    for (user, address) in [("first", B), ("second", C)] {
        let login = ConnectOptions::new().with_user("root", "secret");
        let mut root =
            etcd_client::Client::connect([&etcd.addresses[0]], Some(login)).await.unwrap();
        root.user_add(user, "secret", None).await.unwrap();
        assert!(node.add("app", address).await && !node.add("app", address).await);
    }
    assert!(stream.message().now_or_never().is_none());
    assert!(!node.process().output().contains("cut off"));
}

#[tokio::test]
async fn heartbeats_write_no_key_and_deleting_the_stores_record_begins_an_epoch() {
    let etcd = Etcd::start(1).await;
    let mut client = etcd.client(0).await;
    let a = Node::start(&etcd.flag()).await;
    let b = Node::start(&etcd.flag()).await;
    for node in [&a, &b, &a] {
        // A replica that has yet to see the instance takes its heartbeat for a change.
        node.list("app").await;
        node.add("app", A).await;
    }
    let stored = client.get(format!("/livelist/EXECUTOR/app/{A}"), None).await.unwrap();
    assert_eq!(stored.kvs()[0].version(), 1);

    let before = b.page("app").await.unwrap().epoch;
    client.delete("/livelist//meta", None).await.unwrap();
    eventually("a new epoch", async || b.page("app").await.unwrap().epoch != before).await;
    assert_eq!(b.list("app").await, [A]);
}
