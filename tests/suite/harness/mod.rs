//! Servers to test against, and the means to call and disturb them. All stay on loopback.

mod api;
mod certificates;
#[cfg(feature = "etcd")]
mod etcd;
mod fleet;
mod front;
mod history;
mod node;
mod process;
mod proxy;
mod traffic;

#[cfg(feature = "etcd")]
pub use self::etcd::Etcd;
pub use self::{
    api::*, certificates::*, fleet::*, front::*, node::*, process::*, proxy::*, traffic::*,
};

pub const A: &str = "http://a.example.com:9999/";
pub const B: &str = "http://b.example.com:9999/";
pub const C: &str = "http://c.example.com:9999/";
/// Addresses on the host from which the tests call, so that a stub's connection counts as direct.
pub const OWN: [&str; 3] = ["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"];
pub const NONE: [&str; 0] = [];
