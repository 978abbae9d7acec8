//! A throwaway authority, and one certificate that serves both ends on loopback.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// The fields are the paths of PEM files.
pub struct Certificates {
    pub ca: String,
    pub cert: String,
    pub key: String,
    _dir: TempDir,
}

pub fn certificates() -> Certificates {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test authority");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let (key, dir) = (KeyPair::generate().unwrap(), tempfile::tempdir().unwrap());
    let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &ca).unwrap();
    let save = |name, pem| {
        let path = dir.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    };
    Certificates {
        ca: save("ca", ca.pem()),
        cert: save("cert", cert.pem()),
        key: save("key", key.serialize_pem()),
        _dir: dir,
    }
}
