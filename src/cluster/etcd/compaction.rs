//! Compacts etcd's history, without which heartbeats fill its quota.
//!
//! A compaction covers the whole etcd, so by default it is left to the owner of one that is shared.

use std::{convert::Infallible, future::pending, time::Duration};

use etcd_client::GetOptions;
use tokio::time::sleep;
use tonic::Code;

use super::{
    link::{HEAD_KEY, Link, describe, has_code, patiently},
    settings::Settings,
};

/// An etcd with more prefixes than this counts as shared.
const PREFIXES: usize = 100;
/// A prefix is looked for among this many parts of a key.
const DEPTH: usize = 16;

/// The prefix of any livelist cluster that `key` is under.
async fn prefix_of<'a>(link: &Link, key: &'a [u8]) -> anyhow::Result<Option<&'a [u8]>> {
    for (slash, _) in key.iter().enumerate().filter(|(_, byte)| **byte == b'/').take(DEPTH) {
        let head = [&key[..=slash], HEAD_KEY.as_bytes()].concat();
        let count = GetOptions::new().with_count_only();
        if link.kv.clone().get(head, Some(count)).await?.count() > 0 {
            return Ok(Some(&key[..=slash]));
        }
    }
    Ok(None)
}

/// Goes from one prefix to the next, and so reads one key of each. A login that may not read them
/// all cannot tell, which counts as shared.
async fn is_shared(link: &Link) -> anyhow::Result<bool> {
    let mut from = vec![0];
    for _ in 0..PREFIXES {
        let first = GetOptions::new().with_from_key().with_limit(1).with_keys_only();
        let reply = match link.kv.clone().get(from, Some(first)).await.map_err(Into::into) {
            Err(error) if has_code(&error, &[Code::PermissionDenied]) => return Ok(true),
            reply => reply?,
        };
        let Some(next) = reply.kvs().first() else { return Ok(false) };
        let Some(prefix) = prefix_of(link, next.key()).await? else { return Ok(true) };
        // '0' is the character after '/'.
        from = [&prefix[..prefix.len() - 1], b"0"].concat();
    }
    Ok(true)
}

pub struct Compactor {
    settings: Settings,
    /// What the last look found, and the log has been told.
    shared: bool,
}

impl Compactor {
    pub fn new(settings: Settings) -> Self {
        Self { settings, shared: false }
    }

    async fn may_compact(&mut self, link: &Link) -> anyhow::Result<bool> {
        let shared = !self.settings.compacts_for_others && is_shared(link).await?;
        if !std::mem::replace(&mut self.shared, shared) && shared {
            tracing::warn!(
                cure = "give etcd --auto-compaction-retention, or give livelist --etcd-compact 1m",
                "etcd may hold other programs' keys, so compacting it is left to its owner"
            );
        }
        Ok(!shared)
    }

    /// Each compaction makes every member walk all its keys, so a replica leaves out its turn when
    /// another has just had one. Either call gets OUT_OF_RANGE then.
    async fn take_turn(
        &mut self,
        link: &Link,
        last: Option<i64>,
        revision: i64,
    ) -> anyhow::Result<()> {
        if let Some(last) = last {
            let then = GetOptions::new().with_revision(last).with_count_only();
            link.kv.clone().get(link.key(HEAD_KEY), Some(then)).await?;
        }
        if self.may_compact(link).await? {
            link.kv.clone().compact(revision, None).await?;
        }
        Ok(())
    }

    /// Runs for as long as the link lasts.
    pub async fn run(&mut self, link: &Link) -> anyhow::Result<Infallible> {
        let Some(history) = self.settings.history else { return pending().await };
        // This first look is only for the log. Each turn looks again.
        let _ = patiently(self.may_compact(link)).await;
        let mut last_turn = None;
        loop {
            let revision = *link.applied.borrow();
            // The jitter separates replicas that started together. They would otherwise all compact at
            // once.
            sleep(Duration::mul_f64(history, 1.0 + fastrand::f64() / 10.0)).await;
            if let Err(error) =
                patiently(self.take_turn(link, last_turn.replace(revision), revision)).await
                && !has_code(&error, &[Code::OutOfRange])
            {
                link.mirror.shared.metrics.compaction_failure();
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
}
