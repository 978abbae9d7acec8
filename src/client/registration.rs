//! Keeps one executor registered.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Client, Error,
    attempt::Answer,
    checks::{Checks, host_name, local_port},
    executor::Executor,
    keeper::{Keeper, State},
    retry::Pauses,
    status::Status,
    waits::given_up,
    warm_up,
};
use crate::proto::{
    AttachRequest, DeregisterRequest, KeepAliveRequest, RegisterRequest, WaitResponse, WaitResult,
    registry_client::RegistryClient,
};

/// Long enough for a server's restart, and short enough for a program's exit.
const RETRY_DEREGISTER_FOR: Duration = Duration::from_secs(3);
/// The extra time for an answer to arrive, after the server's wait has ended.
const SLACK: Duration = Duration::from_millis(1500);
/// A stop that takes longer says whom it is waiting for.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Keeps an executor registered for as long as it lives.
///
/// Dropping it is like a crash: an attached instance leaves after its grace, and a beating one
/// after its timeout. [`Self::deregister`] removes either at once.
#[must_use = "dropping a registration ends it"]
pub struct Registration {
    client: Client,
    leave: DeregisterRequest,
    status: Arc<Status>,
    attached: bool,
    state: watch::Receiver<State>,
    last_answer: watch::Receiver<Option<Answer>>,
    task: AbortOnDropHandle<()>,
    _warming_up: AbortOnDropHandle<Option<()>>,
}

impl Client {
    /// Keeps `executor` registered by an open stream, so that a crash takes it out at once,
    /// and by pulses, so that a freeze takes it off the list within seconds.
    /// It returns without waiting, and keeps trying until a server answers.
    ///
    /// An address on this machine is listed only while its port accepts. The processes of one machine that
    /// attach one address hold it together. A wrong argument is the registration's
    /// [problem](Registration::problem) at once.
    pub fn attach(&self, executor: Executor) -> Registration {
        self.keep(executor, true)
    }

    /// As [`Self::attach`], but by heartbeats, for networks that do not keep streams open.
    pub fn heartbeat(&self, executor: Executor) -> Registration {
        self.keep(executor, false)
    }

    fn keep(&self, mut executor: Executor, attached: bool) -> Registration {
        if executor.request.group.is_empty() {
            executor.request.group = self.group.to_string();
        }
        if executor.request.instance_id.trim().is_empty() {
            executor.request.instance_id = format!("{:016x}", fastrand::u64(..));
        }
        let RegisterRequest { group, appname, address, instance_id, .. } = executor.request.clone();
        let mistake = executor.mistake().map(|form| State::Refused(Error::Settings(form.into())));
        let is_refused = mistake.is_some();
        let (sender, state) = watch::channel(mistake.unwrap_or(State::Trying(None)));
        let is_programs_own = attached && !executor.is_wrapper;
        let port = local_port(&address).filter(|_| is_programs_own);
        let mut checks = Checks::new(address.clone(), port, executor.health_check);
        let first = KeepAliveRequest {
            attach: Some(AttachRequest {
                grace_seconds: executor.grace_seconds,
                only_if_vacant: executor.only_if_vacant,
                machine: if is_programs_own { host_name() } else { String::new() },
                ..Default::default()
            }),
            suspect_after_seconds: executor.suspect_after_seconds,
            ..Default::default()
        };
        let instance = watch::Sender::new(executor.request);
        let warming_up =
            tokio::spawn(warm_up::begin(instance.clone(), state.clone(), executor.warm_up));
        let keeper = Keeper::new(self.route.clone(), sender, instance.subscribe());
        let last_answer = keeper.last_answer();
        let status = Arc::new(Status::new(instance));
        let checked = status.clone();
        let task = tokio::spawn(async move {
            let mut check = async || {
                let passes = checks.as_mut()?.next().await;
                checked.change(|grounds| grounds.passes_checks = passes);
                Some(())
            };
            if is_refused {
                return;
            }
            check().await;
            let checking = async {
                while check().await.is_some() {}
                std::future::pending().await
            };
            tokio::select! {
                () = keeper.keep(attached.then_some(first), executor.runs_the_jobs) => {}
                () = checking => {}
            }
        });
        Registration {
            client: self.clone(),
            leave: DeregisterRequest { group, appname, address, instance_id, ..Default::default() },
            status,
            attached,
            state,
            last_answer,
            task: AbortOnDropHandle::new(task),
            _warming_up: AbortOnDropHandle::new(warming_up),
        }
    }
}

