//! The routes for monitoring: health, metrics, and Prometheus's HTTP service discovery.

use std::{collections::BTreeMap, convert::Infallible, ops::Bound, sync::Arc};

use axum::{
    body::{Body, Bytes},
    extract::{Query, State},
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{app::App, refusal::Refusal};
use crate::{
    address,
    auth::Right,
    grpc::Health,
    model::{Scope, limits},
    registry::Details,
};

pub fn healthz(health: &Health) -> (StatusCode, &'static str) {
    match health.is_serving() {
        true => (StatusCode::OK, "SERVING\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "NOT_SERVING\n"),
    }
}

pub async fn metrics(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    app.auth.bearer(&headers)?.permit_all(Right::Read)?;
    let counts = app.registry.inspect().counts();
    let (lengths, left_out) = app.registry.inspect().list_lengths(app.app_series).await;
    let text = app.metrics.render(
        &lengths,
        &app.registry.inspect().retired().await,
        &[
            ("apps_without_series", "Apps past --max-app-series", left_out),
            ("instances", "Registered instances", counts.instances),
            ("instances_unhealthy", "Those of them that fail their checks", counts.unhealthy),
            ("instances_stopping", "Those of them that are finishing their jobs", counts.stopping),
            ("instances_suspect", "Those of them whose pulses have stopped", counts.suspect),
            ("instances_spared", "The suspects that a silent majority keeps listed", counts.spared),
            ("addresses_ejected", "Addresses that some scheduler has ejected", counts.ejected),
            ("apps", "Known apps", counts.apps),
            ("drains", "Drained addresses", counts.drains),
            ("host_drains", "Drained hosts", counts.host_drains),
            ("attached", "Instances held by an Attach stream on this server", counts.attached),
            ("watchers", "Open WatchGroup streams", counts.watchers),
            ("stale", "1 while this replica is cut off from etcd", app.registry.is_stale().into()),
        ],
    );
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
struct Target {
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// Every registered instance, drained ones too: they still run, and are still worth scraping.
/// The array is made a page at a time, as fast as the caller reads it.
pub async fn discovery(
    State(app): State<Arc<App>>,
    Query(wanted): Query<Wanted>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let scope = app.auth.bearer(&headers)?.narrow(Scope::new(&wanted.group, &wanted.app)?)?;
    let pages = stream::unfold(Some(None), move |after| {
        let app = app.clone();
        let scope = scope.clone();
        async move {
            let (rows, last) = app
                .registry
                .inspect()
                .instances(scope, after?.map_or(Bound::Unbounded, Bound::Excluded), limits::BATCH)
                .await;
            Some((rows, last.map(Some)))
        }
    });
    let mut first = true;
    let elements = pages.map(move |rows| {
        let mut text = Vec::new();
        for target in rows.iter().filter_map(target) {
            text.extend((!std::mem::take(&mut first)).then_some(b','));
            // Maps of strings always serialise, and writing to a vector cannot fail.
            let _ = serde_json::to_writer(&mut text, &target);
        }
        Bytes::from(text)
    });
    let array = stream::iter(["[".into()]).chain(elements).chain(stream::iter(["]".into()]));
    let body = Body::from_stream(array.map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, "application/json")], body))
}

/// None for an address that is not registered, or that names no host to scrape.
fn target(details: &Details) -> Option<Target> {
    let Details { key, attributes, record: Some(_), .. } = details else { return None };
    let target = address::Target::parse(key.address())?;
    let facts = [
        ("group", key.group()),
        ("app", key.appname()),
        ("address", key.address()),
        ("state", details.state.name()),
        ("weight", &attributes.weight.get().to_string()),
    ];
    let mut labels: BTreeMap<_, _> =
        facts.map(|(name, value)| (format!("__meta_livelist_{name}"), value.to_owned())).into();
    for (name, value) in attributes.labels.pairs() {
        // One name that Prometheus does not accept would make it refuse the whole answer.
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        labels.insert(format!("__meta_livelist_label_{name}"), value.into());
    }
    if target.scheme() == "https" {
        labels.insert("__scheme__".into(), "https".into());
    }
    Some(Target { targets: [target.to_string()], labels })
}
