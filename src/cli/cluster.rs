//! `livelist replicas` and `health`.

use std::time::Duration;

use futures_util::future::join_all;
use livelist::{
    client::Error,
    proto::{ListReplicasRequest, ListReplicasResponse, Replica, cluster_client::ClusterClient},
};
use tonic::Status;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{
    output::{json, say, table, tell},
    remote::{Remote, call},
    split::check_one_registry,
};

pub async fn replicas(remote: &Remote) -> anyhow::Result<()> {
    let ListReplicasResponse { replicas, .. } =
        call!(remote.client().await?, ClusterClient.list_replicas(ListReplicasRequest {}))?;
    let row = |replica: Replica| {
        let heard = format!(
            "{} ago",
            humantime::format_duration(Duration::from_millis(replica.silent_millis))
        );
        [replica.name, replica.version, replica.state, replica.streams.to_string(), heard]
    };
    if remote.json {
        json(replicas)?;
    } else if replicas.is_empty() {
        tell("this server is no replica: it keeps its own store");
    } else {
        table(
            ["NAME", "VERSION", "STATE", "STREAMS", "LAST HEARD"],
            replicas.into_iter().map(row),
        )?;
    }
    Ok(())
}

async fn check(remote: &Remote, server: &str) -> Result<(), Error> {
    let check = |to| async {
        let reply = HealthClient::new(to).check(HealthCheckRequest::default()).await?;
        let serving = reply.get_ref().status() == ServingStatus::Serving;
        serving
            .then_some(reply)
            .ok_or_else(|| Status::unavailable("NOT_SERVING: it is stopping, or cut off from etcd"))
    };
    remote.client_of(server)?.call(check).await.map(drop)
}

/// Succeeds if the servers are one registry and any is serving. It names those that are not.
pub async fn health(remote: &Remote) -> anyhow::Result<()> {
    check_one_registry(&remote.offline_client()?).await?;
    let servers: Vec<_> = remote.servers().collect();
    let results = join_all(servers.iter().map(|server| check(remote, server))).await;
    let mut down: Vec<_> = servers
        .iter()
        .zip(results)
        .filter_map(|(server, result)| Some((server, result.err()?)))
        .collect();
    let serving = down.len() < servers.len();
    let status = if serving { "SERVING" } else { "NOT_SERVING" };
    // A probe reads the exit status, which a closed pipe must not change.
    let _ = match remote.json {
        true if servers.len() == 1 => json([serde_json::json!({ "status": status })]),
        true => json([
            serde_json::json!({ "status": status, "down": Vec::from_iter(down.iter().map(|(server, _)| server)) }),
        ]),
        false if serving => say(status),
        false => Ok(()),
    };
    let last = down.pop_if(|_| !serving);
    down.iter()
        .for_each(|(server, error)| tell(format_args!("warning: {server} is down: {error}")));
    match last {
        Some((_, error)) if servers.len() == 1 => Err(error.into()),
        Some((server, error)) => {
            Err(anyhow::Error::from(error).context(format!("{server} is down too")))
        }
        None => Ok(()),
    }
}
