//! Today's binary beside the first release's. `.ci/first-release` builds that, and runs these.

use rustix::process::Signal;

use crate::harness::*;

fn released() -> String {
    std::env::var("FIRST_RELEASE").expect("run this by .ci/first-release")
}

async fn clients_work(server: &str, client: &str) {
    let mut node = Node::new("--dead-timeout 3s --token secret").await;
    node.up_by(command(server, &node.serve_args())).await;
    let grpc = node.grpc.clone();
    let cli = |args: &str| command(client, &format!("{args} --server {grpc}"));
    let spawn = |args: &str| Process::spawn(cli(&format!("{args} --token secret")));
    run(cli("register app a")).await.fails_with("needs a token");
    run(cli("register app a --token wrong")).await.fails_with("token is wrong");
    let (watch, mut stays, mut dies) =
        (spawn("watch app"), spawn("register app a"), spawn("register app b"));
    watch.prints("[a, b]").await;
    sleep_ms(9000).await;
    assert_eq!(stays.output(), "livelist: registered a in app\n");
    assert!(!watch.output().contains("still trying"));
    node.stop().await;
    node.up_by(command(server, &node.serve_args())).await;
    sleep_ms(4000).await;
    dies.kill();
    eventually("b to leave", async || watch.output().ends_with("[a]\n")).await;
    let mut successor = spawn("register app a");
    assert_eq!(stays.exit_code().await, Some(1));
    successor.prints("registered").await;
    successor.signal(Signal::TERM);
    assert_eq!(successor.exit_code().await, Some(0));
    let events = Api::new(&grpc, Some("secret")).await.events("app").await;
    assert_eq!(events[2..], ["left disconnected", "left deregistered"]);
}

#[tokio::test]
#[ignore = "needs the first release"]
async fn its_clients_work_with_todays_server() {
    clients_work(BINARY, &released()).await;
}

#[tokio::test]
#[ignore = "needs the first release"]
async fn todays_clients_work_with_its_server() {
    clients_work(&released(), BINARY).await;

    let mut node = Node::new("").await;
    node.up_by(command(&released(), &node.serve_args())).await;
    node.add("app", A).await;
    Process::spawn(node.command("watch --confirm")).prints(A).await;
    node.cli(&format!("drain app {A} --wait")).await.fails_with("too old to wait");
}

#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs the first release"]
async fn its_replicas_work_beside_todays() {
    let etcd = Etcd::start(1).await;
    let (mut old, new) = (Node::new(&etcd.flag()).await, Node::start(&etcd.flag()).await);
    old.up_by(command(&released(), &old.serve_args())).await;
    let traffic = Traffic::start(&[&old, &new], std::time::Duration::from_secs(6)).await;
    sleep_ms(12_000).await;
    new.cli("deregister app a --wait=1s").await.fails_with("one of the first release");
    assert_eq!(old.metric("livelist_undecodable_records_total").await, 0.0);
    traffic.finish(&[&old, &new]).await;
}
