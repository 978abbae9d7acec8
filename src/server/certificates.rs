//! Every PEM file that the server is given, and the task that reads them again.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, task::spawn_blocking, time::timeout};

use super::config::Config;
use crate::{net::Tls, pem::PemFiles};

/// A certificate manager replaces files without telling anyone.
const READ_EVERY: Duration = Duration::from_secs(5);

pub struct Certificates {
    pub listeners: Option<Arc<Tls>>,
    pub etcd: Arc<PemFiles>,
    asked: Notify,
}

impl Certificates {
    pub fn open(config: &Config) -> anyhow::Result<Arc<Self>> {
        let listeners = config.tls_cert.clone().zip(config.tls_key.clone()).map(|identity| {
            let files = PemFiles::open(config.tls_client_ca.clone(), Some(identity))?;
            Tls::new(files.into()).map(Arc::new)
        });
        let identity = config.etcd_cert.clone().zip(config.etcd_key.clone());
        let etcd = PemFiles::open(config.etcd_ca.clone(), identity)?.into();
        let certificates = Self { listeners: listeners.transpose()?, etcd, asked: Notify::new() };
        // This logs an expired certificate before anything fails because of it.
        certificates.refresh();
        Ok(Arc::new(certificates))
    }

    fn refresh(&self) {
        self.listeners.iter().for_each(|tls| tls.refresh());
        self.etcd.refresh();
    }

    pub fn read_now(&self) {
        self.asked.notify_one();
    }

    pub async fn keep_current(self: Arc<Self>) {
        loop {
            let _ = timeout(READ_EVERY, self.asked.notified()).await;
            let this = self.clone();
            let _ = spawn_blocking(move || this.refresh()).await;
        }
    }
}
