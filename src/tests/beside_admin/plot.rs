//! What a seed stands for: a fleet, a trouble of livelist's, and what befalls one executor meanwhile.
//!
//! Plots stay clear of two limits that the manual states. An app's only executor gets no jobs while its
//! stop waits. And while one executor is a suspect, the freeze of another costs a larger share of the jobs.

use std::{ops::Range, time::Duration};

/// Every executor is listed by then, with livelist or without.
pub const BEGINS: Duration = Duration::from_secs(65);
pub const ENDS: Duration = Duration::from_secs(400);
pub const STEP: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fleet {
    /// They have livelist as their first URL, and the admin as their second.
    Plain,
    /// The same, under the wrapper.
    Wrapped,
    WrappedAndBeatingAtAdmin,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trouble {
    None,
    Frozen,
    Killed,
    DatabaseCut,
    AdminCut,
    /// The executors whose bits are set cannot reach livelist.
    ExecutorsCut(u8),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mishap {
    None,
    Stop,
    Kill,
    Freeze,
}

#[derive(Debug, Clone)]
pub struct Plot {
    pub fleet: Fleet,
    pub has_database: bool,
    pub first_sweep: Duration,
    /// When each executor first starts.
    pub starts: Vec<Duration>,
    pub trouble: Trouble,
    pub trouble_time: Range<Duration>,
    /// It befalls the first executor.
    pub mishap: Mishap,
    pub mishap_at: Duration,
    /// From its exit or freeze, until it runs again.
    pub away_for: Duration,
}

fn seconds(range: Range<u32>) -> Duration {
    STEP * fastrand::u32(range.start * 10..range.end * 10)
}

fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

impl Plot {
    pub fn of(seed: u64) -> Self {
        fastrand::seed(seed);
        let mishap = one_of(&[
            Mishap::None,
            Mishap::Stop,
            Mishap::Stop,
            Mishap::Kill,
            Mishap::Kill,
            Mishap::Freeze,
        ]);
        let executors = fastrand::usize(if mishap == Mishap::Stop { 2..=3 } else { 1..=3 });
        let cut = match mishap {
            Mishap::Freeze => Trouble::ExecutorsCut(one_of(&[1, u8::MAX])),
            _ => Trouble::ExecutorsCut(fastrand::u8(1..1 << executors)),
        };
        let troubles = [
            Trouble::None,
            Trouble::None,
            Trouble::Frozen,
            Trouble::Killed,
            Trouble::DatabaseCut,
            Trouble::AdminCut,
            cut,
            cut,
        ];
        let trouble_begins = BEGINS + seconds(10..40);
        let trouble_lasts = one_of(&[seconds(2..20), seconds(20..150)]);
        Self {
            fleet: one_of(&[Fleet::Plain, Fleet::Wrapped, Fleet::WrappedAndBeatingAtAdmin]),
            has_database: fastrand::u8(..3) > 0,
            first_sweep: seconds(0..30),
            starts: (0..executors).map(|_| seconds(1..30)).collect(),
            trouble: one_of(&troubles),
            trouble_time: trouble_begins..trouble_begins + trouble_lasts,
            mishap,
            mishap_at: trouble_begins - seconds(0..10)
                + trouble_lasts.mul_f64(1.3 * fastrand::f64()),
            away_for: one_of(&[seconds(1..3), seconds(3..60), ENDS]),
        }
    }

    /// Seeds seldom hit these: an executor stops for good in a long trouble, or nobody reaches livelist.
    pub fn chosen() -> Vec<Self> {
        let all_cut = Trouble::ExecutorsCut(u8::MAX);
        let mut plots = Vec::new();
        for fleet in [Fleet::Plain, Fleet::Wrapped, Fleet::WrappedAndBeatingAtAdmin] {
            for (trouble, lasts, mishap) in [
                (Trouble::Frozen, 40, Mishap::Stop),
                (Trouble::Killed, 40, Mishap::Stop),
                (Trouble::ExecutorsCut(1), 150, Mishap::Stop),
                (all_cut, 150, Mishap::Stop),
                (all_cut, 150, Mishap::None),
            ] {
                let at = |seconds| BEGINS + Duration::from_secs(seconds);
                plots.push(Self {
                    fleet,
                    has_database: true,
                    first_sweep: Duration::ZERO,
                    starts: vec![STEP, 100 * STEP],
                    trouble,
                    trouble_time: at(10)..at(10 + lasts),
                    mishap,
                    mishap_at: at(12),
                    away_for: ENDS,
                });
            }
        }
        plots
    }

    pub fn has(&self, trouble: Trouble, now: Duration) -> bool {
        self.trouble == trouble && self.trouble_time.contains(&now)
    }

    pub fn reaches_livelist(&self, executor: usize, now: Duration) -> bool {
        match self.trouble {
            _ if !self.trouble_time.contains(&now) => true,
            Trouble::Frozen | Trouble::Killed => false,
            Trouble::ExecutorsCut(which) => which & (1 << executor) == 0,
            _ => true,
        }
    }
}
