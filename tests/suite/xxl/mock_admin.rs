//! An admin's HTTP API, which records its calls and keeps a registry table.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Router, extract::Request};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

pub const ADMINS_REPLY: &str = r#"{"code":200,"msg":"from the admin"}"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Answers,
    Hangs,
    /// It takes over half of the time that an executor allows.
    Slow,
    /// It takes only the token "APP's", beside the header that names APP.
    WantsEachAppsToken,
}

#[derive(Default)]
struct State {
    calls: Vec<[String; 3]>,
    rows: BTreeSet<String>,
}

pub struct MockAdmin {
    pub url: String,
    state: Arc<Mutex<State>>,
    _serving: AbortOnDropHandle<()>,
}

impl MockAdmin {
    pub async fn start(manner: Manner) -> Self {
        Self::at(&free_address(), manner).await
    }

    pub async fn at(address: &str, manner: Manner) -> Self {
        let listener = listen(address).await;
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let router = Router::new().fallback(async move |request| {
            ([("content-type", "application/json")], answer(&shared, manner, request).await)
        });
        let serve = async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let io = TokioIo::new(socket);
                let service = TowerToHyperService::new(router.clone());
                connections.spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(io, service),
                );
            }
        };
        Self {
            url: format!("http://{address}"),
            state,
            _serving: AbortOnDropHandle::new(tokio::spawn(serve)),
        }
    }

    /// Each call as its path, token and body. The check that a server makes at its start is left out.
    pub fn calls(&self) -> Vec<[String; 3]> {
        self.state.lock().calls.clone()
    }

    pub async fn gets(&self, call: [&str; 3]) {
        eventually(&call.join(" "), async || self.state.lock().calls.iter().any(|it| *it == call))
            .await;
    }

    /// The ids of the runs that it has been given a result for.
    pub fn results(&self) -> Vec<u64> {
        let bodies = self.calls().into_iter().filter(|[path, ..]| path.ends_with("/callback"));
        let results =
            bodies.flat_map(|[.., body]| serde_json::from_str::<Vec<Value>>(&body).unwrap());
        results.map(|result| result["logId"].as_u64().unwrap()).collect()
    }

    pub fn forget(&self) {
        *self.state.lock() = State::default();
    }

    /// The addresses of an app that have a row in this group.
    pub fn rows(&self, group: &str, app: &str) -> Vec<String> {
        let state = self.state.lock();
        let start = format!("{group} {app} ");
        state.rows.iter().filter_map(|row| row.strip_prefix(&start)).map(Into::into).collect()
    }

    pub async fn comes_to_have(&self, group: &str, app: &str, addresses: &[&str]) {
        eventually(&format!("{addresses:?} in {group}"), async || {
            self.rows(group, app) == addresses
        })
        .await;
    }
}

async fn answer(state: &Mutex<State>, manner: Manner, request: Request) -> &'static str {
    let (parts, body) = request.into_parts();
    let header = |name| parts.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let body =
        String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let row = ["registryGroup", "registryKey", "registryValue"]
        .map(|name| json[name].as_str().unwrap_or_default());
    let token = header("xxl-job-access-token");
    if row[2] != "check" {
        state.lock().calls.push([parts.uri.to_string(), token.into(), body]);
    }
    if manner == Manner::Slow {
        sleep_ms(1600).await;
    }
    match manner {
        Manner::Hangs => std::future::pending().await,
        Manner::WantsEachAppsToken if token != format!("{}'s", header("xxl-job-appname")) => {
            return r#"{"code":500,"msg":"The access token is wrong."}"#;
        }
        _ if parts.uri.path().ends_with("/registry") => state.lock().rows.insert(row.join(" ")),
        _ => state.lock().rows.remove(&row.join(" ")),
    };
    ADMINS_REPLY
}
