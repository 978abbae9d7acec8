//! The store that replicas share. Writes are guarded transactions, and reach every replica's
//! mirror, the writer's own too, only through etcd's watch.

mod follower;
mod link;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::{
    follower::{Follower, Session},
    link::Link,
};
use super::{Mirror, Store, StoreError, Txn, Verdict, letters::Letter, peers::Peers};
use crate::pem::{PemFiles, Pems};

/// How long etcd may take over one call, or to bring a write back through the watch.
const PATIENCE: Duration = Duration::from_secs(3);
/// A stop does not wait long for an etcd that is away.
const GOODBYE_WITHIN: Duration = Duration::from_secs(1);

pub struct Settings {
    pub endpoints: Vec<String>,
    pub prefix: String,
    /// What compaction leaves. None leaves compaction to etcd.
    pub history: Option<Duration>,
    pub login: Option<(String, String)>,
    /// Each new connection takes what these hold by then.
    pub files: Arc<PemFiles>,
    pub peers: Arc<Peers>,
}

impl Settings {
    fn connect_options(&self) -> ConnectOptions {
        // Without require-leader, a member that has lost its quorum keeps a watch open in silence.
        let mut options =
            ConnectOptions::new().with_require_leader(true).with_connect_timeout(PATIENCE);
        if let Some((user, password)) = &self.login {
            options = options.with_user(user, password).with_auto_token_refresh(true);
        }
        let Pems { authority, identity } = self.files.current();
        let https = self.endpoints.iter().any(|url| url.trim().starts_with("https://"));
        if !https && authority.is_none() && identity.is_none() {
            return options;
        }
        let mut tls = match authority {
            Some(authority) => TlsOptions::new().ca_certificate(Certificate::from_pem(authority)),
            None => TlsOptions::new().with_native_roots(),
        };
        if let Some(identity) = identity {
            tls = tls.identity(Identity::from_pem(identity.cert, identity.key));
        }
        options.with_tls(tls)
    }
}

pub struct EtcdStore {
    /// The newest link, which may have ended. None only while opening.
    link: watch::Receiver<Option<Arc<Link>>>,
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
        let (sender, link) = watch::channel(None);
        let peers = settings.peers.clone();
        let mut follower = Follower::new(settings, mirror, sender);
        let session = follower.first_session().await?;
        Ok(Self {
            link,
            peers,
            follower: Some((follower, session)).into(),
            closed: CancellationToken::new(),
        })
    }

    fn link(&self) -> anyhow::Result<Arc<Link>> {
        self.link.borrow().clone().context("not connected")
    }
}

/// etcd's errors print as a dump of their fields.
fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(etcd_client::Error::GRpcStatus(status)) => status.message().to_owned(),
        _ => error.root_cause().to_string(),
    }
}

#[async_trait::async_trait]
impl Store for EtcdStore {
    async fn commit(&self, txns: &[Txn]) -> Result<Vec<Verdict>, StoreError> {
        let result = async { self.link()?.commit(txns).await }.await;
        result.map_err(|error| StoreError(format!("cannot write to etcd: {}", describe(&error))))
    }

    async fn catch_up(&self) -> bool {
        async { self.link()?.catch_up().await }.await.is_ok()
    }

    async fn follow(&self) {
        let Some((follower, session)) = self.follower.lock().take() else { return };
        self.closed.run_until_cancelled(follower.run(session)).await;
    }

    fn peers(&self) -> Option<Arc<Peers>> {
        Some(self.peers.clone())
    }

    async fn post(&self, letter: Letter) {
        if let Err(error) = async { self.link()?.post(letter).await }.await {
            tracing::debug!(cause = describe(&error), "cannot write to the other replicas");
        }
    }

    async fn close(&self) {
        self.closed.cancel();
        let _ = tokio::time::timeout(GOODBYE_WITHIN, self.post(Letter::Goodbye(()))).await;
    }
}
