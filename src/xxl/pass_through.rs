//! Passes job results, and the admin's other calls, on to an admin.

use std::sync::Arc;

use axum::{body::Body, http::request::Parts};
use tokio::sync::Semaphore;

use super::{
    admins::{Answer, Forward, XxlAdmins, is_job_result},
    error::Error,
    shared::Shared,
    tokens::Tokens,
    wire::runs_in_callback,
};
use crate::http::read_body_if;

/// Calls being passed through at once.
const CALLS: usize = 256;
/// The body of one such call. An executor sends all the job results that it has gathered at once,
/// and again for ever if they are refused.
const BODY_BYTES: usize = 64 << 20;

pub struct PassThrough {
    admins: Arc<XxlAdmins>,
    tokens: Arc<Tokens>,
    calls: Semaphore,
    /// For the bodies of all calls together.
    bytes: Semaphore,
    shared: Arc<Shared>,
}

impl PassThrough {
    pub fn new(admins: Arc<XxlAdmins>, tokens: Arc<Tokens>, shared: Arc<Shared>) -> Self {
        Self {
            admins,
            tokens,
            calls: Semaphore::new(CALLS),
            bytes: Semaphore::new(2 * BODY_BYTES),
            shared,
        }
    }

    /// Returns an admin's own reply: a result that we acknowledged and dropped would be lost.
    pub async fn pass(&self, name: &str, parts: Parts, body: Body) -> Answer {
        let pass = async {
            let _turn = self.calls.try_acquire().map_err(|_| Error::AdminBusy)?;
            let take =
                |bytes| self.bytes.try_acquire_many(bytes as u32).map_err(|_| Error::AdminBusy);
            let mut room = take(0)?;
            let body =
                read_body_if(body, BODY_BYTES, |bytes| take(bytes).map(|more| room.merge(more)))
                    .await?;
            if is_job_result(name) {
                let runs = runs_in_callback(&body);
                self.shared.ledger.lock().runs.note_results(&runs);
            }
            let query = parts.uri.query();
            let headers = &self.tokens.passed_on(&parts.headers);
            self.admins
                .send(Forward { method: parts.method.clone(), name, query, headers, body })
                .await
        };
        pass.await.inspect_err(|_| self.shared.metrics.pass_through_refusal())
    }
}
