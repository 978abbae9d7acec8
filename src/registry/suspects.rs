//! What silence means for an executor that promised pulses. It only reads, as `expiry.rs` does.
//!
//! A pulse writes nothing, so only the server that has an executor's newest stream can judge it. Once
//! that server is lost, any other may. Each verdict is stored, so every server shows the same list.

use std::time::Duration;

use super::{
    apps::App,
    catalog::{Heard, Instance},
    clock::{Now, Time},
    pace::Terms,
    sessions::Attached,
    state::State,
};
use crate::model::{
    Entry, Event, EventKind, Grace, Hearing, InstanceKey, Patience, Record, Status, Write,
};

/// A pulse that came within this time counts as just now. No executor can be late again so soon.
const JUST_NOW: Duration = Duration::from_secs(1);
/// The longest pause that a library makes between two attempts.
const CLIENT_PAUSE: Duration = Duration::from_secs(2);
/// The time allowed for each executor that may be reconnecting at once. One core makes 480 TLS
/// handshakes a second.
const HANDSHAKE: Duration = Duration::from_micros(2500);

pub enum Judgement {
    /// These writes change the instance's hearing.
    Change(Vec<Write>),
    /// It stays as it is until this time, unless a pulse comes.
    StaysUntil(Time),
}

/// What an executor gets on top of its usual limit when it has to connect again. The two together
/// end within a third of the timeout, so before any watcher that is held back gets a list.
pub fn time_to_return(state: &State) -> Duration {
    let fleet = u32::try_from(state.catalog.instance_count()).unwrap_or(u32::MAX);
    let usual = state.terms(Patience::Usual).limit.unwrap_or_default();
    let most = (state.settings.dead_timeout / 3).saturating_sub(usual);
    (CLIENT_PAUSE + HANDSHAKE * fleet).min(most)
}

pub fn judge(state: &State, key: &InstanceKey, now: Now) -> Judgement {
    let Some(case) = Case::of(state, key) else { return Judgement::StaysUntil(Time::NEVER) };
    let record = &case.instance.record;
    let (hearing, until) = case.verdict(now.time);
    if hearing == record.hearing {
        return Judgement::StaysUntil(until.on_tick());
    }
    let (kind, changed) = match hearing {
        Hearing::Heard => {
            let kind = record.hearing.is_suspect().then_some(EventKind::Heard);
            (kind, record.clone().heard(now.wall))
        }
        _ => {
            let listed = hearing == Hearing::Spared;
            let kind = hearing.is_suspect().then_some(EventKind::Suspected { listed });
            (kind, Record { hearing, ..record.clone() })
        }
    };
    let event = kind.map(|kind| Write::Event(Event::of_instance(now.wall, kind, key)));
    let put = Write::Put(Entry::Instance(key.clone(), changed));
    Judgement::Change(event.into_iter().chain([put]).collect())
}

/// An instance that this server is to judge.
struct Case<'a> {
    state: &'a State,
    key: &'a InstanceKey,
    instance: &'a Instance,
    app: &'a App,
    /// Its pulses come to this server. Otherwise it has yet to connect, to this one or another.
    pulses_here: bool,
}

impl<'a> Case<'a> {
    fn of(state: &'a State, key: &'a InstanceKey) -> Option<Self> {
        let instance = &state.catalog.instance(key)?.value;
        let Record { patience, status, claims, .. } = &instance.record;
        // An instance that is not serving is off the list already, so it need not be judged.
        if *patience == Patience::Endless || *status != Status::Serving {
            return None;
        }
        let newest = claims.sessions().first();
        if newest.is_some_and(|session| state.servers.any(|id| session.is_at(id))) {
            return None;
        }
        let pulses_here = instance.heard == Heard::Lately
            && newest.is_some_and(|session| state.sessions.is_own(*session));
        Some(Self { state, key, instance, app: state.catalog.app_of(key)?, pulses_here })
    }

    /// From when its silence counts.
    fn silent_from(&self) -> Time {
        let Self { state, instance, .. } = self;
        let from = match self.pulses_here {
            true => instance.heard_at,
            false => instance.heard_at.max(state.servers.last_loss()) + time_to_return(state),
        };
        from.max(state.pace.excused_until())
    }

    /// The hearing that it should have, and when to look again.
    fn verdict(&self, now: Time) -> (Hearing, Time) {
        let Self { state, key, instance, .. } = self;
        let Terms { period, limit } = state.terms(instance.record.patience);
        let Some(limit) = limit.filter(|_| state.attached(key) != Some(Attached::Open)) else {
            return (Hearing::Heard, now + period);
        };
        // When a path breaks, its executors fall silent within one period of each other. So they
        // are all late by the time that the first has missed three pulses.
        let late_at = self.silent_from() + period * 3 / 2;
        let grace_ends = match state.sessions.closing(key) {
            Some((closed_at, Grace::Exactly(span))) => closed_at + span,
            // The grace after a close gives no extra time to an executor that was already silent.
            Some((closed_at, Grace::BehindProxy(span, _))) => {
                closed_at.min(self.silent_from() + period) + span
            }
            None => Time::default(),
        };
        let suspect_at = (self.silent_from() + limit).max(grace_ends);
        // A suspect's place on the list depends on the rest of its app, which may change at any time.
        let soon = now + period / 4;
        match instance.record.hearing {
            _ if self.pulses_here && now < instance.heard_at + JUST_NOW => {
                (Hearing::Heard, late_at)
            }
            Hearing::Heard if now < late_at => (Hearing::Heard, late_at),
            Hearing::Heard => (Hearing::Late, now),
            Hearing::Late if now < suspect_at => (Hearing::Late, suspect_at),
            Hearing::Late | Hearing::Spared if self.is_spared(limit, now) => {
                (Hearing::Spared, soon)
            }
            Hearing::Unlisted if self.is_put_back() => (Hearing::Spared, soon),
            Hearing::Late | Hearing::Spared | Hearing::Unlisted => (Hearing::Unlisted, soon),
        }
    }

    /// When most of an app is silent, the fault is more likely on the path than in the executors. And
    /// when such a path comes back, they do not all return in the same moment.
    fn is_spared(&self, limit: Duration, now: Time) -> bool {
        // An old copy of the store may have any number of executors that have stopped since.
        let is_from_old_copy =
            self.instance.heard != Heard::Lately && self.state.lineage.has_lost_history();
        let others_return_by = |first: Time| first + time_to_return(self.state) + limit;
        let census = self.app.census();
        census.is_mostly_silent() && !(is_from_old_copy && census.count(Hearing::Heard) > 0)
            || self.app.recovering_since().is_some_and(|first| now < others_return_by(first))
    }

    /// Whether the silence has since spread to most of its app, or nobody else is left on the list. One
    /// that has been silent ever since the store was loaded may have stopped long ago, and stays off.
    fn is_put_back(&self) -> bool {
        let census = self.app.census();
        self.instance.heard == Heard::Lately
            && census.is_mostly_suspect()
            && (census.count(Hearing::Spared) > 0 || census.listed() == 0)
    }
}
