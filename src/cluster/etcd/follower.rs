//! Keeps the mirror current. After a fault it moves to another member and resumes its watch, and
//! it loads everything again only when it must.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use etcd_client::{Client, Event, EventType, KeyValue, WatchOptions, WatchStream};
use futures_util::{FutureExt, future::select_ok};
use prost::Message;
use tokio::{
    sync::{mpsc, watch},
    task::{coop::consume_budget, spawn_blocking},
    time::{Instant, sleep},
};
use tonic::Code;

use super::{
    compaction::Compactor,
    epoch::agree_on_epoch,
    link::{Contact, HEAD_KEY, Head, Link, Skipped, describe, has_code, patiently, revision},
    load::Contents,
    settings::Settings,
    upkeep::{READERS, Reads, canary, serve_reads},
};
use crate::{
    cluster::{Mirror, messages::Presence},
    model::WallTime,
    registry::state::Load,
    storage::{FORMAT, META_KEY, Meta, StoreError},
};

const RETRY: Duration = Duration::from_millis(200);
/// How long a starting replica waits for etcd. With no lists to show, it must not serve.
const START_WITHIN: Duration = Duration::from_secs(10);
/// A replica that reconnects within this time does not count as cut off. That is long enough for an
/// election.
const RIDE_OUT: Duration = Duration::from_millis(2500);
const REPLY_BYTES: usize = i32::MAX as usize;

/// How far the mirror has come.
#[derive(Default)]
struct Seen {
    epoch: String,
    revision: i64,
    /// The revision and value of the last write to the head key, from which a watch can resume.
    /// No two writes have the same value, so finding it again shows that etcd's history is the same.
    head: Option<(i64, Vec<u8>)>,
}

pub struct Follower {
    settings: Settings,
    mirror: Arc<Mirror>,
    contact: watch::Sender<Contact>,
    /// Counts up through the members. etcd-client's own balancer keeps using dead ones.
    turn: usize,
    /// The URL of the member in use.
    endpoint: String,
    seen: Seen,
    skipped: Arc<Skipped>,
}

/// A link, with the watch that feeds the mirror through it.
pub struct Connection {
    link: Arc<Link>,
    events: WatchStream,
    applied: watch::Sender<i64>,
    reads: Reads,
}

fn revision_of(event: &Event) -> i64 {
    event.kv().map_or(0, KeyValue::mod_revision)
}

fn head_of<'a>(link: &Link, event: &'a Event) -> Option<&'a KeyValue> {
    event
        .kv()
        .filter(|put| event.event_type() == EventType::Put && link.name(put) == HEAD_KEY.as_bytes())
}

async fn watch(client: &Client, link: &Link, from: i64) -> anyhow::Result<WatchStream> {
    let mut watcher = client.watch_client().max_decoding_message_size(REPLY_BYTES);
    let options = WatchOptions::new().with_prefix().with_start_revision(from);
    let mut events = watcher.watch(&*link.prefix, Some(options)).await?;
    let created = events.message().await?.context("the watch was closed")?;
    ensure!(!created.canceled(), "the watch was refused: {}", created.cancel_reason());
    Ok(events)
}

impl Follower {
    pub fn new(settings: Settings, mirror: Arc<Mirror>, contact: watch::Sender<Contact>) -> Self {
        Self {
            settings,
            mirror,
            contact,
            turn: fastrand::u16(..).into(),
            endpoint: String::new(),
            seen: Seen::default(),
            skipped: Default::default(),
        }
    }

