//! The dashboard's files, and its calls to the operators' services as JSON.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Extension, Path, Request, State},
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;

use super::{app::App, body::read_body, browsers::TOKEN_HEADER, refusal::Refusal};
use crate::{
    grpc::{Caller, Services, has_forwarding_header},
    net::Peer,
};

const BODY_BYTES: usize = 16 << 10;
/// Marks an answer that may lack changes. Behind a load balancer, each may come from another replica.
const STALE_HEADER: &str = "livelist-stale";
/// Tells which of two answers is the newer.
const REVISION_HEADER: &str = "livelist-revision";

macro_rules! scripts {
    ($($name:literal),*) => {
        [$(($name, "text/javascript; charset=utf-8", include_str!($name))),*]
    };
}

pub fn routes() -> Router<Arc<App>> {
    let page = [
        ("", "text/html; charset=utf-8", include_str!("index.html")),
        ("dashboard.css", "text/css; charset=utf-8", include_str!("dashboard.css")),
    ];
    let scripts = scripts![
        "answers.js",
        "api.js",
        "changes.js",
        "charts.js",
        "connection.js",
        "consequences.js",
        "dashboard.js",
        "detail.js",
        "dialog.js",
        "dom.js",
        "events.js",
        "history.js",
        "instances.js",
        "outcomes.js",
        "page.js",
        "parts.js",
        "place.js",
        "polling.js",
        "problems.js",
        "questions.js",
        "results.js",
        "sidebar.js",
        "state.js",
        "words.js"
    ];
    let mut router = Router::new();
    // A proxy that strips a prefix with no last slash leaves two.
    for root in ["/", "//"] {
        for (name, kind, text) in page.into_iter().chain(scripts) {
            router = router.route(
                &format!("{root}{name}"),
                get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }),
            );
        }
        router = router.route(&format!("{root}admin/{{method}}"), post(call));
    }
    router
}

async fn call(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Arc<Peer>>,
    Path(method): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let grant = match request.headers().get(TOKEN_HEADER) {
        Some(token) => app.auth.authenticate(Some(token.as_bytes())).map_err(Refusal::PageToken)?,
        None => app.auth.bearer(request.headers())?,
    };
    let origin = app.proxies.origin(peer.ip, request.headers());
    let forwarded = has_forwarding_header(request.headers());
    let caller = Caller { grant, peer, origin, forwarded, deadline: None };
    let body = read_body(request.into_body(), BODY_BYTES).await?;
    let _call = caller.peer.call();
    let Services { reads, steering, waiting, watching, hosts, search, cluster, .. } =
        &*app.services;
    let was_current = app.registry.is_current();
    let mut response = match &*method {
        "GetOverview" => reply(reads.get_overview(caller, parse(&body)?).await),
        "ListApps" => reply(reads.list_apps(caller, parse(&body)?).await),
        "ListInstances" => reply(reads.list_instances(caller, parse(&body)?).await),
        "GetAppHistory" => reply(reads.get_app_history(caller, parse(&body)?).await),
        "ListEvents" => reply(reads.list_events(caller, parse(&body)?).await),
        "ListWatchers" => reply(watching.list_watchers(caller, parse(&body)?).await),
        "ListReplicas" => reply(cluster.list_replicas(caller, parse(&body)?).await),
        "ListHostDrains" => reply(hosts.list_host_drains(caller, parse(&body)?).await),
        "ListProblems" => reply(search.list_problems(caller, parse(&body)?).await),
        "Find" => reply(search.find(caller, parse(&body)?).await),
        "Drain" => reply(steering.drain(caller, parse(&body)?).await),
        "DrainAndWait" => reply(waiting.drain_and_wait(caller, parse(&body)?).await),
        "Wait" => reply(waiting.wait(caller, parse(&body)?).await),
        "PreviewDrain" => reply(steering.preview_drain(caller, parse(&body)?).await),
        "Retire" => reply(steering.retire(caller, parse(&body)?).await),
        "Set" => reply(steering.set(caller, parse(&body)?).await),
        "Unset" => reply(steering.unset(caller, parse(&body)?).await),
        "Undrain" => reply(steering.undrain(caller, parse(&body)?).await),
        "DrainHost" => reply(hosts.drain_host(caller, parse(&body)?).await),
        "UndrainHost" => reply(hosts.undrain_host(caller, parse(&body)?).await),
        _ => Err(Refusal::NoRoute),
    }?;
    response.headers_mut().insert(REVISION_HEADER, app.registry.revision().into());
    if !(was_current && app.registry.is_current()) {
        response.headers_mut().insert(STALE_HEADER, HeaderValue::from_static("true"));
    }
    Ok(response)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| Refusal::Malformed(error.to_string()))
}

fn reply<T: Serialize>(result: Result<T, Status>) -> Result<Response, Refusal> {
    Ok(Json(result?).into_response())
}
