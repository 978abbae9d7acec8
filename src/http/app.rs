//! What every route can reach.

use std::sync::Arc;

use crate::{
    auth::Auth,
    grpc::{Health, Services},
    metrics::Metrics,
    net::TrustedProxies,
    registry::Registry,
};

pub struct App {
    pub registry: Arc<Registry>,
    pub services: Arc<Services>,
    pub auth: Arc<Auth>,
    pub metrics: Arc<Metrics>,
    pub health: Health,
    pub proxies: TrustedProxies,
    /// The most apps that get a series in the metrics.
    pub app_series: usize,
}
