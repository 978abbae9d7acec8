//! Logs and counts events. The roster calls this after it has let go of its lock.

use crate::{
    metrics::Metrics,
    model::{Event, EventKind},
};

pub fn report(event: &Event, metrics: &Metrics) {
    let (group, app, address) = (event.app.group(), event.app.appname(), event.address());
    let (what, reason) = event.kind.words();
    if let EventKind::Left(departure) = event.kind {
        metrics.departure(departure);
        let last_heartbeat = event.last_heartbeat.text();
        tracing::info!(group, app, address, reason, last_heartbeat, "{what}");
    } else {
        tracing::info!(group, app, address, reason, "{what}");
    }
    if matches!(event.kind, EventKind::Joined(_)) && is_wildcard(address) {
        let warning = "schedulers cannot reach a wildcard address: advertise a real one";
        tracing::warn!(group, app, address, "{warning}");
    }
}

fn is_wildcard(address: &str) -> bool {
    let host = address.rsplit("//").next().unwrap_or_default();
    ["0.0.0.0", "[::]", ":::"].iter().any(|any| host.starts_with(any))
}
