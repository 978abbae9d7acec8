//! The PEM files of one end of TLS. They are read again on request, so that a renewed
//! certificate needs no restart, and a bad file never replaces a good one.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use rustls::{
    CertificateError, RootCertStore,
    client::verify_server_cert_signed_by_trust_anchor,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}

pub fn roots(pem: &[u8]) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(pem)?);
    ensure!(!roots.is_empty(), "none of its certificates can be read");
    Ok(roots)
}

fn private_key(pem: &[u8]) -> anyhow::Result<PrivateKeyDer<'static>> {
    let key = PrivateKeyDer::from_pem_slice(pem).context("it holds no PEM private key")?;
    ensure!(
        provider().key_provider.load_private_key(key.clone_key()).is_ok(),
        "this kind of key is not supported (P-521 is one such): use ECDSA on P-256 or P-384, \
         Ed25519, or RSA of 2048 to 4096 bits"
    );
    Ok(key)
}

/// A certificate chain and its private key, as PEM.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub cert: Vec<u8>,
    pub key: Vec<u8>,
}

impl Identity {
    fn read(cert_path: &Path, key_path: &Path) -> anyhow::Result<Self> {
        let (cert, chain) = read(cert_path, certificates)?;
        let (key, private) = read(key_path, private_key)?;
        CertifiedKey::from_der(chain, private, &provider()).with_context(|| {
            format!("{} and {} do not make a pair", cert_path.display(), key_path.display())
        })?;
        Ok(Self { cert, key })
    }

    /// Fails if a peer would refuse the certificate today for its dates.
    pub fn check_dates(&self) -> anyhow::Result<()> {
        let chain = certificates(&self.cert)?;
        let leaf = ParsedCertificate::try_from(&chain[0])?;
        let nobody = RootCertStore::empty();
        // The dates are checked first, so any other error means that they are right.
        match verify_server_cert_signed_by_trust_anchor(&leaf, &nobody, &[], UnixTime::now(), &[]) {
            Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
                not_after,
                ..
            })) => {
                bail!("it expired at {}", date(not_after))
            }
            Err(rustls::Error::InvalidCertificate(CertificateError::NotValidYetContext {
                not_before,
                ..
            })) => {
                bail!("it is not valid before {}", date(not_before))
            }
            _ => Ok(()),
        }
    }
}

fn date(time: UnixTime) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_secs(time.as_secs())).to_string()
}

fn read<T>(path: &Path, parse: fn(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<(Vec<u8>, T)> {
    let both =
        fs::read(path).map_err(Into::into).and_then(|pem| parse(&pem).map(|parsed| (pem, parsed)));
    both.with_context(|| format!("cannot use {}", path.display()))
}

/// What the files held when they were last good.
#[derive(Clone, Default, PartialEq)]
pub struct Pems {
    pub authority: Option<Vec<u8>>,
    pub identity: Option<Identity>,
}

pub struct PemFiles {
    authority: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    /// With the problems that have been logged, so that each is logged once.
    state: Mutex<(Pems, Vec<String>)>,
}

impl PemFiles {
    /// `identity` is a certificate chain and its key.
    pub fn open(
        authority: Option<PathBuf>,
        identity: Option<(PathBuf, PathBuf)>,
    ) -> anyhow::Result<Self> {
        let pems = Pems {
            authority: authority
                .as_ref()
                .map(|path| read(path, roots))
                .transpose()?
                .map(|(pem, _)| pem),
            identity: identity.as_ref().map(|(cert, key)| Identity::read(cert, key)).transpose()?,
        };
        Ok(Self { authority, identity, state: Mutex::new((pems, Vec::new())) })
    }

    pub fn current(&self) -> Pems {
        self.state.lock().0.clone()
    }

    /// Reads the files again, and logs what is wrong with them. True when something has changed.
    pub fn refresh(&self) -> bool {
        let mut pems = self.current();
        let mut problems = Vec::new();
        let mut keep_old = |error| problems.push(format!("{error:#}; the old one stays in use"));
        match self.authority.as_ref().map(|path| read(path, roots)).transpose() {
            Ok(authority) => pems.authority = authority.map(|(pem, _)| pem),
            Err(error) => keep_old(error),
        }
        if let Some((cert, key)) = &self.identity {
            let cannot_use = || format!("cannot use {}", cert.display());
            match Identity::read(cert, key) {
                Ok(new) if pems.identity.as_ref() == Some(&new) => {}
                Ok(new) => match new.check_dates().with_context(cannot_use) {
                    Ok(()) => pems.identity = Some(new),
                    Err(error) => keep_old(error),
                },
                Err(error) => keep_old(error),
            }
            if let Some(Err(error)) = pems.identity.as_ref().map(Identity::check_dates) {
                problems.push(format!(
                    "peers will refuse the certificate from {}: {error}",
                    cert.display()
                ));
            }
        }
        let (old, logged) =
            std::mem::replace(&mut *self.state.lock(), (pems.clone(), problems.clone()));
        problems
            .iter()
            .filter(|new| !logged.contains(new))
            .for_each(|new| tracing::error!("{new}"));
        let changed = old != pems;
        if changed {
            tracing::info!("read renewed certificates");
        }
        changed
    }
}
