//! Keeps the address registered for as long as its checks pass, and says what happens to it.

use std::{pin::pin, time::Duration};

use livelist::{
    client::{Client, Error, Executor, Registration},
    proto::{DeregisterRequest, registry_client::RegistryClient},
};
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::{checks::Checks, children::Child};
use crate::cli::{
    output::tell,
    remote::call,
    watchers::{tally, why_not_done},
};

/// A registry that does not answer must not keep a command from its signal for long.
const DEREGISTER_WITHIN: Duration = Duration::from_secs(3);
/// For the result of a wait to come back.
const REPLY_WITHIN: Duration = Duration::from_secs(1);

const DEREGISTER_AGAIN_AFTER: Duration = Duration::from_millis(500);

pub struct Listing {
    client: Client,
    executor: Executor,
    /// Takes the address off the list. It has the id of the current registration.
    unhealthy: DeregisterRequest,
    /// A deregistration of that id got no answer, and may yet take effect.
    in_doubt: bool,
    registration: Option<Registration>,
}

fn could_not_deregister() {
    tell("livelist: could not deregister; the address leaves by its timeout at the latest");
}

/// True if it succeeded.
async fn at_once(deregister: impl Future<Output = Result<(), Error>>) -> bool {
    matches!(timeout(DEREGISTER_WITHIN, deregister).await, Ok(Ok(())))
}

fn is_deregistered(refusal: &Error) -> bool {
    let is_final =
        matches!(refusal, Error::Refused(status) if status.code() == Code::FailedPrecondition);
    is_final && !refusal.is_replaced()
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
    pub fn new(client: Client, executor: Executor, unhealthy: DeregisterRequest) -> Self {
        let mut listing = Self { client, executor, unhealthy, in_doubt: false, registration: None };
        listing.take_new_id();
        listing
    }

    /// The registry refuses an id that has left, or has been replaced.
    fn take_new_id(&mut self) {
        (self.unhealthy.instance_id, self.in_doubt) =
            (format!("{:016x}", fastrand::u64(..)), false);
    }

    /// Takes the address off the list, and returns once the executor has recovered. If the registry
    /// has not answered by then, the id is kept: its instance may still be there.
    async fn withdraw(&mut self, checks: &Checks<'_>, command: Option<&Child>) {
        let mut recovered = pin!(checks.until_recovered(command));
        if let Some(registration) = self.registration.take()
            && !at_once(registration.deregister_as_unhealthy()).await
        {
            tell("livelist: could not deregister; still trying");
            self.in_doubt = true;
            let again = async {
                while call!(self.client, RegistryClient.deregister(self.unhealthy)).is_err() {
                    sleep(DEREGISTER_AGAIN_AFTER).await;
                }
            };
            tokio::select! {
                () = again => {}
                () = &mut recovered => return,
            }
        }
        self.take_new_id();
        recovered.await;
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
        let subject = format!("{} in {}", self.unhealthy.address, self.unhealthy.appname);
        loop {
            let attached = self.client.attach(executor.clone().id(&self.unhealthy.instance_id));
            let (registration, mut held) = (self.registration.insert(attached), false);
            let ending = tokio::select! {
                refusal = report(registration, &subject, &mut held) => Err(refusal),
                failure = checks.until_failing(command) => Ok(failure),
            };
            was_replaced &= !held;
            match ending {
                Ok(failure) => {
                    tell(format_args!("livelist: off the list until it recovers, since {failure}"));
                    self.withdraw(checks, command).await;
                }
                Err(refusal) if self.in_doubt && is_deregistered(&refusal) => self.take_new_id(),
                Err(refusal) if refusal.is_replaced() && (command.is_some() || checks.any()) => {
                    self.registration = None;
                    if !std::mem::replace(&mut was_replaced, true) {
                        tell(format_args!("livelist: {refusal}; taking it back once it is vacant"));
                    }
                    self.take_new_id();
                    checks.pause().await;
                    checks.until_passing(command).await;
                }
                Err(refusal) => {
                    self.registration = None;
                    return refusal;
                }
            }
            if held || was_replaced {
                executor = executor.only_if_vacant();
            }
        }
    }

    /// Deregisters, and waits up to `wait` until the schedulers have let go.
    pub async fn leave(&mut self, wait: Duration) {
        let Some(registration) = self.registration.take() else { return };
        if wait.is_zero() {
            if !at_once(registration.deregister()).await {
                could_not_deregister();
            }
            return;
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
