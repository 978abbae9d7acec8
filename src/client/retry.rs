//! How long to wait for an answer, and how long before the next attempt.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, timeout};
use tonic::Status;

pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    timeout(limit, call).await.unwrap_or_else(|late| Err(Status::from_error(late.into())))
}

/// How long to wait for an answer before trying elsewhere, when some server must answer by
/// `deadline`. A balancer may pick a frozen replica several times in a row, so the attempts come
/// faster as the deadline nears. After it, there is nothing left to hurry for.
pub fn patience(deadline: Option<Instant>) -> Duration {
    let left = deadline.and_then(|deadline| deadline.checked_duration_since(Instant::now()));
    left.map_or(CALL_TIMEOUT, |left| (left / 6).clamp(Duration::from_millis(500), CALL_TIMEOUT))
}

/// The silence after which a server counts as frozen.
pub fn silence_limit(pulse_millis: u32) -> Duration {
    Duration::from_millis(pulse_millis.into()) * 5 / 2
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

    /// `deadline` is as for [`patience`].
    pub fn next(&mut self, deadline: Option<Instant>) -> Duration {
        self.0.next().unwrap_or_default().min(patience(deadline) / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn many_attempts_fit_before_a_deadline_and_they_slow_down_after_it() {
        let deadline = Instant::now() + Duration::from_secs(60);
        let mut pauses = Pauses::new();
        let mut attempts = 0;
        assert_eq!(patience(Some(deadline)), CALL_TIMEOUT);
        while Instant::now() <= deadline {
            tokio::time::sleep(patience(Some(deadline))).await;
            tokio::time::sleep(pauses.next(Some(deadline))).await;
            attempts += 1;
        }
        assert!((15..25).contains(&attempts), "{attempts}");
        assert_eq!(patience(Some(deadline)), CALL_TIMEOUT);
    }
}
