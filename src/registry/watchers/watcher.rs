//! One watcher: who it is, and what it has yet to be told.
//!
//! It has no queue of messages. It has a note of each app that changed since it last read, and
//! its next message is made from the current state when it asks for one.

use std::{
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use smallvec::SmallVec;

use super::{
    edit::{Difference, Edit, Edits, Traces},
    notes::Notes,
    progress::Progress,
    removal::{Hosts, Removal},
};
use crate::{
    model::{AppKey, Depth, InstanceKey, LastSeen, Scope, WatcherInfo, WatcherRecord, limits},
    registry::{
        apps::{App, Apps},
        clock::Time,
        error::Error,
    },
};

/// A message takes no further app past this size, which bounds what a stalled stream holds.
pub const MESSAGE_BYTES: usize = 64 << 10;
/// Single changes kept for one delta watcher. Past that, it gets whole lists.
const EDITS: usize = 4096;
/// The same for a watcher of details. So many of the largest endpoints still fit a message.
const DETAILED_EDITS: usize = 1024;

/// What an app adds to a message besides its addresses: the names, the revision, and their tags.
pub fn overhead(app: &AppKey) -> usize {
    app.as_str().len() + 24
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    WholeLists,
    Deltas,
}

/// What a watcher says of itself.
pub struct Profile {
    pub scope: Arc<Scope>,
    pub form: Form,
    pub name: String,
    pub origin: Option<IpAddr>,
    pub confirms: bool,
    /// The watcher's own id, and the number of this stream. Only a watcher that gives these is stored.
    pub succession: Option<(u64, u64)>,
    pub last_seen: Option<LastSeen>,
}

impl Profile {
    pub fn new(scope: Scope, form: Form) -> Self {
        Self {
            scope: scope.into(),
            form,
            name: String::new(),
            origin: None,
            confirms: false,
            succession: None,
            last_seen: None,
        }
    }

    /// Its number, and what is to be stored under that. None for one that is not stored.
    pub fn record(&self) -> Option<(u64, WatcherRecord)> {
        let (id, stream) = self.succession?;
        let record = WatcherRecord {
            name: self.name.clone(),
            origin: self.origin,
            group: self.scope.group.clone(),
            app: self.scope.app.clone(),
            narrowed: !self.scope.filter.allows_whole_groups(),
            server: 0,
            stream,
            given_up_at: None,
        };
        Some((id, record))
    }

    /// Its name, or else its origin.
    pub fn label(&self) -> String {
        let origin = self.origin.filter(|_| self.name.is_empty());
        origin.map_or_else(|| self.name.clone(), |ip| ip.to_string())
    }
}

/// What has become of a watcher's stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Contact {
    Open,
    /// The watcher's own process has closed it.
    Closed,
    /// It has ended in some other way, so the watcher may still be running.
    Lost,
}

/// How one app's list differs from the watcher's copy.
struct Unread {
    difference: Difference,
    detail: Detail,
    hosts: Hosts,
    /// When the first of the changes was made.
    since: Time,
}

enum Detail {
    Edits(Edits),
    WholeList,
    /// A manual list was set or lifted, and this is the app just before. Working out what that did
    /// to each address would hold the lock too long. `difference` counts up to that moment.
    Replaced(Arc<App>),
}

/// What a watcher is to be told in one message.
#[derive(Default)]
pub struct Changes {
    pub edits: SmallVec<[(AppKey, Edits); 1]>,
    pub lists: Vec<(AppKey, WholeList)>,
}

/// The list of `app`, unless the watcher has just that already.
pub struct WholeList {
    pub app: Arc<App>,
    /// Set when the watcher's copy may equal the new list. The copy's fingerprint is that of this
    /// app's list, XORed with the difference.
    pub copy: Option<(Arc<App>, Difference)>,
    /// For a delta watcher with a preference. The edits are sent in place of the list, unless the
    /// watcher switches between its two selectors.
    pub edits: Option<Edits>,
}

/// The apps whose changes a watcher must be told of, since it has their lists already.
pub enum Told {
    Nothing,
    UpTo(AppKey),
    Everything,
}

