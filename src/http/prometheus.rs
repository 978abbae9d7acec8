//! The routes for monitoring: health, metrics, and Prometheus's HTTP service discovery.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};

use super::{App, Refusal};
use crate::{
    auth::Right,
    model::{Labels, Scope, limits},
    registry::Details,
};

pub async fn health(State(app): State<Arc<App>>) -> impl IntoResponse {
    match app.registry.counts().stale {
        true => (StatusCode::SERVICE_UNAVAILABLE, "NOT_SERVING\n"),
        false => (StatusCode::OK, "SERVING\n"),
    }
}

pub async fn metrics(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    app.auth.bearer(&headers)?.permit_all(Right::Read)?;
    let counts = app.registry.counts();
    let text = app.metrics.render(&[
        ("instances", "Registered instances", counts.instances),
        ("apps", "Known apps", counts.apps),
        ("drains", "Drained addresses", counts.drains),
        ("attached", "Instances held by an Attach stream on this server", counts.attached),
        ("watchers", "Open WatchGroup streams", counts.watchers),
        ("stale", "1 while this replica is cut off from etcd", counts.stale.into()),
    ]);
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    ))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    group: String,
    app: String,
}

#[derive(Serialize)]
pub struct Target {
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// Every registered instance, drained ones too: they still run, and are still worth scraping.
pub async fn discovery(
    State(app): State<Arc<App>>,
    Query(wanted): Query<Wanted>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let scope = app.auth.bearer(&headers)?.narrow(Scope::new(&wanted.group, &wanted.app)?)?;
    let (mut targets, mut after) = (Vec::new(), None);
    loop {
        let page = app.registry.instances(&scope, after.as_ref(), limits::BATCH).await;
        let Some(last) = page.last() else { return Ok(Json(targets)) };
        after = Some(last.key.clone());
        targets.extend(page.iter().filter_map(target));
        tokio::task::yield_now().await;
    }
}

/// Prometheus wants `host:port`, where executors mostly give a URL.
fn host_and_port(address: &str) -> String {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let authority = rest.split('/').next().unwrap_or_default();
    match authority.rsplit_once(':') {
        Some((host, port)) if host.contains(':') && !host.starts_with('[') => {
            format!("[{host}]:{port}")
        }
        _ => authority.to_owned(),
    }
}

fn target(details: &Details) -> Option<Target> {
    let (key, (record, _)) = (&details.key, details.record.as_ref()?);
    let facts = [
        ("group", key.group()),
        ("app", key.appname()),
        ("address", key.address()),
        ("state", details.state),
    ];
    let mut labels: BTreeMap<_, _> =
        facts.map(|(name, value)| (format!("__meta_livelist_{name}"), value.to_owned())).into();
    for (name, value) in record.labels().map(Labels::to_map).unwrap_or_default() {
        // One name that Prometheus does not accept would make it refuse the whole answer.
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        labels.insert(format!("__meta_livelist_label_{name}"), value);
    }
    if key.address().starts_with("https://") {
        labels.insert("__scheme__".into(), "https".into());
    }
    Some(Target { targets: [host_and_port(key.address())], labels })
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_become_scrape_targets() {
        for (address, target) in [
            ("http://10.0.0.1:9999/job", "10.0.0.1:9999"),
            ("a.example.com:9999", "a.example.com:9999"),
            ("http://fe80::1:9999/", "[fe80::1]:9999"),
            ("https://[::1]:9999", "[::1]:9999"),
        ] {
            assert_eq!(super::host_and_port(address), target);
        }
    }
}
