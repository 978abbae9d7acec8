//! Shows how near etcd is to its quota, past which every replica is cut off.
//!
//! Before 3.6, etcd tells its quota only in its metrics, so both numbers are read from there.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use reqwest::{Certificate, Identity};
use tokio::time::sleep;

use super::{link::PATIENCE, settings::Settings};
use crate::{
    notices::{Kind, Notice},
    pem::Pems,
    registry::SharedState,
};

const LOOK_EVERY: Duration = Duration::from_secs(10);
const NEAR_PERCENT: u64 = 80;

async fn size_and_quota(settings: &Settings, endpoint: &str) -> anyhow::Result<(u64, u64)> {
    // It fails only if the program has chosen a provider already.
    let _ = crate::pem::provider().install_default();
    let Pems { authority, identity } = settings.files.current();
    let mut client = reqwest::Client::builder().no_proxy().timeout(PATIENCE);
    if authority.is_some() || !settings.uses_tls() {
        client =
            client.tls_certs_only(Certificate::from_pem_bundle(&authority.unwrap_or_default())?);
    }
    if let Some(identity) = identity {
        client =
            client.identity(Identity::from_pem(&[&identity.cert[..], &identity.key].join(&b'\n'))?);
    }
    let scheme = if settings.uses_tls() { "https" } else { "http" };
    let place = endpoint.trim().rsplit("://").next().unwrap_or_default().trim_end_matches('/');
    let text =
        client.build()?.get(format!("{scheme}://{place}/metrics")).send().await?.text().await?;
    let value = |name: &str| {
        let number = text.lines().find_map(|line| line.strip_prefix(name)?.parse::<f64>().ok());
        number.map(|number| number as u64).with_context(|| format!("it has no {name}"))
    };
    Ok((value("etcd_mvcc_db_total_size_in_bytes ")?, value("etcd_server_quota_backend_bytes ")?))
}

/// Asks one member after another, whether or not this replica is cut off.
pub async fn watch_quota(settings: Settings, shared: Arc<SharedState>) {
    for endpoint in settings.endpoints.iter().cycle() {
        match size_and_quota(&settings, endpoint).await {
            Ok((size, quota)) => {
                shared.metrics.etcd_size(size, quota);
                if let Some(percent @ NEAR_PERCENT..) = size.saturating_mul(100).checked_div(quota)
                {
                    let cause = format!(
                        "{endpoint} uses {percent}% of {} MiB: compact and defragment it, or raise \
                         its --quota-backend-bytes",
                        quota >> 20
                    );
                    let lasts = LOOK_EVERY * (settings.endpoints.len() as u32 + 1);
                    shared.notices.raise(Notice::of_server(Kind::EtcdQuota, cause), lasts);
                }
            }
            Err(error) => tracing::debug!(endpoint, %error, "cannot read etcd's metrics"),
        }
        sleep(LOOK_EVERY).await;
    }
}
