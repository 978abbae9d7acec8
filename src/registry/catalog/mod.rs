//! What is registered: instances, drains, overrides, manual lists and deregistered ids, with their timers.

mod changes;
mod contents;
mod hosts;
mod instance;
mod table;
mod timers;

pub use self::{
    changes::HOUR,
    contents::Catalog,
    hosts::{HostDrain, HostSearch},
    instance::{Heard, Instance},
    table::{Slot, Table},
};
