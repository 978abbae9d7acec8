//! The Attach streams on this server, and the instances that they hold.
//!
//! A stream begins to hold its instance when the record names the stream's session. It is ended
//! once, with its reason, when the instance leaves or passes to another process. Streams with
//! the same instance id do not end each other: the instance stays while any of them is open.

use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::oneshot;

use super::{clock::Time, error::Error, proxies::Proxies};
use crate::model::{Grace, InstanceKey, Life, Record, SessionId, Via, limits};

/// A proxy that has hung delivers the attempts that a client gave up meanwhile, each followed by
/// its close. So a stream that attaches a known instance again must last this long before its
/// close is taken for a crash.
const PROOF: Duration = Duration::from_secs(1);
/// A departure waits up to this long for another stream's registration, which may call it off.
const REGISTERING: Duration = Duration::from_secs(10);
/// The most sessions that a record names, besides its workers'. Only a client that leaks streams comes near it.
const SESSIONS: usize = 16;

struct Stream {
    session: SessionId,
    life: Life,
    ending: oneshot::Sender<Error>,
    /// A close after this time means a crash. None until the stream's registration has been applied.
    proven_at: Option<Time>,
}

impl Stream {
    fn is_holding(&self) -> bool {
        self.proven_at.is_some()
    }

    fn end(self, reason: Error) {
        let _ = self.ending.send(reason);
    }
}

/// The streams of one instance.
#[derive(Default)]
struct Hold {
    /// Oldest first.
    streams: Vec<Stream>,
    /// The sessions that the record still names, though their streams here are over.
    closed: Vec<SessionId>,
    /// Set when the executor's last stream here has been closed: when, and with what grace.
    closing: Option<(Time, Grace)>,
    /// A stream here that brings pulses, though the record names another as the newest.
    pulsing: Option<SessionId>,
}

impl Hold {
    fn holding(&self) -> impl Iterator<Item = &Stream> {
        self.streams.iter().filter(|stream| stream.is_holding())
    }

    fn is_over(&self) -> bool {
        self.streams.is_empty() && self.closed.is_empty()
    }
}

/// What the streams here mean for an instance.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Attached {
    /// An open stream keeps it alive.
    Open,
    /// A stream is open, and the instance lives by its deadline all the same.
    Renewing,
    /// The executor has closed its streams, and the instance leaves at this time.
    Closing(Time),
}

#[derive(Default)]
pub struct Sessions {
    /// The id of this server, which the sessions of its streams carry.
    server: u64,
    by_instance: IndexMap<InstanceKey, Hold>,
    streams: usize,
}

impl Sessions {
    pub fn new(server: u64) -> Self {
        Self { server, ..Self::default() }
    }

    /// Whether a change to this record has to go through [`Self::record_changed`].
    pub fn follows(&self, key: &InstanceKey, record: &Record) -> bool {
        self.has(key) || record.claims.sessions().iter().any(|named| named.is_at(self.server))
    }

    pub fn is_own(&self, session: SessionId) -> bool {
        session.is_at(self.server)
    }

    pub fn streams(&self) -> usize {
        self.streams
    }

    pub fn has(&self, key: &InstanceKey) -> bool {
        self.by_instance.contains_key(key)
    }

    pub fn attached(
        &self,
        key: &InstanceKey,
        record: &Record,
        deadline: Time,
        proxies: &Proxies,
    ) -> Option<Attached> {
        let hold = self.by_instance.get(key)?;
        if hold.holding().next().is_some() {
            let renews = hold.holding().all(|stream| stream.life == Life::Renewals);
            return Some(if renews { Attached::Renewing } else { Attached::Open });
        }
        // Any other session in the record is a stream that is open at another server.
        let all_closed = record.claims.sessions().iter().all(|named| hold.closed.contains(named));
        let patience = if hold.streams.is_empty() { Duration::ZERO } else { REGISTERING };
        let (closed_at, grace) = hold.closing.filter(|_| all_closed)?;
        let leaves_at = closed_at + grace.span() + patience;
        let is_crash = match grace {
            Grace::Exactly(_) => true,
            Grace::BehindProxy(_, proxy) => {
                leaves_at <= deadline && proxies.has_worked(proxy, closed_at)
            }
        };
        is_crash.then_some(Attached::Closing(leaves_at))
    }

    /// When an instance's last stream here was closed, and with what grace, if it has been.
    pub fn closing(&self, key: &InstanceKey) -> Option<(Time, Grace)> {
        self.by_instance.get(key)?.closing
    }

    /// Whether this stream holds the instance.
    pub fn holds(&self, key: &InstanceKey, session: SessionId) -> bool {
        let hold = self.by_instance.get(key);
        hold.is_some_and(|hold| hold.holding().any(|stream| stream.session == session))
    }

    /// Asks for this stream to be named first in the record. A proxy can deliver an old attempt late,
    /// which makes an abandoned stream the newest. Its server would then take the executor for silent.
    pub fn put_first(&mut self, key: &InstanceKey, session: SessionId) {
        self.edit(key, |hold| hold.pulsing = Some(session));
    }

    /// Returns the sessions that `record` should name, if it names others now. That is how other
    /// servers know which streams are open here.
    pub fn corrected_sessions(&self, key: &InstanceKey, record: &Record) -> Option<Vec<SessionId>> {
        let hold = self.by_instance.get(key)?;
        let named = record.claims.sessions();
        let open = named.iter().copied().filter(|session| !hold.closed.contains(session));
        let missing = hold.holding().map(|stream| stream.session).filter(|s| !named.contains(s));
        let mut sessions: Vec<_> =
            open.chain(missing).take(SESSIONS + record.claims.workers().len()).collect();
        sessions.sort_by_key(|session| Some(*session) != hold.pulsing);
        (!sessions.is_empty() && sessions != named).then_some(sessions)
    }

