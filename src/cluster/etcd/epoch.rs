//! Finds the epoch or begins a new one, and migrates a prefix that has an older format.

use std::time::Duration;

use anyhow::Context;
use etcd_client::{Compare, CompareOp, KeyValue, Txn, TxnOp};
use prost::Message;
use tokio::time::sleep;

use super::link::{HEAD_KEY, Link, patiently};
use crate::storage::{FORMAT, META_KEY, Meta, StoreError};

/// A replica of any release writes the head key twice a second.
const RUNNING_REPLICAS_WRITE_WITHIN: Duration = Duration::from_secs(2);

/// Whether any replica is writing under the prefix.
async fn is_in_use(link: &Link) -> anyhow::Result<bool> {
    let head =
        async || anyhow::Ok(link.get(HEAD_KEY).await?.kvs().first().map(KeyValue::mod_revision));
    let before = head().await?;
    sleep(RUNNING_REPLICAS_WRITE_WITHIN).await;
    Ok(head().await? != before)
}

/// Returns the store's own record, with `bulk_after` filled in.
///
/// A new epoch begins on a new prefix, in another etcd cluster, and after a restored snapshot. A restore
/// shows as an etcd that has not reached the revision that was `seen` in the same epoch. A migration
/// makes older replicas cut themselves off, so it is made under them only with `upgrade`.
pub async fn agree_on_epoch(link: &Link, seen: (&str, i64), upgrade: bool) -> anyhow::Result<Meta> {
    let key = link.key(META_KEY);
    let mut in_use = None;
    loop {
        let reply = link.get(META_KEY).await?;
        let header = reply.header().context("a reply has no header")?;
        let stored = reply.kvs().first();
        let mut meta = Meta::default();
        let version = stored.map_or(0, KeyValue::mod_revision);
        if let Some(stored) = stored {
            let foreign =
                |_| StoreError(format!("{key} in etcd is not ours: choose another --etcd-prefix"));
            meta = Meta::decode(stored.value()).map_err(foreign)?;
        }
        let is_older = stored.is_some() && meta.format < FORMAT;
        match in_use {
            // The record is read again afterwards, since another new replica may be the one that writes.
            None if is_older && !upgrade => {
                in_use = Some(is_in_use(link).await?);
                continue;
            }
            Some(true) if is_older => anyhow::bail!(StoreError(format!(
                "replicas of an older livelist are running on {}: stop them all, or start this one with \
                 --upgrade-store, which cuts them off for good. Take an export first",
                link.prefix
            ))),
            _ => meta = meta.migrated("etcd", version as u64)?,
        }
        let rewound = meta.epoch == seen.0 && header.revision() < seen.1;
        if meta.cluster != header.cluster_id() || rewound {
            meta = Meta { cluster: header.cluster_id(), ..Meta::default() }.in_new_epoch();
        } else if !is_older {
            let bulk_after = if meta.bulk_after == 0 { version as u64 } else { meta.bulk_after };
            return Ok(Meta { bulk_after, ..meta });
        }
        let unchanged = Compare::mod_revision(&*key, CompareOp::Equal, version);
        let txn =
            Txn::new().when([unchanged]).and_then([TxnOp::put(&*key, meta.encode_to_vec(), None)]);
        if patiently(async { Ok(link.kv.clone().txn(txn).await?) }).await?.succeeded() && is_older {
            tracing::info!(format = FORMAT, "migrated the store");
        }
    }
}
