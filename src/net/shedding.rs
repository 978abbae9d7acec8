//! Makes the callers of a replica that stays cut off connect anew.
//!
//! A stock gRPC client keeps an open connection however often its calls fail, so its instance
//! would expire while other replicas stand ready. Once the connection is closed, a balancer or
//! the client's own list of addresses can take it elsewhere.

use std::{future::pending, time::Duration};

use tokio::{sync::watch, time::timeout};

use super::peer::Peer;

/// However short the timeouts, a connection lasts a sixth of this. That bounds the rate of reconnects.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Shedding {
    pub cut_off: watch::Receiver<bool>,
    pub dead_timeout: Duration,
}

impl Shedding {
    /// Resolves when the replica has been cut off for a sixth to a third of the timeout, in this
    /// connection's life. The spread keeps a fleet from reconnecting all at once.
    pub async fn is_due(&self, peer: &Peer) {
        let mut cut_off = self.cut_off.clone();
        while cut_off.wait_for(|cut_off| *cut_off).await.is_ok() {
            let shortest = self.dead_timeout.min(peer.shortest_timeout()).max(SHORTEST_TIMEOUT);
            let patience = shortest.mul_f64((1.0 + fastrand::f64()) / 6.0);
            if timeout(patience, cut_off.wait_for(|cut_off| !*cut_off)).await.is_err() {
                return;
            }
        }
        pending().await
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
        let (shedding, started) =
            (Shedding { cut_off, dead_timeout: Duration::from_secs(90) }, Instant::now());
        let lifetime = async |timeout| {
            let peer = Peer::new([127, 0, 0, 1].into());
            peer.speaks_for(Duration::from_secs(timeout));
            shedding.is_due(&peer).await;
            started.elapsed().as_secs()
        };
        let (usual, short, ()) =
            tokio::join!(join_all([600; 100].map(lifetime)), lifetime(12), async {
                sleep(Duration::from_secs(14)).await;
                state.send_replace(false);
                sleep(Duration::from_secs(86)).await;
                state.send_replace(true);
            });
        assert!((2..=4).contains(&short));
        assert!(usual.iter().all(|seconds| (115..=130).contains(seconds)));
        assert!(std::collections::HashSet::<_>::from_iter(usual).len() > 8);
    }
}
