//! Checks the settings at start-up, so that each mistake is refused by the name of its flag.

use std::time::Duration;

use anyhow::{Context, ensure};

use super::config::Config;
use crate::model::{SuspectAfter, limits, watcher_name};

impl Config {
    /// A template with a variable that is not set leaves a blank, which means nothing here.
    pub(super) fn drop_blanks(&mut self) {
        let meant_as_replica = !self.etcd.is_empty();
        self.etcd.retain(|endpoint| !endpoint.trim().is_empty());
        if meant_as_replica && self.etcd.is_empty() {
            tracing::warn!(
                "--etcd is empty, so this server is no replica, and keeps its own store"
            );
        }
        for text in [
            &mut self.xxl_admin,
            &mut self.xxl_admin_token,
            &mut self.xxl_database,
            &mut self.xxl_database_user,
            &mut self.xxl_database_password,
            &mut self.replica_name,
            &mut self.etcd_user,
            &mut self.etcd_password,
        ] {
            text.take_if(|text| text.trim().is_empty());
        }
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        let day = Duration::from_secs(limits::SECONDS.into());
        let spans = [
            ("--dead-timeout", self.dead_timeout),
            ("--monitor-interval", self.monitor_interval),
            ("--ping-interval", self.ping_interval),
            ("--etcd-compact", self.etcd_compact.history().unwrap_or(day)),
        ];
        for (flag, span) in spans {
            ensure!(
                (Duration::from_millis(100)..=day).contains(&span),
                "{flag} must be from 100ms to 1day"
            );
        }
        if let SuspectAfter::Time(limit) = self.suspect_after {
            let (least, most) = limits::SUSPECT_SECONDS.into_inner();
            let range = Duration::from_secs(least.into())..=Duration::from_secs(most.into());
            ensure!(
                range.contains(&limit) && limit < self.dead_timeout,
                "--suspect-after must be from 3s to 1h, and under --dead-timeout; or auto, or off"
            );
        }
        ensure!(self.attach_grace <= Some(day), "--attach-grace must be at most 1day");
        ensure!(self.settle <= day, "--settle must be at most 1day");
        let name = self.replica_name.as_deref().map(watcher_name).transpose();
        name.context("--replica-name")?;
        let pairs = [
            ("--tls-cert and --tls-key", self.tls_cert.is_some(), self.tls_key.is_some()),
            ("--etcd-cert and --etcd-key", self.etcd_cert.is_some(), self.etcd_key.is_some()),
            (
                "--etcd-user and --etcd-password",
                self.etcd_user.is_some(),
                self.etcd_password.is_some(),
            ),
        ];
        for (flags, first, second) in pairs {
            ensure!(first == second, "{flags} go together");
        }
        ensure!(
            self.tls_client_ca.is_none() || self.tls_cert.is_some(),
            "--tls-client-ca needs --tls-cert"
        );
        ensure!(
            self.xxl_admin.is_none() || self.http_listen.is_some(),
            "--xxl-admin needs --http-listen"
        );
        ensure!(
            self.xxl_database.is_none() || self.xxl_admin.is_some(),
            "--xxl-database needs --xxl-admin"
        );
        ensure!(
            self.xxl_database_password.is_none() || self.xxl_database_password_file.is_none(),
            "give only one of --xxl-database-password and --xxl-database-password-file"
        );
        let guarded = self.token.is_some() || self.token_file.is_some() || self.allow_anonymous;
        for address in [self.listen].into_iter().chain(self.http_listen) {
            ensure!(
                guarded || address.ip().to_canonical().is_loopback(),
                "anyone who reaches {address} could change the lists: set --token or --token-file, \
                 or give --allow-anonymous"
            );
        }
        Ok(())
    }
}
