//! What every route can reach.

use std::sync::Arc;

use super::relay::Relay;
use crate::{
    auth::Auth,
    grpc::{AdminService, Health},
    metrics::Metrics,
    net::TrustedProxies,
    registry::Registry,
};

pub struct App {
    pub registry: Arc<Registry>,
    pub admin: Arc<AdminService>,
    pub auth: Arc<Auth>,
    pub metrics: Arc<Metrics>,
    pub health: Health,
    pub proxies: TrustedProxies,
    pub relay: Option<Relay>,
}
