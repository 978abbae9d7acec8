//! Keeps the admin's registry table true, by the calls that an executor would make.
//!
//! What to send about an address is decided when its turn comes, so it is never out of date.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderValue, Method},
};
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::Instant,
};

use super::{
    admins::{Forward, XxlAdmins},
    view::SharedView,
    wire::{body_of, relevant},
};
use crate::{
    metrics::Metrics,
    model::{InstanceKey, Via},
    notices::{Kind, Notice},
    registry::Registry,
};

/// The admin sends no jobs to a row of this group. Yet it fails no long job of an address that has one.
const UNLISTED_GROUP: &str = "LIVELIST_UNLISTED";
/// How long the problems view tells of a failure, unless a later call succeeds.
const FAILURE_NOTICED_FOR: Duration = Duration::from_secs(60 * 60);
const REFUSAL_NOTICED_FOR: Duration = Duration::from_secs(65);
/// An address always takes the same queue, which keeps its calls in order.
const QUEUES: usize = 16;
/// What the queues may hold: some 100,000 ordinary heartbeats.
const QUEUE_BYTES: usize = 64 << 20;
/// What an entry is reckoned to hold besides its body and headers.
const ENTRY_BYTES: usize = 400;
/// Renewals wait while this many entries do, so that a slow admin gets its removes soon.
const BACKED_UP: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Register,
    Remove,
}

/// An executor's own call, to be repeated as it is if that is right.
struct Original {
    call: Call,
    headers: HeaderMap,
    body: Bytes,
}

struct Entry {
    key: InstanceKey,
    original: Option<Original>,
    _room: OwnedSemaphorePermit,
}

enum Failure {
    /// No admin took the call, whatever it was about.
    Failed(String),
    Refused(String),
}

pub struct Table {
    admins: Arc<XxlAdmins>,
    shared: Arc<SharedView>,
    registry: Arc<Registry>,
    metrics: Arc<Metrics>,
    queues: Vec<mpsc::UnboundedSender<Entry>>,
    /// Bounds the queues together.
    room: Arc<Semaphore>,
    hasher: RandomState,
    /// The addresses that have a correction in a queue.
    waiting: Mutex<HashSet<InstanceKey>>,
}

impl Table {
    /// Also returns the work of sending, which never ends.
    pub fn new(
        admins: Arc<XxlAdmins>,
        shared: Arc<SharedView>,
        registry: Arc<Registry>,
        metrics: Arc<Metrics>,
    ) -> (Arc<Self>, impl Future) {
        let (queues, receivers): (_, Vec<_>) =
            (0..QUEUES).map(|_| mpsc::unbounded_channel()).unzip();
        let (room, (hasher, waiting)) = (Arc::new(Semaphore::new(QUEUE_BYTES)), Default::default());
        let table =
            Arc::new(Self { admins, shared, registry, metrics, queues, room, hasher, waiting });
        let sending = join_all(receivers.into_iter().map(|queue| table.clone().send_all(queue)));
        (table.clone(), join(table.check(), sending))
    }

    /// Queues a copy of an executor's call. Like the next two, it never waits.
    pub fn repeat(&self, key: &InstanceKey, call: Call, headers: &HeaderMap, body: &[u8]) {
        self.enqueue(
            key,
            Some(Original { call, headers: relevant(headers), body: Bytes::copy_from_slice(body) }),
        );
    }

    /// Has the table set right about an address.
    pub fn correct(&self, key: &InstanceKey) {
        if self.waiting.lock().insert(key.clone()) && !self.enqueue(key, None) {
            self.waiting.lock().remove(key);
        }
    }

    /// Keeps an address's row from growing old, unless its executor's own heartbeats do that.
    pub fn renew(&self, key: &InstanceKey) {
        let record = self.registry.inspect().details(key).and_then(|details| details.record);
        if record.is_none_or(|(record, _)| record.via != Via::XxlJob) {
            self.correct(key);
        }
    }

    pub fn is_backed_up(&self) -> bool {
        QUEUE_BYTES - self.room.available_permits() > BACKED_UP * ENTRY_BYTES
    }

    fn enqueue(&self, key: &InstanceKey, original: Option<Original>) -> bool {
        let size = |it: &Original| {
            it.body.len() + it.headers.values().map(HeaderValue::len).sum::<usize>()
        };
        let bytes = ENTRY_BYTES + original.as_ref().map_or(0, size);
        let Ok(_room) = self.room.clone().try_acquire_many_owned(bytes as u32) else {
            self.report(key, Err(Failure::Failed("the queue is full".into())));
            return false;
        };
        let queue = &self.queues[self.hasher.hash_one(key) as usize % QUEUES];
        queue.send(Entry { key: key.clone(), original, _room }).is_ok()
    }

