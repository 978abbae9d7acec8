//! Gets a job through: waits for an address, and tries another if the job cannot have started.

use std::{collections::HashSet, io, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Error, Pick, Picker,
    chooser::{Lack, Stay, Way},
};

/// A job returns this to say that it has not started, and may go to another address.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the executor has not taken the job")]
pub struct TryAnother;

/// Why a job has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// What the job returned at its last try.
    #[error(transparent)]
    Job(anyhow::Error),
    /// It was never tried, since the app had no address in time, or none below the cap.
    #[error("the app has no address that is free")]
    NoAddress,
    /// It was never tried, since no server has sent a list.
    #[error(transparent)]
    Registry(Error),
}

/// How [`Picker::run_with`] runs a job. By default it picks in turn, and waits for up to 10 s.
#[derive(Debug, Clone)]
#[must_use]
pub struct Run {
    way: Way,
    is_idempotent: bool,
    timeout: Duration,
}

impl Default for Run {
    fn default() -> Self {
        Self { way: Way::InTurn, is_idempotent: false, timeout: Duration::from_secs(10) }
    }
}

impl Run {
    /// As [`Picker::by_key`]. A further try goes to the key's next address.
    pub fn by_key(self, key: impl AsRef<[u8]>) -> Self {
        Self { way: Way::ByKey(key.as_ref().into()), ..self }
    }

    /// As [`Picker::least_busy`].
    pub fn least_busy(self) -> Self {
        Self { way: Way::LeastBusy, ..self }
    }

    /// Says that the job is safe to repeat, so that it goes to another address after any error.
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    /// For how long after the call it may wait for an address. It does not limit the job.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

/// Whether no connection was made, as the standard library, hyper, reqwest and tonic tell it.
fn has_not_started(error: &anyhow::Error) -> bool {
    error.is::<TryAnother>()
        || error.chain().any(|cause| {
            let is_refused = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
            cause.is::<TryAnother>()
                || cause.is::<tonic::ConnectError>()
                || cause.downcast_ref().is_some_and(is_refused)
                || cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
        })
}

impl Picker {
    /// Calls `job` with an address, holds that until it returns, and gives its result.
    ///
    /// It tries another address only if the job cannot have started: no connection was made, or the job
    /// has returned [`TryAnother`]. It tries no address twice, and waits while there is none to try.
    /// Every error counts towards the address's ejection.
    pub async fn run<T, E, F>(
        &self,
        appname: &str,
        job: impl FnMut(String) -> F,
    ) -> Result<T, RunError>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<anyhow::Error>,
    {
        self.run_with(appname, &Run::default(), job).await
    }

    /// As [`Self::run`], in another way.
    pub async fn run_with<T, E, F>(
        &self,
        appname: &str,
        run: &Run,
        mut job: impl FnMut(String) -> F,
    ) -> Result<T, RunError>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<anyhow::Error>,
    {
        let started = Instant::now();
        let mut tried = HashSet::new();
        let mut last_error = None;
        loop {
            // A job that fails wherever it starts is not worth waiting for a new address.
            let awaits_new = last_error.as_ref().is_none_or(has_not_started);
            let limit = run.timeout.saturating_sub(started.elapsed());
            let Some(pick) = self.wait_for_pick(appname, run, &tried, awaits_new, limit).await
            else {
                return Err(last_error.map_or_else(|| self.why_no_pick(), RunError::Job));
            };
            tried.insert(pick.stay());
            let result = job(pick.address().into()).await.map_err(Into::into);
            pick.report(result.is_ok());
            match result {
                Err(error) if run.is_idempotent || has_not_started(&error) => {
                    last_error = Some(error);
                }
                result => return result.map_err(RunError::Job),
            }
        }
    }

    async fn wait_for_pick(
        &self,
        appname: &str,
        run: &Run,
        tried: &HashSet<Stay>,
        awaits_new: bool,
        limit: Duration,
    ) -> Option<Pick> {
        let mut view = self.view();
        let mut time_is_up = std::pin::pin!(sleep(limit));
        loop {
            self.ready().await;
            let released = self.in_flight.released.notified();
            let lack = match self.choose(appname, &run.way, tried) {
                Ok(pick) => return Some(pick),
                Err(lack) => lack,
            };
            if lack == Lack::NoAddress && !awaits_new || view.refusal().is_some() {
                return None;
            }
            tokio::select! {
                biased;
                () = &mut time_is_up => return None,
                () = released, if lack == Lack::AtTheCap => {}
                changed = view.changed() => drop(changed.ok()?),
            }
        }
    }

    fn why_no_pick(&self) -> RunError {
        let view = self.view();
        let lists = view.current();
        if lists.is_synced() && view.refusal().is_none() {
            return RunError::NoAddress;
        }
        let silence = || Error::Refused(tonic::Status::unavailable("no server has answered"));
        RunError::Registry(lists.problem().cloned().unwrap_or_else(silence))
    }
}
