//! One of several replicas on a store that they share.
//!
//! A replica's memory changes only through the store's watch, so it is a mirror of the store.
//! Whatever the replica wants changed, it proposes as a transaction, guarded by the versions it read.

#[cfg(feature = "etcd")]
pub mod etcd;
mod heartbeats;
pub mod messages;
mod mirror;
mod outage;
mod peers;
mod proposals;
mod waits;

use std::{collections::VecDeque, sync::Arc};

use self::{
    messages::{Goodbye, PeerMessage},
    waits::AllWatchers,
};
pub use self::{
    mirror::Mirror,
    peers::{Peer, Peers},
};
use crate::{
    model::{Key, Txn, Verdict},
    registry::{
        Command, Error, LocalWatchers, Registry,
        backend::Backend,
        batch::{Batch, Job},
        clock::Now,
        plan::Answer,
        state::State,
    },
};

/// The shared store, which feeds a [`Mirror`]. It is etcd, or a fake with faults in the tests.
#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// Gives each transaction's verdict once the mirror has the result. It takes no key twice in one
    /// call. After an error, any of the transactions may have been stored.
    async fn commit(&self, txns: &[Txn]) -> Result<Vec<Verdict>, Error>;

    /// Has every replica renew the instances with these numbers, and returns once this one has.
    async fn beat(&self, numbers: &[u64]) -> Result<(), Error>;

    /// Waits until the mirror holds every change that has been acknowledged anywhere. False when it
    /// has been cut off instead, or the store was too slow to tell.
    async fn catch_up(&self) -> bool;

    /// Sends a message to every replica. It may be lost.
    async fn post(&self, message: PeerMessage);
}

/// A stop does not wait long for a store that is away.
const GOODBYE_WITHIN: std::time::Duration = std::time::Duration::from_secs(1);

struct Replica {
    mirror: Arc<Mirror>,
    store: Arc<dyn Store>,
}

/// Starts a registry on a `mirror` that `store` has loaded.
pub fn start(mirror: Arc<Mirror>, store: Arc<dyn Store>) -> Registry {
    let shared = mirror.shared.clone();
    let peers = mirror.peers.clone();
    let watchers =
        Arc::new(AllWatchers { local: LocalWatchers(shared.clone()), store: store.clone(), peers });
    let replica = Arc::new(Replica { mirror: mirror.clone(), store: store.clone() });
    let registry = Registry::start(shared.clone(), replica, watchers.clone());
    registry.spawn("the heartbeat batcher", mirror.heartbeats.run(store, shared.metrics.clone()));
    registry.spawn("the task that answers other replicas", watchers.answer());
    registry.spawn("the task that ends streams in an outage", outage::end_unsafe_streams(shared));
    registry
}

#[async_trait::async_trait]
impl Backend for Replica {
    async fn shortcut(&self, commands: &[Command]) -> Vec<Option<Answer>> {
        self.mirror.heartbeats.shortcut(&self.mirror.shared, commands).await
    }

    fn next_batch(&self, state: &mut State, backlog: &mut VecDeque<Job>, now: Now) -> Batch {
        self.mirror.proposals.lock().next_batch(state, backlog, now)
    }

    async fn commit(&self, batch: &mut Batch) -> Result<Vec<Verdict>, Error> {
        self.store.commit(batch.txns()).await.inspect_err(|_| {
            self.mirror
                .shared
                .read(|_, now| self.mirror.proposals.lock().failed(batch.txns(), now.time));
        })
    }

    fn on_timer(&self, state: &mut State, key: Key, now: Now) {
        self.mirror.proposals.lock().on_timer(state, key, now);
    }

    async fn catch_up(&self) -> bool {
        self.store.catch_up().await
    }

    async fn close(&self) {
        let linger = self.mirror.shared.read(|state, _| state.stopping).unwrap_or_default();
        let goodbye = PeerMessage::Goodbye(Goodbye { linger_millis: linger.as_millis() as u64 });
        let _ = tokio::time::timeout(GOODBYE_WITHIN, self.store.post(goodbye)).await;
    }
}
