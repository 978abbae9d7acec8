//! Keeps an xxl-job admin behind us working: it gets the job results, and each registration again.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::Context;
use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderValue, Method, header},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use reqwest::Url;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    body::read_body,
    refusal::Refusal,
    xxl_wire::{REPLY_WITHIN, TOKEN_HEADERS, body_of},
};
use crate::{
    metrics::Metrics,
    model::{EventKind, InstanceKey, limits},
    registry::Registry,
};

/// An instance always takes the same lane, which keeps its calls in order.
const LANES: usize = 16;
/// What the queued repeats may hold: some 100,000 ordinary beats.
const QUEUE_BYTES: usize = 64 << 20;
/// What a queued repeat is reckoned to hold besides its body and headers.
const REPEAT_BYTES: usize = 400;
/// Calls being passed through at once.
const PASSING: usize = 256;

pub struct XxlAdmin {
    /// Ends in `/api/`.
    api: Url,
    /// Replaces the executors' own.
    token: Option<HeaderValue>,
    /// For our own calls when `token` is not set: an admin often shares livelist's one token.
    shared_token: Option<HeaderValue>,
    client: reqwest::Client,
}

pub struct Forward<'a> {
    pub method: Method,
    /// What follows `/api/`.
    pub name: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
    pub body: Bytes,
}

struct Repeat {
    key: InstanceKey,
    remove: bool,
    headers: HeaderMap,
    body: Bytes,
    _room: OwnedSemaphorePermit,
}

#[derive(Clone)]
pub struct Relay(Arc<Inner>);

struct Inner {
    admin: XxlAdmin,
    lanes: Vec<mpsc::UnboundedSender<Repeat>>,
    /// Bounds the lanes together.
    room: Arc<Semaphore>,
    hasher: RandomState,
    passing: Semaphore,
    failing: AtomicBool,
    metrics: Arc<Metrics>,
}

/// A copy of the headers that mean something to the admin, free of the connection's buffer.
fn relevant(headers: &HeaderMap) -> HeaderMap {
    let wanted = headers
        .iter()
        .filter(|(name, _)| name.as_str().starts_with("xxl-") || *name == header::CONTENT_TYPE);
    wanted
        .filter_map(|(name, value)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        })
        .collect()
}

