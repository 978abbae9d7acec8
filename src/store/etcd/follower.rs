//! Keeps the mirror current: it connects, loads, watches, and starts over after any fault.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use etcd_client::{
    Client, Compare, CompareOp, EventType, GetOptions, KeyValue, Txn, TxnOp, WatchOptions,
    WatchStream,
};
use prost::Message;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tonic::Code;

use super::{
    Settings, describe,
    link::{HEAD_KEY, Head, Link, patiently, revision},
};
use crate::{
    model::{Entry, WallTime},
    store::{
        Load, Mirror, StoreError, Write,
        codec::{self, META_KEY, Meta},
    },
};

const CANARY_EVERY: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(200);
/// How long a starting replica waits for etcd. With no lists to show, it must not serve.
const START_WITHIN: Duration = Duration::from_secs(10);
const KEYS_PER_PAGE: i64 = 5000;
const REPLY_BYTES: usize = i32::MAX as usize;

pub struct Follower {
    settings: Settings,
    mirror: Arc<dyn Mirror>,
    link: watch::Sender<Option<Arc<Link>>>,
    /// Counts up through the endpoints. etcd-client's own balancer keeps using dead ones.
    turn: usize,
    /// The epoch and the revision that the mirror has reached.
    seen: (String, i64),
}

pub struct Session {
    link: Arc<Link>,
    events: WatchStream,
    applied: watch::Sender<i64>,
}

fn has_code(error: &anyhow::Error, codes: &[Code]) -> bool {
    matches!(error.downcast_ref(), Some(etcd_client::Error::GRpcStatus(status)) if codes.contains(&status.code()))
}

impl Follower {
    pub fn new(
        settings: Settings,
        mirror: Arc<dyn Mirror>,
        link: watch::Sender<Option<Arc<Link>>>,
    ) -> Self {
        let turn = fastrand::usize(..settings.endpoints.len());
        Self { settings, mirror, link, turn, seen: Default::default() }
    }

    fn endpoint(&self) -> &str {
        self.settings.endpoints[self.turn % self.settings.endpoints.len()].trim()
    }

