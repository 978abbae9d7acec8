//! A watcher's notes by app, in the order in which the apps changed.

use indexmap::IndexMap;

use crate::model::AppKey;

/// Most watchers have one note or none. The first is kept in place, since telling a thousand
/// watchers is mostly a wait for memory, and each allocation that it reaches adds to that.
pub struct Notes<T> {
    first: Option<(AppKey, T)>,
    /// Empty unless there is a first.
    rest: Option<Box<IndexMap<AppKey, T>>>,
}

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self { first: None, rest: None }
    }
}

impl<T> Notes<T> {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    /// Oldest first.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.first
            .iter()
            .map(|(_, note)| note)
            .chain(self.rest.iter().flat_map(|rest| rest.values()))
    }

    pub fn get(&self, app: &AppKey) -> Option<&T> {
        match &self.first {
            Some((first, note)) if first == app => Some(note),
            _ => self.rest.as_ref()?.get(app),
        }
    }

    pub fn get_or_insert(&mut self, app: &AppKey, blank: T) -> &mut T {
        if self.first.as_ref().is_some_and(|(first, _)| first != app) {
            return self.rest.get_or_insert_default().entry(app.clone()).or_insert(blank);
        }
        &mut self.first.get_or_insert_with(|| (app.clone(), blank)).1
    }

    pub fn retain(&mut self, keep: impl Fn(&AppKey) -> bool) {
        self.rest.iter_mut().for_each(|rest| rest.retain(|app, _| keep(app)));
        self.first = self.first.take().filter(|(app, _)| keep(app));
        self.refill(0);
    }

    /// Hands over the oldest notes, and forgets them, until `take` returns false or none is left.
    pub fn take_while(&mut self, mut take: impl FnMut(&AppKey, &mut T) -> bool) {
        let Some((app, mut note)) = self.first.take() else { return };
        let (mut more, mut taken) = (take(&app, &mut note), 0);
        while more
            && let Some((app, note)) = self.rest.as_mut().and_then(|rest| rest.get_index_mut(taken))
        {
            (more, taken) = (take(app, note), taken + 1);
        }
        self.refill(taken);
    }

    /// Drops the oldest `count` of the rest, and moves the next up if there is no first.
    fn refill(&mut self, count: usize) {
        let Some(rest) = &mut self.rest else { return };
        let moves_up = self.first.is_none() && count < rest.len();
        let last = rest.drain(..count + usize::from(moves_up)).next_back();
        self.first = self.first.take().or(last.filter(|_| moves_up));
        self.rest.take_if(|rest| rest.is_empty());
    }
}
