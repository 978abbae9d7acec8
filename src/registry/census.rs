//! Counts an app's serving instances by how they are heard from. Drained ones do not count.

use crate::model::Hearing;

#[derive(Clone, Copy, Default)]
pub struct Census([u32; 4]);

impl Census {
    pub fn add(&mut self, hearing: Hearing) {
        self.0[hearing as usize] += 1;
    }

    pub fn remove(&mut self, hearing: Hearing) {
        self.0[hearing as usize] -= 1;
    }

    pub fn count(self, hearing: Hearing) -> usize {
        self.0[hearing as usize] as usize
    }

    fn all(self) -> usize {
        self.0.iter().sum::<u32>() as usize
    }

    pub fn listed(self) -> usize {
        self.all() - self.count(Hearing::Unlisted)
    }

    /// Whether more than half are late, or are suspects.
    pub fn is_mostly_silent(self) -> bool {
        2 * self.count(Hearing::Heard) < self.all()
    }

    pub fn is_mostly_suspect(self) -> bool {
        2 * (self.count(Hearing::Spared) + self.count(Hearing::Unlisted)) > self.all()
    }
}
