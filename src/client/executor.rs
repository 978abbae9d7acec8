//! What to register, and the checks of that which need no server.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;

use super::checks::HealthCheck;
use crate::{limits, proto::RegisterRequest};

/// What to register.
#[derive(Debug, Clone)]
#[must_use]
pub struct Executor {
    pub(super) request: RegisterRequest,
    pub(super) grace_seconds: Option<u32>,
    pub(super) suspect_after_seconds: Option<u32>,
    pub(super) only_if_vacant: bool,
    pub(super) runs_the_jobs: bool,
    pub(super) warm_up: Duration,
    pub(super) health_check: Option<HealthCheck>,
    /// It neither checks its port nor shares its address.
    pub(super) is_wrapper: bool,
}

fn whole_seconds(span: Duration) -> u32 {
    span.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

impl Executor {
    /// An instance of `appname` in the client's group, which is `EXECUTOR` by default.
    pub fn new(appname: impl Into<String>, address: impl Into<String>) -> Self {
        let group = String::new();
        let appname = appname.into();
        let address = address.into();
        Self {
            request: RegisterRequest {
                group,
                appname,
                address,
                status: "serving".into(),
                ..Default::default()
            },
            grace_seconds: None,
            suspect_after_seconds: None,
            only_if_vacant: false,
            runs_the_jobs: true,
            warm_up: Duration::ZERO,
            health_check: None,
            is_wrapper: false,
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

    /// Keeps it off the list until [`set_healthy`](super::Registration::set_healthy).
    pub fn unhealthy(mut self) -> Self {
        self.request.status = "unhealthy".into();
        self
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

    /// Silence after which an attached instance is a suspect, and off the list until it is heard from, in
    /// place of the server's time. It is rounded up to whole seconds, and must be from 3 s to an hour, and
    /// under the timeout.
    pub fn suspect_after(self, silence: Duration) -> Self {
        // The server would take 0 for never.
        Self { suspect_after_seconds: Some(whole_seconds(silence).max(1)), ..self }
    }

    /// Keeps a silent instance listed until its timeout.
    pub fn never_suspect(self) -> Self {
        Self { suspect_after_seconds: Some(0), ..self }
    }

    /// Names this run of the executor, in place of a random id. The registry refuses an id for one
    /// timeout after it has deregistered.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.request.instance_id = id.into();
        self
    }

    /// Makes [`attach`](super::Client::attach) leave the address to another process that has it. The
    /// registration is then refused as if it had been replaced.
    pub fn only_if_vacant(self) -> Self {
        Self { only_if_vacant: true, ..self }
    }

    /// Says that its jobs run in another process. The end of this one then fails no job of xxl-job's.
    pub fn in_another_process(self) -> Self {
        Self { runs_the_jobs: false, ..self }
    }

    /// Lists it only while `check` gives true, which is asked every 2 s and has 2 s. Three failures in a row
    /// take it off the list, and two passes put it back.
    pub fn health_check<F>(self, check: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self { health_check: Some(HealthCheck(Arc::new(move || check().boxed()))), ..self }
    }

    /// For `livelist register`, which makes its own checks, and takes an address from any other process.
    #[doc(hidden)]
    pub fn of_wrapper(self) -> Self {
        Self { is_wrapper: true, ..self }
    }

    /// What the registry would refuse, or take wrongly.
    pub(super) fn mistake(&self) -> Option<&'static str> {
        let RegisterRequest { appname, address, weight, ttl_seconds, .. } = &self.request;
        let is_port_alone = address.trim().trim_start_matches(':').parse::<u16>().is_ok();
        let is_suspect_time = |seconds| seconds == 0 || limits::SUSPECT_SECONDS.contains(&seconds);
        let mistakes = [
            (
                !is_name(appname, limits::APPNAME_BYTES, &['/']),
                "app must be a name of 1 to 192 bytes, with no /",
            ),
            (
                is_port_alone || !is_name(address, limits::ADDRESS_BYTES, &[',', ' ']),
                "address must be as 10.0.0.7:9999, in 1 to 255 bytes with no comma or space",
            ),
            (
                weight.is_some_and(|weight| !(1..=limits::WEIGHT).contains(&weight)),
                "weight must be a whole number from 1 to 10000",
            ),
            (*ttl_seconds > limits::SECONDS, "timeout must be from 1 to 86400 seconds"),
            (self.grace_seconds > Some(limits::SECONDS), "grace must be from 0 to 86400 seconds"),
            (
                self.warm_up.as_secs() > limits::SECONDS.into(),
                "warm_up must be from 0 to 86400 seconds",
            ),
            (
                self.suspect_after_seconds.is_some_and(|seconds| !is_suspect_time(seconds)),
                "suspect_after must be from 3 to 3600 seconds",
            ),
        ];
        mistakes.into_iter().find(|(is_made, _)| *is_made).map(|(_, form)| form)
    }
}

fn is_name(text: &str, most_bytes: usize, barred: &[char]) -> bool {
    let text = text.trim();
    (1..=most_bytes).contains(&text.len())
        && !text.contains(barred)
        && !text.contains(char::is_control)
}
