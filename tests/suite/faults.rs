//! A server on sled under traffic, while it is killed, frozen, or runs out of disk.

use std::time::Duration;

use rustix::process::Signal;

use crate::harness::*;

const TTL: Duration = Duration::from_secs(6);

async fn survive_kills(kills: usize) {
    let mut node = Node::start("").await;
    let mut random = fastrand::Rng::with_seed(1);
    // Long enough that executors which back off through a run of kills do not count as dead.
    let traffic = Traffic::start(&[&node], Duration::from_secs(600)).await;
    node.deregister(instance("dead", "a")).await.unwrap();
    for _ in 0..kills {
        node.kill();
        if random.u8(..3) == 0 {
            node.process = Some(Process::spawn(command(BINARY, &node.serve_args())));
            sleep_ms(random.u64(..60)).await;
        } else {
            node.up().await;
            sleep_ms(random.u64(..300)).await;
        }
        assert_eq!(node.process().exited(), None);
    }
    node.kill();
    node.up().await;
    traffic.finish(&[&node]).await;
}

#[tokio::test]
async fn sigkill_loses_nothing_acknowledged() {
    survive_kills(20).await;
}

#[tokio::test]
#[ignore = "the long form"]
async fn two_hundred_sigkills_lose_nothing_acknowledged() {
    survive_kills(200).await;
}

#[tokio::test]
async fn a_freeze_longer_than_the_timeout_drops_nobody() {
    let mut node = Node::start("").await;
    let traffic = Traffic::start(&[&node], TTL).await;
    node.process().signal(Signal::STOP);
    tokio::time::sleep(TTL + Duration::from_secs(1)).await;
    node.process().signal(Signal::CONT);
    traffic.finish(&[&node]).await;
}

/// A limit on file size stands in for a full disk: both make every write fail, and it needs no root.
#[cfg(target_os = "linux")]
async fn survive_a_full_disk(rounds: usize) {
    use rustix::process::{Resource, Rlimit, prlimit};

    let mut node = Node::new("").await;
    let mut shell = command("sh", "-c");
    shell.arg(format!("trap '' XFSZ; exec {BINARY} {}", node.serve_args()));
    node.up_by(shell).await;
    let pid = node.process().pid();
    let limit =
        |current| prlimit(Some(pid), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    let traffic = Traffic::start(&[&node], TTL).await;
    for _ in 0..rounds {
        node.register(with_ttl(A, 2)).await.unwrap();
        node.add("app", B).await;
        let mut watch = node.watch("app").await.unwrap();
        assert_eq!(next_list(&mut watch).await, [A, B]);
        limit(Some(1));
        let cause = refused(node.register(instance("app", C)).await, tonic::Code::Unavailable);
        assert!(cause.contains("the store cannot write"), "{cause}");
        assert_eq!(next_list(&mut watch).await, [B]);
        assert!(!node.add("app", B).await);
        assert!(node.metric("livelist_store_errors_total").await > 0.0);
        limit(None);
        traffic.flows().await;
    }
    node.kill();
    node.up().await;
    assert_eq!(node.list("app").await, [B]);
    traffic.finish(&[&node]).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_stops_only_changes_and_heals_by_itself() {
    survive_a_full_disk(2).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "the long form"]
async fn a_disk_that_fills_thirty_times_heals_each_time() {
    survive_a_full_disk(30).await;
}

/// A file system in a file, which is unmounted with its handle.
#[cfg(target_os = "linux")]
struct Mounted(tempfile::TempDir);

#[cfg(target_os = "linux")]
impl Mounted {
    /// ext4 then writes its journal only when it is told to sync.
    async fn new(image: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        run(command("mount", &format!("-o loop,commit=600 {image} {}", dir.path().display())))
            .await
            .ok();
        Self(dir)
    }

    async fn serve(&self) -> Node {
        let mut node = Node::new("").await;
        let dir = node.dir.path().to_str().unwrap();
        let args = node.serve_args().replace(dir, self.0.path().join("data").to_str().unwrap());
        node.up_by(command(BINARY, &args)).await;
        node
    }
}

#[cfg(target_os = "linux")]
impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = command("umount", "--lazy").arg(self.0.path()).status();
    }
}

/// A copy of a mounted image holds just what has reached the disk, as after a power cut.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "mounting needs root"]
async fn a_power_cut_loses_nothing_acknowledged() {
    let dir = tempfile::tempdir().unwrap();
    let [image, copy] = ["image", "copy"].map(|name| dir.path().join(name).display().to_string());
    run(command("mkfs.ext4", &format!("-q -b 4096 {image} 64M"))).await.ok();
    let disk = Mounted::new(&image).await;
    let mut node = disk.serve().await;
    for round in 1..=5 {
        let batch = (0..300).map(|n| instance("app", &format!("{round}-{n}")));
        node.batch(batch.collect()).await.unwrap();
        node.process().signal(Signal::STOP);
        std::fs::copy(&image, &copy).unwrap();
        node.process().signal(Signal::CONT);
        let after = Mounted::new(&copy).await;
        assert_eq!(after.serve().await.list("app").await.len(), 300 * round);
        std::fs::remove_file(&copy).unwrap();
    }
}
