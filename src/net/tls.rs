//! The listeners' TLS, which follows its PEM files.

use std::{io, sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::{Acceptor, WebPkiClientVerifier},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    runtime::Handle,
    sync::Semaphore,
    task::yield_now,
    time::timeout,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use crate::pem::{self, PemFiles, Pems};

/// A handshake that has not had its turn by then is dropped, and its client tries again. With a longer
/// queue, every turn could go to a client that has given up.
const TURN_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Alpn {
    Http1,
    Http2,
}

pub struct Tls {
    files: Arc<PemFiles>,
    /// One for each [`Alpn`]. A connection keeps the certificate that it began with.
    configs: RwLock<[Arc<ServerConfig>; 2]>,
    /// A signature can take a millisecond. When a whole fleet connects at once, each thread makes one
    /// at a time, and serves the open connections in between.
    turns: Semaphore,
}

/// With an authority, every client must show a certificate that it has signed.
fn configs(Pems { authority, identity }: Pems) -> anyhow::Result<[Arc<ServerConfig>; 2]> {
    let provider = Arc::new(pem::provider());
    let identity = identity.context("no certificate")?;
    let verifier = match authority {
        Some(authority) => {
            let roots = pem::roots(&authority)?.into();
            WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            pem::certificates(&identity.cert)?,
            PrivateKeyDer::from_pem_slice(&identity.key)?,
        )?;
    Ok(["http/1.1", "h2"].map(|protocol| {
        let mut config = config.clone();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config)
    }))
}

impl Tls {
    pub fn new(files: Arc<PemFiles>) -> anyhow::Result<Self> {
        let turns = Semaphore::new(Handle::current().metrics().num_workers());
        Ok(Self { configs: configs(files.current())?.into(), files, turns })
    }

    /// No turn is held while the client is waited for.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        alpn: Alpn,
    ) -> io::Result<TlsStream<S>> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let turn = timeout(TURN_WITHIN, self.turns.acquire()).await?;
        yield_now().await;
        let config = self.configs.read()[alpn as usize].clone();
        let signed = hello.into_stream(config);
        drop(turn);
        signed.await
    }

    /// Reads the files again. It blocks.
    pub fn refresh(&self) {
        if self.files.refresh() {
            match configs(self.files.current()) {
                Ok(new) => *self.configs.write() = new,
                Err(error) => tracing::error!("{error:#}; the old certificates stay in use"),
            }
        }
    }
}
