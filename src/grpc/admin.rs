//! `livelist.v1.Admin`, for grpcurl, the command line and the dashboard alike.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::{
    Caller, items,
    registry::{bad_page_token, resume_after},
    streams::{Reply, Streams},
};
use crate::{
    auth::Right,
    model::{self, AppKey, InstanceId, InstanceKey, Invalid, Labels, ManualList, Scope, limits},
    proto::*,
    registry::{AppSummary, Command, Details, Registry},
};

/// Each export holds a copy of the roster.
const EXPORTS: usize = 4;
const EXPORT_MESSAGE_BYTES: usize = 256 << 10;
const DEFAULT_EVENTS: usize = 100;
/// As many of the longest events as fit one message.
const MAX_EVENTS: usize = 4000;

pub struct AdminService {
    registry: Arc<Registry>,
    streams: Streams,
    exports: Arc<Semaphore>,
}

impl AdminService {
    pub(super) fn new(registry: Arc<Registry>, streams: Streams) -> Self {
        Self { registry, streams, exports: Arc::new(Semaphore::new(EXPORTS)) }
    }

    async fn change(&self, command: Command) -> Result<Response<ChangeResponse>, Status> {
        Ok(Response::new(ChangeResponse { changed: self.registry.change(command).await? }))
    }

    async fn change_drain(
        &self,
        request: Request<DrainRequest>,
        command: fn(InstanceKey) -> Command,
    ) -> Result<Response<ChangeResponse>, Status> {
        let (caller, request) = Caller::of(request)?;
        let key =
            steerable(&caller, &request.group, &request.appname)?.instance(&request.address)?;
        match self.registry.change(command(key.clone())).await {
            Ok(changed) => Ok(Response::new(ChangeResponse { changed })),
            Err(error) => Err(self.registry.suggest(error, &key, &caller.grant.apps).await.into()),
        }
    }
}

fn steerable(caller: &Caller, group: &str, appname: &str) -> Result<AppKey, Status> {
    let app = AppKey::new(Scope::group_or_default(group), appname)?;
    caller.grant.permit(Right::Admin, app.appname())?;
    Ok(app)
}

fn page_size(asked: u32) -> usize {
    if asked == 0 { limits::BATCH } else { limits::BATCH.min(asked as usize) }
}

/// Cuts `rows`, of which one too many were asked for, to a page, and gives the next page's token.
fn cut<T>(rows: &mut Vec<T>, size: usize, token: impl Fn(&T) -> &str) -> String {
    let more = rows.len() > size;
    rows.truncate(size);
    rows.last().filter(|_| more).map_or("", token).to_owned()
}

fn event_limit(asked: u32) -> usize {
    if asked == 0 { DEFAULT_EVENTS } else { MAX_EVENTS.min(asked as usize) }
}

fn app(summary: AppSummary) -> App {
    App {
        group: summary.key.group().into(),
        appname: summary.key.appname().into(),
        instances: summary.instances as u32,
        listed: summary.listed as u32,
        drained: summary.drained as u32,
        manual: summary.manual,
    }
}

fn instance(details: Details) -> Instance {
    let known = Instance {
        group: details.key.group().into(),
        appname: details.key.appname().into(),
        address: details.key.address().into(),
        state: details.state.into(),
        listed: details.listed,
        ..Instance::default()
    };
    let Some((record, left)) = details.record else { return known };
    Instance {
        registered: true,
        registered_at: record.registered_at.text(),
        last_heartbeat: record.last_heartbeat.text(),
        millis_left: left.as_millis() as u64,
        labels: record.labels().map(Labels::to_map).unwrap_or_default(),
        via: record.via.as_str().into(),
        peer: record.peer.map(|ip| ip.to_string()).unwrap_or_default(),
        instance_id: record.id().map_or("", InstanceId::as_str).into(),
        ..known
    }
}

fn events(scope: &Scope, events: &[model::Event]) -> ListEventsResponse {
    let event = |event: &model::Event| Event {
        time: event.time.text(),
        group: event.app.group().into(),
        appname: event.app.appname().into(),
        address: event.address().into(),
        kind: event.kind.name().into(),
        reason: event.kind.reason().into(),
        last_heartbeat: event.last_heartbeat.text(),
    };
    ListEventsResponse {
        events: events.iter().filter(|e| scope.covers(&e.app)).map(event).collect(),
    }
}

#[tonic::async_trait]
impl admin_server::Admin for AdminService {
    async fn get_overview(
        &self,
        request: Request<GetOverviewRequest>,
    ) -> Result<Response<GetOverviewResponse>, Status> {
        let (Caller { grant, .. }, _) = Caller::of(request)?;
        grant.has(Right::Read)?;
        let history = self.registry.history().into_iter().filter(|_| grant.apps.allows_all());
        Ok(Response::new(GetOverviewResponse {
            groups: self.registry.groups(&grant.apps),
            history: history
                .map(|(time, count)| Sample { time: time.text(), instances: count as u32 })
                .collect(),
            stale: self.registry.counts().stale,
        }))
    }

    async fn list_apps(
        &self,
        request: Request<ListAppsRequest>,
    ) -> Result<Response<ListAppsResponse>, Status> {
        let (caller, request) = Caller::of(request)?;
        let (scope, size) = (caller.scope(&request.group, "")?, page_size(request.page_size));
        let after = resume_after(&scope, &request.page_token)?;
        let mut rows = self.registry.apps(&scope, &request.search, after.as_ref(), size + 1).await;
        let next_page_token = cut(&mut rows, size, |row| row.key.as_str());
        Ok(Response::new(ListAppsResponse {
            apps: rows.into_iter().map(app).collect(),
            next_page_token,
        }))
    }

