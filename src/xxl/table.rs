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
    http::{HeaderMap, HeaderValue},
};
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, timeout},
};

use super::{
    api::{Api, Failure},
    ledger::{Errand, Observation, SIGN_LIFE, Standing},
    shared::Shared,
    tokens::Tokens,
    wire::{body_of, relevant},
};
use crate::{
    model::InstanceKey,
    notices::{Kind, Notice},
};

/// The admin sends no jobs to this group. A row in it only stops the admin from failing that address's
/// long jobs.
const UNLISTED_GROUP: &str = "LIVELIST_UNLISTED";
/// How long the problems view tells of a failure, unless a later call succeeds.
const FAILURE_NOTICED_FOR: Duration = Duration::from_secs(60 * 60);
const REFUSAL_NOTICED_FOR: Duration = Duration::from_secs(65);
/// A call to the admin has ended by then, and its executor has not yet given up.
const OUTCOME_WITHIN: Duration = Duration::from_millis(2700);
/// A queue that a hanging admin holds up has a failure at least this often.
const FAILS_EVERY: Duration = Duration::from_secs(5);
/// An address always takes the same queue, which keeps its calls in order.
const QUEUES: usize = 16;
/// What the queues may hold: some 100,000 ordinary heartbeats.
const QUEUE_BYTES: usize = 64 << 20;
/// What an entry is reckoned to hold besides its body and headers.
const ENTRY_BYTES: usize = 400;

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Register,
    Remove,
}

/// An executor's own call, kept so that it can be repeated to the admin.
struct Original {
    call: Call,
    came_at: Instant,
    headers: HeaderMap,
    body: Bytes,
    outcome: oneshot::Sender<Result<(), Failure>>,
}

struct Entry {
    key: InstanceKey,
    original: Option<Original>,
    _room: OwnedSemaphorePermit,
}

pub struct Table {
    api: Arc<dyn Api>,
    tokens: Arc<Tokens>,
    shared: Arc<Shared>,
    queues: Vec<mpsc::UnboundedSender<Entry>>,
    /// Bounds the queues together.
    room: Arc<Semaphore>,
    hasher: RandomState,
    /// The addresses that have an errand in a queue.
    waiting: Mutex<HashSet<InstanceKey>>,
}

impl Table {
    /// Also returns the work of sending, which never ends.
    pub fn new(
        api: Arc<dyn Api>,
        tokens: Arc<Tokens>,
        shared: Arc<Shared>,
    ) -> (Arc<Self>, impl Future) {
        let (queues, receivers): (_, Vec<_>) =
            (0..QUEUES).map(|_| mpsc::unbounded_channel()).unzip();
        let table = Arc::new(Self {
            api,
            tokens,
            shared,
            queues,
            room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            hasher: RandomState::new(),
            waiting: Mutex::default(),
        });
        let sending = join_all(receivers.into_iter().map(|queue| table.clone().send_all(queue)));
        (table.clone(), join(table.check(), sending))
    }

    /// Queues a copy of an executor's call at once. It goes on if the future is dropped.
    pub fn repeat(
        &self,
        key: &InstanceKey,
        call: Call,
        headers: &HeaderMap,
        body: &[u8],
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let (sender, outcome) = oneshot::channel();
        let original = Original {
            call,
            came_at: Instant::now(),
            headers: relevant(headers),
            body: Bytes::copy_from_slice(body),
            outcome: sender,
        };
        self.enqueue(key, Some(original));
        let api = self.api.clone();
        async move {
            match timeout(OUTCOME_WITHIN, outcome).await {
                Ok(Ok(outcome)) => outcome,
                // It is waiting behind calls that succeed.
                Err(_) if api.failed_at().is_none_or(|at| at.elapsed() > FAILS_EVERY) => Ok(()),
                _ => Err(Failure::Failed("too many calls are waiting for it".into())),
            }
        }
    }

    /// Queues the call that the ledger has for an address. It never waits.
    pub fn queue_errand(&self, key: &InstanceKey) {
        if self.waiting.lock().insert(key.clone()) && !self.enqueue(key, None) {
            self.waiting.lock().remove(key);
        }
    }

    fn enqueue(&self, key: &InstanceKey, original: Option<Original>) -> bool {
        let size = |it: &Original| {
            it.body.len() + it.headers.values().map(HeaderValue::len).sum::<usize>()
        };
        let bytes = ENTRY_BYTES + original.as_ref().map_or(0, size);
        let Ok(_room) = self.room.clone().try_acquire_many_owned(bytes as u32) else {
            self.report(key, &Err(Failure::Failed("the queue is full".into())));
            return false;
        };
        let queue = &self.queues[self.hasher.hash_one(key) as usize % QUEUES];
        queue.send(Entry { key: key.clone(), original, _room }).is_ok()
    }

