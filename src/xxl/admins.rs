//! The xxl-job admins behind us. They share one database, so a call need reach only one.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use axum::{
    body::{Body, Bytes},
    http::{self, HeaderMap, Method},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use reqwest::{
    Url,
    dns::{Addrs, Name, Resolve, Resolving},
};
use tokio::time::{Instant, timeout_at};

use super::{
    api::{Api, Failure},
    error::Error,
    wire::{REPLY_WITHIN, relevant},
};
use crate::{http::read_body, model::limits};

/// An admin gets a second more to answer for each this many bytes of a call. An executor may have
/// given up by then, but the job results have been delivered.
const BYTES_PER_SECOND: usize = 8 << 20;

pub struct Forward<'a> {
    pub method: Method,
    /// What follows `/api/`.
    pub name: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
    pub body: Bytes,
}

/// When a call may go to a second admin.
#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    /// The call is safe to repeat, so a slow admin is reason enough to try the next.
    WhenSlow,
    /// An admin ignores a second result of a run, but two at once can both fire its child jobs.
    AfterFailure,
    /// A repeat would run a job twice, so the next admin is tried only if this one took no connection.
    IfUnreached,
}

impl Forward<'_> {
    fn repeat(&self) -> Repeat {
        match self.name {
            "registry" | "registryRemove" => Repeat::WhenSlow,
            name if is_job_result(name) => Repeat::AfterFailure,
            _ => Repeat::IfUnreached,
        }
    }
}

pub fn is_job_result(name: &str) -> bool {
    name == "callback"
}

pub type Answer = Result<http::Response<Bytes>, Error>;

/// Gives a name's addresses in an order that moves on after each call that went unanswered. An admin
/// that hangs still accepts connections, so a fixed order would never get past it.
#[derive(Default)]
struct Rotation(AtomicUsize);

impl Resolve for Rotation {
    fn resolve(&self, name: Name) -> Resolving {
        let turn = self.0.load(Relaxed);
        Box::pin(async move {
            let sorted = BTreeSet::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            let count = sorted.len();
            let addresses = Vec::from_iter(sorted).into_iter();
            Ok(Box::new(addresses.cycle().skip(turn % count.max(1)).take(count)) as Addrs)
        })
    }
}

pub struct XxlAdmins {
    rotation: Arc<Rotation>,
    /// Each ends in `/api/`.
    apis: Vec<Url>,
    /// The one that answered last, which is tried first.
    preferred: AtomicUsize,
    failed_at: Mutex<Option<Instant>>,
    client: reqwest::Client,
}

fn api_of(url: &str) -> Option<Url> {
    let api = Url::parse(&format!("{}/api/", url.trim_end_matches('/'))).ok()?;
    (matches!(api.scheme(), "http" | "https") && api.path().ends_with("/api/")).then_some(api)
}

/// Their URLs, without any login.
impl fmt::Display for XxlAdmins {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let shown =
            |api: &Url| api.origin().ascii_serialization() + api.path().trim_end_matches("/api/");
        out.write_str(&Vec::from_iter(self.apis.iter().map(shown)).join(","))
    }
}

impl XxlAdmins {
    /// `urls` are joined by commas, as executors have them.
    pub fn new(urls: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(
            !urls.split(',').any(crate::address::has_zone),
            "--xxl-admin: a URL cannot hold the zone of an IPv6 address"
        );
        let apis = urls.split(',').map(str::trim).filter(|url| !url.is_empty()).map(api_of);
        let apis = apis.collect::<Option<Vec<_>>>().filter(|apis| !apis.is_empty()).context(
            "--xxl-admin must be a URL such as http://127.0.0.1:8080/xxl-job-admin, or several joined by commas",
        )?;
        // It fails only if the program has chosen a provider already.
        let _ = crate::pem::provider().install_default();
        let mut client =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        if apis.iter().all(|api| api.scheme() == "http") {
            // Spares a machine that has no root certificates from needing them.
            client = client.tls_certs_only([]);
        }
        let rotation = Arc::<Rotation>::default();
        Ok(Self {
            apis,
            rotation: rotation.clone(),
            preferred: AtomicUsize::new(0),
            failed_at: Mutex::default(),
            client: client.dns_resolver(rotation).build()?,
        })
    }

    /// Returns the first good answer. The call's [`Repeat`] decides when the next admin is tried. A
    /// slow admin gets its share of the time, and its answer still counts if it comes later.
    pub async fn send(&self, call: Forward<'_>) -> Answer {
        let limit = REPLY_WITHIN + Duration::from_secs((call.body.len() / BYTES_PER_SECOND) as u64);
        let started = Instant::now();
        let first = self.preferred.load(Relaxed);
        let count = self.apis.len();
        let turn = self.rotation.0.load(Relaxed);
        let repeat = call.repeat();
        let call = &call;
        let mut pending = FuturesUnordered::new();
        let mut failure = None;
        for tried in 1..=count {
            let index = (first + tried - 1) % count;
            pending.push(async move { (index, self.send_to(&self.apis[index], call).await) });
            let share = match repeat {
                Repeat::WhenSlow => limit * tried as u32 / count as u32,
                _ => limit,
            };
            while let Ok(Some((index, answer))) = timeout_at(started + share, pending.next()).await
            {
                if answer.as_ref().is_ok_and(|reply| reply.status().is_success()) {
                    self.preferred.store(index, Relaxed);
                    return answer;
                }
                failure = Some(answer);
            }
            if repeat != Repeat::WhenSlow && !pending.is_empty() {
                // Forget the earlier admin's failure, since the call to this one is still open.
                failure = None;
                self.preferred.store((index + 1) % count, Relaxed);
                break;
            }
            if repeat == Repeat::IfUnreached
                && !matches!(failure, Some(Err(Error::AdminUnreachable(_))))
            {
                break;
            }
        }
        // Of the calls that failed together, only the first moves on.
        let _ = self.rotation.0.compare_exchange(turn, turn.wrapping_add(1), Relaxed, Relaxed);
        *self.failed_at.lock() = Some(Instant::now());
        failure.unwrap_or_else(|| Err(Error::AdminDown(format!("no reply within {limit:?}"))))
    }

    async fn send_to(&self, api: &Url, call: &Forward<'_>) -> Answer {
        let mut url = api.clone();
        url.set_path(&[api.path(), call.name].concat());
        url.set_query(call.query);
        let request = self.client.request(call.method.clone(), url).headers(call.headers.clone());
        let reply = request.body(call.body.clone()).send().await.map_err(|error| {
            let refusal =
                if error.is_connect() { Error::AdminUnreachable } else { Error::AdminDown };
            refusal(anyhow::Error::from(error.without_url()).root_cause().to_string())
        })?;
        let status = reply.status();
        let headers = relevant(reply.headers());
        let body = read_body(Body::new(reqwest::Body::from(reply)), limits::REQUEST_BYTES).await?;
        let mut reply = http::Response::new(body);
        *reply.status_mut() = status;
        *reply.headers_mut() = headers;
        Ok(reply)
    }
}

#[async_trait::async_trait]
impl Api for XxlAdmins {
    async fn call(&self, name: &str, headers: &HeaderMap, body: Bytes) -> Result<(), Failure> {
        let call = Forward { method: Method::POST, name, query: None, headers, body };
        let reply = self.send(call).await.map_err(|error| Failure::Failed(error.to_string()))?;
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

    fn failed_at(&self) -> Option<Instant> {
        *self.failed_at.lock()
    }
}
