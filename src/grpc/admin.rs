//! `livelist.v1.Admin`, for grpcurl, the command line and the dashboard alike.

use std::{collections::HashMap, ops::Bound, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, future, stream};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::Status;

use super::{
    items,
    pulse::{self, Spoken, pulsed},
    registry::{bad_page_token, pair_in_token, resume_after, token_of_pair},
    reply::Messages,
    request::Caller,
    rows,
    streams::Streams,
};
use crate::{
    auth::Right,
    model::{
        AppKey, EndpointId, Entry, Field, InstanceKey, Labels, ManualList, Overrides, Remark,
        Scope, Unset, Weight, limits,
    },
    proto::*,
    registry::{Command, Cursor, Error, EventFilter, EventPage, Outcome, Registry},
};

/// Each export holds a snapshot, which shares less with the lists the longer it runs.
const EXPORTS: usize = 4;
const EXPORT_MESSAGE_BYTES: usize = 256 << 10;
const DEFAULT_EVENTS: usize = 100;
/// As many of the longest events as fit one message.
const MAX_EVENTS: usize = 4000;

/// How gRPC is served, for the dashboard to word its first command.
#[derive(Clone, Copy)]
pub struct Listener {
    pub port: u16,
    pub tls: bool,
}

pub struct AdminService {
    registry: Arc<Registry>,
    streams: Streams,
    exports: Arc<Semaphore>,
    listener: Listener,
}

impl AdminService {
    pub(super) fn new(registry: Arc<Registry>, streams: Streams, listener: Listener) -> Self {
        Self { registry, streams, listener, exports: Arc::new(Semaphore::new(EXPORTS)) }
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
        let remark = caller.remark(&request.reason)?;
        let commands = self.registry.drain_keys(&key).await.into_iter().map(command).collect();
        Ok((key.clone(), self.change_address(&caller, key, commands, &remark).await?))
    }