pub struct Watcher {
    profile: Box<Profile>,
    /// Copied from the profile, so that publishing a change need not follow that pointer.
    form: Form,
    depth: Depth,
    /// Neither labels nor its token narrow what it gets of its app or group.
    gets_all: bool,
    pub(super) progress: Progress,
    contact: Contact,
    /// It is sent no lists yet, since its own may be better.
    pub(super) held_back: bool,
    told: Told,
    /// In the order in which they changed, so that busy apps cannot starve the others.
    unread: Notes<Unread>,
    /// The number of edits in `unread`.
    edits: usize,
    generation: u32,
    /// It has left more unread than is kept for a watcher, and must watch again.
    fell_behind: bool,
    waker: Option<Waker>,
}

impl Watcher {
    pub fn new(profile: Profile, progress: Progress, held_back: bool, generation: u32) -> Self {
        let &Scope { ref app, ref selector, ref preferred, ref filter, depth, .. } =
            &*profile.scope;
        let form = profile.form;
        let gets_all = selector.is_empty()
            && preferred.is_none()
            && (app.is_some() || filter.allows_whole_groups());
        Self {
            profile: profile.into(),
            form,
            depth,
            gets_all,
            progress,
            contact: Contact::Open,
            held_back,
            told: Told::Nothing,
            unread: Notes::default(),
            edits: 0,
            generation,
            fell_behind: false,
            waker: None,
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Gives the reason if the registry has ended it.
    pub fn check(&self, generation: u32) -> Result<(), Error> {
        match self.fell_behind {
            true => Err(Error::Behind),
            false if self.generation != generation => Err(Error::Reloaded),
            false => Ok(()),
        }
    }

    pub fn disconnect(&mut self, contact: Contact) {
        self.contact = contact;
    }

    pub fn is_silent(&self) -> bool {
        self.profile.confirms && self.contact == Contact::Lost
    }

    /// About how much work [`Self::done_with`] is, where 1 is the least.
    pub fn cost_of_asking(&self, removal: &Removal) -> usize {
        1 + if removal.app().is_none() { self.unread.len() / 16 } else { 0 }
    }

    /// When it is done with a removal, as far as is known now.
    pub fn done_with(&self, removal: &Removal) -> Time {
        let matters =
            |(app, unread): (_, &Unread)| removal.may_be_in(Some(app), unread.hosts, unread.since);
        let unsent = match removal.app() {
            Some(app) => self.unread.get(app).is_some_and(|unread| matters((app, unread))),
            None => self.unread.iter().any(matters),
        };
        if unsent { Time::NEVER } else { self.progress.done_with(removal) }
    }

    pub fn describe(&self, now: Time) -> WatcherInfo {
        let Profile { scope, name, origin, .. } = &*self.profile;
        let oldest = self
            .progress
            .open(now)
            .chain(self.unread.iter().next().map(|(_, unread)| unread.since))
            .min();
        WatcherInfo {
            name: name.clone(),
            origin: *origin,
            group: scope.group.clone(),
            app: scope.app.clone(),
            narrowed: !scope.filter.allows_whole_groups(),
            selector: scope.selector.clone(),
            prefer: scope.preference(),
            problem: self.progress.problem.as_deref().unwrap_or_default().into(),
            confirms: self.progress.confirms(),
            disconnected: self.contact != Contact::Open,
            silent: self.is_silent(),
            held_back: self.held_back,
            behind: self.unread.len() + self.progress.open(now).count(),
            behind_for: oldest.unwrap_or(now).until(now),
            holding: self.progress.holding(),
            server: String::new(),
        }
    }

    /// Says how far the initial state has come. Notes about apps past that are dropped.
    pub fn set_told(&mut self, told: Told) {
        if let Told::UpTo(last) = &told {
            self.unread.retain(|app| app <= last);
            self.edits = self.unread.iter().map(|(_, unread)| unread.edits()).sum();
        }
        self.told = told;
    }

    /// Ready with the changes for the next message, once there are any.
    pub fn poll_changes(&mut self, apps: &Apps, cx: &Context) -> Poll<Changes> {
        let changes = self.take_changes(apps);
        if changes.edits.is_empty() && changes.lists.is_empty() {
            self.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(changes)
    }

    /// Notes as much of an edit as this watcher can see.
    pub fn note_edit(
        &mut self,
        app: &AppKey,
        (key, Traces { fingerprint, hosts }): (&InstanceKey, Traces),
        edit: &Edit,
        now: Time,
    ) {
        let (seen, difference) = match self.gets_all {
            true => {
                let seen = edit.at(self.depth);
                let selected = seen.difference(fingerprint);
                (seen, Difference { selected, preferred: 0 })
            }
            false => edit.in_scope(&self.profile.scope, fingerprint),
        };
        if difference.is_none() {
            return;
        }
        self.note(app, now, |unread| {
            unread.hosts = unread.hosts.and(hosts);
            match &mut unread.detail {
                Detail::Replaced(_) => return,
                Detail::Edits(edits) => edits.push((key.clone(), seen)),
                Detail::WholeList => {}
            }
            unread.difference.add(difference);
        });
    }

    pub fn note_replacement(&mut self, app: &AppKey, before: &Arc<App>, now: Time) {
        self.note(app, now, |unread| {
            unread.hosts = Hosts::ANY;
            if !matches!(unread.detail, Detail::Replaced(_)) {
                unread.detail = Detail::Replaced(before.clone());
            }
        });
    }

    pub fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub fn fall_behind(&mut self) {
        self.fell_behind = true;
        self.told = Told::Nothing;
        self.unread = Notes::default();
        self.wake();
    }

    fn has_list_of(&self, app: &AppKey) -> bool {
        match &self.told {
            Told::Nothing => false,
            Told::UpTo(last) => app <= last,
            Told::Everything => true,
        }
    }

    /// Lets `change` add to the note about `app`, and keeps the notes within their bounds.
    fn note(&mut self, app: &AppKey, now: Time, change: impl FnOnce(&mut Unread)) {
        if !self.has_list_of(app) || !(self.gets_all || self.profile.scope.covers(app)) {
            return;
        }
        let detail = match self.form {
            Form::Deltas => Detail::Edits(Edits::new()),
            Form::WholeLists => Detail::WholeList,
        };
        let blank = Unread {
            difference: Difference::default(),
            detail,
            hosts: Hosts::default(),
            since: now,
        };
        let unread = self.unread.get_or_insert(app, blank);
        self.edits -= unread.edits();
        change(unread);
        let most_edits = if self.depth == Depth::Details { DETAILED_EDITS } else { EDITS };
        if self.edits + unread.edits() > most_edits {
            unread.detail = Detail::WholeList;
        }
        self.edits += unread.edits();
        if self.unread.len() > limits::APPS_BEHIND {
            self.fall_behind();
        }
        self.wake();
    }

    /// Takes the oldest notes, as many as make one message.
    fn take_changes(&mut self, apps: &Apps) -> Changes {
        let mut changes = Changes::default();
        let mut bytes = 0;
        let prefers = !self.gets_all && self.profile.scope.preferred.is_some();
        self.unread.take_while(|key, unread| {
            self.edits -= unread.edits();
            let current = || apps.get(key).cloned().unwrap_or_default();
            let mut whole_list = |copy: Option<_>, edits| {
                let app = current();
                let copy = copy.map(|base| (base, unread.difference));
                // The size of a list's attributes is not known yet, so no other app may follow it.
                bytes += if self.depth == Depth::Addresses {
                    app.candidate_bytes()
                } else {
                    MESSAGE_BYTES
                };
                changes.lists.push((key.clone(), WholeList { app, copy, edits }));
            };
            match std::mem::replace(&mut unread.detail, Detail::WholeList) {
                Detail::Replaced(before) => whole_list(Some(before), None),
                _ if unread.difference.is_none() => return true,
                Detail::WholeList => whole_list(prefers.then(current), None),
                Detail::Edits(edits) if prefers => whole_list(Some(current()), Some(edits)),
                Detail::Edits(edits) => {
                    let labels =
                        |edit: &Edit| edit.after.as_ref().map_or(0, |after| after.labels.bytes());
                    bytes += edits
                        .iter()
                        .map(|(key, edit)| key.list_bytes() + labels(edit))
                        .sum::<usize>();
                    changes.edits.push((key.clone(), edits));
                }
            }
            bytes += overhead(key);
            self.progress.taken(key, unread.hosts, unread.since);
            bytes < MESSAGE_BYTES
        });
        changes
    }
}

impl Unread {
    fn edits(&self) -> usize {
        if let Detail::Edits(edits) = &self.detail { edits.len() } else { 0 }
    }
}
