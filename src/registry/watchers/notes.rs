//! A map from apps to notes, in the order in which the notes were made.

use indexmap::IndexMap;

use crate::model::AppKey;

/// Most watchers have one note or none, so the oldest is kept inline. Telling a thousand watchers is
/// mostly a wait for memory, and a map would add two cache misses and a hash for each of them.
pub struct Notes<T> {
    oldest: Option<(AppKey, T)>,
    /// None while there is at most one note.
    later: Option<Box<IndexMap<AppKey, T>>>,
}

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self { oldest: None, later: None }
    }
}

impl<T> Notes<T> {
    pub fn len(&self) -> usize {
        usize::from(self.oldest.is_some()) + self.later.as_ref().map_or(0, |later| later.len())
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&AppKey, &T)> {
        let oldest = self.oldest.iter().map(|(app, note)| (app, note));
        oldest.chain(self.later.iter().flat_map(|later| later.iter()))
    }

    pub fn get(&self, app: &AppKey) -> Option<&T> {
        match &self.oldest {
            Some((oldest, note)) if oldest == app => Some(note),
            _ => self.later.as_ref()?.get(app),
        }
    }

    pub fn get_or_insert(&mut self, app: &AppKey, blank: T) -> &mut T {
        if self.oldest.as_ref().is_some_and(|(oldest, _)| oldest != app) {
            return self.later.get_or_insert_default().entry(app.clone()).or_insert(blank);
        }
        let (_, note) = self.oldest.get_or_insert_with(|| (app.clone(), blank));
        note
    }

    pub fn retain(&mut self, keep: impl Fn(&AppKey) -> bool) {
        self.oldest.take_if(|(app, _)| !keep(app));
        if let Some(later) = &mut self.later {
            later.retain(|app, _| keep(app));
        }
        self.tidy();
    }

    /// Gives the oldest notes to `take` and removes them, until it returns false or none is left.
    pub fn take_while(&mut self, mut take: impl FnMut(&AppKey, &mut T) -> bool) {
        let Some((app, mut note)) = self.oldest.take() else { return };
        if take(&app, &mut note)
            && let Some(later) = &mut self.later
        {
            let last = later.iter_mut().position(|(app, note)| !take(app, note));
            later.drain(..last.map_or(later.len(), |last| last + 1));
        }
        self.tidy();
    }

    /// After a removal, moves the oldest note inline, and frees a map that has become empty.
    fn tidy(&mut self) {
        let Some(later) = &mut self.later else { return };
        if self.oldest.is_none() {
            self.oldest = later.shift_remove_index(0);
        }
        self.later.take_if(|later| later.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_does_what_an_ordered_map_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut notes = Notes::default();
        let mut model = IndexMap::new();
        for _ in 0..2000 {
            let app = AppKey::new("G", &random.u8(..6).to_string()).unwrap();
            match random.u8(..6) {
                0 => {
                    notes.retain(|other| *other != app);
                    model.retain(|other, _| *other != app);
                }
                1 => {
                    let wanted = random.usize(1..5);
                    let mut taken = Vec::new();
                    notes.take_while(|app, note| {
                        taken.push((app.clone(), *note));
                        taken.len() < wanted
                    });
                    assert_eq!(taken, Vec::from_iter(model.drain(..wanted.min(model.len()))));
                }
                _ => {
                    *notes.get_or_insert(&app, 0) += 1;
                    *model.entry(app.clone()).or_insert(0) += 1;
                }
            }
            assert_eq!(Vec::from_iter(notes.iter()), Vec::from_iter(&model));
            assert_eq!(notes.get(&app), model.get(&app));
            assert_eq!(notes.len(), model.len());
        }
    }
}