fn no_answer() -> Error {
    Error::Refused(tonic::Status::unavailable("no server has answered in time"))
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Registration")
            .field("is_registered", &self.is_registered())
            .finish_non_exhaustive()
    }
}

impl Registration {
    /// The request that would remove the instance. It has the instance's id.
    pub fn deregister_request(&self) -> DeregisterRequest {
        self.leave.clone()
    }

    /// Whether the last word from a server was that the instance is registered.
    pub fn is_registered(&self) -> bool {
        matches!(*self.state.borrow(), State::Registered(_))
    }

    /// Whether the last word was that an operator has drained it, so that it gets no work.
    pub fn is_drained(&self) -> bool {
        matches!(*self.state.borrow(), State::Registered(standing) if standing.drained)
    }

    /// Whether the last word was that its app has a manual list, which it is not on.
    pub fn is_off_manual_list(&self) -> bool {
        matches!(*self.state.borrow(), State::Registered(standing) if standing.off_manual_list)
    }

    /// Whether the last word was that it is unhealthy. That follows [`Self::set_healthy`] once the
    /// registry has taken the change.
    pub fn is_unhealthy(&self) -> bool {
        matches!(*self.state.borrow(), State::Registered(standing) if standing.unhealthy)
    }

    /// Why it is not registered just now, once an attempt has failed.
    pub fn problem(&self) -> Option<Error> {
        match self.state.borrow().clone() {
            State::Trying(problem) => problem,
            State::Registered(_) => None,
            State::Refused(error) => Some(error),
        }
    }

    /// Waits until it registers, starts failing to, or is put on or off the list by an operator or
    /// by its health.
    /// A refusal for good is the error.
    pub async fn changed(&mut self) -> Result<(), Error> {
        let open = self.state.changed().await.is_ok();
        match &*self.state.borrow() {
            State::Refused(error) => Err(error.clone()),
            _ if open => Ok(()),
            _ => Err(Error::Settings("the client's runtime has stopped".into())),
        }
    }

    /// Waits until the instance is registered, however long no server answers.
    pub async fn registered(&mut self) -> Result<(), Error> {
        while !self.is_registered() {
            self.changed().await?;
        }
        Ok(())
    }

    /// Waits for a refusal that retrying cannot cure: a bad name or token, a Deregister by
    /// an operator, or a successor at the same address. The client has then stopped trying.
    pub async fn refused(&mut self) -> Error {
        loop {
            if let Err(error) = self.changed().await {
                return error;
            }
        }
    }

    /// An unhealthy instance stays registered, and is off the list. This returns at once, and the
    /// registry is told as soon as it can be reached.
    pub fn set_healthy(&self, healthy: bool) {
        self.status.change(|grounds| grounds.is_healthy = healthy);
    }

    /// Resolves when its stream fails or is back. A call that is open by then may be at a frozen server.
    async fn reconnection(&self) {
        let was_registered = self.is_registered();
        let has_turned = |state: &State| match state {
            State::Registered(_) => !was_registered,
            State::Trying(_) => was_registered,
            State::Refused(_) => false,
        };
        if self.state.clone().wait_for(has_turned).await.is_err() {
            std::future::pending().await
        }
    }

    /// Repeats `call` until a server answers it, for up to `limit`, and gives it the time that is left.
    /// No scheduler has an instance that was never registered, so for that it is made only once.
    async fn insist<T, F>(&self, limit: Duration, call: impl Fn(Duration) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let started = Instant::now();
        let left = || limit.saturating_sub(started.elapsed());
        let mut pauses = Pauses::new();
        loop {
            let result = tokio::select! {
                result = timeout(left() + SLACK, call(left())) => result.unwrap_or_else(|_| Err(no_answer())),
                () = self.reconnection(), if !left().is_zero() => continue,
            };
            let may_pass =
                result.as_ref().is_err_and(|error| !error.is_final() || error.is_denial());
            if !may_pass || self.last_answer.borrow().is_none() || left().is_zero() {
                return result;
            }
            sleep(pauses.next(None).min(left())).await;
        }
    }

