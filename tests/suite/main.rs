//! The whole product, through the real binary, real sockets and real stores.

mod behaviour;
mod cli;
mod client;
#[cfg(feature = "etcd")]
mod cluster;
mod faults;
mod harness;
mod layout;
mod lifecycle;
mod limits;
mod released;
mod security;
mod xxl;
