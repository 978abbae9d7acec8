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
    let is_plain = endpoint.trim().starts_with("http://") || !settings.uses_tls();
    let scheme = if is_plain { "http" } else { "https" };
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
    let endpoints = match &*settings.metrics_endpoints {
        [] => &settings.endpoints,
        given => given,
    };
    let lasts = LOOK_EVERY * (endpoints.len() as u32 + 1);
    let mut failures_in_a_row = 0;
    for endpoint in endpoints.iter().cycle() {
        match size_and_quota(&settings, endpoint).await {
            Ok((size, quota)) => {
                failures_in_a_row = 0;
                shared.notices.clear(Kind::EtcdQuotaUnknown);
                shared.metrics.etcd_size(size, quota);
                if let Some(percent @ NEAR_PERCENT..) = size.saturating_mul(100).checked_div(quota)
                {
                    let cause = format!(
                        "{endpoint} uses {percent}% of {} MiB: compact and defragment it, or raise \
                         its --quota-backend-bytes",
                        quota >> 20
                    );
                    shared.notices.raise(Notice::of_server(Kind::EtcdQuota, cause), lasts);
                }
            }
            // If etcd itself is unreachable, that is reported elsewhere.
            Err(_) if !shared.read(|state, _| state.is_current()) => failures_in_a_row = 0,
            Err(error) => {
                failures_in_a_row += 1;
                if failures_in_a_row > endpoints.len() {
                    let cause = format!(
                        "cannot read the metrics of {endpoint}: {}. Give --etcd-metrics",
                        error.root_cause()
                    );
                    shared.notices.raise(Notice::of_server(Kind::EtcdQuotaUnknown, cause), lasts);
                }
            }
        }
        shared.metrics.etcd_quota_unknown(failures_in_a_row > endpoints.len());
        sleep(LOOK_EVERY).await;
    }
}
