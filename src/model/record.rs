//! What an executor asks the registry to keep, and what is kept of it.

use std::{cmp::Reverse, net::IpAddr, time::Duration};

use super::{
    claims::{Claims, Machine, Worker},
    endpoint::{Attributes, Weight},
    hearing::{Hearing, Patience},
    labels::Labels,
    names::{InstanceId, InstanceKey},
    status::Status,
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
    /// The proxy at this address may have closed the stream, which says nothing of the executor. So
    /// the timeout runs on, and the instance leaves earlier only if that proxy is seen to work.
    BehindProxy(Duration, IpAddr),
}

impl Grace {
    pub fn span(self) -> Duration {
        let (Self::Exactly(span) | Self::BehindProxy(span, _)) = self;
        span
    }
}

/// Why schedulers do not get a registered address.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Standing {
    pub drained: bool,
    pub off_manual_list: bool,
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
    Condemned,
}

/// The part of a [`Record`] that snapshots hold, since lists and exports are made from it.
#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    pub id: Option<InstanceId>,
    pub ttl_seconds: u32,
    pub labels: Labels,
    pub weight: Weight,
    pub status: Status,
    pub hearing: Hearing,
}

impl Spec {
    /// Whether it is listed, as far as that depends on the executor itself.
    pub fn takes_jobs(&self) -> bool {
        self.status == Status::Serving && self.hearing != Hearing::Unlisted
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
    pub patience: Patience,
    pub hearing: Hearing,
    /// When its process began. It is known only if the instance's jobs end with that process.
    pub started_at: WallTime,
    /// It is attached, and its executor's own xxl-job heartbeats have come here too.
    pub beats_beside: bool,
    pub id: Option<InstanceId>,
    pub claims: Claims,
}

impl Record {
    pub fn of(Spec { id, ttl_seconds, labels, weight, status, hearing }: Spec) -> Self {
        Self { id, ttl_seconds, labels, weight, status, hearing, ..Self::default() }
    }

    /// Returns the record as it is after a heartbeat at `now`.
    pub fn heard(self, now: WallTime) -> Self {
        Self {
            last_heartbeat: now,
            silent: false,
            mark: Mark::None,
            hearing: Hearing::Heard,
            ..self
        }
    }

    /// Whether a write of this record counts as a heartbeat. It does not if the registry wrote it to
    /// note silence.
    pub fn is_sign_of_life(&self) -> bool {
        self.mark != Mark::Condemned && self.hearing == Hearing::Heard
    }

    pub fn spec(&self) -> Spec {
        Spec {
            id: self.id.clone(),
            ttl_seconds: self.ttl_seconds,
            labels: self.labels.clone(),
            weight: self.weight,
            status: self.status,
            hearing: self.hearing,
        }
    }

    /// Returns the instance's next status, given the one that its process has `asked` for, if any.
    pub fn next_status(&self, asked: Option<Status>) -> Status {
        let is_final = self.status == Status::Stopping && self.id.is_some();
        asked.filter(|_| !is_final).unwrap_or(self.status)
    }

    /// Whether its executor sends its xxl-job heartbeats here, and so not to the admin.
    pub fn beats_here(&self) -> bool {
        self.via == Via::XxlJob || self.beats_beside
    }

    /// Whether `call` is the first xxl-job heartbeat of an attached executor. It is false while the
    /// stream is silent, since writing the record would count as a sign of life from that stream.
    pub fn is_first_beat_beside(&self, call: &Registration) -> bool {
        call.via == Via::XxlJob && !self.beats_beside && self.hearing == Hearing::Heard
    }

    /// Whether the process with this id has the address, alone or with others.
    pub fn is_held_by(&self, id: &Option<InstanceId>) -> bool {
        match self.claims.workers() {
            [] => self.id == *id,
            _ => self.claims.worker(id).is_some(),
        }
    }

    /// Returns the processes that hold the address by a stream. A lone process counts as one worker.
    pub fn holders(&self) -> Vec<Worker> {
        let only = self.id.clone().zip(self.claims.sessions().first().copied());
        match (self.claims.workers(), only) {
            ([], Some((id, session))) => {
                vec![Worker { id, session, status: self.status, weight: self.weight }]
            }
            (workers, _) => workers.to_vec(),
        }
    }

    /// Returns the record with these workers as its holders. It takes the best of their statuses.
    pub fn with_workers(self, workers: Vec<Worker>) -> Self {
        let best =
            workers.iter().min_by_key(|worker| (worker.status as u8, Reverse(worker.weight)));
        let sessions = Vec::from_iter(workers.iter().map(|worker| worker.session));
        Self {
            status: best.map_or(self.status, |best| best.status),
            weight: best.map_or(self.weight, |best| best.weight),
            claims: self.claims.with_sessions(&sessions).shared_by(self.claims.machine(), workers),
            ..self
        }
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
        if let Some(worker) = record.claims.worker(&self.id) {
            let is_shown = worker.status != Status::Serving || record.status == Status::Serving;
            return record.hearing == Hearing::Heard
                && is_shown
                && worker.after(self.status, self.weight) == *worker;
        }
        record.is_held_by(&self.id)
            && record.hearing == Hearing::Heard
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
    pub patience: Patience,
    /// See [`Record::started_at`].
    pub started_at: WallTime,
    pub id: Option<InstanceId>,
    pub via: Via,
    pub peer: Option<IpAddr>,
    /// It must not take the address from another process.
    pub only_if_vacant: bool,
    /// Set if it shares the address with the other processes of this machine.
    pub machine: Option<Machine>,
}

impl Registration {
    pub fn new(key: InstanceKey, via: Via, peer: Option<IpAddr>) -> Self {
        Self {
            key,
            labels: Labels::default(),
            weight: Weight::default(),
            status: Status::Serving,
            ttl_seconds: 0,
            patience: Patience::Endless,
            started_at: WallTime::default(),
            id: None,
            via,
            peer,
            only_if_vacant: false,
            machine: None,
        }
    }

    /// Whether this call would leave `record` unchanged, and so is only a heartbeat.
    pub fn repeats(&self, record: &Record) -> bool {
        (&self.id, self.ttl_seconds, &self.labels, self.weight)
            == (&record.id, record.ttl_seconds, &record.labels, record.weight)
            && record.next_status(Some(self.status)) == record.status
            && record.claims.workers().is_empty()
    }

    /// Builds the record of a newly registered instance.
    pub fn record(&self, now: WallTime) -> Record {
        Record {
            registered_at: now,
            last_heartbeat: now,
            ttl_seconds: self.ttl_seconds,
            patience: self.patience,
            started_at: self.started_at,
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
