//! Logs and counts events. The roster calls this after it has let go of its lock.

use crate::{
    metrics::Metrics,
    model::{Event, EventKind},
};

pub fn report(event: &Event, metrics: &Metrics) {
    let (group, app, address) = event.names();
    let (what, reason) = event.words();
    let mut last_heartbeat = None;
    if let EventKind::Left(departure) = event.kind {
        metrics.departure(departure);
        last_heartbeat = Some(event.last_heartbeat.text());
    }
    let [operator_reason, token_name, caller] =
        [event.remark.reason(), event.remark.token_name(), event.remark.caller()]
            .map(|text| Some(text).filter(|text| !text.is_empty()));
    tracing::info!(
        group,
        app,
        address,
        reason,
        last_heartbeat,
        operator_reason,
        token_name,
        caller,
        "{what}"
    );
    if matches!(event.kind, EventKind::Joined(_)) && is_wildcard(address) {
        let warning = "schedulers cannot reach a wildcard address: advertise a real one";
        tracing::warn!(group, app, address, "{warning}");
    }
}

fn is_wildcard(address: &str) -> bool {
    let host = address.rsplit("//").next().unwrap_or_default();
    ["0.0.0.0", "[::]", ":::"].iter().any(|any| host.starts_with(any))
}
