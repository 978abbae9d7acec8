//! The Prometheus metrics. Every label comes from a fixed set, but for the names of apps.

use std::{sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use strum::VariantArray;
use tonic::Code;

use crate::model::{AppKey, Departure};

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// How the xxl-job admin is keeping up.
#[derive(Default)]
pub struct XxlMetrics {
    pub held: Gauge,
    pub lag_seconds: Gauge<f64, AtomicU64>,
    pub database_down: Gauge,
    pub queries: Counter,
    pub lists_too_long: Gauge,
    pub apps_without_group: Gauge,
    pub running_jobs: Gauge,
    pub jobs_failed: Counter,
}

pub struct Metrics {
    pub xxl: XxlMetrics,
    calls: Family<Labels<2>, Counter>,
    call_seconds: Family<Labels<2>, Histogram, fn() -> Histogram>,
    departures: Family<Labels<1>, Counter>,
    commit_seconds: Histogram,
    store_errors: Counter,
    undecodable_records: Counter,
    monitor_lag: Gauge<f64, AtomicU64>,
    refused_connections: Counter,
    relay_failures: Counter,
    pass_through_refusals: Counter,
    compaction_failures: Counter,
    etcd_bytes: Gauge,
    etcd_quota_bytes: Gauge,
    etcd_quota_unknown: Gauge,
    xds_rejections: Counter,
}

/// The name that gRPC's specification gives a code.
pub fn code_name(code: Code) -> &'static str {
    [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ][code as usize]
}

fn by_app<'a>(
    values: impl Iterator<Item = (&'a AppKey, usize)>,
) -> Family<[(&'static str, String); 2], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (app, value) in values {
        let labels = [("group", app.group().into()), ("app", app.appname().into())];
        family.get_or_create(&labels).set(value as i64);
    }
    family
}

/// From 100 µs to 6.5 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 4.0, 9))
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            xxl: XxlMetrics::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(seconds),
            departures: Family::default(),
            commit_seconds: seconds(),
            store_errors: Counter::default(),
            undecodable_records: Counter::default(),
            monitor_lag: Gauge::default(),
            refused_connections: Counter::default(),
            relay_failures: Counter::default(),
            pass_through_refusals: Counter::default(),
            compaction_failures: Counter::default(),
            etcd_bytes: Gauge::default(),
            etcd_quota_bytes: Gauge::default(),
            etcd_quota_unknown: Gauge::default(),
            xds_rejections: Counter::default(),
        };
        // A rate misses the first departures of a series that does not start at 0.
        for reason in Departure::VARIANTS {
            metrics.departures.get_or_create(&[("reason", reason.into())]).get();
        }
        metrics
    }
}

