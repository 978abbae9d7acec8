//! Notices when `--server` names separate registries, between which a fleet would be split.

use std::{collections::BTreeMap, time::Duration};

use anyhow::ensure;
use futures_util::future::join_all;
use livelist::{
    client::{Client, Connection},
    proto::EPOCH_HEADER,
};
use tokio::time::timeout;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

/// A frozen server delays a command by no more than this.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

/// None unless it is serving: a replica that is cut off may have missed a new epoch.
async fn epoch(server: Connection) -> Option<String> {
    let mut health = HealthClient::new(server);
    let reply =
        timeout(ANSWER_WITHIN, health.check(HealthCheckRequest::default())).await.ok()?.ok()?;
    let epoch = reply.metadata().get(EPOCH_HEADER)?.to_str().ok()?;
    (reply.get_ref().status() == ServingStatus::Serving).then(|| epoch.into())
}

pub async fn check_one_registry(client: &Client) -> anyhow::Result<()> {
    let servers = timeout(ANSWER_WITHIN, client.connections()).await.unwrap_or_default();
    if servers.len() < 2 {
        return Ok(());
    }
    let ask = async |(address, server)| Some((epoch(server).await?, address));
    let registries: BTreeMap<_, _> =
        join_all(servers.into_iter().map(ask)).await.into_iter().flatten().collect();
    ensure!(
        registries.len() < 2,
        "{} are different registries, so executors and schedulers would split between them: give \
         --server one of them, or replicas that share an etcd",
        Vec::from_iter(registries.values().map(ToString::to_string)).join(" and ")
    );
    Ok(())
}
