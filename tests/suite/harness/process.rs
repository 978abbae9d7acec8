//! Child processes that end with their handle, free ports, and waiting.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::{TcpListener, TcpSocket};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn sleep_ms(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            sleep_ms(20).await;
        }
    })
    .await;
}

/// Below the ports that the kernel hands out, so that it stays free while its server restarts.
pub fn free_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let port = || 10_000 + (std::process::id() % 22 * 1000 + NEXT.fetch_add(1, Relaxed)) % 22_000;
    let mut addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", port()));
    addresses.find(|address| is_free(address)).unwrap()
}

/// A child that another test is starting holds a copy of each of our sockets until it execs. A copy
/// of a listener would keep the port from its server, so this probe binds and does not listen.
fn is_free(address: &str) -> bool {
    let probe = TcpSocket::new_v4().unwrap();
    probe.set_reuseaddr(true).unwrap();
    probe.bind(address.parse().unwrap()).is_ok()
}

/// A listener that was closed a moment ago may live on as such a copy, so this waits for the port.
pub async fn listen(address: &str) -> TcpListener {
    eventually("the port to be free", async || is_free(address)).await;
    TcpListener::bind(address).await.unwrap()
}

pub struct Process {
    child: Child,
    output: Arc<Mutex<String>>,
}

impl Process {
    /// Keeps stdout and stderr for [`Self::output`].
    pub fn spawn(mut command: Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        let process = Self::spawn_as_is(command);
        let output = process.output.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(reader).lines().map_while(Result::ok) {
                output.lock().push_str(&(line + "\n"));
            }
        });
        process
    }

    pub fn spawn_as_is(mut command: Command) -> Self {
        let child = command.stdin(Stdio::null()).spawn();
        let child =
            child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, output: Arc::default() }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually("the process to exit", async || self.exited().is_some()).await;
        self.exited()?.code()
    }

    pub fn output(&self) -> String {
        self.output.lock().clone()
    }

    pub async fn prints(&self, text: &str) {
        eventually(text, async || self.output.lock().contains(text)).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = self.output();
            let last: Vec<_> = output
                .lines()
                .rev()
                .filter(|line| !line.contains("app=\"churn\""))
                .take(15)
                .collect();
            last.iter().rev().for_each(|line| eprintln!("[{}] {line:.300}", self.child.id()));
        }
    }
}
