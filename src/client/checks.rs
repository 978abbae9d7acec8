//! Checks that an executor can take jobs: by its port, and by a function of its own.

use std::{
    fmt,
    net::{IpAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{net::TcpStream, time::timeout};
use tonic::transport::Uri;

const EVERY: Duration = Duration::from_secs(2);
/// Checks come this fast until the first pass, so that an executor is listed as soon as it listens.
const AT_FIRST_EVERY: Duration = Duration::from_millis(100);
const QUICK_TRIES: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(2);
const FAILURES: usize = 3;
const PASSES: usize = 2;

#[derive(Clone)]
pub struct HealthCheck(pub Arc<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>);

impl fmt::Debug for HealthCheck {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("HealthCheck")
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The host and port, if they are on this machine. Any other address may be behind NAT.
pub fn local_port(address: &str) -> Option<(String, u16)> {
    let uri: Uri = address.trim().parse().ok()?;
    let host = uri.host()?.trim_matches(['[', ']']);
    let is_local = match host.parse::<IpAddr>() {
        Ok(ip) => UdpSocket::bind((ip, 0)).is_ok(),
        Err(_) => host.eq_ignore_ascii_case("localhost") || host.eq_ignore_ascii_case(&host_name()),
    };
    uri.port_u16().filter(|_| is_local).map(|port| (host.into(), port))
}

/// The verdict is good from the first pass. After that, only several results in a row change it.
#[derive(Default)]
struct Verdict {
    is_good: bool,
    has_passed: bool,
    against: usize,
}

impl Verdict {
    fn take(&mut self, passed: bool) {
        self.against = if passed == self.is_good { 0 } else { self.against + 1 };
        let needed = match (self.is_good, self.has_passed) {
            (true, _) => FAILURES,
            (false, true) => PASSES,
            (false, false) => 1,
        };
        if self.against >= needed {
            self.is_good = passed;
            self.against = 0;
        }
        self.has_passed |= passed;
    }
}

pub struct Checks {
    address: String,
    port: Option<(String, u16)>,
    health_check: Option<HealthCheck>,
    verdict: Verdict,
    tries: usize,
}

impl Checks {
    /// None if there is nothing to check.
    pub fn new(
        address: String,
        port: Option<(String, u16)>,
        health_check: Option<HealthCheck>,
    ) -> Option<Self> {
        let has_any = port.is_some() || health_check.is_some();
        has_any.then_some(Self {
            address,
            port,
            health_check,
            verdict: Verdict::default(),
            tries: 0,
        })
    }

    async fn problem(&self) -> Option<String> {
        if let Some(port) = &self.port
            && let Err(error) = TcpStream::connect(port).await
        {
            return Some(format!("its port does not accept: {error}"));
        }
        let HealthCheck(check) = self.health_check.as_ref()?;
        (!check().await).then(|| "its health check fails".into())
    }

    /// Waits until the next check is due, makes it, and returns the verdict.
    pub async fn next(&mut self) -> bool {
        let pause = match self.tries {
            0 => Duration::ZERO,
            ..QUICK_TRIES if !self.verdict.has_passed => AT_FIRST_EVERY,
            _ => EVERY,
        };
        tokio::time::sleep(pause).await;
        let late = |_| Some("its check takes too long".into());
        let problem = timeout(TIMEOUT, self.problem()).await.unwrap_or_else(late);
        // Before the first verdict it counts as good, so that only a bad first verdict is logged.
        let was_good = self.verdict.is_good || self.tries == 0;
        self.tries += 1;
        self.verdict.take(problem.is_none());
        match (was_good, self.verdict.is_good, problem) {
            (true, false, Some(problem)) => {
                tracing::warn!("{} is off the list, since {problem}", self.address)
            }
            (false, true, _) => tracing::warn!("{} passes its checks", self.address),
            _ => {}
        }
        self.verdict.is_good
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_results_in_a_row_change_a_verdict() {
        let mut verdict = Verdict::default();
        let verdicts = "-+--+---+-++".chars().map(|result| {
            verdict.take(result == '+');
            if verdict.is_good { '+' } else { '-' }
        });
        assert_eq!(String::from_iter(verdicts), "-++++++----+");
    }

    #[test]
    fn only_an_address_of_this_machine_is_checked() {
        for address in ["127.0.0.1:9", "http://127.0.0.1:9/path"] {
            assert_eq!(local_port(address), Some(("127.0.0.1".into(), 9)));
        }
        for address in ["192.0.2.1:9", "a.example.com:9", "127.0.0.1", "queue-7"] {
            assert_eq!(local_port(address), None);
        }
    }
}
