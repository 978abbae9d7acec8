//! Validated names, stored entries and events. Nothing here knows tokio, tonic or sled.

mod endpoint;
mod entry;
mod event;
mod host;
mod invalid;
mod labels;
mod names;
mod record;
mod remark;
mod scope;
mod time;
mod watcher;

pub use self::{
    endpoint::Endpoint,
    entry::{Drain, Entry, Key},
    event::{By, Departure, Event, EventKind, Subject},
    host::Host,
    invalid::{Field, Invalid},
    labels::Labels,
    names::{AppKey, InstanceId, InstanceKey, ManualList, search_text, watcher_name},
    record::{Claims, Grace, Life, Mark, Record, Registration, Session, Standing, Via},
    remark::Remark,
    scope::{AppFilter, Scope},
    time::{WallTime, seconds},
    watcher::{Awaited, LastSeen, Pass, Tally, WatcherInfo, WatcherPage},
};
pub(crate) use crate::limits;
