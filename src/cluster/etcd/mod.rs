//! etcd as the store that replicas share. Writes are guarded transactions, and reach every replica's
//! mirror, the writer's own too, only through etcd's watch.

mod compaction;
mod epoch;
mod follower;
mod link;
mod load;
mod quota;
mod settings;
mod upkeep;

use std::sync::Arc;

use anyhow::{bail, ensure};
use tokio::sync::watch;

pub use self::settings::Settings;
use self::{
    follower::Follower,
    link::{Contact, Link, PATIENCE, describe, is_outdated_login},
};
use super::{Mirror, Store, messages::PeerMessage};
use crate::{
    model::{Txn, Verdict},
    registry::{Error, Registry},
};

/// Loads `mirror` from etcd, and starts a registry on it.
pub async fn open(settings: Settings, mirror: Arc<Mirror>) -> anyhow::Result<Registry> {
    let has_login = settings.endpoints.iter().any(|url| url.contains('@'));
    ensure!(!has_login, "give etcd's login by --etcd-user, and not in --etcd");
    let (sender, contact) = watch::channel(Contact::CutOff);
    let mut follower = Follower::new(settings.clone(), mirror.clone(), sender);
    let connection = follower.first_connection().await?;
    let registry = super::start(mirror.clone(), Arc::new(Etcd { contact }));
    registry.spawn("etcd's watch", follower.run(connection));
    registry
        .spawn("the check of etcd's quota", quota::watch_quota(settings, mirror.shared.clone()));
    Ok(registry)
}

struct Etcd {
    /// It closes when the follower has ended.
    contact: watch::Receiver<Contact>,
}

impl Etcd {
    /// After an error that `may_repeat`, it tries once more by the next link.
    async fn write<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        may_repeat: fn(&anyhow::Error) -> bool,
        write: impl Fn(Arc<Link>) -> F,
    ) -> Result<T, Error> {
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
            Ok(Contact::Up(link)) if self.contact.has_changed().is_ok() => Ok(link.clone()),
            _ => bail!("this replica is cut off"),
        }
    }
}

fn unwritable(error: anyhow::Error) -> Error {
    Error::Store(format!("cannot write to etcd: {}", describe(&error)))
}

#[async_trait::async_trait]
impl Store for Etcd {
    async fn commit(&self, txns: &[Txn]) -> Result<Vec<Verdict>, Error> {
        self.write(is_outdated_login, |link| async move { link.commit(txns).await }).await
    }

    /// A heartbeat is safe to repeat, so it is tried twice. That carries it through an election.
    async fn beat(&self, numbers: &[u64]) -> Result<(), Error> {
        self.write(|_| true, |link| async move { link.beat(numbers).await }).await
    }

    async fn catch_up(&self) -> bool {
        while let Ok(link) = self.link().await {
            match link.catch_up().await {
                Some(current) => return current,
                None => tokio::task::yield_now().await,
            }
        }
        false
    }

    async fn post(&self, message: PeerMessage) {
        if let Err(error) = async { self.link().await?.post(Some(message)).await }.await {
            tracing::debug!(cause = describe(&error), "cannot write to the other replicas");
        }
    }
}
