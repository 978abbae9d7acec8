//! A host name that has several addresses, of which the one in use freezes.
//!
//! Each process under test gets a hosts file of its own, in a mount namespace. That needs root.

use std::process::Command;

use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::harness::*;

/// A hosts file for the name `pool.test`.
struct Hosts(NamedTempFile);

impl Hosts {
    fn new(last_bytes: &[u8]) -> Self {
        let hosts = Self(NamedTempFile::new().unwrap());
        hosts.set(last_bytes);
        hosts
    }

    fn set(&self, last_bytes: &[u8]) {
        let lines = last_bytes.iter().map(|byte| format!("127.0.0.{byte} pool.test\n"));
        std::fs::write(&self.0, lines.collect::<String>()).unwrap();
    }

    fn livelist(&self, args: &str) -> Command {
        let mut shell = command("unshare", "--mount sh -c");
        let file = self.0.path().display();
        shell.arg(format!("mount --bind {file} /etc/hosts && exec {BINARY} {args}"));
        shell
    }
}

/// Proxies to `target` at 127.0.0.1 to 127.0.0.3, and the port that they share.
async fn pool(target: &str) -> (Vec<Proxy>, String) {
    let port = free_address().rsplit(':').next().unwrap().to_owned();
    let mut proxies = Vec::new();
    for byte in 1..=3 {
        proxies.push(Proxy::at(&format!("127.0.0.{byte}:{port}"), target).await);
    }
    (proxies, port)
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_client_tries_every_address_of_a_name_and_looks_it_up_again() {
    let node = Node::start("--dead-timeout 9s").await;
    let hosts = Hosts::new(&[1, 2]);
    let (proxies, port) = pool(&node.grpc).await;
    let spawn = |args| Process::spawn(hosts.livelist(&format!("{args} --server pool.test:{port}")));
    let executor = spawn("register app a");
    let watch = spawn("watch");
    watch.prints("[a]").await;

    proxies[0].forward(false);
    let list = || run(hosts.livelist(&format!("list app --server pool.test:{port}")));
    for listed in futures_util::future::join_all((0..6).map(|_| list())).await {
        assert!(listed.ok().ends_with("app  a\n"));
    }
    hosts.set(&[1, 2, 3]);
    proxies[1].forward(false);
    sleep_ms(12_000).await;
    node.add("other", "b").await;
    watch.prints("[b]").await;
    assert_eq!(node.events("app").await, ["joined attach"]);
    executor.signal(Signal::TERM);
}

#[tokio::test]
#[ignore = "needs root"]
async fn servers_under_one_name_that_are_different_registries_are_named_as_such() {
    let x = Node::start("").await;
    let y = Node::start("").await;
    let hosts = Hosts::new(&[1, 2]);
    let port = x.grpc.rsplit(':').next().unwrap();
    let _second = Proxy::at(&format!("127.0.0.2:{port}"), &y.grpc).await;
    let health = run(hosts.livelist(&format!("health --server pool.test:{port}"))).await;
    health.fails_with("are different registries");
}

#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs root"]
async fn a_replica_tries_every_address_of_etcds_name() {
    let etcd = Etcd::start(1).await;
    let hosts = Hosts::new(&[1, 2]);
    let (proxies, port) = pool(&etcd.addresses[0]).await;
    let mut node = Node::new(&format!("--etcd pool.test:{port}")).await;
    node.up_by(hosts.livelist(&node.serve_args())).await;
    for (frozen, address) in [(0, A), (1, B)] {
        (0..2).for_each(|n| proxies[n].forward(n != frozen));
        eventually("a write", async || node.register(instance("app", address)).await.is_ok()).await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn job_results_reach_the_next_address_of_the_admins_name() {
    // Another livelist stands in for the admin. It answers each callback with a refusal of its own.
    let admin = Node::start("--token its-own").await;
    let hosts = Hosts::new(&[1, 2]);
    let (proxies, port) = pool(&admin.http).await;
    proxies[0].forward(false);
    let mut node = Node::new(&format!("--xxl-admin http://pool.test:{port}")).await;
    node.up_by(hosts.livelist(&node.serve_args())).await;
    let callback = async || node.xxl("callback", "app", A).await["msg"].to_string();
    assert!(callback().await.contains("did not answer"));
    assert!(callback().await.contains("needs a token"));
}
