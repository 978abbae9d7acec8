//! The whole promise, under random faults: three replicas on etcd, with executors and confirming
//! schedulers, half of them behind nginx.
//!
//! `cluster.rs` has the faults of the registry, `clients.rs` has the executors and schedulers, and
//! `checks.rs` judges what they recorded. CHAOS_SEED and CHAOS_ROUNDS choose another run. The seed
//! fixes the faults and their lengths, but not how the processes interleave.

mod checks;
mod clients;
mod cluster;

use std::{env, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::{
    checks::History,
    clients::{Executors, SCHEDULER_OF, Schedulers},
    cluster::{Cluster, Fault},
};

const TIMEOUT: Duration = Duration::from_secs(18);

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn between(random: &mut Rng, millis: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(random.u64(millis))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nginx"]
async fn the_whole_promise_holds() {
    // A scheduler must be a process to be frozen or killed, so this test is started again as each.
    if let Ok(servers) = env::var(SCHEDULER_OF) {
        return clients::schedule(&servers).await;
    }
    let seed = setting("CHAOS_SEED", 1);
    let rounds = setting("CHAOS_ROUNDS", 2);
    let mut random = Rng::with_seed(seed);
    let history = History::default();
    let mut cluster = Cluster::start().await;
    let ways = cluster.ways();
    let replicas = cluster.apis().await;
    let mut executors = Executors::start(&ways, &history).await;
    let mut schedulers = Schedulers::start(&ways, &history).await;

    let calm = CancellationToken::new();
    let over = CancellationToken::new();
    let [mut for_executors, mut for_schedulers] = [random.fork(), random.fork()];
    let faults = async {
        for _ in 0..rounds {
            let mut deck = Fault::ALL;
            random.shuffle(&mut deck);
            for fault in deck {
                cluster.suffer(fault, &mut random, &history).await;
                sleep(between(&mut random, 1000..6000)).await;
            }
        }
        calm.cancel();
        sleep(TIMEOUT + checks::SLACK * 2).await;
        over.cancel();
    };
    tokio::join!(
        faults,
        executors.suffer(&mut for_executors, &calm),
        schedulers.suffer(&mut for_schedulers, &calm),
        over.run_until_cancelled(join_all(replicas.iter().map(|one| history.poll(one)))),
    );

    schedulers.finish();
    history.read_events(&replicas[0]).await;
    history.check(seed);
}
