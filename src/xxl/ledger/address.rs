//! The state of one address at the admin, and the call that it needs next.
//!
//! An address is added only on a sign of life that is newer than the admin's dropping it. A timer that
//! has not run out is no such sign: the executor may have told the admin itself that it has stopped.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    facts::{Beats, Facts, Standing},
    hold::Hold,
};

/// The admin rebuilds its lists from its registry table every 30 s, and that takes a moment.
pub const SWEEP: Duration = Duration::from_secs(35);
/// It ignores a row of that table that is this old.
pub const ROW_LIFE: Duration = Duration::from_secs(90);
/// A heartbeat or pulse that is older than this is no longer a reason to list an address.
pub const SIGN_LIFE: Duration = Duration::from_secs(10);
/// A row is renewed by the first sign of life that comes this long after it was written.
const RENEW_AFTER: Duration = Duration::from_secs(25);
/// An executor whose next heartbeat has not come by then is holding them back.
const BEAT_MISSED_AFTER: Duration = Duration::from_secs(40);
/// The least time between two calls about an address in one state.
const SEND_AGAIN: Duration = Duration::from_secs(1);
/// The admin applies calls on a thread pool, so a heartbeat can overtake a single remove.
const REMOVES: u8 = 2;
/// How long livelist may put back an address that it took out in doubt. After that, a healthy executor
/// has returned by its own heartbeat and a sweep.
const PUT_BACK_WITHIN: Duration = Duration::from_secs(65);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    /// The admin is to send it jobs.
    Listed,
    /// livelist does not hear it, and leaves the decision to the admin.
    Kept,
    /// The admin is to send it none, and a sweep may still bring it back.
    Removing(Removal),
    /// As far as livelist knows, the admin has no row for it, and no sweep can bring it back.
    Absent,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Removal {
    /// How many more remove calls the admin must take.
    owed: u8,
    first_taken_at: Option<Instant>,
    /// When the address left the admin's registry table. That is the first remove after its last
    /// possible heartbeat.
    out_of_table_at: Option<Instant>,
    /// The groups have been seen without it.
    was_missing: bool,
}

/// What the last look at the app's automatic groups showed of the address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sighting {
    /// Nobody has looked since its state changed, or the database is down.
    Unknown,
    Present,
    Missing {
        from: Instant,
        to: Instant,
    },
    /// The admin has no group for its app.
    NoGroup,
}

/// A call that corrects the address's row in the admin's registry table.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Errand {
    List,
    /// Writes a row in a group that gets no jobs. Without any row, the admin would fail the executor's
    /// long jobs.
    Spare,
    Remove,
    SpareAndRemove,
}

/// What other addresses the app would still have at the admin, if this one were taken out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Company {
    Nobody,
    OnlySilent,
    Heard,
}

pub struct Address {
    pub facts: Facts,
    pub state: State,
    /// When it came into that state, or for an absent one, when its removal began.
    pub since: Instant,
    /// The admin is known to call addresses that are spelled so.
    pub is_callable: bool,
    /// As of the last look, however long ago.
    pub is_in_manual_group: bool,
    /// Since when the admin's lists are known to be without it.
    pub let_go_at: Option<Instant>,
    sighting: Sighting,
    looked_at: Instant,
    /// The last sign of life, or other ground for listing it.
    vouched_at: Option<Instant>,
    /// When a group was seen to have lost it while it was listed.
    dropped_at: Option<Instant>,
    /// When the row that its state calls for was last written.
    written_at: Option<Instant>,
    sent_at: Option<Instant>,
}

impl Address {
    pub fn new(facts: Facts, is_callable: bool, now: Instant) -> Self {
        Self {
            facts,
            state: State::Kept,
            since: now,
            is_callable,
            is_in_manual_group: false,
            let_go_at: None,
            sighting: Sighting::Unknown,
            looked_at: now,
            vouched_at: None,
            dropped_at: None,
            written_at: None,
            sent_at: None,
        }
    }

    fn enter(&mut self, state: State, now: Instant) {
        *self = Self {
            state,
            is_in_manual_group: self.is_in_manual_group,
            ..Self::new(self.facts, self.is_callable, now)
        };
    }

    pub fn is_out(&self) -> bool {
        matches!(self.state, State::Removing(_) | State::Absent)
    }

    pub fn is_heard(&self) -> bool {
        self.facts.standing == Standing::Listed && self.is_callable
    }

    /// What [`Company`] this address gives to the others in its app.
    pub fn company(&self) -> Company {
        match self.facts.standing {
            _ if !self.is_callable => Company::Nobody,
            Standing::Listed => Company::Heard,
            Standing::Silent | Standing::Doubted | Standing::Expired
                if self.state == State::Kept =>
            {
                Company::OnlySilent
            }
            Standing::Silent if self.state == State::Listed => Company::OnlySilent,
            _ => Company::Nobody,
        }
    }

