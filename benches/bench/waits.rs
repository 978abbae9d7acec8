//! How long a Deregister takes that waits for prompt confirming watchers.

use livelist::{
    client::{Client, Query},
    proto::*,
};
use tokio::time::Instant;

use crate::{
    load::{self, APP_SIZE, in_app, median, millis},
    process::sleep_ms,
    server::{Cores, Server},
    wire::Connection,
};

const SAMPLES: usize = 41;

/// The calls go to `callers`, and the watchers are at `watchers`.
async fn measure(name: &str, callers: &Server, watchers: &Server) {
    let to = Connection::open(&callers.address).await;
    load::fill(&to, 0..APP_SIZE, |n| in_app("watched", n)).await;
    let clients = [(); 50].map(|()| Client::new(&watchers.address).unwrap());
    let mut pickers = Vec::new();
    for count in [3, 1000] {
        pickers.extend(
            clients
                .iter()
                .cycle()
                .take(count - pickers.len())
                .map(|c| c.picker(Query::app("watched"))),
        );
        let mut times = Vec::new();
        for _ in 0..SAMPLES {
            let RegisterRequest { group, appname, address, .. } = in_app("watched", APP_SIZE);
            load::register(&to, &in_app("watched", APP_SIZE)).await;
            while pickers
                .iter()
                .any(|p| p.view().current().addresses("watched").count() <= APP_SIZE)
            {
                sleep_ms(10).await;
            }
            sleep_ms(50).await;
            let instance =
                Some(DeregisterRequest { group, appname, address, ..Default::default() });
            let request = DeregisterAndWaitRequest { instance, wait_millis: 0, last_mark: None };
            let started = Instant::now();
            let reply: WaitResponse =
                to.call("/livelist.v1.Watchers/DeregisterAndWait", &request).await;
            times.push(millis(started.elapsed()));
            assert!(reply.changed && reply.wait.unwrap().done);
        }
        println!(
            "A Deregister that waits for {count} confirming watchers, {name}: {:.1} ms",
            median(times)
        );
    }
}

pub async fn run() {
    let server = Server::livelist("", Cores::Apart).await;
    measure("on sled", &server, &server).await;
    if cfg!(feature = "etcd") {
        let etcd = Server::etcd(1, Cores::Apart).await;
        let flags = format!("--etcd {}", etcd[0].address);
        let a = Server::livelist(&flags, Cores::Apart).await;
        let b = Server::livelist(&flags, Cores::Apart).await;
        measure("on another replica", &a, &b).await;
    }
}
