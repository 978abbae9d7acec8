//! The store that replicas share. Writes are guarded transactions, and reach every replica's
//! mirror, the writer's own too, only through etcd's watch.

mod compaction;
mod epoch;
mod follower;
mod link;
mod load;
mod quota;
mod settings;
mod upkeep;

use std::{sync::Arc, time::Duration};

use anyhow::{bail, ensure};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::settings::Settings;
use self::{
    follower::{Follower, Session},
    link::{Contact, Link, PATIENCE, describe, is_outdated_login},
};
use super::{Mirror, Store, StoreError, Txn, Verdict, letters::Letter, peers::Peers};

/// A stop does not wait long for an etcd that is away.
const GOODBYE_WITHIN: Duration = Duration::from_secs(1);

pub struct EtcdStore {
    contact: watch::Receiver<Contact>,
    /// Until [`Store::follow`] takes them.
    follower: Mutex<Option<(Follower, Session)>>,
    peers: Arc<Peers>,
    closed: CancellationToken,
}

impl EtcdStore {
    /// Returns once `mirror` is loaded.
    pub async fn open(settings: Settings, mirror: Arc<dyn Mirror>) -> anyhow::Result<Self> {
        ensure!(
            !settings.endpoints.iter().any(|url| url.contains('@')),
            "give etcd's login by --etcd-user, and not in --etcd"
        );
        let (sender, contact) = watch::channel(Contact::CutOff);
        let peers = settings.peers.clone();
        let mut follower = Follower::new(settings, mirror, sender);
        let session = follower.first_session().await?;
        Ok(Self {
            contact,
            peers,
            follower: Some((follower, session)).into(),
            closed: CancellationToken::new(),
        })
    }

    /// After an error that `may_repeat`, it tries once more by the next link.
    async fn write<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        may_repeat: fn(&anyhow::Error) -> bool,
        write: impl Fn(Arc<Link>) -> F,
    ) -> Result<T, StoreError> {
        let link = self.link().await.map_err(unwritable)?;
        match write(link.clone()).await {
            Err(error) if may_repeat(&error) => {
                // The canary finds out whether the link is lost, and the follower then makes another.
                let _ = tokio::time::timeout(PATIENCE, link.ended()).await;
                async { write(self.link().await?).await }.await
            }
            result => result,
        }
        .map_err(unwritable)
    }

    /// Waits while the follower is moving to another member.
    async fn link(&self) -> anyhow::Result<Arc<Link>> {
        let mut contact = self.contact.clone();
        match contact.wait_for(|contact| !matches!(contact, Contact::Reconnecting)).await.as_deref()
        {
            Ok(Contact::Up(link)) => Ok(link.clone()),
            _ => bail!("this replica is cut off"),
        }
    }
}

fn unwritable(error: anyhow::Error) -> StoreError {
    StoreError(format!("cannot write to etcd: {}", describe(&error)))
}

#[async_trait::async_trait]
impl Store for EtcdStore {
    async fn commit(&self, txns: &[Txn], _: u64) -> Result<Vec<Verdict>, StoreError> {
        self.write(is_outdated_login, |link| async move { link.commit(txns).await }).await
    }

    /// A heartbeat does no harm twice, so its second try also takes it through an election.
    async fn beat(&self, numbers: &[u64]) -> Result<(), StoreError> {
        self.write(|_| true, |link| async move { link.beat(numbers).await }).await
    }

    async fn raise_format(&self) -> Result<bool, StoreError> {
        async { self.link().await?.raise_format().await }.await.map_err(unwritable)
    }

    async fn catch_up(&self) -> bool {
        while let Ok(link) = self.link().await
            && !self.closed.is_cancelled()
        {
            match link.catch_up().await {
                Some(current) => return current,
                None => tokio::task::yield_now().await,
            }
        }
        false
    }

    async fn follow(&self) {
        let Some((follower, session)) = self.follower.lock().take() else { return };
        self.closed.run_until_cancelled(follower.run(session)).await;
    }

    fn peers(&self) -> Option<Arc<Peers>> {
        Some(self.peers.clone())
    }

    async fn post(&self, letter: Letter) {
        if let Err(error) = async { self.link().await?.post(Some(letter)).await }.await {
            tracing::debug!(cause = describe(&error), "cannot write to the other replicas");
        }
    }

    async fn close(&self) {
        let _ = tokio::time::timeout(GOODBYE_WITHIN, self.post(Letter::Goodbye(()))).await;
        self.closed.cancel();
    }
}