    async fn send_all(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Entry>) {
        while let Some(Entry { key, original, _room }) = queue.recv().await {
            let errand = match &original {
                Some(original) => self.errand_for(&key, original),
                None => self.own_errand(&key),
            };
            let Some(errand) = errand else { continue };
            let result = self.send(&key, errand, original.as_ref()).await;
            self.report(&key, &result);
            if let Some(original) = original {
                let _ = original.outcome.send(result);
            }
        }
    }

    fn own_errand(&self, key: &InstanceKey) -> Option<Errand> {
        self.waiting.lock().remove(key);
        self.shared.trusted_ledger()?.start_errand(key, Instant::now())
    }

    /// Decides what to send for an executor's own call. It goes through unchanged even if livelist's
    /// store is failing, unless the address is being kept off the list.
    fn errand_for(&self, key: &InstanceKey, original: &Original) -> Option<Errand> {
        self.shared.ledger.lock().mark_callable(key);
        let presence = self.shared.registry.inspect().presence(key);
        let seen = Observation { presence, said_goodbye: false, is_starting: true };
        let facts = seen.facts(None, Instant::now());
        match original.call {
            Call::Remove if facts.is_pinned => Some(Errand::List),
            Call::Remove => Some(Errand::Remove),
            Call::Register if facts.standing == Standing::Withheld => Some(Errand::SpareAndRemove),
            Call::Register => (original.came_at.elapsed() < SIGN_LIFE).then_some(Errand::List),
        }
    }

    async fn send(
        &self,
        key: &InstanceKey,
        errand: Errand,
        original: Option<&Original>,
    ) -> Result<(), Failure> {
        let sent_at = Instant::now();
        let headers = self.tokens.for_app(key.appname(), original.map(|it| &it.headers));
        let body = original.map_or_else(|| body_of(key.group(), key), |it| it.body.clone());
        if matches!(errand, Errand::Spare | Errand::SpareAndRemove) {
            self.api.call("registry", &headers, body_of(UNLISTED_GROUP, key)).await?;
        }
        match errand {
            Errand::List => self.api.call("registry", &headers, body).await?,
            Errand::Remove | Errand::SpareAndRemove => {
                self.api.call("registryRemove", &headers, body).await?
            }
            Errand::Spare => {}
        }
        self.tokens.learn(key.appname(), &headers);
        self.shared.ledger.lock().taken(key, errand, sent_at, Instant::now());
        Ok(())
    }

    /// Tries the URL, and a token if the operator has given one, by removing a row that is not there.
    async fn check(self: Arc<Self>) {
        let app = self.tokens.app_to_check();
        let appname = app.filter(|app| !app.is_empty()).unwrap_or("livelist");
        let Ok(key) = InstanceKey::new(UNLISTED_GROUP, appname, "check") else { return };
        let headers = self.tokens.for_app(appname, None);
        let cause = match self
            .api
            .call("registryRemove", &headers, body_of(UNLISTED_GROUP, &key))
            .await
        {
            Err(Failure::Failed(cause)) => format!("{cause}. Check --xxl-admin"),
            Err(Failure::Refused(text)) if app.is_some() => {
                format!(
                    "it says {text:?}. Check --xxl-admin-token, or --xxl-app-tokens if it has a token for each app"
                )
            }
            _ => return tracing::info!(admin = %self.api, "the xxl-job admin answers"),
        };
        self.notice_failure(&cause);
    }

    fn notice_failure(&self, cause: &str) {
        let notice = Notice::of_server(Kind::XxlAdmin, format!("{}: {cause}", self.api));
        self.shared.registry.notices().raise(notice, FAILURE_NOTICED_FOR);
    }

    /// Counts every failure, and logs the first of a run.
    fn report(&self, key: &InstanceKey, result: &Result<(), Failure>) {
        let notices = self.shared.registry.notices();
        if result.is_ok() && notices.clear(Kind::XxlAdmin) {
            tracing::info!("the xxl-job admin takes registrations again");
        }
        let Err(failure) = result else { return };
        self.shared.metrics.relay_failure();
        match failure {
            Failure::Failed(cause) => self.notice_failure(cause),
            Failure::Refused(text) => {
                let cause = format!("it says {text:?}: check this app's group and token");
                let notice = Notice { kind: Kind::XxlRefuses, subject: Some(key.clone()), cause };
                notices.raise(notice, REFUSAL_NOTICED_FOR);
            }
        }
    }
}
