//! Decides what a caller's command writes, or why it is refused. It changes nothing itself.

mod instances;
mod planner;
mod steering;

use std::net::IpAddr;

use self::planner::{Addition, Planner};
pub use self::planner::{Answer, Growth};
use super::{clock::Now, command::Command, state::State};
use crate::model::{By, Remark, Txn, Write};

pub struct Plan {
    /// Guarded by every entry that was read for it.
    pub txn: Txn,
    pub answer: Answer,
    pub addition: Option<Addition>,
    /// Set for a heartbeat that leaves an attached owner in charge: where that owner is.
    pub owner: Option<IpAddr>,
}

/// Plans `command` as if the `earlier` writes of its batch had been made.
pub fn plan(
    command: &Command,
    remark: &Remark,
    state: &State,
    earlier: &[Write],
    growth: &Growth,
    now: Now,
) -> Plan {
    let mut planner = Planner {
        state,
        remark,
        earlier,
        growth,
        now,
        txn: Txn::default(),
        addition: None,
        owner: None,
    };
    let answer = match command {
        Command::Register(registration, session) => planner.register(registration, *session),
        Command::Renew(renewal) => planner.renew(renewal),
        Command::Stop(key, id) => Ok(planner.stop(key, id)),
        Command::Withdraw(key) => Ok(planner.withdraw(key)),
        Command::Deregister(key, id, why) => Ok(planner.deregister(key, id.as_ref(), *why)),
        Command::Drain(key) => {
            planner.known(key).and_then(|()| planner.drain(key, By::Operator, remark))
        }
        Command::Undrain(key) => planner.known(key).map(|()| planner.undrain(key)),
        Command::Set(key, new) => {
            planner.known(key).and_then(|()| planner.set(key, new, By::Operator))
        }
        Command::Unset(key, parts) => planner.known(key).map(|()| planner.unset(key, parts)),
        Command::DrainHost(host) => planner.drain_host(host, By::Operator, remark),
        Command::UndrainHost(host) => Ok(planner.undrain_host(host)),
        Command::Pin(app, list) => planner.pin(app, list, By::Operator, remark),
        Command::Unpin(app) => Ok(planner.unpin(app)),
        Command::Retire(app) => planner.retire(app),
        Command::Import(entry) => planner.import(entry),
    };
    Plan { txn: planner.txn, answer, addition: planner.addition, owner: planner.owner }
}
