//! A copy of everything as of one moment, read from a snapshot a piece at a time.

use std::sync::Arc;

use futures_util::{Stream, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::fairness::Yielder;
use crate::{
    model::{AppFilter, AppKey, Drain, Entry, Record},
    registry::{
        apps::{App, Apps},
        error::Error,
        sessions::Attached,
        shared::SharedState,
    },
};

/// Entries in one piece, and so records read in one hold of the lock.
const PIECE: usize = 512;

#[derive(Clone, Copy)]
enum Section {
    ManualLists,
    Drains,
    Instances,
}

impl Section {
    fn of<'a>(self, key: &'a AppKey, app: &'a App) -> Box<dyn Iterator<Item = Entry> + Send + 'a> {
        match self {
            Self::ManualLists => Box::new(
                app.pin()
                    .into_iter()
                    .map(|pin| Entry::Pin(key.clone(), pin.list.clone(), pin.remark.clone())),
            ),
            Self::Drains => Box::new(app.drained().iter().filter_map(|(key, drained)| {
                Some(Entry::Drain(key.clone(), Drain { hours: 0, remark: drained.own.clone()? }))
            })),
            Self::Instances => Box::new(
                app.specs()
                    .map(|(key, spec)| Entry::Instance(key.clone(), Record::of(spec.clone()))),
            ),
        }
    }
}

/// Host drains come first, and then all manual lists, drains and instances. In that order, an import
/// never lists an address that it is about to take out.
pub fn export(
    shared: Arc<SharedState>,
    filter: AppFilter,
) -> Result<impl Stream<Item = Vec<Entry>>, Error> {
    let (apps, hosts) = shared.read(|state, _| {
        let hosts = state.catalog.host_drains().filter(|_| filter.allows_all());
        let hosts = hosts.map(|(host, one)| Entry::HostDrain(host.clone(), one.drain.clone()));
        if state.is_stale() {
            Err(Error::Stale)
        } else {
            Ok((state.catalog.apps().clone(), hosts.collect()))
        }
    })?;
    let (sender, mut pieces) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(send_all(shared, apps, filter, hosts, sender)));
    Ok(stream::poll_fn(move |cx| (&task, pieces.poll_recv(cx)).1))
}

async fn send_all(
    shared: Arc<SharedState>,
    apps: Apps,
    filter: AppFilter,
    mut piece: Vec<Entry>,
    to: mpsc::Sender<Vec<Entry>>,
) {
    let mut yielder = Yielder::default();
    for section in [Section::ManualLists, Section::Drains, Section::Instances] {
        for (key, app) in &apps {
            yielder.visit(1).await;
            if !filter.allows_app(key) {
                continue;
            }
            for entry in section.of(key, app) {
                // The reader's encoding of an entry costs several times a visit.
                yielder.visit(4).await;
                piece.push(entry);
                if piece.len() >= PIECE {
                    let _ = to.send(with_times(&shared, std::mem::take(&mut piece))).await;
                }
            }
        }
    }
    let _ = to.send(with_times(&shared, piece)).await;
}

/// A snapshot has no times, so they are read now. An instance that has left meanwhile gets none.
fn with_times(shared: &SharedState, mut piece: Vec<Entry>) -> Vec<Entry> {
    shared.read(|state, now| {
        for entry in &mut piece {
            if let Entry::Instance(key, record) = entry
                && let Some(current) = state.catalog.record(key)
            {
                let is_open = state.attached(key) == Some(Attached::Open);
                record.registered_at = current.registered_at;
                record.last_heartbeat = if is_open { now.wall } else { current.last_heartbeat };
            }
        }
    });
    piece
}
