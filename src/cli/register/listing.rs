//! Keeps the address registered for as long as its checks pass, and says what happens to it.

use std::time::Duration;

use livelist::client::{Client, Error, Executor, Registration};
use tokio::time::timeout;

use super::{checks::Checks, children::Child};
use crate::cli::{
    output::tell,
    watchers::{tally, why_not_done},
};

/// A registry that does not answer must not keep a command from its signal for long.
const DEREGISTER_WITHIN: Duration = Duration::from_secs(3);
/// For the result of a wait to come back.
const REPLY_WITHIN: Duration = Duration::from_secs(1);

pub struct Listing {
    client: Client,
    executor: Executor,
    /// As in "registered ADDRESS in APP".
    subject: String,
    registration: Option<Registration>,
}

fn could_not_deregister() {
    tell("livelist: could not deregister; the address leaves by its timeout at the latest");
}

async fn at_once(deregister: impl Future<Output = Result<(), Error>>) {
    if !matches!(timeout(DEREGISTER_WITHIN, deregister).await, Ok(Ok(()))) {
        could_not_deregister();
    }
}

/// Reports on a registration until it is refused for good. Sets `held` once it has succeeded.
async fn report(registration: &mut Registration, subject: &str, held: &mut bool) -> Error {
    let mut kept_off = false;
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
            _ if kept_off => ", and it gets work again",
            _ => "",
        };
        (*held, kept_off) = (true, registration.is_drained() || registration.is_off_manual_list());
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
        // Only the first registration may take the address from another process.
        let mut executor = self.executor.clone();
        let mut was_replaced = false;
        loop {
            let (registration, mut held) =
                (self.registration.insert(self.client.attach(executor.clone())), false);
            let ending = tokio::select! {
                refusal = report(registration, &self.subject, &mut held) => Err(refusal),
                failure = checks.until_failing(command) => Ok(failure),
            };
            was_replaced &= !held;
            match ending {
                Ok(failure) => {
                    tell(format_args!("livelist: off the list until it recovers, since {failure}"));
                    if let Some(registration) = self.registration.take() {
                        at_once(registration.deregister_as_unhealthy()).await;
                    }
                }
                Err(refusal) if refusal.is_replaced() && (command.is_some() || checks.any()) => {
                    self.registration = None;
                    if !std::mem::replace(&mut was_replaced, true) {
                        tell(format_args!("livelist: {refusal}; taking it back once it is vacant"));
                    }
                    checks.pause().await;
                }
                Err(refusal) => {
                    self.registration = None;
                    return refusal;
                }
            }
            if held || was_replaced {
                executor = executor.only_if_vacant();
            }
            checks.until_passing(command).await;
        }
    }

    /// Deregisters, and waits up to `wait` until the schedulers have let go.
    pub async fn leave(&mut self, wait: Duration) {
        let Some(registration) = self.registration.take() else { return };
        if wait.is_zero() {
            return at_once(registration.deregister()).await;
        }
        let limit = DEREGISTER_WITHIN.max(wait.saturating_add(REPLY_WITHIN));
        match timeout(limit, registration.deregister_and_wait(wait)).await {
            Ok(Ok(result)) if result.done => {
                tell(format_args!("livelist: left; {}", tally(&result)))
            }
            Ok(Ok(result)) => {
                tell(format_args!("livelist: jobs may still come: {}", why_not_done(&result)))
            }
            Ok(Err(_)) | Err(_) => could_not_deregister(),
        }
    }
}
