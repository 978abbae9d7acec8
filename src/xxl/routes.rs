//! The routes that xxl-job executors call.
//!
//! Every reply is HTTP 200 with a code in its JSON: on any other status, Java executors drop
//! the reason and Node ones exit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Extension, Request, State},
    http::{HeaderValue, Method},
    response::{IntoResponse, Response},
};
use futures_util::future::{OptionFuture, join};
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::{
    admin::Admin,
    admins::is_job_result,
    error::Error,
    table::Call,
    wire::{REPLY_WITHIN, Reply, parse, token},
};
use crate::{
    auth::{Auth, Right},
    http::{Refusal, read_body},
    metrics::Metrics,
    model::{Registration, Via},
    net::{Peer, TrustedProxies},
    registry::{Command, Registry},
};

const BODY_BYTES: usize = 64 << 10;
/// The server has noticed by then that a caller has hung up, and has dropped its call.
const HANG_UP_SHOWS_WITHIN: Duration = Duration::from_millis(20);

/// What the routes can reach.
pub struct Executors {
    pub registry: Arc<Registry>,
    pub auth: Arc<Auth>,
    pub metrics: Arc<Metrics>,
    pub proxies: TrustedProxies,
    pub admin: Option<Admin>,
}

impl Executors {
    /// They come under any prefix, so this takes every path.
    pub fn routes(self) -> Router {
        Router::new().fallback(answer).with_state(Arc::new(self))
    }
}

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

async fn answer(
    State(app): State<Arc<Executors>>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
) -> Response {
    let uri = request.uri().clone();
    let started = Instant::now();
    let Some(route) = Route::of(uri.path()) else {
        return Refusal::NoRoute.into_response();
    };
    let (method, result) = match route {
        Route::Register => {
            ("xxl-job/registry", register(&app, &peer, request, Call::Register).await)
        }
        Route::Remove => {
            ("xxl-job/registryRemove", register(&app, &peer, request, Call::Remove).await)
        }
        Route::Other(name) => {
            ("xxl-job/pass-through", pass_through(&app, &peer, request, name).await)
        }
    };
    let code = result.as_ref().map_or_else(Error::code, |_| Code::Ok);
    app.metrics.call(method, code, started.elapsed());
    result.unwrap_or_else(|refusal| {
        Json(Reply { code: 500, msg: Some(refusal.to_string()) }).into_response()
    })
}

async fn register(
    app: &Executors,
    peer: &Arc<Peer>,
    request: Request,
    call: Call,
) -> Result<Response, Error> {
    let (parts, body) = request.into_parts();
    let grant = app.auth.authenticate(token(&parts.headers).map(HeaderValue::as_bytes))?;
    if parts.method != Method::POST {
        return Err(Error::NotPost);
    }
    let body = read_body(body, BODY_BYTES).await?;
    let _call = peer.call();
    let key = parse(&body)?;
    grant.permit_instance(Right::Register, &key)?;
    // This comes first, so that the admin gets the call whatever becomes of our own store.
    let mut repeated = None;
    if let Some(admin) = &app.admin {
        // An executor that gave up on this call has turned to the admin, and may have said more there.
        // But some send their remove and exit at once, so a remove is doubted only after a freeze.
        if call == Call::Register || !app.registry.is_calm() {
            sleep(HANG_UP_SHOWS_WITHIN).await;
        }
        repeated = Some(admin.table.repeat(&key, call, &parts.headers, &body));
    }
    let change = async {
        match call {
            Call::Remove => app.registry.change(Command::Withdraw(key)).await,
            Call::Register => {
                let origin = app.proxies.origin(peer.ip, &parts.headers);
                app.registry.register(Registration::new(key, Via::XxlJob, Some(origin))).await
            }
        }
    };
    let (changed, repeated) =
        join(timeout(REPLY_WITHIN, change), OptionFuture::from(repeated)).await;
    changed.map_err(|_| Error::SlowStore)??;
    // On a refusal, the executor goes on to its next URL, which is the admin's own.
    repeated.transpose().map_err(Error::NotRepeated)?;
    Ok(Json(Reply { code: 200, msg: None }).into_response())
}

async fn pass_through(
    app: &Executors,
    peer: &Arc<Peer>,
    request: Request,
    name: &str,
) -> Result<Response, Error> {
    let (parts, body) = request.into_parts();
    let grant = app.auth.authenticate(token(&parts.headers).map(HeaderValue::as_bytes))?;
    // The admin's other routes add, change and trigger the jobs of any app.
    if is_job_result(name) {
        grant.has(Right::PassThrough)
    } else {
        grant.permit_all(Right::Admin)
    }?;
    let admin = app.admin.as_ref().ok_or(Error::NoAdmin)?;
    let _call = peer.call();
    Ok(admin.pass_through.pass(name, parts, body).await?.map(Body::from))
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
    }
}
