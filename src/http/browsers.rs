//! Keeps other sites' pages from using a visitor's browser against this listener.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, header, uri::Authority},
    middleware::Next,
    response::Response,
};

use super::refusal::Refusal;
use crate::auth::Auth;

/// Where the dashboard sends its token. No page of another site can set this header without asking
/// first, and this listener never agrees.
pub const TOKEN_HEADER: &str = "livelist-token";

/// The hash is that of the script in the dashboard's index.html.
const POLICY: &str = "default-src 'self'; script-src 'self' 'sha256-c/Yd0ciIguIz9Y4a3i0wsk6Cgyg//hxcS/B9VvcYLB4='; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

fn check(request: &Request, auth: &Auth, local_only: bool) -> Result<(), Refusal> {
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = text("host");
    if local_only && !host.is_none_or(cannot_be_rebound) {
        return Err(Refusal::ForeignHost);
    }
    let foreign = match text("sec-fetch-site") {
        Some(site) => site != "same-origin" && site != "none",
        None => text("origin")
            .is_some_and(|origin| origin.split_once("://").map(|(_, rest)| rest) != host),
    };
    // A proxy that changes the Host header makes our own page look foreign.
    let vouched = || {
        text(TOKEN_HEADER).is_some()
            || !auth.is_anonymous() && auth.bearer(request.headers()).is_ok()
    };
    if foreign && !request.method().is_safe() && !vouched() {
        return Err(Refusal::ForeignPage);
    }
    Ok(())
}

pub async fn guard(
    State((auth, local_only)): State<(Arc<Auth>, bool)>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    check(&request, &auth, local_only)?;
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

/// Whoever owns any other name can point it at 127.0.0.1, and so make their page "same-origin".
fn cannot_be_rebound(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}
