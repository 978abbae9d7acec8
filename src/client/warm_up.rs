//! Raises a new instance's weight step by step, so that it takes its full share only once it is warm.

use std::time::Duration;

use tokio::{sync::watch, time::sleep};

use super::keeper::State;
use crate::{limits, proto::RegisterRequest};

/// The first is for the start, and the others come at even intervals.
const PERCENTS: [u32; 6] = [10, 28, 46, 64, 82, 100];

/// Lowers the weight of `instance` at once, and returns the work of raising it. The time counts from
/// when the instance is first listed.
pub fn begin(
    instance: watch::Sender<RegisterRequest>,
    mut state: watch::Receiver<State>,
    span: Duration,
) -> impl Future<Output = Option<()>> {
    let full = instance.borrow().weight.unwrap_or(limits::DEFAULT_WEIGHT);
    // A weight out of range is left for the server to refuse.
    let steps =
        if span.is_zero() || !(1..=limits::WEIGHT).contains(&full) { &[][..] } else { &PERCENTS };
    let mut status = instance.subscribe();
    let set = move |percent: &u32| {
        instance.send_modify(|instance| instance.weight = Some((full * percent).div_ceil(100)))
    };
    steps.first().into_iter().for_each(&set);
    async move {
        status.wait_for(|instance| instance.status == "serving").await.ok()?;
        state.wait_for(|state| matches!(state, State::Registered(it) if !it.drained && !it.off_manual_list)).await.ok()?;
        for percent in steps.iter().skip(1) {
            sleep(span / (PERCENTS.len() as u32 - 1)).await;
            set(percent);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::attempt::Standing;

    #[tokio::test(start_paused = true)]
    async fn the_weight_rises_from_a_tenth_once_the_instance_is_listed() {
        let request =
            RegisterRequest { weight: Some(300), status: "serving".into(), ..Default::default() };
        let instance = watch::Sender::new(request);
        let state = watch::Sender::new(State::Trying(None));
        tokio::spawn(begin(instance.clone(), state.subscribe(), Duration::from_secs(60)));
        sleep(Duration::from_secs(500)).await;
        state.send_replace(State::Registered(Standing::default()));
        for weight in [30, 30, 84, 138, 192, 246, 300, 300] {
            assert_eq!(instance.borrow().weight, Some(weight));
            sleep(Duration::from_millis(11_900)).await;
        }
    }
}
