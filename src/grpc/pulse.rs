//! Speaks on a quiet stream. That keeps proxies from cutting it, and lets its client tell a
//! server with nothing to say from one that has frozen.

use std::{task::Poll, time::Duration};

use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::time::{Instant, sleep};

const LONGEST: Duration = Duration::from_secs(10);

/// The longest time between pulses, on a stream about instances that have this `timeout`. A client that
/// misses them has most of the timeout left to find another replica.
pub fn period(timeout: Duration) -> Duration {
    (timeout / 9).clamp(Duration::from_secs(1), LONGEST).min(timeout / 3)
}

pub enum Spoken<T> {
    Message(T),
    Pulse,
}

/// Adds a pulse after each `period` of quiet, from the first message on. None adds no pulses.
pub fn pulsed<T, E>(
    mut messages: impl Stream<Item = Result<T, E>> + Unpin,
    period: Option<Duration>,
) -> impl Stream<Item = Result<Spoken<T>, E>> + Unpin {
    let mut timer = None;
    let mut spoke_at = None;
    stream::poll_fn(move |cx| {
        if let Poll::Ready(message) = messages.poll_next_unpin(cx) {
            spoke_at = period.map(|_| Instant::now());
            return Poll::Ready(message.map(|message| message.map(Spoken::Message)));
        }
        let Some((period, last)) = period.zip(spoke_at) else { return Poll::Pending };
        // The timer is moved only when it fires, which keeps a busy stream from touching it.
        let timer = timer.get_or_insert_with(|| Box::pin(sleep(period)));
        while timer.poll_unpin(cx).is_ready() {
            if last + period <= Instant::now() {
                spoke_at = Some(Instant::now());
                return Poll::Ready(Some(Ok(Spoken::Pulse)));
            }
            timer.as_mut().reset(last + period);
        }
        Poll::Pending
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pulse_comes_after_each_period_of_quiet() {
        let after =
            |seconds| async move { sleep(Duration::from_secs(seconds)).map(Ok::<_, ()>).await };
        let messages = stream::iter([15, 4, 25]).then(after).boxed();
        let started = Instant::now();
        let heard = pulsed(messages, Some(period(Duration::from_secs(90))))
            .map(|spoken| (started.elapsed().as_secs(), matches!(spoken, Ok(Spoken::Pulse))));
        let expected = [(15, false), (19, false), (29, true), (39, true), (44, false)];
        assert_eq!(heard.collect::<Vec<_>>().await, expected);
    }
}
