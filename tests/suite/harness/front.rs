//! Real proxies, set up as docs/proxies.md says.

use std::{fs, os::unix::process::CommandExt};

use rustix::process::{Signal, kill_process_group};
use tokio::net::TcpStream;

use super::{Node, Process, Proxy, command, eventually, free_address};

const PAGE: &str = include_str!("../../../docs/proxies.md");

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Nginx,
    Haproxy,
    Tcp,
}

/// A proxy before a server. Its way to the gRPC port can be cut.
pub struct Front {
    pub kind: Kind,
    pub grpc: String,
    pub http: String,
    dir: tempfile::TempDir,
    pub process: Option<Process>,
    pub backend: Option<Proxy>,
}

impl Front {
    pub async fn start(kind: Kind, node: &Node, edit: impl Fn(&str) -> String) -> Self {
        Self::before(kind, &node.grpc, &node.http, edit).await
    }

    pub async fn before(
        kind: Kind,
        to_grpc: &str,
        to_http: &str,
        edit: impl Fn(&str) -> String,
    ) -> Self {
        let grpc = free_address();
        let http = free_address();
        let backend = Proxy::to(to_grpc).await;
        let (language, nth) = match kind {
            Kind::Nginx => ("```nginx\n", 1),
            Kind::Haproxy => ("```haproxy\n", 1),
            Kind::Tcp => ("```haproxy\n", 2),
        };
        let config = edit(PAGE.split(language).nth(nth).unwrap().split_once("```").unwrap().0)
            .replace("0.0.0.0:50051", &grpc)
            .replace("0.0.0.0:50080", &http)
            .replace("10.0.0.1:50051", &backend.address)
            .replace("10.0.0.1:50080", to_http)
            .replace("port 50080", &to_http.replace("127.0.0.1:", "port "));
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("config"), config).unwrap();
        let mut front = Self { kind, grpc, http, dir, process: None, backend: Some(backend) };
        front.up().await;
        front
    }

    pub async fn up(&mut self) {
        let dir = self.dir.path().display();
        let mut proxy = match self.kind {
            Kind::Nginx => command("nginx", &format!("-e stderr -c {dir}/config -g")),
            _ => command("haproxy", &format!("-W -f {dir}/config")),
        };
        if self.kind == Kind::Nginx {
            proxy.arg(format!("daemon off; pid {dir}/pid;"));
        }
        proxy.process_group(0);
        self.process = Some(Process::spawn(proxy));
        eventually("the proxy", async || TcpStream::connect(&self.grpc).await.is_ok()).await;
    }

    /// To the proxy and its workers.
    pub fn signal_all(&self, signal: Signal) {
        let _ = kill_process_group(self.process.as_ref().unwrap().pid(), signal);
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.signal_all(Signal::KILL);
    }
}
