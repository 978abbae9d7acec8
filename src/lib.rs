//! livelist keeps the live addresses of job executors, and pushes each change to schedulers.
//!
//! - [`client`] keeps an executor registered, or gives a scheduler a view that is always current.
//! - [`address`] finds the host and port in an executor's address.
//! - [`proto`] has the generated gRPC types, for everything else.
//! - [`server`] runs the registry inside your own program. With `default-features = false` it is
//!   left out, and so are its dependencies.

#![warn(missing_debug_implementations)]

pub mod address;
#[cfg(feature = "server")]
mod auth;
pub mod client;
#[cfg(feature = "server")]
#[cfg_attr(not(feature = "etcd"), allow(dead_code, reason = "only etcd and the tests start it"))]
mod cluster;
#[cfg(feature = "server")]
mod grpc;
#[cfg(feature = "server")]
mod http;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "the server uses the rest"))]
mod limits;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "server")]
mod model;
#[cfg(feature = "server")]
mod net;
#[cfg(feature = "server")]
mod notices;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "the server uses the rest"))]
mod pem;
pub mod proto;
#[cfg(feature = "server")]
mod registry;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
mod standalone;
#[cfg(feature = "server")]
mod storage;
#[cfg(test)]
mod testing;
#[cfg(all(test, feature = "server"))]
mod tests;
#[cfg(feature = "server")]
mod xxl;

/// The version of tonic that the types in [`client`] and [`proto`] come from.
pub use tonic;
