//! The listeners' TLS settings, from PEM files.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

/// With `client_ca`, every client must show a certificate that it has signed.
pub fn config(cert: &Path, key: &Path, client_ca: Option<&Path>) -> anyhow::Result<ServerConfig> {
    let provider = Arc::new(provider());
    let mut verifier = WebPkiClientVerifier::no_client_auth();
    if let Some(path) = client_ca {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(path)?);
        verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    }
    let private_key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a PEM private key from {}", key.display()))?;
    ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(cert)?, private_key)
        .context("--tls-cert and --tls-key do not make a pair")
}

pub fn acceptor(config: &ServerConfig, protocol: &str) -> TlsAcceptor {
    let mut config = config.clone();
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config).into()
}
