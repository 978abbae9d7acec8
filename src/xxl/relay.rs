//! Keeps an xxl-job admin behind us working: it gets the job results, and each registration again.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderValue, Method, request::Parts},
};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    admins::{Answer, Forward, XxlAdmins, relevant},
    error::Error,
    wire::body_of,
};
use crate::{
    http::read_body_if,
    metrics::Metrics,
    model::{Event, EventKind, InstanceKey},
    notices::{Kind, Notice, Notices},
    registry::Registry,
};

/// How long the problems view tells of a failure, unless a later repeat succeeds.
const NOTICED_FOR: Duration = Duration::from_secs(60 * 60);

/// An instance always takes the same lane, which keeps its calls in order.
const LANES: usize = 16;
/// What the queued repeats may hold: some 100,000 ordinary beats.
const QUEUE_BYTES: usize = 64 << 20;
/// What a queued repeat is reckoned to hold besides its body and headers.
const REPEAT_BYTES: usize = 400;
/// Calls being passed through at once.
const PASSING: usize = 256;
/// The body of one such call. An executor sends all the job results that it has gathered at once,
/// and again for ever if they are refused.
const PASSED_BYTES: usize = 64 << 20;
/// The bodies of all of them together.
const PASSING_BYTES: usize = 2 * PASSED_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Register,
    Remove,
}

struct Repeat {
    key: InstanceKey,
    call: Call,
    headers: HeaderMap,
    body: Bytes,
    _room: OwnedSemaphorePermit,
}

#[derive(Clone)]
pub struct Relay(Arc<Inner>);

struct Inner {
    admins: XxlAdmins,
    lanes: Vec<mpsc::UnboundedSender<Repeat>>,
    /// Bounds the lanes together.
    room: Arc<Semaphore>,
    hasher: RandomState,
    passing: Semaphore,
    passing_bytes: Semaphore,
    notices: Arc<Notices>,
    metrics: Arc<Metrics>,
}

impl Relay {
    pub fn start(
        admins: XxlAdmins,
        registry: &Arc<Registry>,
        metrics: &Arc<Metrics>,
        stop: &CancellationToken,
    ) -> Self {
        let (lanes, queues): (_, Vec<_>) = (0..LANES).map(|_| mpsc::unbounded_channel()).unzip();
        let relay = Self(Arc::new(Inner {
            admins,
            lanes,
            room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            hasher: RandomState::new(),
            passing: Semaphore::new(PASSING),
            passing_bytes: Semaphore::new(PASSING_BYTES),
            notices: registry.notices().clone(),
            metrics: metrics.clone(),
        }));
        for queue in queues {
            tokio::spawn(
                stop.clone()
                    .run_until_cancelled_owned(relay.clone().run_lane(queue, registry.clone())),
            );
        }
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(relay.clone().remove_drained(registry.clone())),
        );
        relay
    }

    /// Returns an admin's own reply: a result that we acknowledged and dropped would be lost.
    pub async fn pass(&self, name: &str, parts: Parts, body: Body) -> Answer {
        let pass = async {
            let _turn = self.0.passing.try_acquire().map_err(|_| Error::AdminBusy)?;
            let take = |bytes| {
                self.0.passing_bytes.try_acquire_many(bytes as u32).map_err(|_| Error::AdminBusy)
            };
            let mut room = take(0)?;
            let body =
                read_body_if(body, PASSED_BYTES, |bytes| take(bytes).map(|more| room.merge(more)))
                    .await?;
            let (query, headers) = (parts.uri.query(), &parts.headers);
            self.0
                .admins
                .send(Forward { method: parts.method.clone(), name, query, headers, body })
                .await
        };
        pass.await.inspect_err(|_| self.0.metrics.pass_through_refusal())
    }

    /// Queues a copy of a register or remove call. It never waits.
    pub fn repeat(&self, key: &InstanceKey, call: Call, headers: &HeaderMap, body: Bytes) {
        let headers = relevant(headers);
        let bytes =
            REPEAT_BYTES + body.len() + headers.values().map(HeaderValue::len).sum::<usize>();
        let Ok(room) = self.0.room.clone().try_acquire_many_owned(bytes as u32) else {
            return self.report(Err("the queue is full".into()));
        };
        let lane = &self.0.lanes[self.0.hasher.hash_one(key) as usize % LANES];
        let body = Bytes::copy_from_slice(&body);
        let _ = lane.send(Repeat { key: key.clone(), call, headers, body, _room: room });
    }

    /// A failed repeat is not tried again: the next beat, or the admin's own timeout, mends it.
    async fn run_lane(self, mut queue: mpsc::UnboundedReceiver<Repeat>, registry: Arc<Registry>) {
        while let Some(repeat) = queue.recv().await {
            // Checked only now, so that no beat can follow the remove that its drain sent. The
            // beat itself becomes a remove, since only the executor may have its app's token.
            let remove = repeat.call == Call::Remove || registry.standing(&repeat.key).drained;
            self.report(
                self.deliver(if remove { "registryRemove" } else { "registry" }, repeat).await,
            );
        }
    }

    async fn deliver(&self, name: &str, repeat: Repeat) -> Result<(), String> {
        let call = Forward {
            method: Method::POST,
            name,
            query: None,
            headers: &repeat.headers,
            body: repeat.body,
        };
        let (parts, body) =
            self.0.admins.send(call).await.map_err(|refusal| refusal.to_string())?.into_parts();
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        if reply["code"] == 200 {
            Ok(())
        } else {
            let text =
                reply["msg"].as_str().map_or_else(|| String::from_utf8_lossy(&body), Into::into);
            Err(format!("/api/{name} got {}, with: {text:.200}", parts.status))
        }
    }

    /// Counts every failure, and logs the first of a run.
    fn report(&self, result: Result<(), String>) {
        match result {
            Err(cause) => {
                self.0.metrics.relay_failure();
                let cause = format!("{}: {cause}", self.0.admins);
                self.0.notices.raise(Notice::of_server(Kind::XxlAdmin, cause), NOTICED_FOR);
            }
            Ok(()) if self.0.notices.clear(Kind::XxlAdmin) => {
                tracing::info!("the xxl-job admin takes registrations again")
            }
            Ok(()) => {}
        }
    }

    async fn remove_drained(self, registry: Arc<Registry>) {
        loop {
            let mut news = registry.inspect().follow(None);
            while let Some(Ok(events)) = news.next().await {
                let drains = events.iter().filter(|e| {
                    matches!(e.kind, EventKind::Drained(_) | EventKind::DrainedWithHost)
                });
                for key in drains.filter_map(Event::instance) {
                    self.repeat(
                        key,
                        Call::Remove,
                        &self.0.admins.own_headers(key.appname()),
                        body_of(key).into(),
                    );
                }
            }
        }
    }
}
