//! Makes the callers of a replica that stays cut off connect anew.
//!
//! A stock gRPC client keeps an open connection however often its calls fail, so its instance
//! would expire while other replicas stand ready. Once the connection is closed, a balancer can
//! take it elsewhere. A client with its own list of addresses starts again from the top, and moves
//! on only if that connection fails too. So the next connection of an executor or a watcher is turned
//! away, once. A replica that knows of no other has nowhere to send them, and keeps its connections.

use std::{collections::HashMap, future::pending, net::IpAddr, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use super::peer::Peer;

/// However short the timeouts, a connection lasts an eighth of this. That bounds the rate of reconnects.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(4);
const HOSTS: usize = 100_000;

pub struct Shedding {
    cut_off: watch::Receiver<bool>,
    dead_timeout: Duration,
    has_other_replica: Box<dyn Fn() -> bool + Send + Sync>,
    /// How many connections to turn away from each host, and the cut-off in which they were counted.
    owed: Mutex<(HashMap<IpAddr, usize>, watch::Receiver<bool>)>,
}

impl Shedding {
    pub fn new(
        cut_off: watch::Receiver<bool>,
        dead_timeout: Duration,
        has_other_replica: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let owed = Mutex::new((HashMap::new(), cut_off.clone()));
        Self { owed, cut_off, dead_timeout, has_other_replica: Box::new(has_other_replica) }
    }

    fn with_owed<T>(&self, work: impl FnOnce(&mut HashMap<IpAddr, usize>) -> T) -> T {
        let (owed, cut_off) = &mut *self.owed.lock();
        if cut_off.borrow_and_update().has_changed() {
            *owed = HashMap::new();
        }
        work(owed)
    }

    /// Resolves when the replica has been cut off for an eighth to a quarter of the timeout, in
    /// this connection's life. That is before an executor's second heartbeat can fail, and the
    /// spread keeps a fleet from reconnecting all at once.
    pub async fn is_due(&self, peer: &Peer) {
        let mut cut_off = self.cut_off.clone();
        while cut_off.wait_for(|cut_off| *cut_off).await.is_ok() {
            let shortest = peer.shortest_timeout().unwrap_or(Duration::MAX).min(self.dead_timeout);
            let patience = shortest.max(SHORTEST_TIMEOUT).mul_f64((1.0 + fastrand::f64()) / 8.0);
            if timeout(patience, cut_off.wait_for(|cut_off| !*cut_off)).await.is_err()
                && (self.has_other_replica)()
            {
                return self.with_owed(|owed| {
                    if peer.shortest_timeout().is_some() && owed.len() < HOSTS {
                        *owed.entry(peer.ip).or_default() += 1;
                    }
                });
            }
        }
        pending().await
    }

    /// Whether a new connection from `ip` is to be closed at once.
    pub fn turns_away(&self, ip: IpAddr) -> bool {
        self.with_owed(|owed| {
            let count = owed.remove(&ip).unwrap_or(0);
            owed.extend((count > 1).then(|| (ip, count - 1)));
            count > 0
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn connections_go_one_by_one_and_only_in_a_cut_off_that_lasts() {
        let (state, cut_off) = watch::channel(true);
        let shedding = Shedding::new(cut_off, Duration::from_secs(90), || true);
        let started = Instant::now();
        let lifetime = async |timeout| {
            let peer = Peer::new(([127, 0, 0, 1], 1).into(), ([127, 0, 0, 1], 2).into());
            peer.speaks_for(Duration::from_secs(timeout));
            shedding.is_due(&peer).await;
            started.elapsed().as_secs()
        };
        let (usual, short, ()) =
            tokio::join!(join_all([600; 100].map(lifetime)), lifetime(12), async {
                sleep(Duration::from_secs(11)).await;
                state.send_replace(false);
                sleep(Duration::from_secs(89)).await;
                state.send_replace(true);
            });
        assert!((1..=3).contains(&short));
        assert!(usual.iter().all(|seconds| (111..=122).contains(seconds)));
        assert!(std::collections::HashSet::<_>::from_iter(usual).len() > 8);
        let turned_away = |ip: [u8; 4]| shedding.turns_away(ip.into());
        assert!(!turned_away([127, 0, 0, 2]) && (0..99).all(|_| turned_away([127, 0, 0, 1])));
        state.send_replace(false);
        assert!(!turned_away([127, 0, 0, 1]));
    }
}
