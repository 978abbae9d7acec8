//! Makes connections from a client's settings.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::{error::Error, resolver::Resolver};
use crate::pem::{PemFiles, Pems};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// One server, for the generated clients. See [`Client::call`](super::Client::call).
pub type Connection = InterceptedService<Channel, Bearer>;

/// Adds the client's token to each call.
#[derive(Debug, Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    pub(super) fn new(token: Option<&str>) -> Result<Self, Error> {
        let value =
            token.map(|token| format!("Bearer {}", token.trim()).parse::<AsciiMetadataValue>());
        let unprintable = |_| Error::Settings("a token must be printable ASCII".into());
        let mut value = value.transpose().map_err(unprintable)?;
        value.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Self(value))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// One entry of the client's list of servers.
#[derive(Clone)]
pub struct Server {
    /// As the user gave it.
    pub name: String,
    pub resolver: Arc<Resolver>,
}

impl Server {
    /// The same server, but only at one of its name's addresses.
    pub fn at(&self, address: SocketAddr) -> Self {
        let resolver = Resolver::new(&address.ip().to_string(), address.port());
        Self { name: self.name.clone(), resolver: resolver.into() }
    }
}

/// Our end of a connection. It changes whenever the connection is made again.
#[derive(Clone, Default)]
pub struct LocalAddress(Arc<Mutex<Option<SocketAddr>>>);

impl LocalAddress {
    /// Empty until the connection has been made.
    pub fn text(&self) -> String {
        self.0.lock().map(|address| address.to_string()).unwrap_or_default()
    }
}

pub struct Dialer {
    pub bearer: Bearer,
    pub files: PemFiles,
    /// What was given as text, for what `files` does not have.
    pub given: Pems,
    pub ping_interval: Duration,
}

fn wrong(server: &str, error: &anyhow::Error) -> Error {
    Error::Settings(format!("server {server:?}: {error:#}"))
}

impl Dialer {
    fn pems(&self) -> Pems {
        let read = self.files.current();
        let given = self.given.clone();
        Pems {
            authority: read.authority.or(given.authority),
            identity: read.identity.or(given.identity),
        }
    }

    /// Checks one entry of the list of servers.
    pub fn server(&self, name: &str) -> Result<Server, Error> {
        let endpoint = self.endpoint(name).map_err(|error| wrong(name, &error))?;
        let uri = endpoint.uri();
        let https = endpoint.uri().scheme_str() == Some("https");
        // A port that is no number would be taken for none.
        let after_host =
            uri.authority().and_then(|authority| authority.as_str().rsplit_once(uri.host()?));
        if uri.port_u16().is_none() && after_host.is_some_and(|(_, rest)| !rest.is_empty()) {
            return Err(Error::Settings(format!(
                "give a server as HOST:PORT, with a port from 1 to 65535, not {name:?}"
            )));
        }
        let port = uri.port_u16().unwrap_or(if https { 443 } else { 80 });
        let resolver = Resolver::new(uri.host().unwrap_or_default(), port).into();
        Ok(Server { name: name.into(), resolver })
    }

    /// It connects when first used.
    pub fn dial(&self, server: &Server) -> Result<(Connection, LocalAddress), Error> {
        let endpoint = self.endpoint(&server.name).map_err(|error| wrong(&server.name, &error))?;
        let local = LocalAddress::default();
        let shared = (server.resolver.clone(), local.clone());
        let channel = endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (resolver, local) = shared.clone();
            async move {
                let socket = resolver.connect().await?;
                *local.0.lock() = Some(socket.local_addr()?);
                Ok::<_, io::Error>(TokioIo::new(socket))
            }
        }));
        Ok((InterceptedService::new(channel, self.bearer.clone()), local))
    }

    /// As [`Self::dial`], with what the PEM files hold by now.
    pub fn dial_again(&self, server: &Server) -> Result<(Connection, LocalAddress), Error> {
        self.files.refresh();
        self.dial(server)
    }

    /// A server that refuses our certificate may only hang up, so the likely cause is added here.
    pub fn explain(&self, error: Error) -> Error {
        let Error::Unreachable { server, cause } = error else { return error };
        match self.pems().identity.map(|identity| identity.check_dates()) {
            Some(Err(why)) => Error::Unreachable {
                server,
                cause: format!("{cause}; the client certificate is no use: {why}"),
            },
            _ => Error::Unreachable { server, cause },
        }
    }

    fn endpoint(&self, server: &str) -> anyhow::Result<Endpoint> {
        let Pems { authority, identity } = self.pems();
        let wants_tls = authority.is_some() || identity.is_some();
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
            // The server takes our closing for a crash, so on a silent line it must give up first.
            // Behind a proxy, its pings can be a whole interval later than ours.
            .keep_alive_timeout(self.ping_interval.saturating_mul(5) / 2);
        if scheme == "http" {
            return Ok(endpoint);
        }
        let mut tls = match authority {
            Some(authority) => {
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some(identity) = identity {
            tls = tls.identity(Identity::from_pem(identity.cert, identity.key));
        }
        Ok(endpoint.tls_config(tls.timeout(CONNECT_TIMEOUT))?)
    }
}
