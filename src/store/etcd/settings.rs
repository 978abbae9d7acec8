//! How to reach etcd.

use std::{sync::Arc, time::Duration};

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};

use super::link::{PATIENCE, describe};
use crate::{
    metrics::Metrics,
    pem::{PemFiles, Pems},
    store::peers::Peers,
};

pub struct Settings {
    pub endpoints: Vec<String>,
    pub prefix: String,
    /// What compaction leaves. None leaves compaction to etcd.
    pub history: Option<Duration>,
    pub login: Option<(String, String)>,
    /// Each new connection takes what these hold by then.
    pub files: Arc<PemFiles>,
    pub peers: Arc<Peers>,
    pub metrics: Arc<Metrics>,
}

impl Settings {
    /// As etcd's own client does, it goes on without its login while etcd asks for none. When that
    /// changes, calls fail, and the follower connects again.
    pub(super) async fn connect(&self, endpoint: &str) -> anyhow::Result<Client> {
        if let Some((user, password)) = &self.login {
            let options =
                self.connect_options().with_user(user, password).with_auto_token_refresh(true);
            match Client::connect([endpoint], Some(options)).await.map_err(anyhow::Error::from) {
                Err(error) if describe(&error).ends_with("authentication is not enabled") => {}
                result => return result,
            }
        }
        Ok(Client::connect([endpoint], Some(self.connect_options())).await?)
    }

    fn connect_options(&self) -> ConnectOptions {
        // Without require-leader, a member that has lost its quorum keeps a watch open in silence.
        let options =
            ConnectOptions::new().with_require_leader(true).with_connect_timeout(PATIENCE);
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
