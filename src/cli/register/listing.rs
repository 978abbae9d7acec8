//! Keeps the address registered, with a status that follows its checks, and says what happens to it.

use std::time::Duration;

use livelist::client::{Client, Error, Executor, Registration};
use tokio::time::timeout;

use super::checks::Checks;
use crate::cli::{
    children::Child,
    output::tell,
    watchers::{tally, why_not_done},
};

/// A registry that does not answer must not keep a command from its signal for long.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
/// For the result of a wait to come back.
const REPLY_WITHIN: Duration = Duration::from_secs(1);

/// Half of the time that Docker allows for a stop.
const DEFAULT_WAIT: Duration = Duration::from_secs(5);
/// What follows that, if an xxl-job admin is still to make its sweep.
const FOR_A_SWEEP: Duration = Duration::from_secs(40);

pub struct Listing {
    client: Client,
    executor: Executor,
    /// The address and the app, for messages.
    subject: String,
    registration: Option<Registration>,
}

/// Reports on a registration until it is refused for good. `kept_off` remembers that an operator keeps it
/// off the list.
async fn report(
    registration: &mut Registration,
    subject: &str,
    held: &mut bool,
    kept_off: &mut bool,
) -> Error {
    loop {
        if let Err(refusal) = registration.changed().await {
            return refusal;
        }
        if let Some(problem) = registration.problem() {
            tell(format_args!("livelist: {problem}; still trying"));
            continue;
        }
        let standing = match (registration.is_drained(), registration.is_off_manual_list()) {
            (true, _) => ", but it is drained and gets no work",
            (_, true) => ", but it is not on the app's manual list and gets no work",
            _ if *kept_off => ", and it gets work again",
            _ => "",
        };
        (*held, *kept_off) = (true, registration.is_drained() || registration.is_off_manual_list());
        tell(format_args!("livelist: registered {subject}{standing}"));
    }
}

impl Listing {
    pub fn new(client: Client, executor: Executor, subject: String) -> Self {
        Self { client, executor, subject, registration: None }
    }

    /// Returns only when the address is refused for good.
    pub async fn keep(&mut self, checks: &Checks<'_>, command: Option<&Child>) -> Error {
        if checks.come_first()
            && let Err(error) = checks.run(command).await
        {
            tell(format_args!("livelist: waiting to register, since {error}"));
            checks.until_passing(command).await;
        }
        let (mut executor, mut was_replaced) = (self.executor.clone(), false);
        loop {
            let (registration, mut held) =
                (self.registration.insert(self.client.attach(executor.clone())), false);
            let refusal =
                follow_checks(registration, (checks, command), &self.subject, &mut held).await;
            self.registration = None;
            if !refusal.is_replaced() || command.is_none() && !checks.any() {
                return refusal;
            }
            if !std::mem::replace(&mut was_replaced, true) || held {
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
        if wait.is_none() && result.as_ref().is_some_and(|result| result.waiting_for_xxl_admin) {
            tell("livelist: waiting for the xxl-job admin's next sweep");
            result = stop(FOR_A_SWEEP).await;
        }
        match result {
            Some(_) if wait == Some(Duration::ZERO) => {}
            Some(result) if result.done => {
                tell(format_args!("livelist: stopping; {}", tally(&result)))
            }
            Some(result) => {
                tell(format_args!("livelist: jobs may still come: {}", why_not_done(&result)))
            }
            None => tell("livelist: jobs may still come: the registry did not answer"),
        }
    }

    pub async fn deregister(&mut self, crashed: bool) {
        let Some(registration) = self.registration.take() else { return };
        let deregister = async {
            if crashed {
                registration.deregister_as_crashed().await
            } else {
                registration.deregister().await
            }
        };
        if !matches!(timeout(ANSWER_WITHIN, deregister).await, Ok(Ok(()))) {
            tell("livelist: could not deregister; the address leaves by its timeout at the latest");
        }
    }
}

/// Sets a registration's status by the checks, and reports on it, until it is refused for good. Sets
/// `held` once it has succeeded.
async fn follow_checks(
    registration: &mut Registration,
    (checks, command): (&Checks<'_>, Option<&Child>),
    subject: &str,
    held: &mut bool,
) -> Error {
    let mut kept_off = false;
    loop {
        let failure = tokio::select! {
            refusal = report(registration, subject, held, &mut kept_off) => return refusal,
            failure = checks.until_failing(command) => failure,
        };
        registration.set_healthy(false);
        tell(format_args!("livelist: off the list until it recovers, since {failure}"));
        tokio::select! {
            refusal = report(registration, subject, held, &mut kept_off) => return refusal,
            () = checks.until_recovered(command) => registration.set_healthy(true),
        }
        tell(format_args!("livelist: {subject} has recovered"));
    }
}
