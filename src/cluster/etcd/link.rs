//! Reads and writes through one etcd member, for as long as its watch feeds the mirror.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use etcd_client::{
    Compare, CompareOp, EventType, GetResponse, KeyValue, KvClient, ResponseHeader, TxnOp,
    TxnOpResponse,
};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tonic::Code;

use crate::{
    cluster::{
        Mirror,
        messages::{PeerMessage, Presence},
    },
    model::{Entry, Key, Txn, Verdict, WallTime, Write},
    storage::{Alive, FORMAT, META_KEY, codec, report_undecodable},
};

/// How long etcd may take over one call, or to bring a write back through the watch.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// How long a call waits for etcd to refuse it, once its link has ended.
const REFUSAL_WITHIN: Duration = Duration::from_millis(250);
/// Every transaction also writes this key. So its revision is the newest that concerns us, and
/// even a transaction whose guards all fail comes back through the watch.
pub const HEAD_KEY: &str = "/head";
/// etcd allows a call 128 operations, less those of its largest nested transaction.
const TXNS_PER_CALL: usize = 100;
/// etcd allows a call 1.5 MiB. The transaction that passes this can add a manual list of 256 KiB.
const BYTES_PER_CALL: usize = 768 << 10;

/// The value of [`HEAD_KEY`]. Format 1 left it empty.
#[derive(Clone, Message)]
pub struct Head {
    #[prost(message, optional, tag = "1")]
    pub alive: Option<Alive>,
    #[prost(message, optional, tag = "2")]
    pub presence: Option<Presence>,
    /// The numbers of the instances that have sent the writer a heartbeat.
    #[prost(fixed64, repeated, tag = "3")]
    pub beats: Vec<u64>,
    /// This keeps an older replica out when an operator deletes the store's own record to begin an epoch.
    #[prost(uint32, tag = "4")]
    pub format: u32,
}

pub struct Link {
    pub kv: KvClient,
    /// Ends in `/`.
    pub prefix: String,
    pub alive: Alive,
    pub mirror: Arc<Mirror>,
    /// The mirror's revision. It closes when the link ends.
    pub applied: watch::Receiver<i64>,
    pub readers: mpsc::Sender<oneshot::Sender<bool>>,
    pub skipped: Arc<Skipped>,
}

/// The versions of the records that do not decode, so that they can still be overwritten.
pub type Skipped = Mutex<HashMap<Vec<u8>, i64>>;

#[derive(Clone)]
pub enum Contact {
    Up(Arc<Link>),
    /// Callers wait for this to end.
    Reconnecting,
    CutOff,
}

/// etcd's errors print as a dump of their fields.
pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(etcd_client::Error::GRpcStatus(status)) => status.message().to_owned(),
        _ => error.root_cause().to_string(),
    }
}

pub fn has_code(error: &anyhow::Error, codes: &[Code]) -> bool {
    matches!(error.downcast_ref(), Some(etcd_client::Error::GRpcStatus(status)) if codes.contains(&status.code()))
}

/// etcd has refused a call before doing anything, since its users or its need for a login have
/// changed. A new link logs in anew.
pub fn is_outdated_login(error: &anyhow::Error) -> bool {
    let causes = ["revision of auth store is old", "user name is empty", "invalid auth token"];
    causes.iter().any(|cause| describe(error).ends_with(cause))
}

pub fn revision(header: Option<&ResponseHeader>) -> anyhow::Result<i64> {
    Ok(header.context("a reply has no header")?.revision())
}

pub async fn patiently<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(PATIENCE, work).await.map_err(|_| anyhow!("no answer within {PATIENCE:?}"))?
}

