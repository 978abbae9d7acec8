//! `livelist.v1.Search`.

use std::sync::Arc;

use tonic::Status;

use super::{pages::page_size, request::Caller, rows};
use crate::{
    auth::Right,
    model::{AdminView, search_text},
    proto::{FindRequest, FindResponse, ListProblemsRequest, ListProblemsResponse},
    registry::{First, Registry},
};

const DEFAULT_FOUND: usize = 100;
/// As many of the largest rows of every kind as fit one message.
const MAX_FOUND: usize = 500;
const PROBLEMS: usize = 20;

pub struct SearchService {
    pub registry: Arc<Registry>,
    pub admin: Option<Arc<dyn AdminView>>,
}

fn worded<T, Row>(found: First<T>, row: impl Fn(T) -> Row) -> (Vec<Row>, u32) {
    (found.first.into_iter().map(row).collect(), found.count as u32)
}

impl SearchService {
    pub async fn find(&self, caller: Caller, request: FindRequest) -> Result<FindResponse, Status> {
        caller.grant.has(Right::Read)?;
        let limit = page_size(request.limit, DEFAULT_FOUND, MAX_FOUND);
        let mut found = self
            .registry
            .inspect()
            .find(search_text(&request.text)?, caller.grant.apps.clone(), limit)
            .await;
        found.addresses.first = self.registry.inspect().with_shares(found.addresses.first).await;
        let (apps, app_total) = worded(found.apps, rows::app);
        let (instances, instance_total) =
            worded(found.addresses, |one| rows::instance_beside_admin(one, self.admin.as_deref()));
        let (departures, departure_total) = worded(found.departures, |event| rows::event(&event));
        Ok(FindResponse {
            apps,
            app_total,
            instances,
            instance_total,
            departures,
            departure_total,
            exact_departures: found.exact_departures as u32,
        })
    }

    pub async fn list_problems(
        &self,
        caller: Caller,
        _: ListProblemsRequest,
    ) -> Result<ListProblemsResponse, Status> {
        caller.grant.has(Right::Read)?;
        let found = self.registry.inspect().problems(caller.grant.apps.clone(), PROBLEMS).await;
        let (emptied, emptied_total) = worded(found.emptied, rows::app);
        let (suspects, suspect_total) = worded(found.suspects, rows::instance);
        let (overdue, overdue_total) = worded(found.overdue, rows::instance);
        let (unhealthy, unhealthy_total) = worded(found.unhealthy, |event| rows::event(&event));
        let (dead, dead_total) = worded(found.dead, rows::instance);
        let (crashed, crashed_total) = worded(found.crashed, |event| rows::event(&event));
        let (ejected, ejected_total) = worded(found.ejected, rows::instance);
        let (notices, notice_total) = worded(found.notices, rows::notice);
        Ok(ListProblemsResponse {
            notices,
            notice_total,
            emptied,
            emptied_total,
            suspects,
            suspect_total,
            overdue,
            overdue_total,
            unhealthy,
            unhealthy_total,
            dead,
            dead_total,
            ejected,
            ejected_total,
            crashed,
            crashed_total,
        })
    }
}
