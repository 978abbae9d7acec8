//! A client's settings.

use std::{path::PathBuf, time::Duration};

use super::{
    Client, Error,
    dial::{Bearer, Dialer},
    route::Route,
};
use crate::pem::{Identity, PemFiles, Pems};

/// Made by [`Client::builder`].
#[must_use]
pub struct Builder {
    servers: String,
    token: Option<String>,
    group: String,
    given: Pems,
    authority_file: Option<PathBuf>,
    identity_files: Option<(PathBuf, PathBuf)>,
    ping_interval: Duration,
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Builder").field("servers", &self.servers).finish_non_exhaustive()
    }
}

impl Builder {
    pub(super) fn new(servers: &str) -> Self {
        let ping_interval = Duration::from_secs(10);
        Self {
            servers: servers.into(),
            token: None,
            group: "EXECUTOR".into(),
            given: Pems::default(),
            authority_file: None,
            identity_files: None,
            ping_interval,
        }
    }

    pub(super) fn from_env() -> Result<Self, Error> {
        let variable =
            |name| std::env::var(format!("LIVELIST_{name}")).ok().filter(|value| !value.is_empty());
        let plain = Self::new(variable("SERVER").as_deref().unwrap_or("127.0.0.1:50051"));
        let identity_files = match (variable("CERT"), variable("KEY")) {
            (Some(cert), Some(key)) => Some((cert.into(), key.into())),
            (None, None) => None,
            _ => return Err(Error::Settings("set LIVELIST_CERT and LIVELIST_KEY together".into())),
        };
        let token = variable("TOKEN");
        let authority_file = variable("CA").map(Into::into);
        Ok(Self {
            token,
            authority_file,
            identity_files,
            group: variable("GROUP").unwrap_or(plain.group),
            ..plain
        })
    }

    /// Sends this token with every call.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Uses TLS, and trusts this PEM authority in place of the system's.
    pub fn tls_ca(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.given.authority = Some(pem.as_ref().into());
        self
    }

    /// Uses TLS, and shows the server this PEM certificate.
    pub fn tls_identity(mut self, cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.given.identity =
            Some(Identity { cert: cert.as_ref().into(), key: key.as_ref().into() });
        self
    }

    /// As [`Self::tls_ca`], from a file. It is read again whenever a connection has failed, so a
    /// renewed one needs no restart. If it is bad by then, the old one stays in use.
    pub fn tls_ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { authority_file: Some(path.into()), ..self }
    }

    /// As [`Self::tls_identity`], from files that are read like that of [`Self::tls_ca_file`].
    pub fn tls_identity_files(self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity_files: Some((cert.into(), key.into())), ..self }
    }

    /// Quiet after which the server is pinged; 10 s by default. A silent connection is closed after
    /// three and a half times this. Keep it at the server's `--ping-interval` or above.
    pub fn ping_interval(self, ping_interval: Duration) -> Self {
        Self { ping_interval, ..self }
    }

    /// Checks the settings. It does not connect yet.
    pub fn build(self) -> Result<Client, Error> {
        let files = PemFiles::open(self.authority_file, self.identity_files);
        let dialer = Dialer {
            bearer: Bearer::new(self.token.as_deref())?,
            files: files.map_err(|error| Error::Settings(format!("{error:#}")))?,
            given: self.given,
            ping_interval: self.ping_interval,
        };
        Ok(Client { route: Route::new(&self.servers, dialer)?.into(), group: self.group.into() })
    }
}