    pub fn observe(&mut self, facts: Facts, now: Instant) {
        let was_withheld = self.facts.standing == Standing::Withheld;
        let has_spoken = match facts.standing {
            Standing::Withheld => !was_withheld,
            Standing::Left => self.facts.standing == Standing::Doubted,
            _ => false,
        };
        self.facts = facts;
        self.looked_at = now;
        self.is_callable |= facts.beats == Beats::Here;
        // While it was not heard here, its heartbeats may have gone to the admin.
        if has_spoken && self.is_out() {
            self.start_removal(now);
        }
        if facts.standing != Standing::Listed {
            return;
        }
        if self.state != State::Listed {
            self.enter(State::Listed, now);
        }
        // When a drain ends, an executor that has been beating all along is listed at once, with no
        // need for a new heartbeat.
        let sign = facts.heard_at.map(|at| if was_withheld { now } else { at });
        self.vouched_at = self.vouched_at.max(sign);
    }

    /// Chooses the state of an address that is unheard or unlisted. One that is only in doubt is taken
    /// out while another is heard from. It is put back if nobody is left, since every job fails on an
    /// empty list.
    pub fn decide(&mut self, company: Company, now: Instant) {
        let is_kept = match self.facts.standing {
            Standing::Listed => return,
            Standing::Silent | Standing::Expired => true,
            Standing::Doubted => company != Company::Heard,
            Standing::Withheld | Standing::Left => false,
        };
        match self.state {
            State::Listed if is_kept => {
                self.state = State::Kept;
                self.since = now;
                self.vouched_at = None;
            }
            State::Listed | State::Kept if !is_kept => self.start_removal(now),
            State::Removing(_) | State::Absent if is_kept => {
                let is_put_back = company == Company::Nobody && now < self.since + PUT_BACK_WITHIN;
                if is_put_back || self.facts.standing == Standing::Silent {
                    self.enter(State::Kept, now);
                    self.vouched_at = is_put_back.then_some(now);
                }
            }
            _ => {}
        }
        self.end_removal(now);
    }

    fn start_removal(&mut self, now: Instant) {
        let removal = Removal {
            owed: REMOVES,
            first_taken_at: None,
            out_of_table_at: None,
            was_missing: false,
        };
        self.enter(State::Removing(removal), now);
    }

    fn writes_own_row(&self) -> bool {
        self.facts.standing == Standing::Withheld && self.facts.beats == Beats::AtAdmin
    }

    fn end_removal(&mut self, now: Instant) {
        let writes_own_row = self.writes_own_row();
        let State::Removing(removal) = &mut self.state else { return };
        if writes_own_row {
            removal.owed = REMOVES;
            return;
        }
        let out_of_table_at = removal.out_of_table_at.unwrap_or(self.since + ROW_LIFE);
        if now >= out_of_table_at + SWEEP {
            self.state = State::Absent;
        }
    }

    /// For an address that the admin has never had.
    pub fn skip_removal(&mut self) {
        if self.is_out() {
            self.state = State::Absent;
        }
    }

    /// Whether it has left the registry so long ago that the admin has dropped it too.
    pub fn is_over(&self, now: Instant) -> bool {
        let lasts = match self.state {
            State::Listed | State::Removing(_) => return false,
            State::Kept => ROW_LIFE + SWEEP,
            State::Absent if self.is_callable => PUT_BACK_WITHIN,
            State::Absent => Duration::ZERO,
        };
        !self.facts.is_known && !self.is_in_manual_group && now >= self.since + lasts
    }

    /// Whether the registry is to be asked about it. No event tells of a heartbeat.
    pub fn wants_look(&self, now: Instant) -> bool {
        let is_missing = matches!(self.sighting, Sighting::Missing { .. });
        let fresh_from = match self.facts.beats {
            Beats::Here => Some(self.looked_at),
            _ => self.written_at,
        };
        self.state != State::Listed
            || is_missing
            || fresh_from.is_none_or(|at| now >= at + RENEW_AFTER)
    }

    /// The time of its latest usable sign of life. Signs up to `void_until` do not count.
    fn sign(&self, void_until: Option<Instant>, now: Instant) -> Option<Instant> {
        let counts = |at: &Instant| Some(*at) > void_until && now < *at + SIGN_LIFE;
        self.vouched_at.filter(counts).filter(|_| self.is_callable)
    }

    /// Whether a row that was last written or renewed `at` this time is to be written again.
    fn is_row_due(&self, at: Instant) -> bool {
        let Some(written_at) = self.written_at else { return true };
        match self.facts.beats {
            // The starter sends none while its application is not ready, or is finishing its jobs.
            Beats::Here if self.is_out() => at >= written_at + BEAT_MISSED_AFTER,
            // The executor's own heartbeats renew the row as they are passed on.
            Beats::Here => false,
            Beats::AtAdmin | Beats::Nowhere => at >= written_at + RENEW_AFTER,
        }
    }