    async fn list_instances(
        &self,
        request: Request<ListInstancesRequest>,
    ) -> Result<Response<ListInstancesResponse>, Status> {
        let (caller, request) = Caller::of(request)?;
        let (scope, size) =
            (caller.scope(&request.group, &request.appname)?, page_size(request.page_size));
        let parse = |token| {
            InstanceKey::parse(token)
                .ok()
                .filter(|key| scope.covers(&key.app()))
                .ok_or_else(bad_page_token)
        };
        let after =
            Some(&*request.page_token).filter(|token| !token.is_empty()).map(parse).transpose()?;
        let mut rows = self.registry.instances(&scope, after.as_ref(), size + 1).await;
        let next_page_token = cut(&mut rows, size, |row| row.key.as_str());
        let instances = rows.into_iter().map(instance).collect();
        Ok(Response::new(ListInstancesResponse { instances, next_page_token }))
    }

    async fn list_events(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Result<Response<ListEventsResponse>, Status> {
        let (caller, request) = Caller::of(request)?;
        let scope = caller.scope(&request.group, &request.appname)?;
        let (newest, _) = self.registry.events(&scope, event_limit(request.limit)).await;
        Ok(Response::new(events(&scope, &newest)))
    }

    type WatchEventsStream = Reply<ListEventsResponse>;

    async fn watch_events(
        &self,
        request: Request<ListEventsRequest>,
    ) -> Result<Response<Self::WatchEventsStream>, Status> {
        let (caller, request) = Caller::of(request)?;
        let scope = caller.scope(&request.group, &request.appname)?;
        let place = self.streams.admit(&caller)?;
        let (newest, position) = self.registry.events(&scope, event_limit(request.limit)).await;
        let first = stream::iter([Ok(events(&scope, &newest))]);
        let later = self.registry.follow(Some(position)).map_ok(move |new| events(&scope, &new));
        Ok(Response::new(
            place.fill(first.chain(later.try_filter(|new| future::ready(!new.events.is_empty())))),
        ))
    }

    async fn drain(
        &self,
        request: Request<DrainRequest>,
    ) -> Result<Response<ChangeResponse>, Status> {
        self.change_drain(request, Command::Drain).await
    }

    async fn undrain(
        &self,
        request: Request<DrainRequest>,
    ) -> Result<Response<ChangeResponse>, Status> {
        self.change_drain(request, Command::Undrain).await
    }

    async fn pin(&self, request: Request<PinRequest>) -> Result<Response<ChangeResponse>, Status> {
        let (caller, request) = Caller::of(request)?;
        let app = steerable(&caller, &request.group, &request.appname)?;
        let list = ManualList::new(&app, &request.addresses)?;
        self.change(Command::Pin(app, list)).await
    }

    async fn unpin(
        &self,
        request: Request<UnpinRequest>,
    ) -> Result<Response<ChangeResponse>, Status> {
        let (caller, request) = Caller::of(request)?;
        self.change(Command::Unpin(steerable(&caller, &request.group, &request.appname)?)).await
    }

    type ExportStream = Reply<ExportResponse>;

    async fn export(
        &self,
        request: Request<ExportRequest>,
    ) -> Result<Response<Self::ExportStream>, Status> {
        let (caller, _) = Caller::of(request)?;
        // It holds instance ids and drains, as ListInstances does, and so needs no more than that.
        caller.grant.has(Right::Read)?;
        let place = self.streams.admit(&caller)?;
        let busy =
            |_| Status::resource_exhausted(format!("{EXPORTS} exports are running: try again"));
        let turn = self.exports.clone().try_acquire_owned().map_err(busy)?;
        let mut rest =
            self.registry.export(&caller.grant.apps).await?.into_iter().filter_map(items::to_item);
        let messages = std::iter::from_fn(move || {
            let _held = &turn;
            let (mut items, mut bytes) = (Vec::new(), 0);
            while bytes < EXPORT_MESSAGE_BYTES
                && let Some(item) = rest.next()
            {
                bytes += item.encoded_len();
                items.push(item);
            }
            (!items.is_empty()).then_some(Ok(ExportResponse { items }))
        });
        Ok(Response::new(place.fill(stream::iter(messages))))
    }

    async fn import(
        &self,
        request: Request<ImportRequest>,
    ) -> Result<Response<ImportResponse>, Status> {
        let (caller, request) = Caller::of(request)?;
        caller.grant.has(Right::Admin)?;
        let max = limits::BATCH;
        Invalid::unless(
            request.items.len() <= max,
            format_args!("items must hold at most {max} entries"),
        )?;
        let command = |item: &Item| -> Result<Command, Status> {
            let entry = items::to_entry(item)?;
            caller.grant.permit(Right::Admin, item.appname.trim())?;
            Ok(Command::Import(entry))
        };
        let (mut commands, mut response) = (Vec::new(), ImportResponse::default());
        for (index, item) in (0..).zip(&request.items) {
            match command(item) {
                Ok(command) => commands.push(command),
                Err(status) => response
                    .problems
                    .push(ImportProblem { index, message: status.message().into() }),
            }
        }
        if response.problems.is_empty() && !request.validate_only {
            for outcome in self.registry.change_all(commands).await {
                response.imported += u32::from(outcome?);
            }
        }
        Ok(Response::new(response))
    }
}
