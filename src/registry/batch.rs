//! Turns waiting commands into the transactions of one commit, and answers their callers.

use std::collections::VecDeque;

use indexmap::IndexMap;
use tokio::sync::oneshot;

use super::{
    clock::Now,
    command::Command,
    error::Error,
    plan::{Answer, Growth, plan},
    state::State,
};
use crate::model::{Entry, Key, Remark, Txn, Verdict, Write};

/// Subjects in one batch. Larger batches make a store hoard memory.
const SUBJECTS: usize = 256;
/// Commands planned in one hold of the lock.
const COMMANDS: usize = 1024;
/// How often a command is planned again after a guard of its transaction has failed.
const ATTEMPTS: u32 = 32;

/// A command, and the caller who waits for it.
pub struct Job {
    command: Command,
    remark: Remark,
    reply: oneshot::Sender<Answer>,
    attempts: u32,
}

impl Job {
    pub fn new(command: Command, remark: Remark) -> (Self, oneshot::Receiver<Answer>) {
        let (reply, answer) = oneshot::channel();
        (Self { command, remark, reply, attempts: 0 }, answer)
    }

    pub fn answer(self, answer: Answer) {
        // The caller may have gone.
        let _ = self.reply.send(answer);
    }
}

/// The transaction about one subject, with the answers that hold if it is committed.
#[derive(Default)]
pub struct Draft {
    txn: Txn,
    callers: Vec<(Job, Answer)>,
    /// A command had to wait for the next batch, so later ones on this subject must wait too.
    full: bool,
}

impl Draft {
    pub fn txn(&self) -> &Txn {
        &self.txn
    }

    pub fn has_success(&self) -> bool {
        self.callers.iter().any(|(_, answer)| answer.is_ok())
    }

    pub fn answer(self) {
        self.callers.into_iter().for_each(|(job, answer)| job.answer(answer));
    }

    /// Gives `error` to each caller who has not been refused for a reason of their own.
    pub fn refuse(self, error: &Error) {
        self.callers
            .into_iter()
            .for_each(|(job, answer)| job.answer(answer.and(Err(error.clone()))));
    }

    /// Adds the next command's transaction, if one transaction can do the work of both.
    fn absorb(&mut self, mut next: Txn) -> bool {
        if self.callers.is_empty() {
            self.txn = next;
            return true;
        }
        next.guards.retain(|guard| !self.txn.guards.contains(guard));
        if self.txn.guards.len() + next.guards.len() > Txn::MAX_GUARDS {
            return false;
        }
        match (self.txn.writes.last_mut(), &next.writes[..]) {
            (None, _) | (_, []) => self.txn.writes.append(&mut next.writes),
            // A stream must see the record that names it, so that record is never skipped.
            (Some(Write::Put(Entry::Instance(_, old))), [Write::Put(Entry::Instance(_, new))])
                if old.claims.sessions().iter().all(|s| new.claims.sessions().contains(s)) =>
            {
                *old = new.clone();
            }
            _ => return false,
        }
        self.txn.guards.append(&mut next.guards);
        true
    }
}

/// What a command costs to plan and to apply, where a plain one costs 1.
fn cost(command: &Command, subject: &Key, state: &State) -> usize {
    let new = match command {
        Command::Pin(_, list) | Command::Import(Entry::Pin(_, list, _)) => list.keys().len(),
        _ => 0,
    };
    match subject {
        Key::HostDrain(_) => COMMANDS / 4,
        Key::Pin(app) => {
            let old = state.catalog.apps().get(app).map_or(0, |app| app.pinned().len());
            1 + (old + new) / 2
        }
        _ => 1,
    }
}

/// Plans as many of the `backlog`'s commands as fit one batch, by subject. The rest keep their order.
pub fn draft(backlog: &mut VecDeque<Job>, state: &mut State, now: Now) -> IndexMap<Key, Draft> {
    let mut drafts = IndexMap::<_, Draft>::new();
    let mut growth = Growth::default();
    let mut planned = 0;
    let mut deferred = Vec::new();
    while drafts.len() < SUBJECTS
        && planned < COMMANDS
        && let Some(job) = backlog.pop_front()
    {
        let subject = job.command.subject();
        let cost = cost(&job.command, &subject, state);
        let draft = drafts.entry(subject).or_default();
        if !draft.full {
            planned += cost;
            let plan = plan(&job.command, &job.remark, state, &draft.txn.writes, &growth, now);
            if let Command::Register(call, _) = &job.command {
                state.origins.beside_owner(&call.key, [plan.owner, call.peer]);
            }
            if draft.absorb(plan.txn) {
                plan.addition.into_iter().for_each(|addition| growth.add(addition));
                draft.callers.push((job, plan.answer));
                continue;
            }
        }
        draft.full = true;
        deferred.push(job);
    }
    deferred.into_iter().rev().for_each(|job| backlog.push_front(job));
    drafts
}

/// How many housekeeping transactions fit in a batch that has `drafts` from callers. Housekeeping gets
/// at least as many places as callers do, or it could pile up.
pub fn housekeeping_room(drafts: usize) -> usize {
    drafts.max(SUBJECTS.saturating_sub(drafts))
}

/// One commit: first the housekeeping, for which nobody waits, and then what callers asked for.
#[derive(Default)]
pub struct Batch {
    txns: Vec<Txn>,
    /// The waiting callers of each requested transaction. Those transactions come last in the batch.
    callers: Vec<Vec<(Job, Answer)>>,
}

impl Batch {
    pub fn new(housekeeping: Vec<Txn>, drafts: impl IntoIterator<Item = Draft>) -> Self {
        let mut batch = Self { txns: housekeeping, callers: Vec::new() };
        for draft in drafts {
            batch.txns.push(draft.txn);
            batch.callers.push(draft.callers);
        }
        batch
    }

    pub fn txns(&self) -> &[Txn] {
        &self.txns
    }

    pub fn has_callers(&self) -> bool {
        !self.callers.is_empty()
    }

    /// Takes out the transactions that callers asked for.
    pub fn take_requested(&mut self) -> Vec<Txn> {
        self.txns.split_off(self.txns.len() - self.callers.len())
    }

    /// Answers the callers, except those whose guards failed: their commands are planned again.
    pub fn answer(self, result: Result<Vec<Verdict>, Error>, backlog: &mut VecDeque<Job>) {
        let mut verdicts = result.map(Vec::into_iter);
        for callers in self.callers.into_iter().rev() {
            let verdict = verdicts.as_mut().map(DoubleEndedIterator::next_back);
            for (mut job, answer) in callers.into_iter().rev() {
                job.attempts += 1;
                match &verdict {
                    Ok(Some(Verdict::Committed)) => job.answer(answer),
                    Ok(_) if job.attempts < ATTEMPTS => backlog.push_front(job),
                    Ok(_) => job.answer(Err(Error::Contended)),
                    Err(error) => job.answer(Err(Error::clone(error))),
                }
            }
        }
    }
}
