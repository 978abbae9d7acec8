//! Keeps the mirror current. After a fault it moves to another member and resumes its watch, and
//! it loads everything again only when it must.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use etcd_client::{Client, Event, EventType, KeyValue, WatchOptions, WatchStream};
use futures_util::{FutureExt, future::select_ok};
use prost::Message;
use tokio::{
    sync::{mpsc, watch},
    task::coop::consume_budget,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use super::{
    compaction::Compactor,
    epoch::agree_on_epoch,
    link::{Contact, HEAD_KEY, Head, Link, Skipped, describe, has_code, patiently},
    load::Contents,
    quota::watch_quota,
    settings::Settings,
    upkeep::{READERS, Reads, canary, serve_reads},
};
use crate::{
    model::WallTime,
    store::{
        Load, Mirror, StoreError,
        meta::{FIRST_FORMAT, META_KEY, Meta, NEWEST_FORMAT},
    },
};

const RETRY: Duration = Duration::from_millis(200);
/// How long a starting replica waits for etcd. With no lists to show, it must not serve.
const START_WITHIN: Duration = Duration::from_secs(10);
/// A replica that is back within this time of losing its member has not been cut off. It covers
/// an election.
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
    mirror: Arc<dyn Mirror>,
    contact: watch::Sender<Contact>,
    /// Counts up through the members. etcd-client's own balancer keeps using dead ones.
    turn: usize,
    /// The URL of the member in use.
    endpoint: String,
    seen: Seen,
    skipped: Arc<Skipped>,
}

pub struct Session {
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
    pub fn new(
        settings: Settings,
        mirror: Arc<dyn Mirror>,
        contact: watch::Sender<Contact>,
    ) -> Self {
        let (turn, (endpoint, seen, skipped)) = (fastrand::u16(..).into(), Default::default());
        Self { settings, mirror, contact, turn, endpoint, seen, skipped }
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
                        self.settings.endpoints.join(","),
                        describe(&error)
                    )
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    pub async fn run(mut self, session: Session) {
        let (mut session, mut compactor) = (session, Compactor::new(self.settings.clone()));
        let _quota = AbortOnDropHandle::new(tokio::spawn(watch_quota(self.settings.clone())));
        loop {
            let Session { link, mut events, applied, reads } = session;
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

            let (mirror, contact) = (self.mirror.clone(), self.contact.clone());
            let give_up = async {
                sleep(RIDE_OUT).await;
                mirror.cut_off();
                contact.send_replace(Contact::CutOff);
                tracing::warn!("cut off from etcd");
                mirror.finish().await;
                std::future::pending().await
            };
            session = tokio::select! {
                session = self.reconnect() => session,
                session = give_up => session,
            };
            self.mirror.finish().await;
        }
    }