    /// Adds a stream whose registration is still to be made. The receiver gets its ending.
    pub fn open(&mut self, key: &InstanceKey, life: Life) -> (SessionId, oneshot::Receiver<Error>) {
        let session = SessionId::new_at(self.server);
        let (ending, ended) = oneshot::channel();
        self.by_instance.entry(key.clone()).or_default();
        self.edit(key, |hold| hold.streams.push(Stream { session, life, ending, proven_at: None }));
        (session, ended)
    }

    /// Once the executor has closed its stream here, counts its older streams as closed too if they
    /// are `lost`. It had moved away from them, and their server can no longer report their end.
    pub fn close_lost(
        &mut self,
        key: &InstanceKey,
        record: &Record,
        lost: impl Fn(SessionId) -> bool,
    ) {
        let Some(Hold { closed, closing: Some(_), .. }) = self.by_instance.get_mut(key) else {
            return;
        };
        let older = record.claims.sessions().iter().skip_while(|named| !closed.contains(named));
        let older = older.filter(|named| !closed.contains(named) && !named.is_at(self.server));
        closed.extend(Vec::from_iter(older.copied().filter(|named| lost(*named))));
    }

    /// Removes a stream. `grace` is set if the executor closed it. If the stream held the instance,
    /// this returns how the executor showed that it was alive.
    pub fn close(
        &mut self,
        key: &InstanceKey,
        session: SessionId,
        record: Option<&Record>,
        grace: Option<Grace>,
        now: Time,
    ) -> Option<Life> {
        let mut held_by = None;
        self.edit(key, |hold| {
            let stream = hold.streams.extract_if(.., |stream| stream.session == session).next();
            let Some(Stream { life, proven_at: Some(proven_at), .. }) = stream else { return };
            held_by = Some(life);
            if record.is_some_and(|record| record.claims.sessions().contains(&session)) {
                hold.closed.push(session);
            }
            let crashed = hold.holding().next().is_none() && proven_at <= now;
            hold.closing = grace.filter(|_| crashed).map(|grace| (now, grace));
        });
        held_by
    }

    /// Follows an instance's record from `old` to `new`.
    pub fn record_changed(
        &mut self,
        key: &InstanceKey,
        old: Option<&Record>,
        new: &Record,
        now: Time,
    ) {
        let named = |session: &SessionId| new.claims.sessions().contains(session);
        let old = old.filter(|old| old.id == new.id);
        let same_process = old.is_some() && new.id.is_some();
        let proof =
            if old.is_some_and(|old| old.via == Via::Attach) { PROOF } else { Duration::ZERO };
        let own = new.claims.sessions().iter().filter(|named| named.is_at(self.server));
        let own = Vec::from_iter(own.copied());
        self.by_instance.entry(key.clone()).or_default();
        self.edit(key, |hold| {
            for stream in hold.streams.iter_mut().filter(|stream| named(&stream.session)) {
                stream.proven_at.get_or_insert(now + proof);
            }
            let replaced = |stream: &mut Stream| {
                stream.is_holding() && !same_process && !named(&stream.session)
            };
            hold.streams.extract_if(.., replaced).for_each(|stream| stream.end(Error::Replaced));
            // The workers that have just left may not have closed their streams yet.
            let most = match new.claims.workers() {
                [] => limits::STREAMS_PER_INSTANCE,
                _ => limits::STREAMS_PER_INSTANCE * limits::WORKERS,
            };
            let surplus = hold.holding().count().saturating_sub(most);
            for stream in hold.streams.extract_if(.., |stream| stream.is_holding()).take(surplus) {
                stream.end(Error::Reattached);
            }
            hold.pulsing = None;
            // A stream may have closed while the write that names it was on its way.
            hold.closed.retain(|closed| named(closed) && !own.contains(closed));
            let is_open = |session: &SessionId| hold.streams.iter().any(|s| s.session == *session);
            hold.closed.extend(own.into_iter().filter(|session| !is_open(session)));
            // A heartbeat within the grace buys a whole timeout, like any other.
            if hold.closed.is_empty() || new.via != Via::Attach {
                hold.closing = None;
            }
        });
    }

    /// Ends the streams that hold an instance, and leaves it to its timeout.
    pub fn end_streams(&mut self, key: &InstanceKey, reason: &Error) {
        self.edit(key, |hold| {
            for stream in hold.streams.extract_if(.., |stream| stream.is_holding()) {
                hold.closed.push(stream.session);
                stream.end(reason.clone());
            }
            hold.closing = None;
        });
    }

    /// Ends the streams of an instance that has left.
    pub fn removed(&mut self, key: &InstanceKey, reason: &Error) {
        self.end_streams(key, reason);
        self.edit(key, |hold| hold.closed.clear());
    }

    /// The number of instances that have streams here. They are numbered from 0, and one that goes
    /// gives its number to the last. So a walk from the last to the first misses none that stay.
    pub fn len(&self) -> usize {
        self.by_instance.len()
    }

    /// Cancels the grace of the instance with this number, if its streams have closed, and returns its
    /// key. It then stays until its timeout.
    pub fn call_off_grace(&mut self, number: usize) -> Option<InstanceKey> {
        let (key, hold) = self.by_instance.get_index_mut(number)?;
        hold.closing = None;
        Some(key.clone())
    }

    /// Changes an instance's streams if it has any, and keeps the count of all streams.
    fn edit(&mut self, key: &InstanceKey, change: impl FnOnce(&mut Hold)) {
        let Some(hold) = self.by_instance.get_mut(key) else { return };
        self.streams -= hold.streams.len();
        change(hold);
        self.streams += hold.streams.len();
        if hold.is_over() {
            self.by_instance.swap_remove(key);
        }
    }
}
