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
    let register = |n: usize| spawn(&format!("register app {}", OWN[n]));
    let (watch, mut stays, mut dies) = (spawn("watch app"), register(0), register(1));
    watch.prints(&OWN[..2].join(", ")).await;
    sleep_ms(9000).await;
    assert_eq!(stays.output(), format!("livelist: registered {} in app\n", OWN[0]));
    assert!(!watch.output().contains("still trying"));
    node.stop().await;
    node.up_by(command(server, &node.serve_args())).await;
    sleep_ms(4000).await;
    dies.kill();
    eventually("it to leave", async || watch.output().ends_with(&format!("[{}]\n", OWN[0]))).await;
    let mut successor = register(0);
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

#[tokio::test]
#[ignore = "needs the first release"]
async fn it_opens_todays_data_directory_until_a_host_has_been_drained() {
    let mut node = Node::start("").await;
    node.add("app", A).await;
    node.cli(&format!("drain app {A} --reason why")).await.ok();
    node.stop().await;
    node.up_by(command(&released(), &node.serve_args())).await;
    assert_eq!(node.instances("app").await[0].state, "draining");
    assert_eq!(node.metric("livelist_undecodable_records_total").await, 0.0);
    node.stop().await;
    node.up().await;
    node.cli("drain --host h").await.ok();
    node.stop().await;
    run(command(&released(), &node.serve_args())).await.fails_with("upgrade livelist");
}

#[cfg(feature = "etcd")]
mod upgrade {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    const TTL: Duration = Duration::from_secs(8);

    async fn old_replicas(etcd: &Etcd) -> [Node; 3] {
        let start = async || {
            let mut node = Node::new(&etcd.flag()).await;
            node.up_by(command(&released(), &node.serve_args())).await;
            node
        };
        [start().await, start().await, start().await]
    }

    #[tokio::test]
    #[ignore = "needs the first release"]
    async fn a_cluster_is_upgraded_replica_by_replica_under_traffic() {
        let etcd = Etcd::start(3).await;
        let mut nodes = old_replicas(&etcd).await;
        nodes[0].register(with_ttl(A, 3600)).await.unwrap();
        nodes[0].cli(&format!("drain app {A}")).await.ok();
        nodes[0].cli(&format!("pin manual {B}")).await.ok();
        let traffic = Traffic::start(&nodes.each_ref(), TTL).await;
        for n in 0..3 {
            nodes[n].stop().await;
            nodes[n].up().await;
            sleep(TTL).await;
            if n < 2 {
                nodes[n].cli("raise-format").await.fails_with("first release is serving");
                nodes[n]
                    .cli("deregister app a --wait=1s")
                    .await
                    .fails_with("one of the first release");
                assert_eq!(nodes[2].metric("livelist_undecodable_records_total").await, 0.0);
            }
        }
        nodes[0].cli("raise-format").await.ok();
        sleep(2 * TTL).await;
        assert_eq!(nodes[2].instances("app").await[0].state, "draining");
        assert_eq!(nodes[2].list("manual").await, [B]);
        traffic.finish(&nodes.each_ref()).await;
        run(command(&released(), &Node::new(&etcd.flag()).await.serve_args()))
            .await
            .fails_with("upgrade livelist");
    }

    #[tokio::test]
    #[ignore = "needs the first release"]
    async fn its_replicas_drop_nobody_if_they_are_left_running_or_frozen() {
        let etcd = Etcd::start(1).await;
        let [mut upgraded, running, mut frozen] = old_replicas(&etcd).await;
        upgraded.stop().await;
        upgraded.up().await;
        let traffic = Traffic::start(&[&upgraded], TTL).await;
        frozen.process().signal(Signal::STOP);
        upgraded.cli("raise-format --force").await.ok();
        sleep(TTL).await;
        frozen.process().signal(Signal::CONT);
        sleep(2 * TTL).await;
        for node in [&running, &frozen] {
            node.cli("health").await.fails_with("NOT_SERVING");
        }
        traffic.finish(&[&upgraded]).await;
    }
}
