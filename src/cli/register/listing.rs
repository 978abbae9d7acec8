//! Keeps the address registered, with a status that follows its checks, and says what happens to it.

use std::{convert::Infallible, time::Duration};

use livelist::{
    client::{Client, Error, Executor, Registration},
    proto::{DeregisterRequest, registry_client::RegistryClient},
};
use tokio::time::{Instant, timeout};

use super::checks::Checks;
use crate::cli::{
    children::Child,
    output::tell,
    watchers::{given_up, tally, why_not_done},
};

/// A registry that does not answer must not keep a command from its signal for long.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
/// The time allowed for a wait's result to come back.
const REPLY_WITHIN: Duration = Duration::from_secs(1);

/// Half of the time that Docker allows for a stop.
const DEFAULT_WAIT: Duration = Duration::from_secs(5);
/// How much longer a stop waits while an xxl-job admin has yet to sweep, or has jobs running.
const FOR_THE_ADMIN: Duration = Duration::from_secs(40);

pub struct Listing {
    client: Client,
    executor: Executor,
    /// The address and the app, for messages.
    subject: String,
    registration: Option<Registration>,
    /// The last deregistration that the registry has accepted.
    departure: Option<DeregisterRequest>,
    started: Instant,
}

/// What the wrapper has said of one registration so far.
#[derive(Default)]
struct Told {
    /// A server has accepted the registration at least once.
    was_held: bool,
    /// It has said that the address is registered, and has reported no trouble since.
    is_registered: bool,
    /// How it has said that an operator keeps the address off the list.
    kept_off: Option<&'static str>,
}

/// Reports on a registration until it is refused for good. One that is unhealthy is not yet called
/// registered, since scripts take that line to mean that it gets work.
async fn report(registration: &mut Registration, subject: &str, told: &mut Told) -> Error {
    loop {
        if let Err(refusal) = registration.changed().await {
            return refusal;
        }
        if let Some(problem) = registration.problem() {
            told.is_registered = false;
            tell(format_args!("livelist: {problem}; still trying"));
            continue;
        }
        told.was_held = true;
        let kept_off = match (registration.is_drained(), registration.is_off_manual_list()) {
            (true, _) => Some(", but it is drained and gets no work"),
            (_, true) => Some(", but it is not on the app's manual list and gets no work"),
            _ => None,
        };
        if registration.is_unhealthy() || told.is_registered && kept_off == told.kept_off {
            continue;
        }
        let again = told.kept_off.map(|_| ", and it gets work again");
        let standing = kept_off.or(again).unwrap_or_default();
        tell(format_args!("livelist: registered {subject}{standing}"));
        told.is_registered = true;
        told.kept_off = kept_off;
    }
}

impl Listing {
    pub fn new(client: Client, executor: Executor, subject: String) -> Self {
        Self {
            client,
            executor,
            subject,
            registration: None,
            departure: None,
            started: Instant::now(),
        }
    }

    /// Returns only when the address is refused for good.
    pub async fn keep(&mut self, checks: &Checks<'_>, command: Option<&Child>) -> Error {
        // It holds the address from the start. Otherwise an executor that beats by itself would be listed
        // before it passes, and without the wrapper's weight and labels.
        let mut starts_unhealthy = checks.come_first() && checks.any();
        let mut executor = self.executor.clone();
        let mut was_replaced = false;
        loop {
            let first =
                if starts_unhealthy { executor.clone().unhealthy() } else { executor.clone() };
            let registration = self.registration.insert(self.client.attach(first));
            let mut follower = Follower {
                registration,
                checks,
                command,
                subject: &self.subject,
                told: Told::default(),
            };
            let Err(refusal) = follower.follow(std::mem::take(&mut starts_unhealthy)).await;
            let was_held = follower.told.was_held;
            self.registration = None;
            if !refusal.is_replaced() || command.is_none() && !checks.any() {
                return refusal;
            }
            if !std::mem::replace(&mut was_replaced, true) || was_held {
                tell(format_args!("livelist: {refusal}; taking it back once it is vacant"));
            }
            // Only the first registration may take the address from another process.
            executor = executor.only_if_vacant();
            checks.pause().await;
            checks.until_passing(command).await;
        }
    }

