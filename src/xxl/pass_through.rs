//! Passes job results, and the admin's other calls, on to an admin.

use std::sync::Arc;

use axum::{body::Body, http::request::Parts};
use tokio::sync::Semaphore;

use super::{
    admins::{Answer, Forward, XxlAdmins},
    error::Error,
};
use crate::{http::read_body_if, metrics::Metrics};

/// Calls being passed through at once.
const CALLS: usize = 256;
/// The body of one such call. An executor sends all the job results that it has gathered at once,
/// and again for ever if they are refused.
const BODY_BYTES: usize = 64 << 20;

pub struct PassThrough {
    admins: Arc<XxlAdmins>,
    calls: Semaphore,
    /// For the bodies of all calls together.
    bytes: Semaphore,
    metrics: Arc<Metrics>,
}

impl PassThrough {
    pub fn new(admins: Arc<XxlAdmins>, metrics: Arc<Metrics>) -> Self {
        Self {
            admins,
            calls: Semaphore::new(CALLS),
            bytes: Semaphore::new(2 * BODY_BYTES),
            metrics,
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
            let (query, headers) =
                (parts.uri.query(), &self.admins.tokens.passed_on(&parts.headers));
            self.admins
                .send(Forward { method: parts.method.clone(), name, query, headers, body })
                .await
        };
        pass.await.inspect_err(|_| self.metrics.pass_through_refusal())
    }
}
