//! The flags that say which registry to call, and how.

use std::path::{Path, PathBuf};

use clap::{Args, builder::BoolishValueParser};
use livelist::client::{Client, Error};
use tonic::Code;

use super::{output::tell, split::check_one_registry};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Remote {
    /// One server, or several joined by commas
    #[arg(
        long,
        env = "LIVELIST_SERVER",
        value_name = "HOST:PORT,...",
        default_value = "127.0.0.1:50051"
    )]
    server: String,

    /// The kind of instance
    #[arg(long, env = "LIVELIST_GROUP", default_value = "EXECUTOR")]
    pub group: String,

    /// Print JSON, one object to a line
    #[arg(long, env = "LIVELIST_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,

    /// The token to send
    #[arg(long, env = "LIVELIST_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// Use TLS, and trust this PEM authority
    #[arg(long, env = "LIVELIST_CA", value_name = "FILE")]
    ca: Option<PathBuf>,

    /// Use TLS, and show this PEM client certificate
    #[arg(long, env = "LIVELIST_CERT", value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,

    /// That certificate's PEM private key
    #[arg(long, env = "LIVELIST_KEY", value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Remote {
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.server.split(',').map(str::trim).filter(|server| !server.is_empty())
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// The authority, the certificate and its key.
    pub fn tls_files(&self) -> [Option<&Path>; 3] {
        [&self.ca, &self.cert, &self.key].map(Option::as_deref)
    }

    /// Checks the settings, and calls nobody.
    pub fn offline_client(&self) -> Result<Client, Error> {
        self.client_of(&self.server)
    }

    /// Warns if the servers are not one registry.
    pub async fn client(&self) -> anyhow::Result<Client> {
        let client = self.offline_client()?;
        if let Err(split) = check_one_registry(&client).await {
            tell(format_args!("warning: {split}"));
        }
        Ok(client)
    }

    pub fn client_of(&self, servers: &str) -> Result<Client, Error> {
        let mut builder = Client::builder(servers);
        if let Some(token) = &self.token {
            builder = builder.token(token);
        }
        if let Some(ca) = &self.ca {
            builder = builder.tls_ca_file(ca);
        }
        if let Some((cert, key)) = self.cert.as_ref().zip(self.key.as_ref()) {
            builder = builder.tls_identity_files(cert, key);
        }
        builder.build()
    }
}

/// How the system, HTTP/2 and TLS each word a connection that the other end has closed.
const HUNG_UP: [&str; 4] = ["closed", "reset", "roken pipe", "handshake eof"];

/// What to do about an error, where that takes a flag which the client does not know of.
pub fn advice(error: &anyhow::Error) -> &'static str {
    match error.downcast_ref() {
        Some(Error::Unreachable { cause, .. }) if cause.contains("expired") => {
            ". Renew that certificate"
        }
        Some(Error::Unreachable { cause, .. })
            if HUNG_UP.iter().any(|word| cause.contains(word)) =>
        {
            ". The server closed the connection: it may be at its --max-connections, be cut off \
             from etcd, or need TLS (--ca, --cert)"
        }
        Some(Error::Unreachable { .. }) => {
            ". Is `livelist serve` running? Check --server, and --ca if it uses TLS"
        }
        Some(Error::Refused(status)) if status.code() == Code::Unauthenticated => {
            ". Set --token or LIVELIST_TOKEN"
        }
        _ => "",
    }
}

/// `call!(client, RegistryClient.list_group(request))` makes that call through the client.
macro_rules! call {
    ($client:expr, $stub:ident . $method:ident ($request:expr)) => {{
        let request = &$request;
        $client.call(|to| async { $stub::new(to).$method(Clone::clone(request)).await }).await
    }};
}
pub(super) use call;
