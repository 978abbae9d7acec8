//! What runs beside the watch for as long as a link lasts. An error ends the link.

use std::{convert::Infallible, future::pending, time::Duration};

use etcd_client::GetOptions;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use tonic::Code;

use super::link::{HEAD_KEY, Link, describe, has_code, is_outdated_login, patiently};
use crate::metrics::Metrics;

const CANARY_EVERY: Duration = Duration::from_millis(500);
/// The most readers that share one read.
pub const READERS: usize = 32_768;

/// Each reader is told whether the mirror has caught up.
pub type Reads = mpsc::Receiver<oneshot::Sender<bool>>;

/// Only a write that comes back through the watch proves that the mirror is current.
pub async fn canary(link: &Link) -> anyhow::Result<Infallible> {
    loop {
        sleep(CANARY_EVERY).await;
        link.commit(&[]).await?;
    }
}

/// Makes one read for all who have asked since the last. One that fails, fails only them.
pub async fn serve_reads(link: &Link, mut reads: Reads) -> anyhow::Result<Infallible> {
    let mut readers = Vec::new();
    while reads.recv_many(&mut readers, READERS).await > 0 {
        let current = match link.read_head().await {
            // The readers then ask again, by the next link.
            Err(error) if is_outdated_login(&error) => return Err(error),
            result => result.is_ok(),
        };
        readers.drain(..).for_each(|reader| _ = reader.send(current));
    }
    pending().await
}

/// Without this, the history of heartbeats fills etcd's quota. Each compaction makes every member
/// walk all its keys, so a replica leaves out its turn when another has just had one.
pub async fn compact(
    link: &Link,
    history: Option<Duration>,
    metrics: &Metrics,
) -> anyhow::Result<Infallible> {
    let Some(history) = history else { return pending().await };
    let mut last_turn = None;
    loop {
        let revision = *link.applied.borrow();
        // The jitter parts replicas that started together, which would not see each other's turns.
        sleep(history.mul_f64(1.0 + fastrand::f64() / 10.0)).await;
        let turn = async {
            if let Some(last) = last_turn.replace(revision) {
                let then = GetOptions::new().with_revision(last).with_count_only();
                link.kv.clone().get(link.key(HEAD_KEY), Some(then)).await?;
            }
            Ok(link.kv.clone().compact(revision, None).await?)
        };
        // Either call gets OUT_OF_RANGE when another replica has compacted past its revision.
        if let Err(error) = patiently(turn).await
            && !has_code(&error, &[Code::OutOfRange])
        {
            metrics.compaction_failure();
            let cure = "if the login may not compact, give it etcd's root role, or give etcd \
                        --auto-compaction-retention and livelist --etcd-compact off";
            tracing::warn!(
                cause = describe(&error),
                cure,
                "cannot compact etcd's history, so its quota will fill"
            );
        }
    }
}