    pub async fn first_connection(&mut self) -> anyhow::Result<Connection> {
        let deadline = Instant::now() + START_WITHIN;
        loop {
            match self.connect().await {
                Ok(connection) => return Ok(connection),
                Err(error) if error.is::<StoreError>() => return Err(error),
                Err(error)
                    if Instant::now() > deadline
                        || has_code(&error, &[Code::InvalidArgument, Code::PermissionDenied]) =>
                {
                    bail!(
                        "cannot use etcd at {}: {}. Check that it runs, and the --etcd flags",
                        self.settings.endpoints.join(","),
                        describe(&error)
                    )
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    pub async fn run(mut self, mut connection: Connection) {
        let mut compactor = Compactor::new(self.settings.clone());
        loop {
            let Connection { link, mut events, applied, reads } = connection;
            let Err(error) = tokio::select! {
                result = self.follow(&link, &mut events, &applied) => result,
                result = canary(&link) => result,
                result = serve_reads(&link, reads) => result,
                result = compactor.run(&link) => result,
            };
            self.mirror.lost_contact();
            self.contact.send_replace(Contact::Reconnecting);
            drop((events, applied));
            tracing::warn!(
                endpoint = self.endpoint,
                cause = describe(&error),
                "lost etcd's member"
            );

            let mirror = self.mirror.clone();
            let contact = self.contact.clone();
            let give_up = async {
                sleep(RIDE_OUT).await;
                mirror.cut_off();
                contact.send_replace(Contact::CutOff);
                tracing::warn!("cut off from etcd");
                mirror.finish_publishing().await;
                std::future::pending().await
            };
            connection = tokio::select! {
                connection = self.reconnect() => connection,
                never = give_up => never,
            };
            self.mirror.finish_publishing().await;
        }
    }

    async fn reconnect(&mut self) -> Connection {
        let mut logged = String::new();
        loop {
            match self.connect().await.map_err(|error| describe(&error)) {
                Ok(connection) => return connection,
                Err(cause) if cause == logged => {}
                Err(cause) => {
                    tracing::warn!(cause, "cannot use etcd yet");
                    logged = cause;
                }
            }
            sleep(RETRY).await;
        }
    }

    /// Returns the first member that answers, with the head key's value. Each starts a moment
    /// after the last, so one that is frozen costs no more than that.
    async fn find_member(&mut self, prefix: &str) -> anyhow::Result<(Client, Option<Head>)> {
        let members = self.settings.members().await;
        let ask = async |later: usize| {
            sleep(RETRY * later as u32).await;
            let turn = self.turn + 1 + later;
            let mut client = self.settings.connect(&members[turn % members.len()]).await?;
            let reply = client.get([prefix, HEAD_KEY].concat(), None).await?;
            let head = reply.kvs().first().and_then(|head| Head::decode(head.value()).ok());
            Ok((turn, client, head))
        };
        let attempts = (0..members.len()).map(|later| patiently(ask(later)).boxed());
        let (turn, client, head) = select_ok(attempts).await?.0;
        self.turn = turn;
        self.endpoint = members[turn % members.len()].url.clone();
        Ok((client, head))
    }

    async fn connect(&mut self) -> anyhow::Result<Connection> {
        let prefix = format!("{}/", self.settings.prefix.trim_end_matches('/'));
        let (client, head) = self.find_member(&prefix).await?;
        let had_head = head.is_some();
        let Head { alive, presence, .. } = head.unwrap_or_default();
        let (applied, receiver) = watch::channel(0);
        let (readers, reads) = mpsc::channel(READERS);
        let link = Arc::new(Link {
            kv: client.kv_client().max_decoding_message_size(REPLY_BYTES),
            prefix,
            mirror: self.mirror.clone(),
            alive: alive.unwrap_or_default().resumed(WallTime::now()),
            applied: receiver,
            readers,
            skipped: self.skipped.clone(),
        });
        let seen = (&*self.seen.epoch, self.seen.revision);
        let upgrade = self.settings.upgrade_store;
        let meta = agree_on_epoch(&link, seen, upgrade).await?;
        // Replicas of format 1 did not say who they were. Once cut off, they may still have watchers.
        let unnamed =
            || Presence { from: 1, name: "of an older release".into(), ..Presence::default() };
        self.mirror.peers.connected(presence.or((upgrade && had_head).then(unnamed)));
        let from = self.seen.head.clone().filter(|_| meta.epoch == self.seen.epoch);
        let (mut events, newest) = patiently(async {
            // The watch comes before a load, so that no compaction can fall between them. A
            // resumed one starts at a revision that has been applied: one that starts exactly at
            // the compacted revision can miss a delete there.
            let events =
                watch(&client, &link, from.as_ref().map_or(0, |(revision, _)| *revision)).await?;
            // A member that reads but cannot write, as when over its quota, is no use.
            Ok((events, link.post(None).await?))
        })
        .await?;
        let endpoint = self.endpoint.clone();
        if let Some(from) = from {
            self.resume(&link, &mut events, from, newest).await?;
            tracing::info!(endpoint, "resumed etcd's watch");
        } else {
            self.load(&link, meta).await?;
            tracing::info!(endpoint, "loaded everything from etcd");
        }
        self.mirror.resume(link.alive.extra_time(WallTime::now())).await;
        applied.send_replace(self.seen.revision);
        self.contact.send_replace(Contact::Up(link.clone()));
        Ok(Connection { link, events, applied, reads })
    }

    /// Readers see the old lists until the new ones are whole.
    async fn load(
        &mut self,
        link: &Arc<Link>,
        Meta { epoch, bulk_after, .. }: Meta,
    ) -> anyhow::Result<()> {
        self.skipped.lock().clear();
        let reply = link.get(META_KEY).await?;
        let stored =
            Meta::decode(reply.kvs().first().context("a new epoch is beginning")?.value())?;
        ensure!(stored.epoch == epoch && stored.format == FORMAT, "a new epoch has begun");
        let revision = revision(reply.header())?;
        let extra_time = link.alive.extra_time(WallTime::now());
        let load =
            Load { epoch: epoch.clone(), revision: revision as u64, extra_time, ..Load::default() };
        let built = Contents { link: link.clone(), revision }.build(load).await?;
        let old = self.mirror.install(built, bulk_after);
        spawn_blocking(|| drop(old));
        self.seen = Seen { epoch, revision, head: None };
        Ok(())
    }

    /// Applies what was missed, up to the `newest` revision.
    async fn resume(
        &mut self,
        link: &Link,
        events: &mut WatchStream,
        (revision, value): (i64, Vec<u8>),
        newest: i64,
    ) -> anyhow::Result<()> {
        let first = patiently(self.receive(events)).await?;
        let mut heads = first.events().iter().filter_map(|event| head_of(link, event));
        if !heads.any(|head| (head.mod_revision(), head.value()) == (revision, &value)) {
            // The next attempt finds etcd behind this, and begins a new epoch.
            self.seen = Seen { revision: i64::MAX, head: None, epoch: self.seen.epoch.clone() };
            bail!("etcd's history is not the one that this replica has seen");
        }
        self.apply(link, first.events()).await?;
        while self.seen.revision < newest {
            let reply = patiently(self.receive(events)).await?;
            self.apply(link, reply.events()).await?;
        }
        Ok(())
    }

    /// The next reply that has events.
    async fn receive(
        &mut self,
        events: &mut WatchStream,
    ) -> anyhow::Result<etcd_client::WatchResponse> {
        loop {
            let reply = events.message().await?.context("the watch was closed")?;
            // Compaction cancels a watch with no gRPC error. What it has missed is then gone.
            if reply.compact_revision() > 0 {
                self.seen.head = None;
            }
            ensure!(!reply.canceled(), "the watch was cancelled: {}", reply.cancel_reason());
            if !reply.events().is_empty() {
                return Ok(reply);
            }
        }
    }

    /// A reply's header can run ahead of its events, so only their revisions count.
    async fn apply(&mut self, link: &Link, events: &[Event]) -> anyhow::Result<()> {
        // The last call may have been cancelled.
        self.mirror.finish_publishing().await;
        for events in events.chunk_by(|a, b| revision_of(a) == revision_of(b)) {
            let revision = revision_of(&events[0]);
            let stored = events.iter().find_map(|event| head_of(link, event));
            let head = stored.and_then(|head| Head::decode(head.value()).ok()).unwrap_or_default();
            // A load has the changes up to its revision. It gives each instance a whole timeout, which
            // covers the heartbeats too.
            if revision > self.seen.revision {
                let changes =
                    events.iter().filter_map(|event| Some((event.kv()?, event.event_type())));
                if changes.clone().any(|(stored, _)| link.name(stored) == META_KEY.as_bytes()) {
                    self.seen.head = None;
                    bail!("a new epoch or format has begun");
                }
                let writes = changes.filter_map(|(stored, kind)| link.decode(stored, kind));
                self.mirror.apply(revision as u64, writes.collect(), &head.beats);
                self.seen.revision = revision;
            }
            if let Some((stored, presence)) = stored.zip(head.presence) {
                self.mirror.hear(presence);
                self.seen.head = Some((revision, stored.value().into()));
            }
            self.mirror.finish_publishing().await;
            consume_budget().await;
        }
        Ok(())
    }

    async fn follow(
        &mut self,
        link: &Link,
        events: &mut WatchStream,
        applied: &watch::Sender<i64>,
    ) -> anyhow::Result<Infallible> {
        loop {
            let reply = self.receive(events).await?;
            self.apply(link, reply.events()).await?;
            applied.send_replace(self.seen.revision);
        }
    }
}
