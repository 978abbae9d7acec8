//! The dashboard's files, and its calls to the Admin service as JSON.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;

use super::{App, Refusal, peer_of, read_body};
use crate::{grpc::Caller, proto::admin_server::Admin};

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
    Path(method): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let caller = Caller { grant: app.auth.bearer(request.headers())?, peer: peer_of(&request)? };
    let body = read_body(request.into_body(), BODY_BYTES).await?;
    let (_call, admin) = (caller.peer.call(), &*app.admin);
    match &*method {
        "GetOverview" => reply(admin.get_overview(parse(caller, &body)?).await),
        "ListApps" => reply(admin.list_apps(parse(caller, &body)?).await),
        "ListInstances" => reply(admin.list_instances(parse(caller, &body)?).await),
        "ListEvents" => reply(admin.list_events(parse(caller, &body)?).await),
        "Drain" => reply(admin.drain(parse(caller, &body)?).await),
        "Undrain" => reply(admin.undrain(parse(caller, &body)?).await),
        _ => Err(Status::not_found("no such method").into()),
    }
}

fn parse<T: DeserializeOwned>(caller: Caller, body: &[u8]) -> Result<tonic::Request<T>, Status> {
    let message = serde_json::from_slice(body)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    let mut request = tonic::Request::new(message);
    request.extensions_mut().insert(caller);
    Ok(request)
}

fn reply<T: Serialize>(result: Result<tonic::Response<T>, Status>) -> Result<Response, Refusal> {
    Ok(Json(result?.into_inner()).into_response())
}
