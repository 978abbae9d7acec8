//! `livelist.v1.Admin`, for grpcurl, the command line and the dashboard alike.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::Status;

use super::{
    items,
    pulse::{self, Spoken, pulsed},
    registry::{bad_page_token, resume_after},
    reply::Messages,
    request::Caller,
    streams::Streams,
};
use crate::{
    auth::Right,
    model::{
        self, AppKey, Entry, Field, InstanceId, InstanceKey, ManualList, Remark, Scope, limits,
    },
    proto::*,
    registry::{AppSummary, Command, Details, Error, Outcome, Registry},
};

/// Each export keeps the old values of what changes while it runs.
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

    async fn change(&self, command: Command, remark: Remark) -> Result<ChangeResponse, Error> {
        let changed = self.registry.change_with(command, remark).await? != Outcome::Unchanged;
        Ok(ChangeResponse { changed, ..ChangeResponse::default() })
    }

    async fn change_drain(
        &self,
        caller: Caller,
        request: DrainRequest,
        command: fn(InstanceKey) -> Command,
    ) -> Result<(InstanceKey, ChangeResponse), Status> {
        let key =
            steerable(&caller, &request.group, &request.appname)?.instance(&request.address)?;
        match self.change(command(key.clone()), caller.remark(&request.reason)?).await {
            Err(error @ Error::Unknown(_)) => {
                let near = self.registry.inspect().near_match(key, caller.grant.apps.clone()).await;
                Err(Status::not_found(match near {
                    Some(name) => format!("{error}: did you mean {name:?}?"),
                    None => format!("{error}: `livelist instances` shows the known ones"),
                }))
            }
            result => Ok((key, result?)),
        }
    }
}

fn steerable(caller: &Caller, group: &str, appname: &str) -> Result<AppKey, Status> {
    let app = AppKey::new(Scope::group_or_default(group), appname)?;
    caller.grant.permit(Right::Admin, &app)?;
    Ok(app)
}

fn page_size(asked: u32) -> usize {
    if asked == 0 { limits::BATCH } else { limits::BATCH.min(asked as usize) }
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
        state: details.state.name().into(),
        listed: details.listed,
        operator_reason: details.remark.reason().into(),
        token_name: details.remark.token_name().into(),
        caller: details.remark.caller(),
        drained_host: details.drained_host.map(|host| host.to_string()).unwrap_or_default(),
        drained_alone: details.drained_alone,
        ..Instance::default()
    };
    let Some((record, left)) = details.record else { return known };
    Instance {
        registered: true,
        registered_at: record.registered_at.text(),
        last_heartbeat: record.last_heartbeat.text(),
        millis_left: left.as_millis() as u64,
        labels: record.labels.to_map(),
        via: <&str>::from(record.via).into(),
        peer: record.peer.map(|ip| ip.to_string()).unwrap_or_default(),
        instance_id: record.id.as_ref().map_or("", InstanceId::as_str).into(),
        ..known
    }
}

fn export_messages(entries: Vec<Entry>) -> impl Iterator<Item = ExportResponse> {
    let mut rest = entries.into_iter().filter_map(items::to_item);
    std::iter::from_fn(move || {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while bytes < EXPORT_MESSAGE_BYTES
            && let Some(item) = rest.next()
        {
            bytes += item.encoded_len();
            items.push(item);
        }
        (!items.is_empty()).then_some(ExportResponse { items })
    })
}

fn events(scope: &Scope, events: &[model::Event]) -> ListEventsResponse {
    let event = |event: &model::Event| Event {
        time: event.time.text(),
        group: event.names().0.into(),
        appname: event.names().1.into(),
        address: event.names().2.into(),
        kind: event.words().0.into(),
        reason: event.words().1.into(),
        last_heartbeat: event.last_heartbeat.text(),
        operator_reason: event.remark.reason().into(),
        token_name: event.remark.token_name().into(),
        caller: event.remark.caller(),
    };
    ListEventsResponse {
        events: events.iter().filter(|e| scope.covers_event(e)).map(event).collect(),
        pulse_millis: 0,
    }
}

impl AdminService {
    pub async fn get_overview(
        &self,
        caller: Caller,
        _: GetOverviewRequest,
    ) -> Result<GetOverviewResponse, Status> {
        let (grant, inspect) = (caller.grant, self.registry.inspect());
        grant.has(Right::Read)?;
        let history = inspect.history().into_iter().filter(|_| grant.apps.allows_all());
        Ok(GetOverviewResponse {
            groups: inspect.groups(grant.apps.clone()).await,
            history: history
                .map(|(time, count)| Sample { time: time.text(), instances: count as u32 })
                .collect(),
            stale: self.registry.is_stale(),
        })
    }

