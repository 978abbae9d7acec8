//! Makes sure of a death, by giving the process its time to come back.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{backend::Backend, deaths::Death, shared::SharedState};

/// If the server stays in trouble for this long, the death is taken as unproven.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Waits out the time in which the process may return. A freeze or cut-off of this server restarts that
/// time.
pub async fn is_certain(death: &Death, shared: &SharedState, backend: &dyn Backend) -> bool {
    let is_disproved = || shared.read(|state, _| death.is_disproved(state));
    let mut calm_since = death.at;
    while calm_since.elapsed() < death.back_within() {
        sleep(LOOK_EVERY).await;
        if shared.read(|state, now| state.explains_closes(now)) {
            calm_since = Instant::now();
        }
        if is_disproved() || death.at.elapsed() >= GIVE_UP_AFTER {
            return false;
        }
    }
    // The process may have come back at another server.
    backend.catch_up().await && !is_disproved()
}
