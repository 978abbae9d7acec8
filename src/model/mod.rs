//! Validated names, stored entries, events and limits. Nothing here knows tokio, tonic or sled.

mod entry;
mod event;
mod host;
mod invalid;
mod labels;
pub mod limits;
mod names;
mod record;
mod remark;
mod scope;
mod time;
mod watcher;

pub use self::{
    entry::{Drain, Entry, Key},
    event::{By, Departure, Event, EventKind, Subject},
    host::Host,
    invalid::{Field, Invalid},
    labels::Labels,
    names::{AppKey, InstanceId, InstanceKey, ManualList, search_text, watcher_name},
    record::{Claims, Life, Mark, Record, Registration, Session, Standing, Via},
    remark::Remark,
    scope::{AppFilter, Scope},
    time::{WallTime, seconds},
    watcher::{Pass, WatcherInfo, WatcherPage},
};
