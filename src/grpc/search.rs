//! `livelist.v1.Search`.

use std::sync::Arc;

use tonic::Status;

use super::{pages::page_size, request::Caller, rows};
use crate::{
    auth::Right,
    model::search_text,
    proto::{FindRequest, FindResponse, ListProblemsRequest, ListProblemsResponse},
    registry::{First, Registry},
};

const DEFAULT_FOUND: usize = 100;
/// As many of the largest rows of every kind as fit one message.
const MAX_FOUND: usize = 500;
const PROBLEMS: usize = 20;

pub struct SearchService(pub Arc<Registry>);

fn worded<T, Row>(found: First<T>, row: impl Fn(T) -> Row) -> (Vec<Row>, u32) {
    (found.first.into_iter().map(row).collect(), found.count as u32)
}

impl SearchService {
    pub async fn find(&self, caller: Caller, request: FindRequest) -> Result<FindResponse, Status> {
        caller.grant.has(Right::Read)?;
        let limit = page_size(request.limit, DEFAULT_FOUND, MAX_FOUND);
        let mut found = self
            .0
            .inspect()
            .find(search_text(&request.text)?, caller.grant.apps.clone(), limit)
            .await;
        found.addresses.first = self.0.inspect().with_shares(found.addresses.first).await;
        let (apps, app_total) = worded(found.apps, rows::app);
        let (instances, instance_total) = worded(found.addresses, rows::instance);
        let (departures, departure_total) = worded(found.departures, |event| rows::event(&event));
        Ok(FindResponse { apps, app_total, instances, instance_total, departures, departure_total })
    }

    pub async fn list_problems(
        &self,
        caller: Caller,
        _: ListProblemsRequest,
    ) -> Result<ListProblemsResponse, Status> {
        caller.grant.has(Right::Read)?;
        let found = self.0.inspect().problems(caller.grant.apps.clone(), PROBLEMS).await;
        let (emptied, emptied_total) = worded(found.emptied, rows::app);
        let (overdue, overdue_total) = worded(found.overdue, rows::instance);
        let (unhealthy, unhealthy_total) = worded(found.unhealthy, |event| rows::event(&event));
        let (dead, dead_total) = worded(found.dead, rows::instance);
        let (notices, notice_total) = worded(found.notices, rows::notice);
        Ok(ListProblemsResponse {
            notices,
            notice_total,
            emptied,
            emptied_total,
            overdue,
            overdue_total,
            unhealthy,
            unhealthy_total,
            dead,
            dead_total,
        })
    }
}
