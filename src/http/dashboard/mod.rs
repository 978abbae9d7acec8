//! The dashboard's files, and its calls to the Admin service as JSON.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Extension, Path, Request, State},
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;

use super::{app::App, body::read_body, refusal::Refusal};
use crate::{grpc::Caller, net::Peer};

const BODY_BYTES: usize = 16 << 10;

pub fn files() -> Router<Arc<App>> {
    let files = [
        ("/", "text/html; charset=utf-8", include_str!("index.html")),
        ("/dashboard.css", "text/css; charset=utf-8", include_str!("dashboard.css")),
        ("/dashboard.js", "text/javascript; charset=utf-8", include_str!("dashboard.js")),
    ];
    files.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }))
    })
}

pub async fn call(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Arc<Peer>>,
    Path(method): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let (grant, origin) =
        (app.auth.bearer(request.headers())?, app.proxies.origin(peer.ip, request.headers()));
    let caller = Caller { grant, peer, origin, deadline: None };
    let body = read_body(request.into_body(), BODY_BYTES).await?;
    let (_call, admin) = (caller.peer.call(), &*app.admin);
    match &*method {
        "GetOverview" => reply(admin.get_overview(caller, parse(&body)?).await),
        "ListApps" => reply(admin.list_apps(caller, parse(&body)?).await),
        "ListInstances" => reply(admin.list_instances(caller, parse(&body)?).await),
        "ListEvents" => reply(admin.list_events(caller, parse(&body)?).await),
        "Drain" => reply(admin.drain(caller, parse(&body)?).await),
        "Undrain" => reply(admin.undrain(caller, parse(&body)?).await),
        _ => Err(Refusal::NoRoute),
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| Refusal::Malformed(error.to_string()))
}

fn reply<T: Serialize>(result: Result<T, Status>) -> Result<Response, Refusal> {
    Ok(Json(result?).into_response())
}
