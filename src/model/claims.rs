//! Who has a claim to an address: earlier processes, open streams, and the workers that share it.

use std::{hash::Hasher, num::NonZeroU64, sync::Arc};

use siphasher::sip::SipHasher13;

use super::{
    endpoint::Weight,
    names::InstanceId,
    status::{SessionId, Status},
};

/// A hash of a machine's host name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine(pub NonZeroU64);

impl Machine {
    /// None for a blank name.
    pub fn named(host_name: &str) -> Option<Self> {
        let name = Some(host_name.trim()).filter(|name| !name.is_empty())?;
        let mut hasher = SipHasher13::new();
        hasher.write(name.as_bytes());
        Some(Self(NonZeroU64::MIN | hasher.finish()))
    }
}

/// One of the processes of a machine that hold an address together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Worker {
    pub id: InstanceId,
    /// Its newest stream. It counts for as long as that is open.
    pub session: SessionId,
    pub status: Status,
    pub weight: Weight,
}

impl Worker {
    /// Returns the worker with the status and weight that it has asked for. A stopping worker stays
    /// stopping.
    pub fn after(&self, status: Option<Status>, weight: Option<Weight>) -> Self {
        Self {
            status: status.filter(|_| self.status != Status::Stopping).unwrap_or(self.status),
            weight: weight.unwrap_or(self.weight),
            ..self.clone()
        }
    }
}

/// An address's earlier ids, streams and workers. Most records have none, so this is one optional
/// pointer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Claims(Option<Arc<Lists>>);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Lists {
    replaced: Box<[InstanceId]>,
    sessions: Box<[SessionId]>,
    machine: Option<Machine>,
    workers: Box<[Worker]>,
}

impl Claims {
    pub fn new(replaced: &[InstanceId], sessions: &[SessionId]) -> Self {
        Self::of(Lists { replaced: replaced.into(), sessions: sessions.into(), ..Lists::default() })
    }

    fn of(lists: Lists) -> Self {
        Self((lists != Lists::default()).then(|| Arc::new(lists)))
    }

    fn lists(&self) -> Lists {
        self.0.as_deref().cloned().unwrap_or_default()
    }

    pub fn with_sessions(&self, sessions: &[SessionId]) -> Self {
        Self::of(Lists { sessions: sessions.into(), ..self.lists() })
    }

    pub fn shared_by(&self, machine: Option<Machine>, workers: Vec<Worker>) -> Self {
        Self::of(Lists { machine, workers: workers.into(), ..self.lists() })
    }

    /// The ids from which the address was taken, oldest first.
    pub fn replaced(&self) -> &[InstanceId] {
        self.0.as_ref().map_or(&[], |lists| &lists.replaced)
    }

    /// The Attach streams that hold the instance, newest first.
    pub fn sessions(&self) -> &[SessionId] {
        self.0.as_ref().map_or(&[], |lists| &lists.sessions)
    }

    /// The machine whose processes may share the address.
    pub fn machine(&self) -> Option<Machine> {
        self.0.as_ref()?.machine
    }

    /// Newest first. It is empty until a second process has shared the address.
    pub fn workers(&self) -> &[Worker] {
        self.0.as_ref().map_or(&[], |lists| &lists.workers)
    }

    pub fn worker(&self, id: &Option<InstanceId>) -> Option<&Worker> {
        self.workers().iter().find(|worker| Some(&worker.id) == id.as_ref())
    }
}
