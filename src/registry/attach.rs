//! Instances that an open stream keeps alive.
//!
//! A stream's session number is stored in the record that it registers. The stream holds the
//! instance only while the record bears that number, so an older stream's end removes nothing.

use std::{
    num::NonZeroU64,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{
    Error, State,
    clock::{Now, Time},
    roster::Roster,
};
use crate::model::{EventKind, InstanceKey, Key, Record, Via};

pub enum Hold {
    Open(oneshot::Sender<Error>),
    /// The executor closed the stream, and the instance leaves at this time.
    Closed(Time),
}

impl Hold {
    pub fn end(self, reason: Error) {
        if let Self::Open(stream) = self {
            let _ = stream.send(reason);
        }
    }

    /// What a stream is told when its instance is removed for `cause`.
    pub fn ending_for(cause: Option<EventKind>) -> Error {
        if cause == Some(EventKind::Deregistered) { Error::Deregistered } else { Error::Lapsed }
    }
}

/// The stream's end of a [`Hold`]. Dropping it leaves the instance under its ordinary timeout.
pub struct Attachment {
    state: Arc<State>,
    key: InstanceKey,
    pub(super) session: NonZeroU64,
    ended: oneshot::Receiver<Error>,
    grace: Option<Duration>,
}

impl Attachment {
    pub(super) fn new(state: Arc<State>, key: InstanceKey) -> Self {
        let session = NonZeroU64::MIN.saturating_add(fastrand::u64(..));
        let (sender, ended) = oneshot::channel();
        state.with(|roster, _| roster.holds.insert(session, Hold::Open(sender)));
        Self { state, key, session, ended, grace: None }
    }

    /// Ready, once, when the registry ends the stream.
    pub fn poll_ended(&mut self, cx: &mut Context) -> Poll<Error> {
        self.ended.poll_unpin(cx).map(|reason| reason.unwrap_or(Error::Lapsed))
    }

    /// The executor itself closed the stream: on the drop, its instance leaves after `grace`.
    pub fn closed_by_executor(&mut self, grace: Duration) {
        self.grace = Some(grace);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.state.with(|roster, now| roster.detach(&self.key, self.session, self.grace, now));
        self.state.chores.notify_one();
    }
}

impl Roster {
    pub fn hold(&self, record: &Record) -> Option<&Hold> {
        self.holds.get(&record.session()?)
    }

    pub fn end_hold(&mut self, session: Option<NonZeroU64>, reason: Error) {
        if let Some(hold) = session.and_then(|session| self.holds.remove(&session)) {
            hold.end(reason);
        }
    }

    /// Ends the hold on `key` if `new`, its next record, has no place for it.
    pub fn hand_over(&mut self, key: &InstanceKey, new: &Record) {
        let Some(old) = self.record(key) else { return };
        // A heartbeat within the grace buys a whole timeout, like any other.
        let revived = matches!(self.hold(old), Some(Hold::Closed(_))) && new.via != Via::Attach;
        if old.session() != new.session() || revived {
            // A delayed call from the same process is no successor, and must not make it give up.
            let same_process = new.id().is_some() && new.id() == old.id();
            self.end_hold(
                old.session(),
                if same_process { Error::Reattached } else { Error::Replaced },
            );
        }
    }

    fn detach(
        &mut self,
        key: &InstanceKey,
        session: NonZeroU64,
        grace: Option<Duration>,
        now: Now,
    ) {
        if self.holds.remove(&session).is_none() {
            return;
        }
        let Some(slot) = self.instances.get_mut(key) else { return };
        let record = &mut slot.value.record;
        if record.session() != Some(session) {
            return;
        }
        if !self.settings.shared {
            record.last_heartbeat = now.wall;
            slot.deadline = now.time + self.settings.timeout(record.ttl_seconds);
        }
        // After a freeze, or in a stop, it is our own fault that executors hang up.
        if let Some(grace) = grace.filter(|_| !now.thawing && !self.stopping) {
            self.holds.insert(session, Hold::Closed(now.time + grace));
        }
        self.look_at(Key::Instance(key.clone()), now);
    }
}