    pub async fn list_apps(
        &self,
        caller: Caller,
        request: ListAppsRequest,
    ) -> Result<ListAppsResponse, Status> {
        let (scope, size) = (caller.scope(&request.group, "")?, page_size(request.page_size));
        let after = resume_after(&scope, &request.page_token)?;
        let (rows, last) = self.registry.inspect().apps(scope, &request.search, after, size).await;
        let next_page_token = last.as_ref().map_or("", AppKey::as_str).into();
        Ok(ListAppsResponse { apps: rows.into_iter().map(app).collect(), next_page_token })
    }

    pub async fn list_instances(
        &self,
        caller: Caller,
        request: ListInstancesRequest,
    ) -> Result<ListInstancesResponse, Status> {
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
        let (rows, last) = self.registry.inspect().instances(scope, after, size).await;
        let next_page_token = last.as_ref().map_or("", InstanceKey::as_str).into();
        let instances = rows.into_iter().map(instance).collect();
        Ok(ListInstancesResponse { instances, next_page_token })
    }

    pub async fn list_events(
        &self,
        caller: Caller,
        request: ListEventsRequest,
    ) -> Result<ListEventsResponse, Status> {
        let scope = caller.scope(&request.group, &request.appname)?;
        let (newest, _) =
            self.registry.inspect().events(scope.clone(), event_limit(request.limit)).await;
        Ok(events(&scope, &newest))
    }

    pub async fn watch_events(
        &self,
        caller: Caller,
        request: ListEventsRequest,
    ) -> Result<Messages<ListEventsResponse>, Status> {
        let scope = caller.scope(&request.group, &request.appname)?;
        let place = self.streams.admit(&caller)?;
        let (newest, position) =
            self.registry.inspect().events(scope.clone(), event_limit(request.limit)).await;
        let first = stream::iter([Ok(events(&scope, &newest))]);
        let later =
            self.registry.inspect().follow(Some(position)).map_ok(move |new| events(&scope, &new));
        let messages = first.chain(later.try_filter(|new| future::ready(!new.events.is_empty())));
        let period = request.pulses.then(|| pulse::period(self.registry.settings().dead_timeout));
        let pulse_millis = period.unwrap_or_default().as_millis() as u32;
        Ok(place.fill(pulsed(messages, period).map_ok(move |spoken| match spoken {
            Spoken::Message(message) => ListEventsResponse { pulse_millis, ..message },
            Spoken::Pulse => ListEventsResponse { pulse_millis, events: Vec::new() },
        })))
    }

    pub async fn drain(
        &self,
        caller: Caller,
        request: DrainRequest,
    ) -> Result<ChangeResponse, Status> {
        let (key, reply) = self.change_drain(caller, request, Command::Drain).await?;
        Ok(ChangeResponse {
            emptied: !self.registry.inspect().emptied_by_drains([&key]).is_empty(),
            ..reply
        })
    }

    pub async fn undrain(
        &self,
        caller: Caller,
        request: DrainRequest,
    ) -> Result<ChangeResponse, Status> {
        let (key, reply) = self.change_drain(caller, request, Command::Undrain).await?;
        Ok(ChangeResponse {
            host_drained: self.registry.inspect().is_on_drained_host(&key),
            ..reply
        })
    }

    pub async fn pin(&self, caller: Caller, request: PinRequest) -> Result<ChangeResponse, Status> {
        let app = steerable(&caller, &request.group, &request.appname)?;
        let list = ManualList::new(&app, &request.addresses)?;
        Ok(self.change(Command::Pin(app, list), caller.remark(&request.reason)?).await?)
    }

    pub async fn unpin(
        &self,
        caller: Caller,
        request: UnpinRequest,
    ) -> Result<ChangeResponse, Status> {
        Ok(self
            .change(
                Command::Unpin(steerable(&caller, &request.group, &request.appname)?),
                caller.remark(&request.reason)?,
            )
            .await?)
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
        let messages = pieces.map_ok(move |entries| {
            let _held = &turn;
            stream::iter(export_messages(entries).map(Ok))
        });
        Ok(place.fill(messages.try_flatten().boxed()))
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
        let command = |item: &Item| -> Result<Command, Status> {
            let entry = items::to_entry(item)?;
            match entry {
                Entry::HostDrain(..) => caller.grant.permit_all(Right::Admin)?,
                _ => drop(steerable(&caller, &item.group, &item.appname)?),
            }
            if matches!(entry, Entry::HostDrain(..)) && self.registry.awaits_raise() {
                return Err(Error::FirstFormat.into());
            }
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
            for outcome in self.registry.change_all(commands, &caller.remark("")?).await {
                response.imported += u32::from(outcome? != Outcome::Unchanged);
            }
        }
        Ok(response)
    }
}
