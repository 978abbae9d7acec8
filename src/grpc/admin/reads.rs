//! What operators look at: groups, apps, instances and events.

use std::{ops::Bound, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, future, stream};
use prost::Message;
use tonic::Status;

use crate::{
    auth::Right,
    grpc::{
        pages::{bad_page_token, page_size, pair_in_token, resume_after, token_of_pair},
        pulse::{self, Spoken, pulsed},
        reply::Messages,
        request::Caller,
        rows,
        streams::Streams,
    },
    model::{AdminView, AppKey, InstanceKey, Scope, limits},
    proto::*,
    registry::{Cursor, EventFilter, EventPage, Registry},
};

const DEFAULT_EVENTS: usize = 100;

/// How gRPC is served, for the dashboard to word its first command.
#[derive(Clone, Copy)]
pub struct Listener {
    pub port: u16,
    pub tls: bool,
}

pub struct ReadService {
    pub registry: Arc<Registry>,
    pub streams: Streams,
    pub listener: Listener,
    pub admin: Option<Arc<dyn AdminView>>,
}

fn events(page: EventPage) -> ListEventsResponse {
    ListEventsResponse {
        events: page.events.iter().map(rows::event).collect(),
        pulse_millis: 0,
        next_page_token: token_of_pair(page.before),
        dropped_before: page.kept_since.unwrap_or_default().text(),
    }
}

impl ReadService {
    pub async fn get_overview(
        &self,
        caller: Caller,
        _: GetOverviewRequest,
    ) -> Result<GetOverviewResponse, Status> {
        let grant = caller.grant;
        let inspect = self.registry.inspect();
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
        let scope = caller.scope(&request.group, &request.appname)?;
        let size = page_size(request.page_size, limits::BATCH, limits::BATCH);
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
        let scope = caller.scope(&request.group, &request.appname)?;
        let size = page_size(request.page_size, limits::BATCH, limits::BATCH);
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
        let mut instances = Vec::new();
        let mut bytes = 0;
        for details in rows {
            let key = details.key.clone();
            let row = rows::instance_beside_admin(details, self.admin.as_deref());
            bytes += instances.push_mut(row).encoded_len();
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
        let history = self.registry.inspect().app_history(app).await;
        Ok(GetAppHistoryResponse {
            periods: history.periods.into_iter().map(rows::period).collect(),
            seconds: history.seconds.into_iter().map(rows::period).collect(),
            limited_by: history.limit.map_or("", Into::into).into(),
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
        let size = page_size(request.limit, DEFAULT_EVENTS, limits::EVENTS_PER_PAGE);
        Ok((filter.clone(), self.registry.inspect().events(filter, before, size).await))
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
}
