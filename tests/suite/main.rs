//! The whole product, through the real binary, real sockets and real stores.

mod behaviour;
mod certificates;
#[cfg(feature = "etcd")]
mod chaos;
mod cli;
mod client;
#[cfg(feature = "etcd")]
mod cluster;
mod faults;
mod harness;
mod layout;
mod lifecycle;
mod limits;
#[cfg(target_os = "linux")]
mod names;
mod on_call;
mod protocol;
mod proxies;
mod released;
mod rolling;
mod routing;
mod security;
mod suspects;
mod upgrade;
mod watchers;
mod wrapper;
mod xxl;