    /// Takes the instance off the list for good, and waits up to `limit` until every scheduler has let
    /// go of its address. While no server answers, it keeps trying. The instance stays registered as
    /// stopping, so call [`Self::deregister`] once its jobs are done.
    pub async fn stop_and_wait(&self, limit: Duration) -> Result<WaitResult, Error> {
        self.status.change(|grounds| grounds.is_stopping = true);
        let last_mark = self.last_answer.borrow().and_then(|answer| answer.mark);
        let stop = |left| self.client.stop_and_wait(self.leave.clone(), last_mark, left);
        self.wait(limit, stop).await
    }

    async fn wait<F>(
        &self,
        limit: Duration,
        call: impl Fn(Duration) -> F,
    ) -> Result<WaitResult, Error>
    where
        F: Future<Output = Result<WaitResponse, Error>>,
    {
        let started = Instant::now();
        let address = &self.leave.address;
        let mut result =
            self.insist(limit, |left| call(left.min(QUIET_WAIT))).await?.wait.unwrap_or_default();
        let left = limit.saturating_sub(started.elapsed());
        if !result.done && result.still_listed.is_empty() && !left.is_zero() {
            let names = result
                .watchers
                .iter()
                .map(|one| if one.name.is_empty() { &one.origin } else { &one.name });
            let names =
                Vec::from_iter(names.chain(&result.silent_replicas).map(String::as_str)).join(", ");
            let whom =
                if names.is_empty() { "the registry to know its schedulers" } else { &names };
            tracing::info!("the stop of {address} is waiting for {whom}");
            result = self.insist(left, call).await?.wait.unwrap_or_default();
        }
        if result.watchers_given_up > 0 {
            let names = given_up(&result).join(", ");
            tracing::warn!("the wait for {address} gave up on {names}, which may still send jobs");
        }
        Ok(result)
    }

    /// Removes the instance, unless a successor has taken its address. It keeps trying for 3 s.
    pub async fn deregister(self) -> Result<(), Error> {
        self.stop_beating();
        let leave = &self.leave;
        let call = |to| async { RegistryClient::new(to).deregister(leave.clone()).await };
        let leaving = self.insist(RETRY_DEREGISTER_FOR, |_| self.client.call(call));
        timeout(RETRY_DEREGISTER_FOR, leaving).await.map_err(|_| no_answer())??;
        tracing::info!("{} has stopped", leave.address);
        Ok(())
    }

    /// As [`Self::deregister`], and the departure's reason is `unhealthy`.
    pub async fn deregister_as_unhealthy(mut self) -> Result<(), Error> {
        self.leave.unhealthy = true;
        self.deregister().await
    }

    /// As [`Self::deregister`], and the reason is `crashed`. It is for a program that speaks for another.
    pub async fn deregister_as_crashed(mut self) -> Result<(), Error> {
        self.leave.crashed = true;
        self.deregister().await
    }

    /// Removes the instance, and waits as [`Self::stop_and_wait`] does. Once the result is `done`, no
    /// more jobs will come, except from those that it has [given up](given_up) on.
    pub async fn deregister_and_wait(self, limit: Duration) -> Result<WaitResult, Error> {
        self.stop_beating();
        let last_mark = self.last_answer.borrow().and_then(|answer| answer.mark);
        let leave = |left| self.client.deregister_showing(self.leave.clone(), last_mark, left);
        self.wait(limit, leave).await
    }

    /// A stream stays open until the end, or the departure would be recorded as a crash. The
    /// instance's id makes the server refuse whatever is still on its way.
    fn stop_beating(&self) {
        if !self.attached {
            self.task.abort();
        }
    }
}
