//! A real etcd cluster. A missing `etcd` fails the test.

use etcd_client::Client;
use tempfile::TempDir;

use super::{Process, command, eventually, free_address, http_client, metric_of};

pub struct Etcd {
    /// Each member's client address.
    pub addresses: Vec<String>,
    pub members: Vec<Option<Process>>,
    pub dir: TempDir,
    flags: Vec<String>,
}

impl Etcd {
    /// The members serve TLS when `extra` flags give them a certificate.
    pub fn spawn(size: usize, extra: &str) -> Self {
        let (addresses, peers): (Vec<_>, Vec<_>) =
            (0..size).map(|_| (free_address(), free_address())).unzip();
        let cluster: Vec<_> =
            peers.iter().enumerate().map(|(n, peer)| format!("m{n}=http://{peer}")).collect();
        let dir = tempfile::tempdir().unwrap();
        let cluster = cluster.join(",");
        let scheme = if extra.contains("--cert-file") { "https" } else { "http" };
        let flags = |n: usize| {
            let client = &addresses[n];
            let peer = &peers[n];
            let dir = dir.path().display();
            format!(
                "--name m{n} --data-dir {dir}/m{n} --initial-cluster {cluster} {extra} \
                 --listen-client-urls {scheme}://{client} --advertise-client-urls {scheme}://{client} \
                 --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer}"
            )
        };
        let flags = (0..size).map(flags).collect();
        let mut etcd = Self { flags, addresses, members: (0..size).map(|_| None).collect(), dir };
        (0..size).for_each(|member| etcd.up(member));
        etcd
    }

    pub async fn start(size: usize) -> Self {
        let etcd = Self::spawn(size, "");
        eventually("etcd to elect a leader", async || etcd.leader().await.is_some()).await;
        etcd
    }

    pub fn up(&mut self, member: usize) {
        self.members[member] = Some(Process::spawn(command("etcd", &self.flags[member])));
    }

    pub fn flag(&self) -> String {
        format!("--etcd {}", self.addresses.join(","))
    }

    pub async fn client(&self, member: usize) -> Client {
        Client::connect([&self.addresses[member]], None).await.unwrap()
    }

    pub async fn metric(&self, member: usize, name: &str) -> f64 {
        let url = format!("http://{}/metrics", self.addresses[member]);
        metric_of(http_client().build().unwrap().get(url), name).await
    }

    pub async fn leader(&self) -> Option<usize> {
        for member in 0..self.members.len() {
            let status = self.client(member).await.status().await;
            if status.is_ok_and(|status| status.leader() == status.header().unwrap().member_id()) {
                return Some(member);
            }
        }
        None
    }
}