impl Link {
    pub fn key(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    pub async fn get(&self, name: &str) -> anyhow::Result<GetResponse> {
        patiently(async { Ok(self.kv.clone().get(self.key(name), None).await?) }).await
    }

    fn head(&self, message: Option<PeerMessage>) -> Head {
        let alive = self.alive.still(WallTime::now());
        let presence = self.mirror.presence(message);
        Head { alive: Some(alive), presence: Some(presence), beats: Vec::new(), format: FORMAT }
    }

    /// Returns the revision of the write.
    async fn put_head(&self, head: Head) -> anyhow::Result<i64> {
        revision(
            self.kv.clone().put(self.key(HEAD_KEY), head.encode_to_vec(), None).await?.header(),
        )
    }

    /// Writes only the head key, and returns the revision of that.
    pub async fn post(&self, message: Option<PeerMessage>) -> anyhow::Result<i64> {
        patiently(self.put_head(self.head(message))).await
    }

    pub async fn beat(&self, numbers: &[u64]) -> anyhow::Result<()> {
        let head = Head { beats: numbers.into(), ..self.head(None) };
        self.mirrored(async { Ok(((), self.put_head(head).await?)) }).await
    }

    pub async fn ended(&self) {
        let _ = self.applied.clone().wait_for(|_| false).await;
    }

    /// Runs a call that also tells a revision, and waits until the mirror has reached that.
    async fn mirrored<T>(
        &self,
        call: impl Future<Output = anyhow::Result<(T, i64)>>,
    ) -> anyhow::Result<T> {
        let mut call = pin!(patiently(async {
            let (result, revision) = call.await?;
            self.applied.clone().wait_for(|applied| *applied >= revision).await?;
            Ok(result)
        }));
        tokio::select! {
            biased;
            () = self.ended() => {}
            result = &mut call => return result,
        }
        // The link may have ended because another call was refused for an outdated login. Then this
        // one is refused too, and its caller can repeat it once it knows that.
        match timeout(REFUSAL_WITHIN, call).await {
            Ok(Err(error)) if is_outdated_login(&error) => Err(error),
            _ => Err(anyhow!("the member was lost")),
        }
    }

    /// Waits until the mirror has every change that was made before now.
    pub async fn read_head(&self) -> anyhow::Result<()> {
        self.mirrored(async {
            let head = self.get(HEAD_KEY).await?;
            Ok(((), head.kvs().first().map_or(0, |head| head.mod_revision())))
        })
        .await
    }

    /// As [`Self::read_head`], by a read that is shared with other callers. None if the link has ended.
    pub async fn catch_up(&self) -> Option<bool> {
        let (reply, current) = oneshot::channel();
        self.readers.send(reply).await.ok()?;
        current.await.ok()
    }

    /// A stored key without the prefix.
    pub fn name<'a>(&self, stored: &'a KeyValue) -> &'a [u8] {
        stored.key().strip_prefix(self.prefix.as_bytes()).unwrap_or_default()
    }

    /// A record that does not decode counts as absent.
    pub fn decode(&self, stored: &KeyValue, kind: EventType) -> Option<Write> {
        let is_entry = |name: &&[u8]| ![HEAD_KEY, META_KEY].map(str::as_bytes).contains(name);
        let name = Some(self.name(stored)).filter(is_entry)?;
        self.skipped.lock().remove(stored.key());
        if kind == EventType::Put {
            match codec::decode(name, stored.value()) {
                Ok(entry) => return Some(Write::Put(entry)),
                Err(cause) => {
                    report_undecodable(stored.key(), &*cause, &self.mirror.shared.metrics)
                }
            }
            self.skipped.lock().insert(stored.key().to_vec(), stored.mod_revision());
        }
        codec::decode_key(name).ok().map(Write::Delete)
    }

    pub async fn commit(&self, txns: &[Txn]) -> anyhow::Result<Vec<Verdict>> {
        let mut calls = Vec::new();
        let mut ops = Vec::new();
        let mut bytes = 0;
        for txn in txns {
            if ops.len() == TXNS_PER_CALL || bytes > BYTES_PER_CALL {
                calls.push(self.send(std::mem::take(&mut ops)));
                bytes = 0;
            }
            ops.push(self.encode(txn, &mut bytes));
        }
        calls.push(self.send(ops));
        Ok(try_join_all(calls).await?.concat())
    }

    /// Gives the verdict of each nested transaction.
    async fn send(&self, mut ops: Vec<TxnOp>) -> anyhow::Result<Vec<Verdict>> {
        ops.push(TxnOp::put(self.key(HEAD_KEY), self.head(None).encode_to_vec(), None));
        self.mirrored(async {
            let reply = self.kv.clone().txn(etcd_client::Txn::new().and_then(ops)).await?;
            let held = reply.op_responses().into_iter().filter_map(|response| match response {
                TxnOpResponse::Txn(nested) => {
                    Some(if nested.succeeded() { Verdict::Committed } else { Verdict::Conflicted })
                }
                _ => None,
            });
            Ok((held.collect(), revision(reply.header())?))
        })
        .await
    }

    /// Adds the size of the result to `bytes`.
    fn encode(&self, txn: &Txn, bytes: &mut usize) -> TxnOp {
        let mut full_key = |key: &Key, value: &[u8]| {
            let key = self.key(&codec::encode_key(key));
            *bytes += key.len() + value.len() + 32;
            key
        };
        let guard = |(key, version): &(Key, u64)| {
            let key = full_key(key, &[]);
            let skipped =
                self.skipped.lock().get(key.as_bytes()).copied().filter(|_| *version == 0);
            Compare::mod_revision(key, CompareOp::Equal, skipped.unwrap_or(*version as i64))
        };
        let guards: Vec<_> = txn.guards.iter().map(guard).collect();
        let write = |run: &[Write]| {
            let entry = match &run[0] {
                Write::Delete(key) => return TxnOp::delete(full_key(key, &[]), None),
                Write::Put(entry) => entry,
                // Replicas cannot agree on the next page number, so the revision orders the pages.
                Write::Event(_) => &Entry::Events(
                    fastrand::u64(..),
                    run.iter().filter_map(Write::event).cloned().collect(),
                ),
            };
            let value = codec::encode_value(entry);
            TxnOp::put(full_key(&entry.key(), &value), value, None)
        };
        let runs = txn.writes.chunk_by(|a, b| a.event().and(b.event()).is_some());
        let writes: Vec<_> = runs.map(write).collect();
        TxnOp::txn(etcd_client::Txn::new().when(guards).and_then(writes))
    }
}
