//! One process of an xxl-job executor, with its wrapper if it has one.

use std::{sync::Arc, time::Duration};

use axum::http::HeaderMap;
use tokio::task::JoinHandle;

use super::{admin::Way, livelist::Livelist, plot::Fleet};
use crate::{
    model::{
        Awaited, Departure, Grace, InstanceId, InstanceKey, Life, Patience, Registration, Status,
        Via, WallTime,
    },
    registry::{Attachment, Command, Death, Registry, Waited},
    testing::key,
    tests::{beat, ending, renewal},
    xxl::parts::{Call, Progress, body_of},
};

const BEAT_EVERY: Duration = Duration::from_secs(30);
const PULSE_EVERY: Duration = Duration::from_secs(2);
/// The wrapper's limits for a stop, when livelist does not answer and when it does.
const UNANSWERED_STOP: Duration = Duration::from_secs(5);
const STOP: Duration = Duration::from_secs(45);

pub struct Job {
    pub id: i64,
    pub ends_at: Duration,
}

pub struct Stop {
    pub began_at: Duration,
    /// With the server that it was asked of.
    wait: Option<(JoinHandle<Waited>, Arc<Registry>)>,
}

pub struct Process {
    pub key: InstanceKey,
    pub jobs: Vec<Job>,
    pub is_frozen: bool,
    pub stop: Option<Stop>,
    fleet: Fleet,
    id: Option<InstanceId>,
    started_at: Duration,
    next_beat: Duration,
    next_pulse: Duration,
    /// With the server that it is open at.
    stream: Option<(Attachment, Arc<Registry>)>,
}

pub fn address(number: usize) -> String {
    format!("http://10.0.0.{number}:9999/")
}

impl Process {
    pub fn start(number: usize, fleet: Fleet, now: Duration) -> Self {
        Self {
            key: key("app", &address(number)),
            jobs: Vec::new(),
            is_frozen: false,
            stop: None,
            fleet,
            id: InstanceId::new(&format!("id{}", now.as_millis())).unwrap(),
            started_at: now,
            next_beat: now,
            next_pulse: now,
            stream: None,
        }
    }

    /// `livelist` is None if it cannot be reached, or there is none.
    pub async fn step(&mut self, admin: &Way, livelist: Option<&Livelist>, now: Duration) {
        if self.is_frozen {
            return;
        }
        for job in self.jobs.extract_if(.., |job| job.ends_at <= now) {
            *admin.0.lock().progress(job.id) = Progress::Over;
        }
        if let Some(livelist) =
            livelist.filter(|_| self.fleet != Fleet::Plain && now >= self.next_pulse)
        {
            self.next_pulse = now + PULSE_EVERY;
            self.pulse(livelist, now).await;
        }
        if now >= self.next_beat {
            self.next_beat = now + BEAT_EVERY;
            self.call(Call::Register, admin, livelist).await;
        }
    }

    async fn pulse(&mut self, livelist: &Livelist, now: Duration) {
        let registry = livelist.registry();
        self.stream
            .take_if(|(stream, server)| !Arc::ptr_eq(server, registry) || ending(stream).is_some());
        if let Some((stream, _)) = &self.stream {
            stream.pulse().unwrap();
            let call = Registration { id: self.id.clone(), ..beat("app", self.key.address()) };
            if registry.change(Command::Renew(renewal(&call))).await.is_ok() {
                return;
            }
        }
        let call = Registration {
            id: self.id.clone(),
            patience: Patience::Usual,
            status: if self.stop.is_some() { Status::Stopping } else { Status::Serving },
            started_at: WallTime::ago(now - self.started_at),
            ..Registration::new(self.key.clone(), Via::Attach, None)
        };
        // A stop that found it unregistered has ended its id.
        let Ok((_, mut stream)) = registry.attach(call, Life::Renewals).await else { return };
        stream.set_direct(true);
        stream.pulse().unwrap();
        self.stream = Some((stream, registry.clone()));
    }

    /// xxl-job's own call goes to the admin unless livelist says that it has taken it.
    async fn call(&self, call: Call, admin: &Way, livelist: Option<&Livelist>) {
        if let Some(livelist) = livelist.filter(|_| self.fleet != Fleet::WrappedAndBeatingAtAdmin) {
            let key = self.key.clone();
            let repeated =
                livelist.table.repeat(&key, call, &HeaderMap::new(), &body_of("EXECUTOR", &key));
            let command = match call {
                Call::Register => {
                    Command::Register(Registration::new(key, Via::XxlJob, None), None)
                }
                Call::Remove => Command::Withdraw(key),
            };
            livelist.registry().change(command).await.unwrap();
            if repeated.await.is_ok() {
                return;
            }
        }
        admin.0.lock().take(call, self.key.address());
    }

    pub fn begin_stop(&mut self, now: Duration) {
        self.stop = Some(Stop { began_at: now, wait: None });
    }

    /// Some once a process that is stopping is to exit, with whether livelist has said that this is safe.
    pub async fn may_exit(&mut self, livelist: Option<&Livelist>, now: Duration) -> Option<bool> {
        let stop = self.stop.as_mut()?;
        if self.fleet == Fleet::Plain {
            return Some(false);
        }
        let Some(livelist) = livelist else {
            let limit = if stop.wait.is_some() { STOP } else { UNANSWERED_STOP };
            return (now >= stop.began_at + limit).then_some(false);
        };
        // A server that has been killed gives no answer.
        stop.wait.take_if(|(_, server)| !Arc::ptr_eq(server, livelist.registry()));
        if let Some((wait, _)) = stop.wait.take_if(|(wait, _)| wait.is_finished()) {
            let waited = wait.await.unwrap();
            if waited.is_done() {
                return Some(true);
            }
        }
        if stop.wait.is_none() {
            let registry = livelist.registry().clone();
            registry.change(Command::Stop(self.key.clone(), self.id.clone())).await.unwrap();
            let awaited = Awaited::Address(self.key.clone());
            let wait = async move { registry.waits().wait(&awaited, STOP).await };
            stop.wait = Some((tokio::spawn(wait), livelist.registry().clone()));
        }
        (now >= stop.began_at + STOP).then_some(false)
    }

    /// xxl-job interrupts its jobs, and reports them.
    pub async fn exit(mut self, admin: &Way, livelist: Option<&Livelist>, now: Duration) {
        for job in self.jobs.drain(..) {
            *admin.0.lock().progress(job.id) = Progress::Over;
        }
        self.call(Call::Remove, admin, livelist).await;
        if let Some(livelist) = livelist.filter(|_| self.fleet != Fleet::Plain) {
            let registry = livelist.registry();
            let leave =
                Command::Deregister(self.key.clone(), self.id.clone(), Departure::Deregistered);
            registry.change(leave).await.unwrap();
            registry.tell_of(Death::by_exit(self.key, self.id.unwrap(), now - self.started_at));
        }
    }

    /// Returns its stream, whose drop is the close that livelist sees.
    pub fn kill(self) -> Option<Attachment> {
        let (mut stream, _) = self.stream?;
        stream.closed_by_executor(Grace::Exactly(Duration::ZERO));
        Some(stream)
    }
}
