//! Finds the epoch, and reads everything that etcd holds under the prefix.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context, ensure};
use etcd_client::{Compare, CompareOp, EventType, GetOptions, GetResponse, KeyValue, Txn, TxnOp};
use prost::Message;
use tokio::{task::coop::consume_budget, time::timeout, try_join};

use super::link::{Link, revision};
use crate::{
    model::Entry,
    store::{
        Mirror, StoreError, Write,
        meta::{META_KEY, Meta, NEWEST_FORMAT},
    },
};

/// For each page, etcd 3.4 walks its index to the end of the range. So small pages make a load
/// quadratic, and each page asks for as many keys as would have made the last one this large.
const PAGE_BYTES: usize = 48 << 20;
const FIRST_PAGE_KEYS: usize = 50_000;
const PAGE_WITHIN: Duration = Duration::from_secs(30);

/// Every entry with its version, as of one revision.
pub struct Everything {
    pub entries: Vec<(Entry, u64)>,
    pub revision: i64,
    /// See [`Load`](crate::store::Load).
    pub raised_at: Option<u64>,
}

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

/// Decodes each page while etcd makes the next.
pub async fn read_all(link: &Link, mirror: &dyn Mirror, epoch: &str) -> anyhow::Result<Everything> {
    let first = read_page(link, link.prefix.clone().into(), FIRST_PAGE_KEYS, 0).await?;
    let revision = revision(first.header())?;
    let entries = Vec::with_capacity(first.count().try_into()?);
    let (mut all, mut next) = (Everything { entries, revision, raised_at: None }, Some(first));
    while let Some(page) = next {
        (next, ()) =
            try_join!(read_after(link, &page, revision), all.add(link, mirror, epoch, page.kvs()))?;
    }
    all.entries
        .sort_by_key(|(entry, version)| matches!(entry, Entry::Events(..)).then_some(*version));
    Ok(all)
}

/// A `revision` of 0 is the newest.
async fn read_page(
    link: &Link,
    from: Vec<u8>,
    keys: usize,
    revision: i64,
) -> anyhow::Result<GetResponse> {
    // '0' is the character after '/'.
    let end = format!("{}0", link.prefix.trim_end_matches('/'));
    let options = GetOptions::new().with_range(end).with_limit(keys as i64).with_revision(revision);
    Ok(timeout(PAGE_WITHIN, link.kv.clone().get(from, Some(options))).await??)
}

async fn read_after(
    link: &Link,
    page: &GetResponse,
    revision: i64,
) -> anyhow::Result<Option<GetResponse>> {
    let Some(last) = page.kvs().last().filter(|_| page.more()) else { return Ok(None) };
    let size = |one: &KeyValue| size_of::<KeyValue>() + one.key().len() + one.value().len();
    let bytes: usize = page.kvs().iter().map(size).sum();
    let keys = (page.kvs().len() * PAGE_BYTES).div_ceil(bytes);
    read_page(link, [last.key(), b"\0"].concat(), keys, revision).await.map(Some)
}

impl Everything {
    async fn add(
        &mut self,
        link: &Link,
        mirror: &dyn Mirror,
        epoch: &str,
        page: &[KeyValue],
    ) -> anyhow::Result<()> {
        for stored in page {
            let version = stored.mod_revision() as u64;
            if link.name(stored) == META_KEY.as_bytes() {
                let meta = Meta::decode(stored.value())?;
                meta.check_format("etcd")?;
                ensure!(meta.epoch() == epoch, "a new epoch has begun");
                link.format.store(meta.format(), Relaxed);
                self.raised_at = (meta.format() == NEWEST_FORMAT).then_some(version);
            } else if let Some(Write::Put(entry)) = link.decode(mirror, stored, EventType::Put) {
                self.entries.push((entry, version));
            }
            consume_budget().await;
        }
        Ok(())
    }
}
