//! A copy of everything as of one moment, read from a snapshot a piece at a time.

use std::sync::Arc;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::{
    sync::mpsc,
    task::{spawn_blocking, yield_now},
};

use crate::{
    model::{AppFilter, Drain, Entry, Record},
    registry::{apps::Apps, error::Error, sessions::Attached, shared::SharedState},
};

/// Entries in one piece, and so records read in one hold of the lock.
const PIECE: usize = 512;

/// Host drains come first, and then all manual lists, drains, overrides and instances. In that order,
/// an import never lists an address that it is about to take out, or with a weight that it is about to change.
pub fn export(
    shared: Arc<SharedState>,
    filter: AppFilter,
) -> Result<impl Stream<Item = Vec<Entry>>, Error> {
    let (apps, hosts) = shared.read(|state, _| {
        let hosts = state.catalog.host_drains().filter(|_| filter.allows_all());
        let hosts = hosts.map(|(host, one)| Entry::HostDrain(host.clone(), one.drain.clone()));
        (!state.is_stale())
            .then(|| (state.catalog.apps().clone(), Vec::from_iter(hosts)))
            .ok_or(Error::Stale)
    })?;
    let (sender, mut pieces) = mpsc::channel(1);
    spawn_blocking(move || {
        let mut rest = hosts.into_iter().chain(entries(&apps, &filter)).peekable();
        while rest.peek().is_some() {
            sender.blocking_send(with_times(&shared, rest.by_ref().take(PIECE).collect())).ok()?;
        }
        Some(())
    });
    // The next piece may always be ready, so heartbeats get their turn in between.
    Ok(stream::poll_fn(move |cx| pieces.poll_recv(cx)).then(|piece| yield_now().map(|()| piece)))
}

fn entries(apps: &Apps, filter: &AppFilter) -> impl Iterator<Item = Entry> {
    let apps = || apps.iter().filter(|(key, _)| filter.allows_app(key));
    let pins = apps().filter_map(|(key, app)| {
        app.pin().map(|pin| Entry::Pin(key.clone(), pin.list.clone(), pin.remark.clone()))
    });
    let drains = apps().flat_map(|(_, app)| app.drained()).filter_map(|(key, drained)| {
        Some(Entry::Drain(key.clone(), Drain { hours: 0, remark: drained.own.clone()? }))
    });
    let overrides = apps()
        .flat_map(|(_, app)| app.overrides())
        .map(|(key, own)| Entry::Overrides(key.clone(), own.clone()));
    let specs = apps().flat_map(|(_, app)| app.specs());
    pins.chain(drains)
        .chain(overrides)
        .chain(specs.map(|(key, spec)| Entry::Instance(key.clone(), Record::of(spec.clone()))))
}

/// A snapshot has no times and no patience, so they are read now. An instance that has left meanwhile gets none.
fn with_times(shared: &SharedState, mut piece: Vec<Entry>) -> Vec<Entry> {
    shared.read(|state, now| {
        for entry in &mut piece {
            if let Entry::Instance(key, record) = entry
                && let Some(current) = state.catalog.record(key)
            {
                let is_open = state.attached(key) == Some(Attached::Open);
                record.patience = current.patience;
                record.registered_at = current.registered_at;
                record.last_heartbeat = if is_open { now.wall } else { current.last_heartbeat };
            }
        }
    });
    piece
}