    /// Takes the address off the list, and waits up to `wait` until the schedulers have let go. The
    /// instance stays registered as stopping.
    pub async fn stop(&self, wait: Option<Duration>) {
        let Some(registration) = &self.registration else { return };
        let stop = async |wait: Duration| {
            let limit = ANSWER_WITHIN.max(wait.saturating_add(REPLY_WITHIN));
            timeout(limit, registration.stop_and_wait(wait)).await.ok()?.ok()
        };
        let mut result = stop(wait.unwrap_or(DEFAULT_WAIT)).await;
        if let Some(first) = result.as_ref().filter(|it| wait.is_none() && it.waiting_for_xxl_admin)
        {
            tell(format_args!("livelist: waiting longer; {}", why_not_done(first)));
            result = stop(FOR_THE_ADMIN).await;
        }
        match result {
            Some(_) if wait == Some(Duration::ZERO) => {}
            Some(result) if result.done => {
                let caveat = given_up(&result).map(|text| format!("; {text}")).unwrap_or_default();
                tell(format_args!("livelist: stopping; {}{caveat}", tally(&result)))
            }
            Some(result) => {
                tell(format_args!("livelist: jobs may still come: {}", why_not_done(&result)))
            }
            None => tell("livelist: jobs may still come: the registry did not answer"),
        }
    }

    pub async fn deregister(&mut self, crashed: bool) {
        let Some(registration) = self.registration.take() else { return };
        let request = registration.deregister_request();
        let deregister = async {
            if crashed {
                registration.deregister_as_crashed().await
            } else {
                registration.deregister().await
            }
        };
        match timeout(ANSWER_WITHIN, deregister).await {
            Ok(Ok(())) => self.departure = Some(request),
            _ => tell(
                "livelist: could not deregister; the address leaves by its timeout at the latest",
            ),
        }
    }

    /// Says that the command and all that it started have exited, so that no job of theirs is left hanging.
    pub async fn report_exit(&self) {
        let Some(mut request) = self.departure.clone() else { return };
        request.exited_after_millis = Some(self.started.elapsed().as_millis() as u64);
        let call = |to| async { RegistryClient::new(to).deregister(request.clone()).await };
        let _ = timeout(REPLY_WITHIN, self.client.call(call)).await;
    }
}

/// Sets one registration's status by the checks, and reports on it.
struct Follower<'a> {
    registration: &'a mut Registration,
    checks: &'a Checks<'a>,
    command: Option<&'a Child>,
    subject: &'a str,
    told: Told,
}

impl Follower<'_> {
    /// Does `work`, unless the registration is refused for good first.
    async fn reporting<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            refusal = report(self.registration, self.subject, &mut self.told) => Err(refusal),
            result = work => Ok(result),
        }
    }

    async fn follow(&mut self, starts_unhealthy: bool) -> Result<Infallible, Error> {
        let Self { checks, command, subject, .. } = *self;
        if starts_unhealthy {
            if let Err(failure) = self.reporting(checks.run(command)).await? {
                tell(format_args!("livelist: off the list until its checks pass, since {failure}"));
                self.reporting(checks.until_passing(command)).await?;
            }
            self.registration.set_healthy(true);
        }
        loop {
            let failure = self.reporting(checks.until_failing(command)).await?;
            self.registration.set_healthy(false);
            tell(format_args!("livelist: off the list until it recovers, since {failure}"));
            self.reporting(checks.until_recovered(command)).await?;
            self.registration.set_healthy(true);
            tell(format_args!("livelist: {subject} has recovered"));
        }
    }
}
