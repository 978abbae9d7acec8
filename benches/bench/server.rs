//! The servers under test, each a process of its own, and what the kernel knows of them.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
    time::Duration,
};

use livelist::proto::{ListInstancesRequest, ListInstancesResponse};
use rustix::{
    fs::{Advice, fadvise},
    thread::{CpuSet, sched_setaffinity},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::{
    certificates::{Certificates, certificates},
    process::{Process, eventually, free_address},
    wire::{self, Connection, Dialer},
};

pub const LIVELIST: &str = env!("CARGO_BIN_EXE_livelist");

/// Whether the server gets core 0 and the load core 1, or all share the machine.
#[derive(Clone, Copy, PartialEq)]
pub enum Cores {
    Apart,
    Shared,
}

pub struct Server {
    pub address: String,
    pub http: String,
    process: Option<Process>,
    command: Vec<String>,
    cores: Cores,
    dir: TempDir,
    tls: Option<(TlsConnector, Certificates)>,
}

pub fn move_to_core(core: usize) {
    let mut cores = CpuSet::new();
    cores.set(core);
    sched_setaffinity(None, &cores).expect("the benchmark needs cores 0 and 1");
}

/// The kernel maps more of a program that has just been written, by a varying amount. Read from
/// the disk, as a deployed one is, it takes the same memory each time.
fn drop_from_page_cache(program: &str) {
    let file = File::open(program).unwrap();
    file.sync_data().unwrap();
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
}

fn disk_bytes(path: &Path) -> u64 {
    let within = fs::read_dir(path).into_iter().flatten().flatten();
    fs::metadata(path).map_or(0, |file| file.blocks() * 512)
        + within.map(|entry| disk_bytes(&entry.path())).sum::<u64>()
}

/// As `--etcd` and `--server` take them.
pub fn addresses(servers: &[Server]) -> String {
    Vec::from_iter(servers.iter().map(|server| &*server.address)).join(",")
}

impl Server {
    fn spawn(program: &str, args: &str, address: String, http: String, cores: Cores) -> Self {
        let command =
            [program].into_iter().chain(args.split_whitespace()).map(String::from).collect();
        // The system's own directory may be in memory, where a sync costs nothing.
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut server = Self { address, http, process: None, command, cores, dir, tls: None };
        server.restart();
        server
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).current_dir(&self.dir);
        command.env_clear().envs(env::var("PATH").map(|path| ("PATH", path)));
        command.stderr(File::create(self.dir.path().join("log")).unwrap());
        let pin = |core| (self.cores == Cores::Apart).then(|| move_to_core(core));
        pin(0);
        self.process = Some(Process::spawn_as_is(command));
        pin(1);
    }

    /// Waits until it answers a call, with whatever.
    pub async fn ready(&mut self) {
        eventually("the server", async || {
            let log = || fs::read_to_string(self.dir.path().join("log")).unwrap();
            assert_eq!(self.process.as_mut().unwrap().exited(), None, "{}", log());
            TcpStream::connect(&self.address).await.is_ok()
        })
        .await;
        let (to, ..) = self.dialer().connect().await.unwrap();
        let _ = to.start("/grpc.health.v1.Health/Check", &(), true).await;
    }

    pub fn dialer(&self) -> Dialer {
        Dialer {
            address: self.address.clone(),
            from: std::net::Ipv4Addr::LOCALHOST,
            tls: self.tls.as_ref().map(|(tls, _)| tls.clone()),
        }
    }

    pub async fn livelist(flags: &str, cores: Cores) -> Self {
        Self::build_of_livelist(LIVELIST, flags, false, cores).await
    }

    pub async fn build_of_livelist(binary: &str, flags: &str, tls: bool, cores: Cores) -> Self {
        drop_from_page_cache(binary);
        let address = free_address();
        let http = free_address();
        let args = format!("serve --listen {address} --http-listen {http} --data-dir data {flags}");
        let files = tls.then(certificates);
        let tls =
            files.iter().map(|files| format!(" --tls-cert {} --tls-key {}", files.cert, files.key));
        let mut server =
            Self::spawn(binary, &(args + &String::from_iter(tls)), address, http, cores);
        server.tls = files.map(|files| (wire::tls(), files));
        server.ready().await;
        server
    }

    pub async fn do_nothing() -> Self {
        let program = env::current_exe().unwrap();
        let address = free_address();
        let args = format!("do-nothing {address}");
        let mut server =
            Self::spawn(program.to_str().unwrap(), &args, address, String::new(), Cores::Apart);
        server.ready().await;
        server
    }

    pub async fn etcd(size: usize, cores: Cores) -> Vec<Self> {
        let peers: Vec<_> = (0..size).map(|_| format!("http://{}", free_address())).collect();
        let cluster: Vec<_> =
            peers.iter().enumerate().map(|(n, peer)| format!("m{n}={peer}")).collect();
        let member = |(n, peer)| {
            let client = free_address();
            let cluster = cluster.join(",");
            let args = format!(
                "--name m{n} --data-dir data --initial-cluster {cluster} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
                 --listen-client-urls http://{client} --advertise-client-urls http://{client}"
            );
            Self::spawn("etcd", &args, client.clone(), client, cores)
        };
        let mut members: Vec<_> = peers.iter().enumerate().map(member).collect();
        for member in &mut members {
            member.ready().await;
        }
        members
    }

    /// The value of one of its Prometheus metrics.
    pub async fn metric(&self, name: &str) -> f64 {
        let mut socket = TcpStream::connect(&self.http).await.unwrap();
        socket.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await.unwrap();
        let mut text = String::new();
        socket.read_to_string(&mut text).await.unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    /// Until the first instance of an app is due to leave.
    pub async fn time_left(&self, appname: &str) -> Duration {
        let request = ListInstancesRequest { appname: appname.into(), ..Default::default() };
        let to = Connection::open(&self.address).await;
        let reply: ListInstancesResponse =
            to.call("/livelist.v1.Admin/ListInstances", &request).await;
        Duration::from_millis(reply.instances[0].millis_left)
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.process.as_ref().unwrap().pid()))
            .unwrap()
    }

    fn status_mib(&self, field: &str) -> f64 {
        let status = self.proc_file("status");
        let kib = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<f64>().unwrap() / 1024.0
    }

    pub fn resident_mib(&self) -> f64 {
        self.status_mib("VmRSS:")
    }

    pub fn peak_mib(&self) -> f64 {
        self.status_mib("VmHWM:")
    }

    /// User and system time, of all its threads.
    pub fn cpu(&self) -> Duration {
        let stat = self.proc_file("stat");
        let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        Duration::from_millis(10 * ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }

    /// Of a file or directory in its data directory.
    pub fn disk_mib(&self, path: &str) -> f64 {
        disk_bytes(&self.dir.path().join("data").join(path)) as f64 / f64::from(1 << 20)
    }
}
