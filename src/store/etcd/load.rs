//! Finds the epoch, and reads everything that etcd holds under the prefix.

use anyhow::{Context, ensure};
use etcd_client::{Compare, CompareOp, EventType, GetOptions, KeyValue, Txn, TxnOp};
use prost::Message;

use super::link::{Link, patiently, revision};
use crate::{
    model::Entry,
    store::{
        Mirror, StoreError, Write,
        codec::{META_KEY, Meta},
    },
};

const KEYS_PER_PAGE: i64 = 5000;

/// Begins a new epoch on a new prefix, in another cluster, and after a restored snapshot,
/// which shows as an etcd that has not reached the revision that was `seen` in the same epoch.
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
            let rewound = meta.epoch == seen.0 && header.revision() < seen.1;
            if meta.cluster == header.cluster_id() && !rewound {
                return Ok(meta.epoch);
            }
        }
        let meta = Meta { cluster: header.cluster_id(), ..Meta::new_epoch() };
        let unchanged = Compare::mod_revision(
            &*key,
            CompareOp::Equal,
            stored.map_or(0, KeyValue::mod_revision),
        );
        let put = TxnOp::put(&*key, meta.encode_to_vec(), None);
        link.kv.clone().txn(Txn::new().when([unchanged]).and_then([put])).await?;
    }
}

/// Every entry with its version, as of the revision returned.
pub async fn read_all(
    link: &Link,
    mirror: &dyn Mirror,
    epoch: &str,
) -> anyhow::Result<(Vec<(Entry, u64)>, i64)> {
    // '0' is the character after '/'.
    let end = format!("{}0", link.prefix.trim_end_matches('/'));
    let (mut entries, mut from, mut pinned) = (Vec::new(), link.prefix.clone().into_bytes(), 0);
    loop {
        let options =
            GetOptions::new().with_range(&*end).with_limit(KEYS_PER_PAGE).with_revision(pinned);
        let page = patiently(async { Ok(link.kv.clone().get(from, Some(options)).await?) }).await?;
        if pinned == 0 {
            pinned = revision(page.header())?;
        }
        for stored in page.kvs() {
            if link.name(stored) == META_KEY.as_bytes() {
                ensure!(Meta::decode(stored.value())?.epoch == epoch, "a new epoch has begun");
            } else if let Some(Write::Put(entry)) = link.decode(mirror, stored, EventType::Put) {
                entries.push((entry, stored.mod_revision() as u64));
            }
        }
        let Some(last) = page.kvs().last().filter(|_| page.more()) else { break };
        from = [last.key(), b"\0"].concat();
    }
    entries.sort_by_key(|(entry, version)| matches!(entry, Entry::Events(..)).then_some(*version));
    Ok((entries, pinned))
}
