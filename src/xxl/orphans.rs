//! Fails the jobs that a dead executor had in hand, so that the admin alerts and retries.
//!
//! A wrong failure can run a job twice, so any doubt leaves the job to the admin.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, sleep, sleep_until},
};

use super::{
    api::{Api, Failure},
    database::{Database, PAGE, Progress},
    ledger::Coverage,
    shared::Shared,
    tokens::Tokens,
    wire::failure_callbacks,
};
use crate::{
    notices::{Kind, Notice},
    registry::Death,
};

/// The deaths that are dealt with at once.
const DEATHS: usize = 10_000;
/// The admin records a run up to this long after its executor has taken it. A restarted process cannot
/// have a job so soon, unless it reports that it has started.
const NOTED_WITHIN: Duration = Duration::from_millis(250);
/// An executor that could not deliver a result keeps it on its disk, and tries again within this time.
const RESULTS_RESENT_WITHIN: Duration = Duration::from_secs(35);
/// How long the problems view tells of failed jobs.
const SHOWN_FOR: Duration = Duration::from_secs(15 * 60);
const TRIES: usize = 6;
/// The admin has applied a callback by then, even one that it did not answer.
const TRY_AGAIN: Duration = Duration::from_secs(5);
const MESSAGE: &str = "livelist: the executor's process ended while this job was running";

pub struct Orphans {
    pub shared: Arc<Shared>,
    pub api: Arc<dyn Api>,
    pub tokens: Arc<Tokens>,
    pub database: Arc<dyn Database>,
    /// One death at a time has a connection to the database.
    pub turn: Mutex<()>,
}

impl Orphans {
    pub async fn run(self, mut deaths: mpsc::Receiver<Death>) {
        let deaths = futures_util::stream::poll_fn(|cx| deaths.poll_recv(cx));
        deaths.for_each_concurrent(DEATHS, |death| self.deal_with(death)).await;
    }

    async fn deal_with(&self, death: Death) {
        let Shared { registry, ledger, read_log, .. } = &*self.shared;
        if ledger.lock().runs.coverage == Coverage::Off {
            return;
        }
        read_log.notify_one();
        sleep_until(death.at + NOTED_WITHIN / 2).await;
        read_log.notify_one();
        if !registry.is_certain(&death).await {
            return;
        }
        if self.api.failed_at().is_some_and(|at| at + RESULTS_RESENT_WITHIN > death.at) {
            return;
        }
        let since = death.at.checked_sub(death.ran_for);
        let ids = ledger.lock().runs.claim(&death.key, since, self.end_of_its_jobs(&death));
        for ids in ids.chunks(PAGE) {
            self.keep_trying(&death, ids).await;
        }
    }

    /// A run that was seen by this time cannot be one of the next process at the address.
    fn end_of_its_jobs(&self, death: &Death) -> Instant {
        let record = self.shared.registry.inspect().presence(&death.key).record;
        let heir = record.filter(|record| record.id.as_ref() != Some(&death.id));
        let heirs_age = heir.and_then(|heir| heir.started_at.elapsed());
        let heirs_start = heirs_age.and_then(|age| Instant::now().checked_sub(age));
        let end = death.at + NOTED_WITHIN;
        heirs_start.map_or(end, |start| start.min(end))
    }

    fn show(&self, death: &Death, runs: usize) {
        let cause = format!("{runs} had no result, and the admin retries each as its settings say");
        let notice = Notice { kind: Kind::XxlJobsFailed, subject: Some(death.key.clone()), cause };
        self.shared.registry.notices().raise(notice, SHOWN_FOR);
    }

    async fn keep_trying(&self, death: &Death, ids: &[i64]) {
        let app = death.key.appname();
        let address = death.key.address();
        for tried in 1..=TRIES {
            match self.fail(app, ids).await {
                Ok(failed) if failed.is_empty() => return,
                Ok(failed) => {
                    self.shared.metrics.xxl.jobs_failed.inc_by(failed.len() as u64);
                    tracing::warn!(app, address, runs = ?failed, "failed the jobs of a dead executor");
                    return self.show(death, failed.len());
                }
                Err(error) if tried == TRIES => {
                    tracing::warn!(app, address, %error, "cannot fail the jobs of a dead executor");
                }
                Err(_) => sleep(TRY_AGAIN).await,
            }
        }
    }

    /// Returns those of the runs that still had no result.
    async fn fail(&self, app: &str, ids: &[i64]) -> anyhow::Result<Vec<i64>> {
        let _turn = self.turn.lock().await;
        let Some(mut log) = self.database.log().await? else { return Ok(Vec::new()) };
        let rows = log.rows(ids).await?;
        let running = rows.iter().filter(|row| matches!(row.progress, Progress::Running { .. }));
        let running = Vec::from_iter(running.map(|row| row.id));
        if running.is_empty() {
            return Ok(running);
        }
        let headers = self.tokens.for_app(app, None);
        let [as_list, as_object] = failure_callbacks(&running, MESSAGE);
        match self.api.call("callback", &headers, as_list).await {
            Err(Failure::Refused(_)) => self.api.call("callback", &headers, as_object).await?,
            result => result?,
        }
        Ok(running)
    }
}
