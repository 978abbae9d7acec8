//! Tells when the process behind an instance is certainly dead, so that its jobs may be given up.
//!
//! Only the server that saw the death tells of it, so it is told once. Silence, a proxy's close and
//! anything that this server's own trouble could explain are never a death.

use std::{sync::OnceLock, time::Duration};

use tokio::{sync::mpsc, time::Instant};

use super::{clock::Now, state::State};
use crate::model::{Hearing, InstanceId, InstanceKey, Record, SessionId};

/// A process that is still alive attaches again within this time.
const BACK_WITHIN: Duration = Duration::from_secs(5);
/// A process that had fallen silent gets longer, since its close may have come over a path that is
/// still recovering.
const SILENT_ONE_BACK_WITHIN: Duration = Duration::from_secs(20);
/// The most deaths that can wait to be handled. Further ones are dropped.
const UNTAKEN: usize = 10_000;

/// What shows that a process has ended.
#[derive(Clone, Copy)]
enum Evidence {
    /// A wrapper saw it exit.
    Exit,
    /// It closed this direct stream.
    Close { session: SessionId, was_heard: bool },
}

/// It is not certain until [`Registry::is_certain`](super::Registry::is_certain) says so.
pub struct Death {
    pub key: InstanceKey,
    pub id: InstanceId,
    pub at: Instant,
    pub ran_for: Duration,
    evidence: Evidence,
}

impl Death {
    pub fn by_exit(key: InstanceKey, id: InstanceId, ran_for: Duration) -> Self {
        Self { key, id, at: Instant::now(), ran_for, evidence: Evidence::Exit }
    }

    /// None if the instance's jobs may outlive the process that was attached.
    pub(super) fn by_close(key: &InstanceKey, record: &Record, session: SessionId) -> Option<Self> {
        Some(Self {
            key: key.clone(),
            id: record.id.clone()?,
            at: Instant::now(),
            ran_for: record.started_at.elapsed()?,
            evidence: Evidence::Close { session, was_heard: record.hearing == Hearing::Heard },
        })
    }

    /// Whether the process has attached again, or has deregistered since.
    pub(super) fn is_disproved(&self, state: &State) -> bool {
        let Evidence::Close { session, .. } = self.evidence else { return false };
        let own = state.catalog.record(&self.key).filter(|it| it.id.as_ref() == Some(&self.id));
        own.is_some_and(|record| record.claims.sessions().first() != Some(&session))
            || state.catalog.tombstone(&self.key, &self.id).is_some()
    }

    /// How long a living process may take to attach again.
    pub(super) fn back_within(&self) -> Duration {
        match self.evidence {
            Evidence::Close { was_heard: false, .. } => SILENT_ONE_BACK_WITHIN,
            _ => BACK_WITHIN,
        }
    }
}

/// Carries deaths to the one task that acts on them, if there is one.
#[derive(Default)]
pub struct Deaths(OnceLock<mpsc::Sender<Death>>);

impl Deaths {
    /// Only the first caller gets any.
    pub(super) fn subscribe(&self) -> mpsc::Receiver<Death> {
        let (sender, receiver) = mpsc::channel(UNTAKEN);
        let _ = self.0.set(sender);
        receiver
    }

    /// Reports a death, unless the server has just been in trouble. A close that arrives then may be
    /// old, and another process may have the address by now.
    pub(super) fn tell(&self, death: Death, state: &State, now: Now) {
        if let Some(sender) = self.0.get().filter(|_| !state.explains_closes(now)) {
            let _ = sender.try_send(death);
        }
    }
}
