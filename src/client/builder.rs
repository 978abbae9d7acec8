//! A client's settings, and the connections made from them.

use std::{sync::Arc, time::Duration};

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::{Client, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// One server, for the generated clients. See [`Client::call`].
pub type Connection = InterceptedService<Channel, Bearer>;

/// Adds the client's token to each call.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// Made by [`Client::builder`].
#[must_use]
pub struct Builder {
    servers: String,
    token: Option<String>,
    authority: Option<Certificate>,
    identity: Option<Identity>,
    ping_interval: Duration,
}

impl Builder {
    pub(super) fn new(servers: &str) -> Self {
        let ping_interval = Duration::from_secs(10);
        Self {
            servers: servers.into(),
            token: None,
            authority: None,
            identity: None,
            ping_interval,
        }
    }

    /// Sends this token with every call.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Uses TLS, and trusts this PEM authority in place of the system's.
    pub fn tls_ca(self, pem: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(Certificate::from_pem(pem)), ..self }
    }

    /// Uses TLS, and shows the server this PEM certificate.
    pub fn tls_identity(self, cert: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some(Identity::from_pem(cert, key)), ..self }
    }

    /// Quiet after which the server is pinged; 10 s by default. A silent server is given up after
    /// two and a half times this. Keep it at the server's `--ping-interval` or above.
    pub fn ping_interval(self, ping_interval: Duration) -> Self {
        Self { ping_interval, ..self }
    }

    /// Checks the settings. It does not connect yet.
    pub fn build(self) -> Result<Client, Error> {
        let bearer = self
            .token
            .as_ref()
            .map(|token| format!("Bearer {}", token.trim()).parse::<AsciiMetadataValue>());
        let mut bearer = bearer
            .transpose()
            .map_err(|_| Error::Settings("a token must be printable ASCII".into()))?;
        bearer.iter_mut().for_each(|value| value.set_sensitive(true));
        let connect = |server: &str| {
            let endpoint = self
                .endpoint(server)
                .map_err(|error| Error::Settings(format!("server {server:?}: {error:#}")))?;
            Ok((
                server.to_owned(),
                InterceptedService::new(endpoint.connect_lazy(), Bearer(bearer.clone())),
            ))
        };
        let named = self.servers.split(',').map(str::trim).filter(|server| !server.is_empty());
        let servers: Arc<[_]> = named.map(connect).collect::<Result<_, Error>>()?;
        if servers.is_empty() {
            return Err(Error::Settings("no server is given: name one as HOST:PORT".into()));
        }
        Ok(Client { servers, turn: Arc::default() })
    }

    fn endpoint(&self, server: &str) -> anyhow::Result<Endpoint> {
        let wants_tls = self.authority.is_some() || self.identity.is_some();
        let (scheme, rest) =
            server.split_once("://").unwrap_or((if wants_tls { "https" } else { "http" }, server));
        anyhow::ensure!(
            matches!(scheme, "http" | "https"),
            "give HOST:PORT, or a URL with http or https"
        );
        anyhow::ensure!(
            scheme == "https" || !wants_tls,
            "TLS is set up, so give https:// or no scheme"
        );
        let endpoint = Endpoint::from_shared(format!("{scheme}://{rest}"))
            .map_err(|_| anyhow::anyhow!("give HOST:PORT"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(self.ping_interval)
            // The server takes our closing for a crash. So on a silent line, it must give up first.
            .keep_alive_timeout(self.ping_interval.saturating_mul(3) / 2);
        if scheme == "http" {
            return Ok(endpoint);
        }
        let mut tls = match self.authority.clone() {
            Some(authority) => ClientTlsConfig::new().ca_certificate(authority),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some(identity) = self.identity.clone() {
            tls = tls.identity(identity);
        }
        Ok(endpoint.tls_config(tls.timeout(CONNECT_TIMEOUT))?)
    }
}
