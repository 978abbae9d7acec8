//! What an executor asks the registry to keep, and what is kept of it.

use std::{net::IpAddr, num::NonZeroU64, sync::Arc, time::Duration};

use super::{
    endpoint::{Attributes, Weight},
    invalid::{Field, Invalid},
    labels::Labels,
    names::{InstanceId, InstanceKey},
    time::WallTime,
};

/// How an instance registered. The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::IntoStaticStr, strum::FromRepr)]
#[strum(serialize_all = "kebab-case")]
pub enum Via {
    #[default]
    Grpc = 0,
    Attach = 1,
    XxlJob = 2,
    Import = 3,
}

/// What an instance's owner says of it. Only a serving one is listed. The numbers are stored.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::FromRepr,
)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Status {
    #[default]
    Serving = 0,
    Unhealthy = 1,
    /// It is finishing its jobs. An instance id that has said this cannot take it back.
    Stopping = 2,
}

impl Status {
    /// Blank text is no status.
    pub fn parse(text: &str) -> Result<Option<Self>, Invalid> {
        let wrong = |_| Field::Status.breaks(r#"must be "serving", "unhealthy" or "stopping""#);
        Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(wrong)
    }
}

/// Names one Attach stream, on any replica. Its upper half is that of its server's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionId(pub NonZeroU64);

impl SessionId {
    pub fn new_at(server: u64) -> Self {
        Self(NonZeroU64::MIN | (server >> 32 << 32) | u64::from(fastrand::u32(..)))
    }

    pub fn is_at(self, server: u64) -> bool {
        self.0.get() >> 32 == server >> 32
    }
}

/// What shows that an attached executor is alive.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Life {
    /// Its open stream.
    Stream,
    /// Its renewals, or its attaching again. The stream only shows when it crashes.
    Renewals,
}

/// How long an instance stays after its stream has been closed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Grace {
    /// As its executor or the operator has asked, even past its timeout.
    Exactly(Duration),
    /// A proxy may have closed the stream, which says nothing of the executor. So the timeout runs on.
    AtMost(Duration),
}

/// Why schedulers do not get a registered address.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Standing {
    pub drained: bool,
    pub off_manual_list: bool,
}

/// Who else has a claim to an address. Most records have none, and pay one pointer for this.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Claims(Option<Arc<ClaimLists>>);

#[derive(Debug, PartialEq, Eq)]
struct ClaimLists {
    replaced: Box<[InstanceId]>,
    sessions: Box<[SessionId]>,
}

impl Claims {
    pub fn new(replaced: &[InstanceId], sessions: &[SessionId]) -> Self {
        let lists = || ClaimLists { replaced: replaced.into(), sessions: sessions.into() };
        Self((!replaced.is_empty() || !sessions.is_empty()).then(|| Arc::new(lists())))
    }

    /// The ids from which the address was taken, oldest first.
    pub fn replaced(&self) -> &[InstanceId] {
        self.0.as_ref().map_or(&[], |lists| &lists.replaced)
    }

    /// The Attach streams that hold the instance, newest first.
    pub fn sessions(&self) -> &[SessionId] {
        self.0.as_ref().map_or(&[], |lists| &lists.sessions)
    }
}

/// What a store has been told of an instance's silence. Its next heartbeat clears this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mark {
    #[default]
    None,
    /// On sled: the instance was overdue, and had not been heard from since the server started.
    /// After the next start it gets only half a timeout.
    Probation,
    /// On etcd: a replica that finds its deadline passed may delete it, with no further write first.
    Suspect,
}

/// What an executor has said of its instance. Snapshots hold this part of a [`Record`].
#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    pub id: Option<InstanceId>,
    pub ttl_seconds: u32,
    pub labels: Labels,
    pub weight: Weight,
    pub status: Status,
}

impl Spec {
    pub fn is_serving(&self) -> bool {
        self.status == Status::Serving
    }

    pub fn attributes(&self) -> Attributes {
        Attributes { weight: self.weight, labels: self.labels.clone() }
    }
}

/// What is stored of an instance.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub registered_at: WallTime,
    pub last_heartbeat: WallTime,
    /// 0 takes the server's default.
    pub ttl_seconds: u32,
    /// No heartbeat has come since `last_heartbeat` was stored. sled is not told of ordinary
    /// heartbeats, so without this flag the time on disk may be long out of date.
    pub silent: bool,
    pub mark: Mark,
    pub via: Via,
    pub peer: Option<IpAddr>,
    pub labels: Labels,
    pub weight: Weight,
    pub status: Status,
    pub id: Option<InstanceId>,
    pub claims: Claims,
}

impl Record {
    pub fn of(Spec { id, ttl_seconds, labels, weight, status }: Spec) -> Self {
        Self { id, ttl_seconds, labels, weight, status, ..Self::default() }
    }

    pub fn spec(&self) -> Spec {
        Spec {
            id: self.id.clone(),
            ttl_seconds: self.ttl_seconds,
            labels: self.labels.clone(),
            weight: self.weight,
            status: self.status,
        }
    }

    /// The status that it has once its own process has `asked` for one, if any.
    pub fn next_status(&self, asked: Option<Status>) -> Status {
        let is_final = self.status == Status::Stopping && self.id.is_some();
        asked.filter(|_| !is_final).unwrap_or(self.status)
    }

    /// Whether `id` lost the address to a later id, which has it still.
    pub fn fences(&self, id: &InstanceId) -> bool {
        self.id.is_some() && self.claims.replaced().contains(id)
    }
}

/// A sign of life from a registered instance. What it leaves out stays as it is.
#[derive(Debug, Clone)]
pub struct Renewal {
    pub key: InstanceKey,
    pub id: Option<InstanceId>,
    pub status: Option<Status>,
    pub weight: Option<Weight>,
}

impl Renewal {
    /// Whether it would leave `record` as it is.
    pub fn repeats(&self, record: &Record) -> bool {
        self.id == record.id
            && record.next_status(self.status) == record.status
            && self.weight.is_none_or(|weight| weight == record.weight)
    }
}

/// One Register or Attach call.
#[derive(Debug, Clone)]
pub struct Registration {
    pub key: InstanceKey,
    pub labels: Labels,
    pub weight: Weight,
    pub status: Status,
    pub ttl_seconds: u32,
    pub id: Option<InstanceId>,
    pub via: Via,
    pub peer: Option<IpAddr>,
    /// It must not take the address from another process.
    pub only_if_vacant: bool,
}

impl Registration {
    pub fn new(key: InstanceKey, via: Via, peer: Option<IpAddr>) -> Self {
        Self {
            key,
            labels: Labels::default(),
            weight: Weight::default(),
            status: Status::Serving,
            ttl_seconds: 0,
            id: None,
            via,
            peer,
            only_if_vacant: false,
        }
    }

    /// Whether it asks for just what `record` has already.
    pub fn repeats(&self, record: &Record) -> bool {
        (&self.id, self.ttl_seconds, &self.labels, self.weight)
            == (&record.id, record.ttl_seconds, &record.labels, record.weight)
            && record.next_status(Some(self.status)) == record.status
    }

    /// The record of an instance that has no past.
    pub fn record(&self, now: WallTime) -> Record {
        Record {
            registered_at: now,
            last_heartbeat: now,
            ttl_seconds: self.ttl_seconds,
            via: self.via,
            peer: self.peer,
            labels: self.labels.clone(),
            weight: self.weight,
            status: self.status,
            id: self.id.clone(),
            ..Record::default()
        }
    }
}
