//! From each release's binary to today's. `.ci/releases` builds those, and runs these tests.

use rustix::process::Signal;

use crate::harness::*;

macro_rules! from_each_release {
    ($($(#[$only:meta])? $test:ident,)*) => {$(
        $(#[$only])?
        mod $test {
            #[tokio::test]
            #[ignore = "needs the released binaries"]
            async fn from_32117d2() {
                super::$test(&super::binary("32117d2")).await;
            }

            #[tokio::test]
            #[ignore = "needs the released binaries"]
            async fn from_9bcf54e() {
                super::$test(&super::binary("9bcf54e")).await;
            }

            #[tokio::test]
            #[ignore = "needs the released binaries"]
            async fn from_4e9e92a() {
                super::$test(&super::binary("4e9e92a")).await;
            }
        }
    )*};
}

from_each_release! {
    its_clients_work_with_todays_server,
    the_way_back_is_the_export_made_before,
    #[cfg(feature = "etcd")]
    a_cluster_is_upgraded_under_traffic,
}

fn binary(release: &str) -> String {
    format!("{}/{release}", std::env::var("RELEASES").expect("run this by .ci/releases"))
}

async fn started_by(binary: &str, flags: &str) -> Node {
    let mut node = Node::new(flags).await;
    node.up_by(command(binary, &node.serve_args())).await;
    node
}

async fn its_clients_work_with_todays_server(old: &str) {
    let mut node = Node::start("--dead-timeout 3s --token secret").await;
    let grpc = node.grpc.clone();
    let cli = |args: &str| command(old, &format!("{args} --server {grpc}"));
    let spawn = |args: &str| Process::spawn(cli(&format!("{args} --token secret")));
    run(cli("register app a")).await.fails_with("needs a token");
    run(cli("register app a --token wrong")).await.fails_with("token is wrong");

    let register = |n: usize| spawn(&format!("register app {}", OWN[n]));
    let watch = spawn("watch app");
    let mut stays = register(0);
    let mut dies = register(1);
    watch.prints(&OWN[..2].join(", ")).await;
    sleep_ms(9000).await;
    assert_eq!(stays.output(), format!("livelist: registered {} in app\n", OWN[0]));
    assert!(!watch.output().contains("still trying"));

    node.stop().await;
    node.up().await;
    sleep_ms(4000).await;
    dies.kill();
    eventually("it to leave", async || watch.output().ends_with(&format!("[{}]\n", OWN[0]))).await;

    let mut successor = register(0);
    assert_eq!(stays.exit_code().await, Some(1));
    successor.prints("registered").await;
    successor.signal(Signal::TERM);
    assert_eq!(successor.exit_code().await, Some(0));
    let events = Api::new(&grpc, Some("secret")).await.events("app").await;
    // Only the later releases say that they are stopping.
    let departures = Vec::from_iter(events[2..].iter().filter(|event| *event != "status stopping"));
    assert_eq!(departures, ["left disconnected", "left deregistered"]);
}

#[tokio::test]
#[ignore = "needs the released binaries"]
async fn a_frozen_executor_of_4e9e92a_is_a_suspect_until_it_thaws() {
    let node = Node::start("").await;
    let register = |address| {
        let args = format!("register app {address} --server {}", node.grpc);
        Process::spawn(command(&binary("4e9e92a"), &args))
    };
    let executors = [A, B].map(register);
    node.comes_to_list("app", &[A, B]).await;
    executors[0].signal(Signal::STOP);
    node.comes_to_list("app", &[B]).await;
    executors[0].signal(Signal::CONT);
    node.comes_to_list("app", &[A, B]).await;
    assert_eq!(node.events("app").await[2..], ["suspect unlisted", "heard again"]);
}

async fn the_way_back_is_the_export_made_before(old: &str) {
    let mut node = started_by(old, "").await;
    let files = tempfile::tempdir().unwrap();
    let cli =
        |node: &Node, args: &str| run(command(old, &format!("{args} --server {}", node.grpc)));
    let backup = files.path().join("backup");
    node.add("app", A).await;
    cli(&node, &format!("drain app {A}")).await.ok();
    std::fs::write(&backup, cli(&node, "export").await.ok()).unwrap();
    node.stop().await;
    node.up().await;
    assert_eq!(node.instances("app").await[0].state, "draining");
    node.stop().await;
    run(command(old, &node.serve_args())).await.fails_with("upgrade livelist");

    let back = started_by(old, "").await;
    cli(&back, &format!("import {}", backup.display())).await.ok();
    assert_eq!(back.instances("app").await[0].state, "draining");
}

/// One old replica runs on through the upgrade, and one is frozen across it. Neither may drop anyone.
#[cfg(feature = "etcd")]
async fn a_cluster_is_upgraded_under_traffic(old: &str) {
    const TTL: std::time::Duration = std::time::Duration::from_secs(12);
    let etcd = Etcd::start(3).await;
    let start = async || started_by(old, &etcd.flag()).await;
    let mut nodes = [start().await, start().await, start().await];
    nodes[0].register(with_ttl(A, 3600)).await.unwrap();
    nodes[0].admin().drain(drain("app", A)).await.unwrap();
    nodes[0].cli(&format!("pin manual {B}")).await.ok();
    let traffic = Traffic::with_wrappers(&nodes.each_ref(), TTL, old).await;

    nodes[0].stop().await;
    let refused = run(command(BINARY, &nodes[0].serve_args())).await;
    refused.fails_with("--upgrade-store");
    traffic.flows().await;
    nodes[2].process().signal(Signal::STOP);
    nodes[0].up_by(command(BINARY, &format!("{} --upgrade-store", nodes[0].serve_args()))).await;
    nodes[2].process().signal(Signal::CONT);
    tokio::time::sleep(2 * TTL).await;
    // The old replicas may still have watchers, of which nothing is known.
    nodes[0].cli("deregister app gone --wait=1s").await.fails_with("(no answer)");

    for node in &mut nodes[1..] {
        node.says_not_serving().await;
        node.stop().await;
        node.up().await;
    }
    assert_eq!(nodes[2].instances("app").await[0].state, "draining");
    assert_eq!(nodes[2].list("manual").await, [B]);
    traffic.finish(&nodes.each_ref()).await;
    let late = Node::new(&etcd.flag()).await;
    run(command(old, &late.serve_args())).await.fails_with("upgrade livelist");
}
