//! How to reach etcd.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{net::lookup_host, time::timeout};

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};

use super::link::{PATIENCE, describe};
use crate::{
    address::Target,
    pem::{PemFiles, Pems},
};

#[derive(Clone)]
pub struct Settings {
    pub endpoints: Vec<String>,
    /// Where the members serve their metrics. Empty if that is at the endpoints.
    pub metrics_endpoints: Vec<String>,
    pub prefix: String,
    /// What compaction leaves. None leaves compaction to etcd.
    pub history: Option<Duration>,
    /// It compacts even an etcd that holds another program's keys.
    pub compacts_for_others: bool,
    pub login: Option<(String, String)>,
    /// Each new connection takes what these hold by then.
    pub files: Arc<PemFiles>,
    /// It migrates the store even while older replicas are running on it.
    pub upgrade_store: bool,
}

/// One address of an endpoint.
pub struct Member {
    pub url: String,
    /// The name that its certificate has, if the URL has an address in its place.
    name: Option<String>,
}

/// An endpoint whose name has several addresses stands for as many members. etcd-client would only
/// ever reach the first that accepts a connection, which a frozen one still does.
async fn members_at(endpoint: &str) -> Vec<Member> {
    let expand = async {
        let target = Target::parse(endpoint)?;
        let found = timeout(PATIENCE, lookup_host((target.host(), target.port()?))).await;
        let addresses = BTreeSet::from_iter(found.ok()?.ok()?);
        let scheme = endpoint.split_inclusive("://").next().filter(|_| endpoint.contains("://"));
        let member = |address| Member {
            url: format!("{}{address}", scheme.unwrap_or_default()),
            name: Some(target.host().into()),
        };
        (addresses.len() > 1).then(|| addresses.iter().map(member).collect())
    };
    expand.await.unwrap_or_else(|| vec![Member { url: endpoint.into(), name: None }])
}

impl Settings {
    /// Looks the endpoints' names up again.
    pub(super) async fn members(&self) -> Vec<Member> {
        let each = join_all(self.endpoints.iter().map(|endpoint| members_at(endpoint.trim())));
        each.await.into_iter().flatten().collect()
    }
    /// As etcd's own client does, it goes on without its login while etcd asks for none. When that
    /// changes, calls fail, and the follower connects again.
    pub(super) async fn connect(&self, member: &Member) -> anyhow::Result<Client> {
        if let Some((user, password)) = &self.login {
            let options = self
                .connect_options(member)
                .with_user(user, password)
                .with_auto_token_refresh(true);
            match Client::connect([&member.url], Some(options)).await.map_err(anyhow::Error::from) {
                Err(error) if describe(&error).ends_with("authentication is not enabled") => {}
                result => return result,
            }
        }
        Ok(Client::connect([&member.url], Some(self.connect_options(member))).await?)
    }

    pub(super) fn uses_tls(&self) -> bool {
        let Pems { authority, identity } = self.files.current();
        let https = self.endpoints.iter().any(|url| url.trim().starts_with("https://"));
        https || authority.is_some() || identity.is_some()
    }

    fn connect_options(&self, member: &Member) -> ConnectOptions {
        // Without require-leader, a member that has lost its quorum keeps a watch open in silence.
        let options =
            ConnectOptions::new().with_require_leader(true).with_connect_timeout(PATIENCE);
        let Pems { authority, identity } = self.files.current();
        if !self.uses_tls() {
            return options;
        }
        let mut tls = match authority {
            Some(authority) => TlsOptions::new().ca_certificate(Certificate::from_pem(authority)),
            None => TlsOptions::new().with_native_roots(),
        };
        if let Some(identity) = identity {
            tls = tls.identity(Identity::from_pem(identity.cert, identity.key));
        }
        options.with_tls(member.name.iter().fold(tls, TlsOptions::domain_name))
    }
}
