//! Notices that a view has missed its pulses, as when its process was suspended.
//!
//! The view's task notices too, but after a suspension it may not be the first to run. And the messages
//! that it then finds waiting are old, so only a new stream makes the lists current again.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

/// How long picks wait for a current list, from when the silence is noticed.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
enum Phase {
    /// No stream has brought lists, or the last one has ended in plain sight.
    #[default]
    Disconnected,
    Current(Hearing),
    /// The lists may have missed changes.
    Doubted {
        since: Instant,
    },
}

struct Hearing {
    /// The monotonic clock stands still while the machine sleeps, so the wall clock is read too.
    at: (Instant, SystemTime),
    limit: Duration,
    stream: CancellationToken,
}

#[derive(Default)]
pub struct Vigil {
    phase: Mutex<Phase>,
    is_current: Condvar,
}

impl Vigil {
    /// The phase as of now.
    fn phase(&self) -> MutexGuard<'_, Phase> {
        let mut phase = self.phase.lock();
        if let Phase::Current(Hearing { at, limit, stream }) = &*phase
            && at.0.elapsed().max(at.1.elapsed().unwrap_or_default()) >= *limit
        {
            stream.cancel();
            *phase = Phase::Doubted { since: Instant::now() };
        }
        phase
    }

    pub fn is_doubted(&self) -> bool {
        matches!(*self.phase(), Phase::Doubted { .. })
    }

    /// Until when a pick should wait, if at all.
    pub fn waits_until(&self) -> Option<Instant> {
        let Phase::Doubted { since } = *self.phase() else { return None };
        Some(since + PATIENCE).filter(|until| Instant::now() < *until)
    }

    /// Blocks for as long as a pick should wait.
    pub fn block(&self) {
        let mut phase = self.phase();
        if let Phase::Doubted { since } = *phase {
            let is_doubted = |phase: &mut Phase| matches!(phase, Phase::Doubted { .. });
            self.is_current.wait_while_until(&mut phase, is_doubted, since + PATIENCE);
        }
    }

    /// A message with current lists has come, and the next must come within `limit`. `stream` is cancelled
    /// if that is found to have passed. False if it has been already.
    pub fn heard(&self, limit: Duration, stream: &CancellationToken) -> bool {
        let mut phase = self.phase();
        if stream.is_cancelled() {
            return false;
        }
        let at = (Instant::now(), SystemTime::now());
        *phase = Phase::Current(Hearing { at, limit, stream: stream.clone() });
        self.is_current.notify_all();
        true
    }

    /// The stream has ended.
    pub fn lost(&self) {
        let mut phase = self.phase();
        if let Phase::Current(_) = *phase {
            *phase = Phase::Disconnected;
        }
    }
}
