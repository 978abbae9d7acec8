//! The two ways of keeping memory and a store in step. Neither knows of the other.

mod bulk;
mod local;
mod outage;
mod reload;
mod replica;

pub use self::{
    bulk::{ENOUGH, Gathering, Read, Ticket},
    local::Local,
    reload::Reload,
    replica::Replica,
};

pub enum Mode {
    Local(Local),
    Replica(Replica),
}

/// What has become of a heartbeat that was offered to memory, before any plan.
#[derive(Clone, Copy, PartialEq)]
pub enum Shortcut {
    Renewed,
    /// It waits for a write in bulk, and then counts if the record is still as it was read.
    Gathered(Read),
    /// It has to be planned and committed.
    None,
}
