//! livelist keeps the live addresses of job executors, and pushes each change to schedulers.
//!
//! - [`client`] keeps an executor registered, or gives a scheduler a view that is always current.
//! - [`address`] finds the host and port in an executor's address.
//! - [`proto`] has the generated gRPC types, for everything else.
//! - [`server`] runs the registry inside your own program.

pub mod address;
mod auth;
pub mod client;
mod grpc;
mod http;
mod metrics;
mod model;
mod net;
mod pem;
pub mod proto;
mod registry;
pub mod server;
mod store;
#[cfg(test)]
mod testing;