    /// Runs the `commands` about the spellings of one address.
    async fn change_address(
        &self,
        caller: &Caller,
        key: InstanceKey,
        commands: Vec<Command>,
        remark: &Remark,
    ) -> Result<ChangeResponse, Status> {
        let outcomes: Result<Vec<_>, _> =
            self.registry.change_all(commands, remark).await.into_iter().collect();
        match outcomes.map(|outcomes| outcomes.contains(&Outcome::Steered)) {
            Err(error @ Error::Unknown(_)) => {
                let near = self.registry.inspect().near_match(key, caller.grant.apps.clone()).await;
                Err(Status::not_found(match near {
                    Some(name) => format!("{error}: did you mean {name:?}?"),
                    None => format!("{error}: `livelist instances` shows the known ones"),
                }))
            }
            changed => Ok(ChangeResponse { changed: changed?, ..ChangeResponse::default() }),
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

fn events(page: EventPage) -> ListEventsResponse {
    ListEventsResponse {
        events: page.events.iter().map(rows::event).collect(),
        pulse_millis: 0,
        next_page_token: token_of_pair(page.before),
        dropped_before: page.kept_since.unwrap_or_default().text(),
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
            token_name: grant.name(),
            token_covers: grant.apps.to_string(),
            token_groups: grant.apps.named_groups(),
            may_steer: grant.has(Right::Admin).is_ok(),
            covers_all: grant.apps.allows_all(),
            grpc_port: self.listener.port.into(),
            tls: self.listener.tls,
        })
    }

    pub async fn list_apps(
        &self,
        caller: Caller,
        request: ListAppsRequest,
    ) -> Result<ListAppsResponse, Status> {
        let (scope, size) =
            (caller.scope(&request.group, &request.appname)?, page_size(request.page_size));
        if let Some(only) = &scope.app {
            let apps = self.registry.inspect().app(only).await.into_iter().map(rows::app).collect();
            return Ok(ListAppsResponse { apps, next_page_token: String::new() });
        }
        let after = resume_after(&scope, &request.page_token)?;
        let (rows, last) = self.registry.inspect().apps(scope, &request.search, after, size).await;
        let next_page_token = last.as_ref().map_or("", AppKey::as_str).into();
        Ok(ListAppsResponse { apps: rows.into_iter().map(rows::app).collect(), next_page_token })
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
        let start = match (&*request.page_token, &*request.from_address, &scope.app) {
            ("", "", _) | ("", _, None) => Bound::Unbounded,
            ("", address, Some(app)) => Bound::Included(app.instance(address)?),
            (token, ..) => Bound::Excluded(parse(token)?),
        };
        let (rows, mut last) = self.registry.inspect().instances(scope, start, size).await;
        let rows = self.registry.inspect().with_shares(rows).await;
        let (mut instances, mut bytes) = (Vec::new(), 0);
        for details in rows {
            let key = details.key.clone();
            bytes += instances.push_mut(rows::instance(details)).encoded_len();
            if bytes > limits::MESSAGE_BYTES {
                last = Some(key);
                break;
            }
        }
        let next_page_token = last.as_ref().map_or("", InstanceKey::as_str).into();
        Ok(ListInstancesResponse { instances, next_page_token })
    }

    pub async fn get_app_history(
        &self,
        caller: Caller,
        request: GetAppHistoryRequest,
    ) -> Result<GetAppHistoryResponse, Status> {
        let app = AppKey::new(Scope::group_or_default(&request.group), &request.appname)?;
        caller.grant.permit(Right::Read, &app)?;
        let (periods, limit) = self.registry.inspect().app_history(app).await;
        Ok(GetAppHistoryResponse {
            periods: periods.into_iter().map(rows::period).collect(),
            limited_by: limit.map_or("", Into::into).into(),
        })
    }

    async fn event_page(
        &self,
        caller: &Caller,
        request: &ListEventsRequest,
    ) -> Result<(EventFilter, EventPage), Status> {
        let filter = EventFilter::new(
            caller.scope(&request.group, &request.appname)?,
            &request.address,
            &request.kind,
        )?;
        let before: Option<Cursor> = pair_in_token(&request.page_token)?;
        Ok((
            filter.clone(),
            self.registry.inspect().events(filter, before, event_limit(request.limit)).await,
        ))
    }

    pub async fn list_events(
        &self,
        caller: Caller,
        request: ListEventsRequest,
    ) -> Result<ListEventsResponse, Status> {
        Ok(events(self.event_page(&caller, &request).await?.1))
    }

    pub async fn watch_events(
        &self,
        caller: Caller,
        request: ListEventsRequest,
    ) -> Result<Messages<ListEventsResponse>, Status> {
        let (filter, page) = self.event_page(&caller, &request).await?;
        let place = self.streams.admit(&caller)?;
        let later = self.registry.inspect().follow(Some(page.end)).map_ok(move |mut new| {
            new.retain(|event| filter.keeps(event));
            events(EventPage { events: new, ..EventPage::default() })
        });
        let messages = stream::iter([Ok(events(page))])
            .chain(later.try_filter(|new| future::ready(!new.events.is_empty())));
        let period = request.pulses.then(|| pulse::period(self.registry.settings().dead_timeout));
        let pulse_millis = period.unwrap_or_default().as_millis() as u32;
        Ok(place.fill(pulsed(messages, period).map_ok(move |spoken| match spoken {
            Spoken::Message(message) => ListEventsResponse { pulse_millis, ..message },
            Spoken::Pulse => ListEventsResponse { pulse_millis, ..Default::default() },
        })))
    }

    pub async fn drain(
        &self,
        caller: Caller,
        request: DrainRequest,
    ) -> Result<ChangeResponse, Status> {
        let (key, reply) = self.change_drain(caller, request, Command::Drain).await?;
        Ok(ChangeResponse {
            emptied: !self.registry.inspect().emptied_by_drains([key].into()).await.is_empty(),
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

    pub async fn set(&self, caller: Caller, request: SetRequest) -> Result<ChangeResponse, Status> {
        let key =
            steerable(&caller, &request.group, &request.appname)?.instance(&request.address)?;
        let (weight, labels) =
            (Weight::new(request.weight)?, Labels::new(Field::Labels, &request.labels)?);
        let new = Overrides::new(weight, labels, caller.remark(&request.reason)?)?;
        let keys = self.registry.override_keys(&key).await.into_iter();
        self.change_address(
            &caller,
            key,
            keys.map(|key| Command::Set(key, new.clone())).collect(),
            &new.remark,
        )
        .await
    }

    pub async fn unset(
        &self,
        caller: Caller,
        request: UnsetRequest,
    ) -> Result<ChangeResponse, Status> {
        let key =
            steerable(&caller, &request.group, &request.appname)?.instance(&request.address)?;
        let max = limits::LABELS;
        Field::Labels
            .check(request.labels.len() <= max, format_args!("must have at most {max} entries"))?;
        let (parts, remark) = (
            Unset { weight: request.weight, labels: request.labels },
            caller.remark(&request.reason)?,
        );
        let keys = self.registry.override_keys(&key).await.into_iter();
        self.change_address(
            &caller,
            key,
            keys.map(|key| Command::Unset(key, parts.clone())).collect(),
            &remark,
        )
        .await
    }

    pub async fn pin(&self, caller: Caller, request: PinRequest) -> Result<ChangeResponse, Status> {
        let app = steerable(&caller, &request.group, &request.appname)?;
        let list = ManualList::new(&app, &request.addresses)?.distinct_by(EndpointId::of);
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
