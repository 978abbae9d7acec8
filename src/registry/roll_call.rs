//! Goes through the stored watchers for which no server answers, for a wait or for a listing.

use tokio::{
    task::yield_now,
    time::{Instant, sleep_until},
};

use super::{clock::TICK, roster::Absence, shared::SharedState};
use crate::model::{Count, WatcherInfo, WatcherRecord};

const ROWS_PER_HOLD: usize = 1024;

#[derive(Default)]
pub struct RollCall {
    /// Each with the number under which it is stored.
    missing: Vec<(u64, WatcherInfo)>,
    pub given_up: Count,
}

impl RollCall {
    /// Takes a roll call of the stored watchers that are `wanted`.
    pub async fn of(shared: &SharedState, wanted: impl Fn(&WatcherRecord) -> bool) -> Self {
        let mut call = Self::default();
        let rows = shared.read(|state, _| state.roster.len());
        for start in (0..rows).step_by(ROWS_PER_HOLD).rev() {
            shared.read(|state, now| {
                let numbers = start..start + ROWS_PER_HOLD;
                let absentees = state.roster.absentees(numbers, &state.servers, now.time);
                for (id, record, absence) in absentees.filter(|(_, record, _)| wanted(record)) {
                    match absence {
                        Absence::Missing { until } => {
                            let since = until - state.settings.dead_timeout;
                            let info = record.described_as_missing(since.until(now.time));
                            call.missing.push((id, info));
                        }
                        Absence::GivenUp => {
                            call.given_up.add(1, std::iter::once_with(|| record.label()));
                        }
                    }
                }
            });
            if start > 0 {
                yield_now().await;
            }
        }
        call
    }

    pub fn is_anybody_missing(&self) -> bool {
        !self.missing.is_empty()
    }

    pub fn into_missing(self) -> Vec<WatcherInfo> {
        self.missing.into_iter().map(|(_, info)| info).collect()
    }

    /// Returns once none of the missing is missing any more, or else at the `deadline`.
    pub async fn wait_for_the_missing(&self, shared: &SharedState, deadline: Instant) {
        for (id, _) in &self.missing {
            let absence =
                || shared.read(|state, now| state.roster.absence(*id, &state.servers, now.time));
            while matches!(absence(), Some(Absence::Missing { .. })) {
                if deadline <= Instant::now() {
                    return;
                }
                sleep_until(deadline.min(Instant::now() + TICK)).await;
            }
        }
    }
}
