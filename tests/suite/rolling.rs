//! Workers are restarted in turn under a steady flow of jobs, and no job fails.

use std::{sync::Arc, time::Duration};

use livelist::client::{Client, Pick, Query};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
    time::{Instant, interval, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::harness::*;

const RESTARTS: usize = 48;

/// The worker is a server's health listener, which the shell kills outright at SIGTERM.
async fn worker(node: &Node, address: &str, dir: &tempfile::TempDir) -> Process {
    let serve = format!(
        "{BINARY} serve --listen 127.0.0.1:0 --http-listen off --log-level off --health-listen {address} --data-dir {}/{address}",
        dir.path().display()
    );
    let mut wrapper = node.command(&format!("register app {address} -- sh -c"));
    wrapper.arg(format!("trap 'kill -KILL 0' TERM; {serve} & wait"));
    let wrapper = Process::spawn(wrapper);
    wrapper.prints("registered").await;
    wrapper
}

/// It takes 50 ms, and is not tried again.
async fn job(address: String, _pick: Option<Pick>) -> std::io::Result<bool> {
    let mut socket = TcpStream::connect(address).await?;
    let mut reply = String::new();
    sleep_ms(50).await;
    socket.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    socket.read_to_string(&mut reply).await?;
    Ok(reply.ends_with("\nSERVING\n"))
}

/// Follows WatchGroup, and applies each list 300 ms late.
async fn follow_late(node: Api, list: Arc<Mutex<Vec<String>>>) {
    let mut watch = node.watch("app").await.unwrap();
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let receive = async {
        loop {
            sender.send((next_list(&mut watch).await, Instant::now())).unwrap();
        }
    };
    tokio::join!(receive, async {
        while let Some((addresses, at)) = received.recv().await {
            sleep_until(at + Duration::from_millis(300)).await;
            *list.lock() = addresses;
        }
    });
}

async fn no_job_fails(workers_at: &Node, schedulers_at: [&Node; 3]) {
    let addresses = [(); 4].map(|()| free_address());
    let dir = tempfile::tempdir().unwrap();
    let mut workers = Vec::new();
    for address in &addresses {
        workers.push(worker(workers_at, address, &dir).await);
    }
    let pickers =
        [0, 1].map(|n| Client::new(&schedulers_at[n].grpc).unwrap().picker(Query::app("app")));
    let late = Arc::default();
    let mut following = JoinSet::new();
    following.spawn(follow_late(Api::clone(schedulers_at[2]), Arc::clone(&late)));
    eventually("the lists", async || {
        !late.lock().is_empty() && pickers.iter().all(|p| p.in_turn("app").is_some())
    })
    .await;

    let done = CancellationToken::new();
    let mut jobs = JoinSet::new();
    let schedule = async {
        let mut ticks = interval(Duration::from_millis(5));
        for n in 0usize.. {
            ticks.tick().await;
            let pick = match n % 3 {
                0 => pickers[0].least_busy("app"),
                1 => pickers[1].by_key("app", n.to_string()),
                _ => None,
            };
            let late = late.lock();
            let address = pick
                .as_ref()
                .map(Pick::address)
                .or_else(|| Some(&late[n.checked_rem(late.len())?]));
            let Some(address) = address.map(String::from) else { continue };
            let sender = if pick.is_some() { "a picker" } else { "the late watcher" };
            jobs.spawn(async move { (sender, job(address, pick).await) });
        }
    };
    tokio::join!(done.run_until_cancelled(schedule), async {
        for (restart, n) in (0..4).cycle().take(RESTARTS).enumerate() {
            // Its second of settling would hide whether a wait covers the pickers' jobs in hand.
            if restart == RESTARTS / 2 {
                following.shutdown().await;
                late.lock().clear();
                sleep_ms(200).await;
            }
            workers[n].signal(Signal::TERM);
            workers[n].exit_code().await;
            assert!(
                !workers[n].output().contains("jobs may still come"),
                "{}",
                workers[n].output()
            );
            workers[n] = worker(workers_at, &addresses[n], &dir).await;
        }
        done.cancel();
    });
    let results = jobs.join_all().await;
    let failed: Vec<_> = results.iter().filter(|(_, result)| !matches!(result, Ok(true))).collect();
    println!("{} jobs", results.len());
    assert!(
        failed.is_empty() && results.len() > RESTARTS * 100,
        "of {}: {failed:?}",
        results.len()
    );
    for worker in &mut workers {
        worker.signal(Signal::TERM);
    }
    futures_util::future::join_all(workers.iter_mut().map(Process::exit_code)).await;
}

#[tokio::test]
async fn a_rolling_restart_loses_no_job() {
    let node = Node::start("").await;
    no_job_fails(&node, [&node; 3]).await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
async fn a_rolling_restart_loses_no_job_of_schedulers_on_other_replicas() {
    let etcd = Etcd::start(1).await;
    let flag = etcd.flag();
    let (a, b, c) = tokio::join!(Node::start(&flag), Node::start(&flag), Node::start(&flag));
    no_job_fails(&a, [&b, &c, &b]).await;
}
