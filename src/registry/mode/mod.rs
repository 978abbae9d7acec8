//! The two ways of keeping memory and a store in step. Neither knows of the other.

mod local;
mod replica;

pub use self::{local::Local, replica::Replica};

pub enum Mode {
    Local(Local),
    Replica(Replica),
}