    async fn reconnect(&mut self) -> Session {
        let mut logged = String::new();
        loop {
            match self.connect().await.map_err(|error| describe(&error)) {
                Ok(session) => return session,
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
    /// after the last, so one that is frozen costs no more than that. A prefix with no head key is
    /// new, and gets the newest format.
    async fn find_member(&mut self, prefix: &str) -> anyhow::Result<(Client, Head)> {
        let members = self.settings.members().await;
        let ask = async |later: usize| {
            sleep(RETRY * later as u32).await;
            let turn = self.turn + 1 + later;
            let mut client = self.settings.connect(&members[turn % members.len()]).await?;
            let reply = client.get([prefix, HEAD_KEY].concat(), None).await?;
            let head = match reply.kvs().first() {
                Some(head) => Head::decode(head.value()).unwrap_or_default(),
                None => Head { format: NEWEST_FORMAT, ..Head::default() },
            };
            Ok((turn, client, head))
        };
        let attempts = (0..members.len()).map(|later| patiently(ask(later)).boxed());
        let (turn, client, head) = select_ok(attempts).await?.0;
        (self.turn, self.endpoint) = (turn, members[turn % members.len()].url.clone());
        Ok((client, head))
    }

    async fn connect(&mut self) -> anyhow::Result<Session> {
        let prefix = format!("{}/", self.settings.prefix.trim_end_matches('/'));
        let (client, Head { alive, note, format, .. }) = self.find_member(&prefix).await?;
        self.settings.peers.connected(note);
        let ((applied, receiver), (readers, reads)) = (watch::channel(0), mpsc::channel(READERS));
        let link = Arc::new(Link {
            kv: client.kv_client().max_decoding_message_size(REPLY_BYTES),
            prefix,
            peers: self.settings.peers.clone(),
            alive: alive.unwrap_or_default().resumed(WallTime::now()),
            format: format.max(FIRST_FORMAT).into(),
            applied: receiver,
            readers,
            skipped: self.skipped.clone(),
        });
        let epoch =
            patiently(agree_on_epoch(&link, (&self.seen.epoch, self.seen.revision))).await?;
        let from = self.seen.head.clone().filter(|_| epoch == self.seen.epoch);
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
            self.mirror.resume(link.alive.allowance(WallTime::now())).await;
            tracing::info!(endpoint, "resumed etcd's watch");
        } else {
            self.load(&link, epoch).await?;
            tracing::info!(endpoint, "loaded everything from etcd");
        }
        applied.send_replace(self.seen.revision);
        self.contact.send_replace(Contact::Up(link.clone()));
        Ok(Session { link, events, applied, reads })
    }

    /// Nobody is served during the first load, so it can fill the mirror while it reads.
    async fn load(&mut self, link: &Arc<Link>, epoch: String) -> anyhow::Result<()> {
        self.skipped.lock().clear();
        let contents = Contents::now(link.clone(), self.mirror.clone(), &epoch).await?;
        let seen = Seen { epoch: epoch.clone(), revision: contents.revision(), head: None };
        let (revision, raised_at) = (contents.revision() as u64, contents.raised_at());
        let allowance = link.alive.allowance(WallTime::now());
        if self.seen.epoch.is_empty() {
            let mirror = self.mirror.clone();
            let filled = contents.read(move |entries| {
                mirror.load(
                    Load { epoch: &epoch, revision, gaps: &[], raised_at, allowance },
                    entries,
                );
            });
            // A failure may leave part of the entries in the mirror, so the next try is a reload.
            self.seen = seen;
            filled.await.inspect_err(|_| self.mirror.lost_contact())
        } else {
            let entries = contents.read(|entries| entries.collect()).await?;
            let load = Load { epoch: &epoch, revision, gaps: &[], raised_at, allowance };
            self.mirror.reload(load, entries).await;
            self.seen = seen;
            Ok(())
        }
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
        self.mirror.finish().await;
        for events in events.chunk_by(|a, b| revision_of(a) == revision_of(b)) {
            let revision = revision_of(&events[0]);
            let is_new = revision > self.seen.revision;
            if is_new {
                self.apply_revision(link, revision, events)?;
            }
            for stored in events.iter().filter_map(|event| head_of(link, event)) {
                let head = Head::decode(stored.value()).unwrap_or_default();
                // A load has the changes up to its revision, and none of the notes. It gives each
                // instance a whole timeout, which covers the heartbeats.
                if is_new {
                    self.mirror.renew(&head.beats);
                }
                link.peers.hear(head.note);
                self.seen.head = Some((revision, stored.value().into()));
            }
            self.mirror.finish().await;
            consume_budget().await;
        }
        Ok(())
    }

    fn apply_revision(
        &mut self,
        link: &Link,
        revision: i64,
        events: &[Event],
    ) -> anyhow::Result<()> {
        let mut writes = Vec::new();
        for (stored, kind) in
            events.iter().filter_map(|event| Some((event.kv()?, event.event_type())))
        {
            if link.name(stored) != META_KEY.as_bytes() {
                writes.extend(link.decode(&*self.mirror, stored, kind));
            } else if Meta::decode(stored.value())
                .is_ok_and(|meta| meta.epoch() == self.seen.epoch && meta.format() == NEWEST_FORMAT)
            {
                link.format.store(NEWEST_FORMAT, Relaxed);
                self.mirror.raised(revision as u64);
                tracing::info!(format = NEWEST_FORMAT, "the storage format has been raised");
            } else {
                self.seen.head = None;
                bail!("a new epoch has begun");
            }
        }
        self.mirror.apply(revision as u64, writes);
        self.seen.revision = revision;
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
