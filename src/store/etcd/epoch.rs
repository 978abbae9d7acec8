//! Finds the epoch, or begins a new one.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use etcd_client::{Compare, CompareOp, KeyValue, Txn, TxnOp};
use prost::Message;

use super::link::Link;
use crate::store::{
    StoreError,
    meta::{META_KEY, Meta},
};

/// Begins a new epoch on a new prefix, in another cluster, and after a restored snapshot,
/// which shows as an etcd that has not reached the revision that was `seen` in the same epoch.
/// A new epoch keeps the format, and the link learns it.
pub async fn agree_on_epoch(link: &Link, seen: (&str, i64)) -> anyhow::Result<String> {
    let key = link.key(META_KEY);
    loop {
        let reply = link.kv.clone().get(&*key, None).await?;
        let header = reply.header().context("a reply has no header")?;
        let stored = reply.kvs().first();
        if let Some(stored) = stored {
            let foreign =
                |_| StoreError(format!("{key} in etcd is not ours: choose another --etcd-prefix"));
            let meta = Meta::decode(stored.value()).map_err(foreign)?;
            meta.check_format("etcd")?;
            link.format.store(meta.format(), Relaxed);
            let rewound = meta.epoch() == seen.0 && header.revision() < seen.1;
            if meta.cluster == header.cluster_id() && !rewound {
                return Ok(meta.epoch().to_owned());
            }
        }
        let mut meta = Meta::default().in_format(link.format.load(Relaxed)).in_new_epoch();
        meta.cluster = header.cluster_id();
        let unchanged = Compare::mod_revision(
            &*key,
            CompareOp::Equal,
            stored.map_or(0, KeyValue::mod_revision),
        );
        let put = TxnOp::put(&*key, meta.encode_to_vec(), None);
        link.kv.clone().txn(Txn::new().when([unchanged]).and_then([put])).await?;
    }
}
