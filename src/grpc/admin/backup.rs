//! Export and Import.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::Status;

use super::steering::steerable;
use crate::{
    auth::Right,
    grpc::{items, reply::Messages, request::Caller, streams::Streams},
    model::{Entry, Field, limits},
    proto::*,
    registry::{Command, Outcome, Registry},
};

/// Each export holds a snapshot, which shares less with the lists the longer it runs.
const EXPORTS: usize = 4;
const EXPORT_MESSAGE_BYTES: usize = 256 << 10;

pub struct BackupService {
    registry: Arc<Registry>,
    streams: Streams,
    exports: Arc<Semaphore>,
}

fn export_messages(entries: Vec<Entry>) -> impl Iterator<Item = ExportResponse> {
    let mut rest = entries.into_iter().filter_map(items::to_item);
    std::iter::from_fn(move || {
        let mut items = Vec::new();
        let mut bytes = 0;
        while bytes < EXPORT_MESSAGE_BYTES
            && let Some(item) = rest.next()
        {
            bytes += item.encoded_len();
            items.push(item);
        }
        (!items.is_empty()).then_some(ExportResponse { items })
    })
}

impl BackupService {
    pub fn new(registry: Arc<Registry>, streams: Streams) -> Self {
        Self { registry, streams, exports: Arc::new(Semaphore::new(EXPORTS)) }
    }

    pub async fn export(
        &self,
        caller: Caller,
        _: ExportRequest,
    ) -> Result<Messages<ExportResponse>, Status> {
        // It holds instance ids and drains, as ListInstances does, and so needs no more than that.
        caller.grant.has(Right::Read)?;
        let place = self.streams.admit(&caller)?;
        let busy =
            |_| Status::resource_exhausted(format!("{EXPORTS} exports are running: try again"));
        let turn = self.exports.clone().try_acquire_owned().map_err(busy)?;
        let pieces = self.registry.export(caller.grant.apps.clone()).await?;
        let messages = pieces.flat_map(move |entries| {
            let _held = &turn;
            stream::iter(export_messages(entries).map(Ok))
        });
        Ok(place.fill(messages.boxed()))
    }

    pub async fn import(
        &self,
        caller: Caller,
        request: ImportRequest,
    ) -> Result<ImportResponse, Status> {
        caller.grant.has(Right::Admin)?;
        let max = limits::BATCH;
        Field::Items
            .check(request.items.len() <= max, format_args!("must hold at most {max} entries"))?;
        let mut manual_lists = HashMap::new();
        let mut command = |item: &Item| -> Result<Command, Status> {
            let entry = items::to_entry(item)?;
            if let Entry::Pin(app, list, _) = &entry {
                let agrees = manual_lists.entry(app.clone()).or_insert(list.clone()) == list;
                Field::Items.check(agrees, "must not hold two manual lists for one app")?;
            }
            match entry {
                Entry::HostDrain(..) => caller.grant.permit_all(Right::Admin)?,
                _ => drop(steerable(&caller, &item.group, &item.appname)?),
            }
            Ok(Command::Import(entry))
        };
        let mut commands = Vec::new();
        let mut response = ImportResponse::default();
        for (index, item) in (0..).zip(&request.items) {
            match command(item) {
                Ok(command) => commands.push(command),
                Err(status) => response
                    .problems
                    .push(ImportProblem { index, message: status.message().into() }),
            }
        }
        if response.problems.is_empty() && !request.validate_only {
            for outcome in self.registry.change_all(commands, &caller.remark("")?).await {
                response.imported += u32::from(outcome? != Outcome::Unchanged);
            }
        }
        Ok(response)
    }
}