    pub async fn first_session(&mut self) -> anyhow::Result<Session> {
        let deadline = Instant::now() + START_WITHIN;
        loop {
            match self.connect().await {
                Ok(session) => return Ok(session),
                Err(error) if error.is::<StoreError>() => return Err(error),
                Err(error)
                    if Instant::now() > deadline
                        || has_code(&error, &[Code::InvalidArgument, Code::PermissionDenied]) =>
                {
                    bail!(
                        "cannot use etcd at {}: {}. Check that it runs, and the --etcd flags",
                        self.endpoint(),
                        describe(&error)
                    )
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    pub async fn run(mut self, mut session: Session) {
        loop {
            let link = session.link.clone();
            let Err(error) = tokio::select! {
                result = self.follow(&mut session) => result,
                result = canary(&link) => result,
                result = compact(&link, self.settings.history) => result,
                () = link.broken.cancelled() => Err(anyhow!("a read failed")),
            };
            self.mirror.cut_off();
            self.seen.1 = *session.applied.borrow();
            drop(session);
            let mut cause = describe(&error);
            tracing::warn!(endpoint = self.endpoint(), cause, "cut off from etcd");
            session = loop {
                match self.connect().await.map_err(|error| describe(&error)) {
                    Ok(session) => break session,
                    Err(new) if new != cause => {
                        tracing::warn!(
                            endpoint = self.endpoint(),
                            cause = new,
                            "still cut off from etcd"
                        );
                        cause = new;
                        sleep(RETRY).await;
                    }
                    Err(_) => sleep(RETRY).await,
                }
            };
            tracing::info!(endpoint = self.endpoint(), "connected to etcd again");
        }
    }

    /// Always loads everything: a resumed watch can miss a delete at the compacted revision.
    async fn connect(&mut self) -> anyhow::Result<Session> {
        self.turn += 1;
        let (applied, receiver) = watch::channel(0);
        let (link, events, epoch) = patiently(async {
            let client =
                Client::connect([self.endpoint()], Some(self.settings.connect_options())).await?;
            let mut kv = client.kv_client().max_decoding_message_size(REPLY_BYTES);
            let prefix = format!("{}/", self.settings.prefix.trim_end_matches('/'));
            let head = kv.get([&prefix, HEAD_KEY].concat(), None).await?;
            let head = head.kvs().first().and_then(|head| Head::decode(head.value()).ok());
            let Head { alive, note } = head.unwrap_or_default();
            self.settings.peers.connected(note);
            let link = Arc::new(Link {
                kv,
                prefix,
                peers: self.settings.peers.clone(),
                alive: alive.unwrap_or_default().resumed(WallTime::now()),
                applied: receiver,
                broken: Default::default(),
                skipped: Default::default(),
            });
            let epoch = self.agree_on_epoch(&link).await?;
            // The watch comes before the load, so that no compaction can fall between them.
            let mut watcher = client.watch_client().max_decoding_message_size(REPLY_BYTES);
            let mut events =
                watcher.watch(&*link.prefix, Some(WatchOptions::new().with_prefix())).await?;
            let created = events.message().await?.context("the watch was closed")?;
            ensure!(!created.canceled(), "the watch was refused: {}", created.cancel_reason());
            // A member that reads but cannot write, as when over its quota, is no use.
            link.kv.clone().put(link.key(HEAD_KEY), link.head(None), None).await?;
            Ok((link, events, epoch))
        })
        .await?;
        let (entries, revision) = self.read_all(&link, &epoch).await?;
        self.link.send_replace(Some(link.clone()));
        let allowance = link.alive.allowance(WallTime::now());
        self.mirror.load(Load {
            epoch: &epoch,
            revision: revision as u64,
            allowance,
            entries: &mut entries.into_iter(),
        });
        applied.send_replace(revision);
        self.seen = (epoch, revision);
        Ok(Session { link, events, applied })
    }

    /// Begins a new epoch on a new prefix, in another cluster, and after a restored snapshot.
    async fn agree_on_epoch(&self, link: &Link) -> anyhow::Result<String> {
        let key = link.key(META_KEY);
        loop {
            let reply = link.kv.clone().get(&*key, None).await?;
            let header = reply.header().context("a reply has no header")?;
            let stored = reply.kvs().first();
            if let Some(stored) = stored {
                let foreign = |_| {
                    StoreError(format!("{key} in etcd is not ours: choose another --etcd-prefix"))
                };
                let meta = Meta::decode(stored.value()).map_err(foreign)?;
                meta.check_format("etcd")?;
                let rewound = meta.epoch == self.seen.0 && header.revision() < self.seen.1;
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
    async fn read_all(&self, link: &Link, epoch: &str) -> anyhow::Result<(Vec<(Entry, u64)>, i64)> {
        // '0' is the character after '/'.
        let end = format!("{}0", link.prefix.trim_end_matches('/'));
        let (mut entries, mut from, mut pinned) = (Vec::new(), link.prefix.clone().into_bytes(), 0);
        loop {
            let options =
                GetOptions::new().with_range(&*end).with_limit(KEYS_PER_PAGE).with_revision(pinned);
            let page =
                patiently(async { Ok(link.kv.clone().get(from, Some(options)).await?) }).await?;
            if pinned == 0 {
                pinned = revision(page.header())?;
            }
            for stored in page.kvs() {
                if name(link, stored) == META_KEY.as_bytes() {
                    ensure!(Meta::decode(stored.value())?.epoch == epoch, "a new epoch has begun");
                } else if let Some(Write::Put(entry)) = self.decode(link, stored, EventType::Put) {
                    entries.push((entry, stored.mod_revision() as u64));
                }
            }
            let Some(last) = page.kvs().last().filter(|_| page.more()) else { break };
            from = [last.key(), b"\0"].concat();
        }
        entries
            .sort_by_key(|(entry, version)| matches!(entry, Entry::Events(..)).then_some(*version));
        Ok((entries, pinned))
    }

    /// A record that does not decode counts as absent.
    fn decode(&self, link: &Link, stored: &KeyValue, kind: EventType) -> Option<Write> {
        let name = Some(name(link, stored)).filter(|name| *name != HEAD_KEY.as_bytes())?;
        link.skipped.lock().remove(stored.key());
        if kind == EventType::Put {
            match codec::decode(name, stored.value()) {
                Ok(entry) => return Some(Write::Put(entry)),
                Err(cause) => self.mirror.skip(stored.key(), &cause.to_string()),
            }
            link.skipped.lock().insert(stored.key().to_vec(), stored.mod_revision());
        }
        codec::decode_key(name).ok().map(Write::Delete)
    }

    fn hear(&self, link: &Link, events: &[etcd_client::Event]) {
        let puts = events.iter().filter(|event| event.event_type() == EventType::Put);
        for head in
            puts.filter_map(|put| put.kv()).filter(|put| name(link, put) == HEAD_KEY.as_bytes())
        {
            link.peers.hear(Head::decode(head.value()).ok().and_then(|head| head.note));
        }
    }

    async fn follow(&self, session: &mut Session) -> anyhow::Result<Infallible> {
        loop {
            let reply = session.events.message().await?.context("the watch was closed")?;
            // Compaction cancels a watch with no gRPC error.
            ensure!(!reply.canceled(), "the watch was cancelled: {}", reply.cancel_reason());
            // A reply's header can run ahead of its events, so only their revisions count.
            let revision_of =
                |event: &etcd_client::Event| event.kv().map_or(0, KeyValue::mod_revision);
            for events in reply.events().chunk_by(|a, b| revision_of(a) == revision_of(b)) {
                let revision = revision_of(&events[0]);
                if revision <= *session.applied.borrow() {
                    // The load had these changes, and none of these notes.
                    self.hear(&session.link, events);
                    continue;
                }
                let mut writes = Vec::new();
                for (stored, kind) in
                    events.iter().filter_map(|event| Some((event.kv()?, event.event_type())))
                {
                    ensure!(
                        name(&session.link, stored) != META_KEY.as_bytes(),
                        "a new epoch has begun"
                    );
                    writes.extend(self.decode(&session.link, stored, kind));
                }
                self.mirror.apply(revision as u64, writes);
                self.hear(&session.link, events);
                session.applied.send_replace(revision);
            }
        }
    }
}

fn name<'a>(link: &Link, stored: &'a KeyValue) -> &'a [u8] {
    stored.key().strip_prefix(link.prefix.as_bytes()).unwrap_or_default()
}

/// Only a write that comes back through the watch proves that the mirror is current.
async fn canary(link: &Link) -> anyhow::Result<Infallible> {
    loop {
        sleep(CANARY_EVERY).await;
        link.commit(&[]).await?;
    }
}

/// Without this, heartbeats fill etcd's quota within hours.
async fn compact(link: &Link, history: Option<Duration>) -> anyhow::Result<Infallible> {
    let Some(history) = history else { return std::future::pending().await };
    loop {
        let revision = *link.applied.borrow();
        sleep(history).await;
        // OUT_OF_RANGE: another replica has compacted further already.
        if let Err(error) =
            patiently(async { Ok(link.kv.clone().compact(revision, None).await?) }).await
            && !has_code(&error, &[Code::OutOfRange])
        {
            tracing::warn!(cause = describe(&error), "cannot compact etcd's history");
        }
    }
}
