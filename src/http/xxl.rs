//! The routes that xxl-job executors call.
//!
//! Every reply is HTTP 200 with a code in its JSON: on any other status, Java executors drop
//! the reason and Node ones exit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, Method},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tonic::{Code, Status};

use super::{App, Refusal, peer_of, read_body, relay::Forward};
use crate::{
    auth::Right,
    grpc::code_name,
    model::{InstanceKey, Registration, Via, limits},
    registry::Command,
};

pub const TOKEN_HEADERS: [&str; 2] = ["xxl-job-access-token", "xxl-rpc-access-token"];
const BODY_BYTES: usize = 64 << 10;
/// Executors give up after 3 s.
pub const REPLY_WITHIN: Duration = Duration::from_millis(2500);

#[derive(Debug, PartialEq)]
enum Route<'a> {
    Register,
    Remove,
    /// Any other call of the admin's API, by what follows `/api/`.
    Other(&'a str),
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Option<Self> {
        let name = path.rsplit_once("/api/")?.1.trim_matches('/');
        // With no '.', '%', ';' or '\', no server can read this as a way out of /api/.
        let plain = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        // An admin that matches paths loosely must not get a registration past our check.
        let first = name.split('/').next()?.to_ascii_lowercase();
        match &*first {
            "registry" | "register" => Some(Self::Register),
            "registryremove" | "registerremove" => Some(Self::Remove),
            _ => name.split('/').all(plain).then_some(Self::Other(name)),
        }
    }
}

/// Other fields are ignored.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Body {
    pub registry_group: Option<String>,
    pub registry_key: Option<String>,
    pub registry_value: Option<String>,
}

#[derive(Serialize)]
struct Reply {
    code: u16,
    msg: Option<String>,
}

fn token(headers: &HeaderMap) -> Option<&[u8]> {
    let values = TOKEN_HEADERS.iter().filter_map(|name| headers.get(*name));
    values.map(|value| value.as_bytes()).find(|value| !value.is_empty())
}

fn parse(body: &[u8]) -> Result<InstanceKey, Status> {
    let illegal = |cause: String| Status::invalid_argument(format!("Illegal Argument. {cause}"));
    let body: Body = serde_json::from_slice(body)
        .map_err(|e| illegal(format!("The body is not the JSON expected: {e}")))?;
    let [group, app, address] = [body.registry_group, body.registry_key, body.registry_value]
        .map(Option::unwrap_or_default);
    InstanceKey::new(&group, &app, &address).map_err(|invalid| {
        let field = match invalid.0.split(' ').next() {
            Some("group") => "registryGroup",
            Some("appname") => "registryKey",
            _ => "registryValue",
        };
        illegal(format!("{field}: {invalid}"))
    })
}

pub async fn answer(State(app): State<Arc<App>>, request: Request) -> Response {
    let (uri, started) = (request.uri().clone(), Instant::now());
    let Some(route) = Route::of(uri.path()) else {
        return Refusal(Status::not_found("no such route")).into_response();
    };
    let (method, result) = match route {
        Route::Register => ("xxl-job/registry", register(&app, request, false).await),
        Route::Remove => ("xxl-job/registryRemove", register(&app, request, true).await),
        Route::Other(name) => ("xxl-job/pass-through", pass_through(&app, request, name).await),
    };
    let code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
    app.metrics.call(method, code_name(code), started.elapsed());
    result.unwrap_or_else(|status| {
        Json(Reply { code: 500, msg: Some(status.message().into()) }).into_response()
    })
}

async fn register(app: &App, request: Request, remove: bool) -> Result<Response, Status> {
    let peer = peer_of(&request)?;
    let (parts, body) = request.into_parts();
    let grant = app.auth.authenticate(token(&parts.headers))?;
    if parts.method != Method::POST {
        return Err(Status::invalid_argument("this route takes POST"));
    }
    let body = read_body(body, BODY_BYTES).await?;
    let _call = peer.call();
    let key = parse(&body)?;
    grant.permit(Right::Register, key.appname())?;
    // Whatever becomes of our own store, the admin's lists must not go empty.
    if let Some(relay) = &app.relay {
        relay.repeat(&key, remove, &parts.headers, body);
    }
    let change = async {
        match remove {
            true => app.registry.change(Command::Deregister(key, None)).await,
            false => {
                app.registry.register(Registration::new(key, Via::XxlJob, Some(peer.ip))).await
            }
        }
    };
    timeout(REPLY_WITHIN, change)
        .await
        .map_err(|_| Status::unavailable("the store is slow: try again"))??;
    Ok(Json(Reply { code: 200, msg: None }).into_response())
}

async fn pass_through(app: &App, request: Request, name: &str) -> Result<Response, Status> {
    let peer = peer_of(&request)?;
    let (parts, body) = request.into_parts();
    app.auth.authenticate(token(&parts.headers))?.has(Right::PassThrough)?;
    let no_admin =
        "livelist only keeps the registry: start it with --xxl-admin URL to pass this call on";
    let relay = app.relay.as_ref().ok_or_else(|| Status::failed_precondition(no_admin))?;
    let _turn = relay.turn()?;
    let body = read_body(body, limits::REQUEST_BYTES).await?;
    let _call = peer.call();
    relay
        .pass(Forward {
            method: parts.method,
            name,
            query: parts.uri.query(),
            headers: &parts.headers,
            body,
        })
        .await
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn no_path_leads_out_of_the_admins_api(
            path in prop_oneof![any::<String>(), r"(/api/|/|\.\.|%2e|%2f|;|\\|\?|#|@|a|Registry){0,8}"],
        ) {
            if let Some(Route::Other(name)) = Route::of(&path) {
                let url = reqwest::Url::parse(&format!("http://localhost/admin/api/{name}")).unwrap();
                prop_assert_eq!(url.path(), format!("/admin/api/{name}"));
                prop_assert!(!name.contains(['.', '%', ';']));
                prop_assert_ne!(name.to_lowercase(), "registry");
            }
        }

        #[test]
        fn arbitrary_bodies_are_refused_in_xxl_jobs_words(body in any::<Vec<u8>>()) {
            prop_assert!(parse(&body).unwrap_err().message().starts_with("Illegal Argument."));
        }
    }
}
