//! The task behind a registration: it attaches or beats, and tries again until it is refused for good.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{
    attempt::{Attempt, News, Standing, expiry},
    error::Error,
    retry::{Pauses, patience, within},
    route::{Picked, Route},
};
use crate::proto::{
    AttachRequest, RegisterRequest, RegisterResponse, registry_client::RegistryClient,
};

/// Attempts that are open at once: the last that worked, and the newest others.
const OPEN_ATTEMPTS: usize = 3;

#[derive(Clone)]
pub enum State {
    Trying(Option<Error>),
    Registered(Standing),
    Refused(Error),
}

pub struct Keeper {
    route: Arc<Route>,
    state: watch::Sender<State>,
    instance: watch::Receiver<RegisterRequest>,
    pauses: Pauses,
    /// The time between heartbeats or renewals, once a server has told it.
    period: Option<Duration>,
    /// About when the instance leaves, while attempts are failing.
    expires_at: Option<Instant>,
}

impl Keeper {
    pub fn new(
        route: Arc<Route>,
        state: watch::Sender<State>,
        instance: watch::Receiver<RegisterRequest>,
    ) -> Self {
        Self { route, state, instance, pauses: Pauses::new(), period: None, expires_at: None }
    }

    /// Wakes the caller only when the news is of another kind.
    fn set(&self, new: State) {
        self.state.send_if_modified(|state| match (std::mem::replace(state, new), state) {
            (State::Registered(old), State::Registered(new)) => old != *new,
            (State::Trying(Some(_)), State::Trying(_)) => false,
            _ => true,
        });
    }

    fn succeeded(&mut self, standing: Standing, period: Duration) {
        self.set(State::Registered(standing));
        (self.pauses, self.period, self.expires_at) = (Pauses::new(), Some(period), None);
    }

    /// Returns the pause before the next attempt. A short timeout leaves no room for a long one.
    fn trying(&mut self, error: Error) -> Duration {
        tracing::debug!(%error, "not registered; trying again");
        self.set(State::Trying(Some(error)));
        // The call that has failed may have waited out its patience first.
        let first_failure = || expiry(self.period).map(|at| at - patience(Some(at)));
        self.expires_at = self.expires_at.or_else(first_failure);
        let pause = self.pauses.next(self.expires_at);
        pause.min(self.period.map_or(Duration::MAX, |period| period / 4))
    }

    fn patience(&self) -> Duration {
        patience(self.expires_at.or(expiry(self.period)))
    }

    pub async fn beat(mut self) {
        loop {
            let picked = self.route.pick_for_call();
            let Err(status) = self.beat_at(&picked).await;
            match self.route.failed(&picked, status) {
                error if error.is_final() => return self.set(State::Refused(error)),
                error => sleep(self.trying(error)).await,
            }
        }
    }

    async fn beat_at(&mut self, picked: &Picked) -> Result<Infallible, Status> {
        let mut registry = RegistryClient::new(picked.connection.clone());
        loop {
            let (sent, request) = (Instant::now(), self.instance.borrow_and_update().clone());
            let reply = within(self.patience(), registry.register(request)).await?;
            let RegisterResponse { heartbeat_millis, drained, off_manual_list, .. } =
                reply.into_inner();
            let period = Duration::from_millis(heartbeat_millis.max(10).into());
            self.succeeded(Standing { drained, off_manual_list }, period);
            tokio::select! {
                () = sleep_until(sent + period) => {}
                Ok(()) = self.instance.changed() => {}
            }
        }
    }

    /// Starts a new attempt whenever the newest has trouble, and closes an older one only when a
    /// later one has been registered. So the server never sees a close that looks like a crash.
    pub async fn attach(mut self, request: AttachRequest) {
        let ((sender, mut news), mut attempts) = (mpsc::channel(OPEN_ATTEMPTS), VecDeque::new());
        for number in 0.. {
            let picked = self.route.pick_for_stream();
            let attempt = Attempt {
                number,
                picked: picked.clone(),
                news: sender.clone(),
                instance: self.instance.clone(),
            };
            let task = tokio::spawn(attempt.run(request.clone(), self.patience()));
            attempts.push_back((number, AbortOnDropHandle::new(task)));
            if attempts.len() > OPEN_ATTEMPTS {
                attempts.remove(1);
            }
            let mut retry_at = None;
            while let Some((from, news)) = next_before(&mut news, retry_at).await {
                let (status, ended) = match news {
                    News::Registered(standing, period) => {
                        attempts.retain(|(number, _)| *number >= from);
                        self.succeeded(standing, period);
                        continue;
                    }
                    News::Trouble(status) => (status, false),
                    News::Ended(status) => (status, true),
                };
                attempts.retain(|(number, _)| !ended || *number != from);
                // A refused renewal is only a reason to attach again, and so to get the verdict.
                let refusal = Error::Refused(status.clone());
                if ended && refusal.is_final() {
                    return self.set(State::Refused(refusal));
                }
                if from == number && retry_at.is_none() {
                    let error = self.route.failed(&picked, status);
                    retry_at = Some(Instant::now() + self.trying(error));
                }
            }
        }
    }
}

async fn next_before<T>(news: &mut mpsc::Receiver<T>, limit: Option<Instant>) -> Option<T> {
    match limit {
        Some(limit) => tokio::time::timeout_at(limit, news.recv()).await.ok()?,
        None => news.recv().await,
    }
}