    pub fn errand(&self, void_until: Option<Instant>, now: Instant) -> Option<Errand> {
        if self.sent_at.is_some_and(|at| now < at + SEND_AGAIN) {
            return None;
        }
        let is_first_doubt = self.facts.standing == Standing::Doubted && self.written_at.is_none();
        let is_spared = self.is_callable && self.facts.is_registered && self.is_row_due(now);
        match self.state {
            State::Listed | State::Kept => {
                self.sign(void_until, now).filter(|at| self.is_row_due(*at)).map(|_| Errand::List)
            }
            State::Removing(Removal { owed: 1.., .. }) if is_spared || is_first_doubt => {
                Some(Errand::SpareAndRemove)
            }
            State::Removing(Removal { owed: 1.., .. }) => Some(Errand::Remove),
            State::Removing(_) | State::Absent => is_spared.then_some(Errand::Spare),
        }
    }

    pub fn sending(&mut self, now: Instant) {
        self.sent_at = Some(now);
    }

    /// The admin has taken a call that was sent at `sent_at`.
    pub fn taken(&mut self, errand: Errand, sent_at: Instant, now: Instant) {
        if sent_at < self.since || self.is_out() == (errand == Errand::List) {
            return;
        }
        if errand != Errand::Remove {
            self.written_at = Some(sent_at);
        }
        if let State::Removing(removal) = &mut self.state
            && errand != Errand::Spare
        {
            if removal.owed == REMOVES {
                removal.out_of_table_at = Some(now);
            }
            removal.first_taken_at.get_or_insert(now);
            removal.owed = removal.owed.saturating_sub(1);
        }
    }

    /// Takes what a read of the groups, which began `at` this time, has shown.
    pub fn saw(&mut self, sighting: Sighting, at: Instant, now: Instant) {
        if at < self.since {
            return;
        }
        let is_missing = matches!(sighting, Sighting::Missing { .. });
        match &mut self.state {
            State::Listed | State::Kept if is_missing && self.sighting == Sighting::Present => {
                self.dropped_at = Some(now);
            }
            State::Removing(removal) => removal.was_missing |= is_missing,
            State::Absent
                if sighting == Sighting::Present && self.facts.standing == Standing::Withheld =>
            {
                self.start_removal(now);
            }
            _ => {}
        }
        self.sighting = match (self.sighting, sighting) {
            (Sighting::Missing { from, .. }, Sighting::Missing { to, .. }) => {
                Sighting::Missing { from, to }
            }
            _ => sighting,
        };
    }

    /// Notes that the database is down. A listed address keeps its sighting, so that livelist can tell
    /// later if the admin dropped it meanwhile.
    pub fn lost_database(&mut self) {
        if self.is_out() {
            self.sighting = Sighting::Unknown;
        }
    }

    /// Whether a group that lacks it is to be given it.
    pub fn may_be_added(&self, void_until: Option<Instant>, now: Instant) -> bool {
        !self.is_out() && self.sign(void_until.max(self.dropped_at), now).is_some()
    }

    /// Whether it is taken out of a group even if that leaves the group empty. A departed address that
    /// has come back there may be a new process, which cannot reach livelist.
    pub fn may_empty_a_group(&self) -> bool {
        match (self.facts.standing, self.state) {
            (Standing::Left, State::Removing(removal)) => !removal.was_missing,
            (standing, _) => standing == Standing::Withheld,
        }
    }

    /// Why the admin may still send new jobs to an address that is off its list.
    pub fn hold_by_lists(&self, settle: Duration) -> Option<Hold> {
        let removal = match self.state {
            State::Listed => return None,
            State::Kept if self.facts.standing == Standing::Silent => return None,
            _ if self.is_in_manual_group => return Some(Hold::ManualGroup),
            _ if self.sighting == Sighting::NoGroup => return None,
            State::Kept => {
                let is_dropped =
                    matches!(self.sighting, Sighting::Missing { .. }) && self.vouched_at.is_none();
                return (!is_dropped).then_some(Hold::Silence);
            }
            State::Absent => return (self.sighting == Sighting::Present).then_some(Hold::Group),
            State::Removing(removal) => removal,
        };
        // Until the admin has the remove, each sweep puts the address back.
        let Some(taken_at) = removal.first_taken_at else { return Some(Hold::RemoveNotTaken) };
        match self.sighting {
            Sighting::Missing { from, to } if to >= from.max(taken_at) + settle => None,
            Sighting::Unknown if self.writes_own_row() => Some(Hold::BeatsAtAdmin),
            Sighting::Unknown => Some(Hold::Sweep),
            _ => Some(Hold::Group),
        }
    }
}
