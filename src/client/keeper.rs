//! The task behind a registration: it attaches or beats, and tries again until it is refused for good.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{
    attempt::{Answer, Attempt, News, Standing, expiry},
    error::Error,
    retry::{Pauses, patience, within},
    route::{Picked, Route},
};
use crate::proto::{
    KeepAliveRequest, RegisterRequest, RegisterResponse, registry_client::RegistryClient,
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
    last_answer: watch::Sender<Option<Answer>>,
    /// About when the instance leaves, while attempts are failing.
    expires_at: Option<Instant>,
}

impl Keeper {
    pub fn new(
        route: Arc<Route>,
        state: watch::Sender<State>,
        instance: watch::Receiver<RegisterRequest>,
    ) -> Self {
        let last_answer = watch::Sender::new(None);
        Self { route, state, instance, pauses: Pauses::new(), last_answer, expires_at: None }
    }

    /// It is None until a server has taken the instance.
    pub fn last_answer(&self) -> watch::Receiver<Option<Answer>> {
        self.last_answer.subscribe()
    }

    fn period(&self) -> Option<Duration> {
        self.last_answer.borrow().map(|answer| answer.period)
    }

    /// Wakes the caller only when the news is of another kind.
    fn set(&self, new: State) {
        self.state.send_if_modified(|state| match (std::mem::replace(state, new), state) {
            (State::Registered(old), State::Registered(new)) => old != *new,
            (State::Trying(Some(_)), State::Trying(_)) => false,
            _ => true,
        });
    }

    fn succeeded(&mut self, answer: Answer) {
        let last = self.last_answer.send_replace(Some(answer));
        let is_drained =
            |answer: Answer| answer.standing.drained || answer.standing.off_manual_list;
        let address = self.instance.borrow().address.clone();
        let appname = self.instance.borrow().appname.clone();
        if last.is_none() {
            tracing::info!("{address} is attached to {appname}");
        }
        match (last.is_some_and(is_drained), is_drained(answer)) {
            (false, true) => tracing::info!("{address} is drained"),
            (true, false) => tracing::info!("{address} is no longer drained"),
            _ => {}
        }
        if matches!(*self.state.borrow(), State::Trying(_)) {
            self.route.answered();
        }
        self.set(State::Registered(answer.standing));
        self.pauses = Pauses::new();
        self.expires_at = None;
    }

    /// Returns the pause before the next attempt. A short timeout leaves no room for a long one.
    fn trying(&mut self, error: Error) -> Duration {
        self.set(State::Trying(Some(error)));
        // The call that has failed may have waited out its patience first.
        let first_failure = || expiry(self.period()).map(|at| at - patience(Some(at)));
        self.expires_at = self.expires_at.or_else(first_failure);
        let pause = self.pauses.next(self.expires_at);
        pause.min(self.period().map_or(Duration::MAX, |period| period / 4))
    }

    fn patience(&self) -> Duration {
        patience(self.expires_at.or(expiry(self.period())))
    }

    fn has_worked(&self) -> bool {
        self.last_answer.borrow().is_some()
    }

    /// Keeps the instance registered: by a stream if there is a `first` request, and otherwise by
    /// heartbeats. It ends only on a final refusal.
    pub async fn keep(self, first: Option<KeepAliveRequest>, runs_the_jobs: bool) {
        match first {
            Some(first) => self.attach(first, runs_the_jobs).await,
            None => self.beat().await,
        }
    }

    async fn beat(mut self) {
        loop {
            let picked = self.route.pick_for_call();
            let Err(status) = self.beat_at(&picked).await;
            match self.route.stream_failed(&picked, status, self.has_worked()) {
                error if error.is_final() => return self.set(State::Refused(error)),
                error => sleep(self.trying(error)).await,
            }
        }
    }

    async fn beat_at(&mut self, picked: &Picked) -> Result<Infallible, Status> {
        let mut registry = RegistryClient::new(picked.connection.clone());
        loop {
            let sent = Instant::now();
            let request = self.instance.borrow_and_update().clone();
            let unhealthy = request.status == "unhealthy";
            let reply = within(self.patience(), registry.register(request)).await?;
            let RegisterResponse { heartbeat_millis, drained, off_manual_list, .. } =
                reply.into_inner();
            let period = Duration::from_millis(heartbeat_millis.max(10).into());
            let standing = Standing { drained, off_manual_list, unhealthy };
            self.succeeded(Answer { standing, period, mark: None });
            tokio::select! {
                () = sleep_until(sent + period) => {}
                Ok(()) = self.instance.changed() => {}
            }
        }
    }

    /// Starts a new attempt whenever the newest has trouble, and closes an older one only when a
    /// later one has been registered. So the server never sees a close that looks like a crash.
    async fn attach(mut self, first: KeepAliveRequest, runs_the_jobs: bool) {
        let (sender, mut news) = mpsc::channel(OPEN_ATTEMPTS);
        let mut attempts = VecDeque::new();
        for number in 0.. {
            let picked = self.route.pick_for_stream();
            let attempt = Attempt {
                number,
                picked: picked.clone(),
                news: sender.clone(),
                instance: self.instance.clone(),
            };
            let last_mark = self.last_answer.borrow().and_then(|answer| answer.mark);
            let mut first = KeepAliveRequest { last_mark, ..first.clone() };
            first.attach.get_or_insert_default().running_for_millis =
                runs_the_jobs.then(|| self.route.made_at.elapsed().as_millis() as u64);
            let task = tokio::spawn(attempt.run(first, self.patience()));
            attempts.push_back((number, AbortOnDropHandle::new(task)));
            if attempts.len() > OPEN_ATTEMPTS {
                attempts.remove(1);
            }
            let mut retry_at = None;
            while let Some((from, news)) = next_before(&mut news, retry_at).await {
                let (status, ended) = match news {
                    News::Registered(answer) => {
                        attempts.retain(|(number, _)| *number >= from);
                        self.succeeded(answer);
                        continue;
                    }
                    News::Trouble(status) => (status, false),
                    News::Ended(status) => (status, true),
                };
                attempts.retain(|(number, _)| !ended || *number != from);
                // A refused renewal is only a reason to attach again, and so to get the verdict.
                let refusal = Error::Refused(status.clone());
                if ended && refusal.is_final() && !(refusal.is_denial() && self.has_worked()) {
                    return self.set(State::Refused(refusal));
                }
                if from == number && retry_at.is_none() {
                    let error = self.route.stream_failed(&picked, status, self.has_worked());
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
