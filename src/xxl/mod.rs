//! All that concerns xxl-job: the routes that its executors call, and its admin behind us.

mod admins;
mod error;
mod relay;
mod routes;
mod wire;

pub use self::{admins::XxlAdmins, relay::Relay, routes::Executors};