impl Metrics {
    pub fn call(&self, method: &'static str, code: Code, took: Duration) {
        let labels = [("method", method), ("code", code_name(code))];
        self.calls.get_or_create(&labels).inc();
        self.call_seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn departure(&self, reason: Departure) {
        self.departures.get_or_create(&[("reason", reason.into())]).inc();
    }

    pub fn commit(&self, took: Duration, succeeded: bool) {
        self.commit_seconds.observe(took.as_secs_f64());
        self.store_errors.inc_by(u64::from(!succeeded));
    }

    pub fn undecodable_record(&self) {
        self.undecodable_records.inc();
    }

    pub fn monitor_lag(&self, lag: Duration) {
        self.monitor_lag.set(lag.as_secs_f64());
    }

    pub fn refused_connection(&self) {
        self.refused_connections.inc();
    }

    pub fn relay_failure(&self) {
        self.relay_failures.inc();
    }

    pub fn pass_through_refusal(&self) {
        self.pass_through_refusals.inc();
    }

    pub fn xds_rejection(&self) {
        self.xds_rejections.inc();
    }

    #[cfg(feature = "etcd")]
    pub fn compaction_failure(&self) {
        self.compaction_failures.inc();
    }

    #[cfg(feature = "etcd")]
    pub fn etcd_size(&self, bytes: u64, quota: u64) {
        self.etcd_bytes.set(bytes as i64);
        self.etcd_quota_bytes.set(quota as i64);
    }

    #[cfg(feature = "etcd")]
    pub fn etcd_quota_unknown(&self, is_unknown: bool) {
        self.etcd_quota_unknown.set(is_unknown.into());
    }

    /// The OpenMetrics text, with `gauges` (name, help, value) and the apps as they stand now.
    pub fn render(
        &self,
        lengths: &[(AppKey, usize)],
        retired: &[AppKey],
        gauges: &[(&str, &str, usize)],
    ) -> String {
        let mut all = Registry::with_prefix("livelist");
        for (name, help, value) in gauges {
            all.register(*name, *help, ConstGauge::new(*value as i64));
        }
        let listed = by_app(lengths.iter().map(|(app, length)| (app, *length)));
        all.register("app_listed", "Addresses that an app's schedulers get", listed);
        let retired = by_app(retired.iter().map(|app| (app, 1)));
        all.register("app_retired", "1 for an hour after an app was retired", retired);
        all.register("calls", "Calls answered", self.calls.clone());
        all.register(
            "call_seconds",
            "Time to answer a call or open a stream",
            self.call_seconds.clone(),
        );
        all.register("departures", "Instances that left", self.departures.clone());
        all.register("commit_seconds", "Time to commit a batch", self.commit_seconds.clone());
        all.register("store_errors", "Commits that failed", self.store_errors.clone());
        all.register(
            "undecodable_records",
            "Stored records skipped",
            self.undecodable_records.clone(),
        );
        all.register("monitor_lag_seconds", "How late the monitor is", self.monitor_lag.clone());
        all.register(
            "refused_connections",
            "Connections over the limit",
            self.refused_connections.clone(),
        );
        all.register(
            "xxl_relay_failures",
            "Calls not repeated to the admin",
            self.relay_failures.clone(),
        );
        all.register(
            "xxl_pass_through_refusals",
            "Job results and other calls that reached no admin",
            self.pass_through_refusals.clone(),
        );
        all.register(
            "etcd_compaction_failures",
            "Compactions that etcd refused or failed",
            self.compaction_failures.clone(),
        );
        all.register(
            "etcd_bytes",
            "The size of etcd's database; 0 if unknown",
            self.etcd_bytes.clone(),
        );
        all.register(
            "etcd_quota_bytes",
            "etcd's quota; 0 if unknown",
            self.etcd_quota_bytes.clone(),
        );
        all.register(
            "etcd_quota_unknown",
            "1 while etcd answers and its metrics cannot be read",
            self.etcd_quota_unknown.clone(),
        );
        all.register(
            "xds_rejections",
            "Replies that an xDS client rejected",
            self.xds_rejections.clone(),
        );
        let xxl = &self.xxl;
        for (name, help, gauge) in [
            ("xxl_admin_held", "Removed addresses that the admin may still use", &xxl.held),
            ("xxl_database_down", "1 while its database cannot be used", &xxl.database_down),
            ("xxl_lists_too_long", "Apps whose list its database cannot hold", &xxl.lists_too_long),
            ("xxl_apps_without_group", "Apps that it has no group for", &xxl.apps_without_group),
            ("xxl_running_jobs", "Jobs that its log shows as running", &xxl.running_jobs),
        ] {
            all.register(name, help, gauge.clone());
        }
        all.register(
            "xxl_admin_lag_seconds",
            "The age of its oldest removal",
            xxl.lag_seconds.clone(),
        );
        all.register(
            "xxl_jobs_failed",
            "Jobs that were reported as failed since their executor died",
            xxl.jobs_failed.clone(),
        );
        all.register("xxl_database_queries", "Queries of its database", xxl.queries.clone());
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode(&mut text, &all);
        text
    }
}
