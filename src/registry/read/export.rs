//! A copy of everything as of one moment, read a piece at a time.

use std::sync::Arc;

use futures_util::{Stream, stream};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::pace::Pace;
use crate::{
    model::{AppFilter, Drain, Entry, Record},
    registry::{
        apps::Apps,
        error::Error,
        holds::Held,
        roster::{Exporting, Roster},
    },
};

/// Entries in one piece, and so records read in one hold of the roster's lock.
const PIECE: usize = 512;

/// Host drains; then manual lists, drains and instances, each app by app. In that order, an import never lists an
/// address that it is about to take out. An error is the last item.
pub fn export(
    roster: Arc<Roster>,
    filter: AppFilter,
) -> Result<impl Stream<Item = Result<Vec<Entry>, Error>>, Error> {
    let Exporting { apps, host_drains, number, overtaken } = roster.begin_export()?;
    let piece = if filter.allows_all() { host_drains } else { Vec::new() };
    let (sender, pieces) = mpsc::channel(1);
    let mut export = Export { roster, number, overtaken: overtaken.clone(), sender, piece };
    // In a task of its own, an export that is overtaken lets go of its snapshot even if its
    // reader has stalled.
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        overtaken.run_until_cancelled(export.send_all(&apps, &filter)).await.flatten()
    }));
    Ok(stream::unfold(Some((pieces, task)), |state| async {
        let (mut pieces, task) = state?;
        match pieces.recv().await {
            Some(piece) => Some((Ok(piece), Some((pieces, task)))),
            None if matches!(task.await, Ok(Some(()))) => None,
            None => Some((Err(Error::Overtaken), None)),
        }
    }))
}

struct Export {
    roster: Arc<Roster>,
    number: usize,
    overtaken: CancellationToken,
    sender: mpsc::Sender<Vec<Entry>>,
    /// Its instances have blank records until it is sent.
    piece: Vec<Entry>,
}

impl Drop for Export {
    fn drop(&mut self) {
        self.roster.end_export(self.number);
    }
}

#[derive(Clone, Copy)]
enum Section {
    Pins,
    Drains,
    Instances,
}

/// Each method gives None when the export cannot be completed.
impl Export {
    async fn send_all(&mut self, apps: &Apps, filter: &AppFilter) -> Option<()> {
        let mut pace = Pace::default();
        for section in [Section::Pins, Section::Drains, Section::Instances] {
            for (name, app) in apps {
                pace.visit(1).await;
                let entries: &mut (dyn Iterator<Item = Entry> + Send) = match section {
                    _ if !filter.allows_app(name) => continue,
                    Section::Pins => &mut app
                        .pin()
                        .map(|pin| Entry::Pin(name.clone(), pin.list.clone(), pin.remark.clone()))
                        .into_iter(),
                    Section::Drains => &mut app.drained().iter().filter_map(|(key, drained)| {
                        Some(Entry::Drain(
                            key.clone(),
                            Drain { hours: 0, remark: drained.own.clone()? },
                        ))
                    }),
                    Section::Instances => &mut app
                        .members()
                        .cloned()
                        .map(|key| Entry::Instance(key, Record::default())),
                };
                for entry in entries {
                    // The reader's encoding of an entry costs several times a visit.
                    pace.visit(4).await;
                    self.piece.push(entry);
                    if self.piece.len() >= PIECE {
                        self.send_piece().await?;
                    }
                }
            }
        }
        self.send_piece().await
    }

    async fn send_piece(&mut self) -> Option<()> {
        let mut piece = std::mem::take(&mut self.piece);
        self.roster.read(|fleet, now| {
            let directory = fleet.directory();
            for entry in &mut piece {
                let Entry::Instance(key, record) = entry else { continue };
                let old = directory.exports().old_record(self.number, key);
                *record = old.or_else(|| directory.record(key))?.clone();
                if fleet.held(key) == Some(Held::Open) {
                    record.last_heartbeat = now.wall;
                }
            }
            (!self.overtaken.is_cancelled()).then_some(())
        })?;
        self.sender.send(piece).await.ok()
    }
}
