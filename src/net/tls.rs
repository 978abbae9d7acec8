//! The listeners' TLS, which follows its PEM files.

use std::sync::Arc;

use anyhow::Context;
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use crate::pem::{self, PemFiles, Pems};

#[derive(Clone, Copy)]
pub enum Alpn {
    Http1,
    Http2,
}

pub struct Tls {
    files: Arc<PemFiles>,
    /// One for each [`Alpn`]. A connection keeps the certificate that it began with.
    acceptors: RwLock<[TlsAcceptor; 2]>,
}

/// With an authority, every client must show a certificate that it has signed.
fn acceptors(Pems { authority, identity }: Pems) -> anyhow::Result<[TlsAcceptor; 2]> {
    let (provider, identity) = (Arc::new(pem::provider()), identity.context("no certificate")?);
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
        Arc::new(config).into()
    }))
}

impl Tls {
    pub fn new(files: Arc<PemFiles>) -> anyhow::Result<Self> {
        Ok(Self { acceptors: acceptors(files.current())?.into(), files })
    }

    pub fn acceptor(&self, alpn: Alpn) -> TlsAcceptor {
        self.acceptors.read()[alpn as usize].clone()
    }

    /// Reads the files again. It blocks.
    pub fn refresh(&self) {
        if self.files.refresh() {
            match acceptors(self.files.current()) {
                Ok(new) => *self.acceptors.write() = new,
                Err(error) => tracing::error!("{error:#}; the old certificates stay in use"),
            }
        }
    }
}
