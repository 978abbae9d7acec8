//! How long to wait for an answer, and how long before the next attempt.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::timeout;
use tonic::Status;

pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    timeout(limit, call).await.unwrap_or_else(|late| Err(Status::from_error(late.into())))
}

/// The silence after which a server that sends pulses counts as frozen. One that sends none is of
/// the first release, and may be silent for ever.
pub fn silence_limit(pulse_millis: u32) -> Duration {
    if pulse_millis == 0 {
        Duration::MAX
    } else {
        Duration::from_millis(pulse_millis.into()) * 5 / 2
    }
}

pub fn stream_ended() -> Status {
    Status::unavailable("the server ended the stream")
}

/// The pauses between attempts: from 50 ms up to 1 s, each with as much again at random.
pub struct Pauses(ExponentialBackoff);

impl Pauses {
    pub fn new() -> Self {
        let policy = ExponentialBuilder::new().with_jitter().without_max_times();
        Self(
            policy
                .with_min_delay(Duration::from_millis(50))
                .with_max_delay(Duration::from_secs(1))
                .build(),
        )
    }

    pub fn next(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }
}
