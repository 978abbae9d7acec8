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

impl Certificates {
    pub fn replace_identity_by(&self, new: &Self) {
        std::fs::copy(&new.cert, &self.cert).unwrap();
        std::fs::copy(&new.key, &self.key).unwrap();
    }

    pub fn replace_by(&self, new: &Self) {
        self.replace_identity_by(new);
        std::fs::copy(&new.ca, &self.ca).unwrap();
    }
}

pub fn certificates() -> Certificates {
    valid_until(2999)
}

pub fn expired_certificates() -> Certificates {
    valid_until(2001)
}

fn valid_until(year: i32) -> Certificates {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test authority");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    let cert = params.signed_by(&key, &ca).unwrap();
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