    async fn send_all(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Entry>) {
        while let Some(Entry { key, original, _room }) = queue.recv().await {
            if original.is_none() {
                self.waiting.lock().remove(&key);
            }
            if let Some(result) = self.send(&key, original.as_ref()).await {
                self.report(&key, result);
            }
        }
    }

    /// None if nothing is known well enough to send.
    async fn send(
        &self,
        key: &InstanceKey,
        original: Option<&Original>,
    ) -> Option<Result<(), Failure>> {
        let details = self.registry.inspect().details(key);
        let (is_alive, standing) =
            (details.as_ref().is_some_and(|it| it.heard), self.registry.standing(key));
        let belongs = match (original.map(|it| it.call), &details) {
            (None, _) if self.registry.is_stale() => return None,
            // It has not been heard from since the server started, and may have gone long ago.
            (None, Some(details)) if details.listed && !is_alive && !details.pinned => return None,
            (Some(Call::Remove), details) => details.as_ref().is_some_and(|it| it.pinned),
            (_, Some(details)) => details.listed,
            (None, None) => self.registry.inspect().is_listed(key),
            // Whatever becomes of our own store, the admin's lists must not go empty.
            (Some(Call::Register), None) => !standing.drained && !standing.off_manual_list,
        };
        let headers = self.admins.tokens.for_app(key.appname(), original.map(|it| &it.headers));
        let body = original.map_or_else(|| body_of(key.group(), key), |it| it.body.clone());
        let calls = async {
            if belongs {
                return self.call("registry", &headers, body).await;
            }
            if original.map_or(is_alive, |it| it.call == Call::Register) {
                self.call("registry", &headers, body_of(UNLISTED_GROUP, key)).await?;
            }
            self.call("registryRemove", &headers, body).await?;
            self.shared.view.lock().accepted(key, Instant::now());
            Ok(())
        };
        Some(calls.await.inspect(|()| self.admins.tokens.learn(key.appname(), &headers)))
    }

    async fn call(&self, name: &str, headers: &HeaderMap, body: Bytes) -> Result<(), Failure> {
        let call = Forward { method: Method::POST, name, query: None, headers, body };
        let reply =
            self.admins.send(call).await.map_err(|error| Failure::Failed(error.to_string()))?;
        let json: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        match (json["code"].as_u64(), json["msg"].as_str()) {
            (Some(200), _) => Ok(()),
            (Some(_), Some(text)) if reply.status().is_success() => {
                Err(Failure::Refused(format!("{text:.200}")))
            }
            _ => {
                let text = String::from_utf8_lossy(reply.body());
                Err(Failure::Failed(format!(
                    "/api/{name} got {}, with: {text:.200}",
                    reply.status()
                )))
            }
        }
    }

    /// Tries the URL, and a token if the operator has given one, by removing a row that is not there.
    async fn check(self: Arc<Self>) {
        let app = self.admins.tokens.app_to_check();
        let Ok(key) = InstanceKey::new(
            UNLISTED_GROUP,
            app.filter(|app| !app.is_empty()).unwrap_or("livelist"),
            "check",
        ) else {
            return;
        };
        let headers = self.admins.tokens.for_app(key.appname(), None);
        let cause = match self.call("registryRemove", &headers, body_of(UNLISTED_GROUP, &key)).await
        {
            Err(Failure::Failed(cause)) => format!("{cause}. Check --xxl-admin"),
            Err(Failure::Refused(text)) if app.is_some() => {
                format!(
                    "it says {text:?}. Check --xxl-admin-token, or --xxl-app-tokens if it has a token for each app"
                )
            }
            _ => return tracing::info!(admin = %self.admins, "the xxl-job admin answers"),
        };
        self.notice_failure(&cause);
    }

    fn notice_failure(&self, cause: &str) {
        let notice = Notice::of_server(Kind::XxlAdmin, format!("{}: {cause}", self.admins));
        self.registry.notices().raise(notice, FAILURE_NOTICED_FOR);
    }

    /// Counts every failure, and logs the first of a run.
    fn report(&self, key: &InstanceKey, result: Result<(), Failure>) {
        let notices = self.registry.notices();
        if result.is_ok() && notices.clear(Kind::XxlAdmin) {
            tracing::info!("the xxl-job admin takes registrations again");
        }
        let Err(failure) = result else { return };
        self.metrics.relay_failure();
        match failure {
            Failure::Failed(cause) => self.notice_failure(&cause),
            Failure::Refused(text) => {
                let cause = format!("it says {text:?}: check this app's group and token");
                notices.raise(
                    Notice { kind: Kind::XxlRefuses, subject: Some(key.clone()), cause },
                    REFUSAL_NOTICED_FOR,
                );
            }
        }
    }
}
