//! How soon a frozen executor is off the list, and whether a busy server takes healthy ones for frozen.

use std::time::Duration;

use livelist::proto::*;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    fleet::{Fleet, Kind, percent_of_a_core},
    load::{self, APP_SIZE, Until},
    server::{Server, move_to_core},
    wire::Connection,
};

/// Of one app. They are at different points between two pulses, and too few to be a silent majority.
const FROZEN: usize = APP_SIZE / 5;
/// By then each executor has sent a pulse at the pace for the whole fleet.
const SETTLING: Duration = Duration::from_secs(10);
const BUSY_SECONDS: u64 = 60;

pub async fn freeze(server: Server, size: usize) {
    let mut fleet = Fleet::default();
    fleet.grow(&server, size, Kind::Fresh).await;
    sleep(SETTLING).await;
    let percent = percent_of_a_core(&server).await;

    let to = Connection::open(&server.address).await;
    let mut watcher = load::watch(&to, &load::instance(0).appname, false).await;
    let mut until_listed_are = async |most| loop {
        let message: WatchGroupResponse = watcher.next().await;
        if message.apps.iter().any(|list| list.addresses.len() <= most) {
            break;
        }
    };
    until_listed_are(APP_SIZE).await;
    let started = Instant::now();
    fleet.freeze(FROZEN);
    until_listed_are(APP_SIZE - FROZEN).await;
    println!(
        "{size} streams: {percent:.1}% of a core at rest; the last of {FROZEN} frozen is off the list in {:.1?}",
        started.elapsed()
    );
}

/// The server shares its core with a thread that spins, and gets heartbeats as fast as it can answer.
pub async fn busy(server: Server, size: usize) {
    let mut fleet = Fleet::default();
    fleet.grow(&server, size, Kind::Fresh).await;
    let to = Connection::open(&server.address).await;
    let beating = |n| load::instance(size + n);
    load::fill(&to, 0..load::INSTANCES, beating).await;

    let over = CancellationToken::new();
    let stops_spinning = over.clone().drop_guard();
    std::thread::spawn(move || {
        move_to_core(0);
        while !over.is_cancelled() {}
    });
    let measured = load::saturate(&server, Until::Seconds(BUSY_SECONDS), async |to, _, n| {
        load::register(to, &beating(load::scattered(n, load::INSTANCES))).await;
    });
    let measured = measured.await;
    drop(stops_spinning);

    let request = ListEventsRequest { kind: "suspect".into(), ..Default::default() };
    let to = Connection::open(&server.address).await;
    let suspects: ListEventsResponse = to.call("/livelist.v1.Admin/ListEvents", &request).await;
    println!(
        "{} suspects among {size} in {BUSY_SECONDS} s, beside {:.0} heartbeats/s with a p99 of {:.0} ms",
        suspects.events.len(),
        measured.per_second,
        measured.p99_millis,
    );
}
