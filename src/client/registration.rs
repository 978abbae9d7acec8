//! Keeps one executor registered.

use std::time::Duration;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Client, Error,
    keeper::{Keeper, State},
    warm_up,
};
use crate::proto::{
    AttachRequest, DeregisterRequest, RegisterRequest, WaitResult, registry_client::RegistryClient,
};

/// What to register.
#[derive(Debug, Clone)]
#[must_use]
pub struct Executor {
    request: RegisterRequest,
    grace_seconds: Option<u32>,
    only_if_vacant: bool,
    warm_up: Duration,
}

fn whole_seconds(span: Duration) -> u32 {
    span.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

impl Executor {
    /// An instance of `appname` in the client's group, which is `EXECUTOR` by default.
    pub fn new(appname: impl Into<String>, address: impl Into<String>) -> Self {
        let (group, appname, address) = (String::new(), appname.into(), address.into());
        Self {
            request: RegisterRequest { group, appname, address, ..Default::default() },
            grace_seconds: None,
            only_if_vacant: false,
            warm_up: Duration::ZERO,
        }
    }

    /// Registers in another group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.request.group = group.into();
        self
    }

    /// Adds a label, by which schedulers can select.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.labels.insert(name.into(), value.into());
        self
    }

    /// Its share of the app's jobs, in proportion to the others': from 1 to 10,000, and 100 by default.
    pub fn weight(mut self, weight: u32) -> Self {
        self.request.weight = Some(weight);
        self
    }

    /// Starts with a tenth of its weight, and reaches all of it in five steps over this time.
    pub fn warm_up(self, warm_up: Duration) -> Self {
        Self { warm_up, ..self }
    }

    /// Silence after which the instance is dropped, in place of the server's default.
    /// It is rounded up to whole seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.ttl_seconds = whole_seconds(timeout);
        self
    }

    /// How long an attached instance stays listed after its connection closes, in place of the
    /// server's default. It is rounded up to whole seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace_seconds: Some(whole_seconds(grace)), ..self }
    }

    /// Names this run of the executor, in place of a random id. The registry refuses an id for one
    /// timeout after it has deregistered.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.request.instance_id = id.into();
        self
    }

    /// Makes [`Client::attach`] leave the address to another process that has it. The
    /// registration is then refused as if it had been replaced.
    pub fn only_if_vacant(self) -> Self {
        Self { only_if_vacant: true, ..self }
    }
}

/// Keeps an executor registered for as long as it lives.
///
/// Dropping it is like a crash: an attached instance leaves after its grace, and a beating one
/// after its timeout. [`Self::deregister`] removes either at once.
#[must_use = "dropping a registration ends it"]
pub struct Registration {
    client: Client,
    leave: DeregisterRequest,
    instance: watch::Sender<RegisterRequest>,
    attached: bool,
    state: watch::Receiver<State>,
    task: AbortOnDropHandle<()>,
    _warming_up: AbortOnDropHandle<Option<()>>,
}

impl Client {
    /// Keeps `executor` registered by an open stream, so that a crash takes it out at once,
    /// and by renewals, so that a freeze takes it out at its timeout.
    /// It returns without waiting, and keeps trying until a server answers.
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
        let (sender, state) = watch::channel(State::Trying(None));
        let Executor { request, grace_seconds, only_if_vacant, warm_up } = executor;
        let instance = watch::Sender::new(RegisterRequest { status: "serving".into(), ..request });
        let warming_up = tokio::spawn(warm_up::begin(instance.clone(), state.clone(), warm_up));
        let keeper = Keeper::new(self.route.clone(), sender, instance.subscribe());
        let task = match attached {
            true => tokio::spawn(keeper.attach(AttachRequest {
                grace_seconds,
                only_if_vacant,
                ..Default::default()
            })),
            false => tokio::spawn(keeper.beat()),
        };
        Registration {
            client: self.clone(),
            leave: DeregisterRequest { group, appname, address, instance_id, ..Default::default() },
            instance,
            attached,
            state,
            task: AbortOnDropHandle::new(task),
            _warming_up: AbortOnDropHandle::new(warming_up),
        }
    }
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Registration")
            .field("is_registered", &self.is_registered())
            .finish_non_exhaustive()
    }
}

impl Registration {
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

    /// Why it is not registered just now, once an attempt has failed.
    pub fn problem(&self) -> Option<Error> {
        match self.state.borrow().clone() {
            State::Trying(problem) => problem,
            State::Registered(_) => None,
            State::Refused(error) => Some(error),
        }
    }

    /// Waits until it registers, starts failing to, or is put on or off the list by an operator.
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
        self.set_status(if healthy { "serving" } else { "unhealthy" });
    }

    fn set_status(&self, status: &str) {
        self.instance.send_if_modified(|instance| {
            instance.status != "stopping"
                && std::mem::replace(&mut instance.status, status.into()) != status
        });
    }

    /// Takes the instance off the list for good, and waits up to `limit` until every scheduler has let
    /// go of its address. It stays registered as stopping, so call [`Self::deregister`] once its jobs are
    /// done.
    pub async fn stop_and_wait(&self, limit: Duration) -> Result<WaitResult, Error> {
        self.set_status("stopping");
        Ok(self.client.stop_and_wait(self.leave.clone(), limit).await?.wait.unwrap_or_default())
    }

    /// Removes the instance, unless a successor has taken its address.
    pub async fn deregister(self) -> Result<(), Error> {
        self.stop_beating();
        let leave = &self.leave;
        self.client
            .call(|to| async { RegistryClient::new(to).deregister(leave.clone()).await })
            .await?;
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

    /// Removes the instance, and waits up to `limit` until every scheduler has let go of its
    /// address. Once the result is `done`, no more jobs will come.
    pub async fn deregister_and_wait(self, limit: Duration) -> Result<WaitResult, Error> {
        self.stop_beating();
        Ok(self
            .client
            .deregister_and_wait(self.leave.clone(), limit)
            .await?
            .wait
            .unwrap_or_default())
    }

    /// A stream stays open until the end, or the departure would be recorded as a crash. The
    /// instance's id makes the server refuse whatever is still on its way.
    fn stop_beating(&self) {
        if !self.attached {
            self.task.abort();
        }
    }
}
