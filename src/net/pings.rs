//! The timer for hyper's pings, which spares a connection that speaks by itself.
//!
//! With a plain timer, hyper wakes every connection once in each interval, only to find that no ping
//! is needed. For an executor at rest, that adds a third to the CPU that it takes.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::rt::{Sleep, Timer};

use super::peer::Peer;

/// A timer whose sleeps count from the last read. So none ends while the peer keeps speaking.
pub struct SinceLastRead(pub Arc<Peer>, pub Duration);

struct Silence {
    peer: Arc<Peer>,
    span: Duration,
    timer: Pin<Box<tokio::time::Sleep>>,
}

impl Timer for SinceLastRead {
    fn sleep(&self, span: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + span)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        let timer = Box::pin(tokio::time::sleep_until(deadline.into()));
        Box::pin(Silence { peer: self.0.clone(), span: self.1, timer })
    }
}

impl Sleep for Silence {}

impl Future for Silence {
    type Output = ();

    /// hyper polls this after each read, while the connection is awake anyway.
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let due = (self.peer.read_at() + self.span).into();
        if due > self.timer.deadline() {
            self.timer.as_mut().reset(due);
        }
        self.timer.as_mut().poll(cx)
    }
}