impl XxlAdmin {
    pub fn new(url: &str, token: Option<&str>, shared_token: Option<&str>) -> anyhow::Result<Self> {
        let api = Url::parse(&format!("{}/api/", url.trim().trim_end_matches('/'))).ok();
        let api = api.filter(|api| {
            matches!(api.scheme(), "http" | "https") && api.path().ends_with("/api/")
        });
        let api =
            api.context("--xxl-admin must be a URL such as http://127.0.0.1:8080/xxl-job-admin")?;
        let header = |token: Option<&str>| token.map(|token| token.trim().parse()).transpose();
        // It fails only if the program has chosen a provider already.
        let _ = crate::net::tls::provider().install_default();
        let mut client =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        if api.scheme() == "http" {
            // Spares a machine that has no root certificates from needing them.
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            api,
            token: header(token).context("--xxl-admin-token")?,
            shared_token: header(shared_token)?,
            client: client.timeout(REPLY_WITHIN).build()?,
        })
    }

    pub fn start(
        self,
        registry: &Arc<Registry>,
        metrics: &Arc<Metrics>,
        stop: &CancellationToken,
    ) -> Relay {
        let (lanes, queues): (_, Vec<_>) = (0..LANES).map(|_| mpsc::unbounded_channel()).unzip();
        let relay = Relay(Arc::new(Inner {
            admin: self,
            lanes,
            room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            hasher: RandomState::new(),
            passing: Semaphore::new(PASSING),
            failing: AtomicBool::new(false),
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

    async fn send(&self, call: Forward<'_>) -> Result<Response, Refusal> {
        let mut url = self.api.clone();
        url.set_path(&[self.api.path(), call.name].concat());
        url.set_query(call.query);
        let mut headers = relevant(call.headers);
        if let Some(token) = &self.token {
            TOKEN_HEADERS.into_iter().for_each(|name| drop(headers.insert(name, token.clone())));
        }
        let reply =
            self.client.request(call.method, url).headers(headers).body(call.body).send().await;
        let reply = reply.map_err(|error| {
            let cause = anyhow::Error::from(error.without_url());
            Refusal::AdminDown(cause.root_cause().to_string())
        })?;
        let (status, headers) = (reply.status(), relevant(reply.headers()));
        let body =
            read_body(axum::body::Body::new(reqwest::Body::from(reply)), limits::REQUEST_BYTES)
                .await?;
        Ok((status, headers, body).into_response())
    }
}

impl Relay {
    pub fn turn(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        self.0.passing.try_acquire().map_err(|_| Refusal::AdminBusy)
    }

    /// Returns the admin's own reply: a result that we acknowledged and dropped would be lost.
    pub async fn pass(&self, call: Forward<'_>) -> Result<Response, Refusal> {
        self.0.admin.send(call).await
    }

    /// Queues a copy of a register or remove call. It never waits.
    pub fn repeat(&self, key: &InstanceKey, remove: bool, headers: &HeaderMap, body: Bytes) {
        let headers = relevant(headers);
        let bytes =
            REPEAT_BYTES + body.len() + headers.values().map(HeaderValue::len).sum::<usize>();
        let Ok(room) = self.0.room.clone().try_acquire_many_owned(bytes as u32) else {
            return self.report(Err("the queue is full".into()));
        };
        let lane = &self.0.lanes[self.0.hasher.hash_one(key) as usize % LANES];
        let body = Bytes::copy_from_slice(&body);
        let _ = lane.send(Repeat { key: key.clone(), remove, headers, body, _room: room });
    }

    /// A failed repeat is not tried again: the next beat, or the admin's own timeout, mends it.
    async fn run_lane(self, mut queue: mpsc::UnboundedReceiver<Repeat>, registry: Arc<Registry>) {
        while let Some(repeat) = queue.recv().await {
            // Checked only now, so that no beat can follow the remove that its drain sent.
            if repeat.remove || !registry.standing(&repeat.key).drained {
                self.report(self.deliver(repeat).await);
            }
        }
    }

    async fn deliver(&self, repeat: Repeat) -> Result<(), String> {
        let name = if repeat.remove { "registryRemove" } else { "registry" };
        let call = Forward {
            method: Method::POST,
            name,
            query: None,
            headers: &repeat.headers,
            body: repeat.body,
        };
        let (parts, body) =
            self.pass(call).await.map_err(|refusal| refusal.to_string())?.into_parts();
        let body = read_body(body, limits::REQUEST_BYTES).await.unwrap_or_default();
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        if reply["code"] == 200 {
            Ok(())
        } else {
            Err(format!("it answered {} with {:.200}", parts.status, reply["msg"].to_string()))
        }
    }

    /// Counts every failure, and logs the first of a run.
    fn report(&self, result: Result<(), String>) {
        let was_failing = self.0.failing.swap(result.is_err(), Relaxed);
        match result {
            Err(cause) => {
                self.0.metrics.relay_failure();
                if !was_failing {
                    tracing::warn!(cause, "cannot repeat registrations to the xxl-job admin");
                }
            }
            Ok(()) if was_failing => tracing::info!("the xxl-job admin takes registrations again"),
            Ok(()) => {}
        }
    }

    async fn remove_drained(self, registry: Arc<Registry>) {
        let mut headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        for (name, token) in TOKEN_HEADERS.into_iter().zip(self.0.admin.shared_token.iter().cycle())
        {
            headers.insert(name, token.clone());
        }
        loop {
            let mut news = registry.inspect().follow(None);
            while let Some(Ok(events)) = news.next().await {
                let drains = events.iter().filter(|e| matches!(e.kind, EventKind::Drained(_)));
                for key in drains.filter_map(|event| event.instance.as_ref()) {
                    let mut headers = headers.clone();
                    if let Ok(appname) = key.appname().parse() {
                        headers.insert("xxl-job-appname", appname);
                    }
                    self.repeat(key, true, &headers, body_of(key).into());
                }
            }
        }
    }
}
