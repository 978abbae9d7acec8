//! Validated names, stored entries and events. Nothing here knows tokio, tonic or sled.

mod endpoint;
mod endpoint_id;
mod entry;
mod event;
mod host;
mod invalid;
mod labels;
mod names;
mod overrides;
mod record;
mod remark;
mod scope;
mod time;
mod txn;
mod watcher;

pub use self::{
    endpoint::{Attributes, Depth, Endpoint, Weight},
    endpoint_id::EndpointId,
    entry::{Drain, Entry, Key},
    event::{By, Departure, Event, EventKind, Subject},
    host::Host,
    invalid::{Field, Invalid},
    labels::Labels,
    names::{
        AppKey, InstanceId, InstanceKey, ManualList, search_text, watcher_name, watcher_problem,
    },
    overrides::{Overrides, Unset},
    record::{
        Claims, Grace, Life, Mark, Record, Registration, Renewal, SessionId, Spec, Standing,
        Status, Via,
    },
    remark::Remark,
    scope::{AppFilter, Scope},
    time::{WallTime, seconds},
    txn::{Txn, Verdict, Write},
    watcher::{Awaited, LastSeen, Tally, WatcherInfo},
};
pub(crate) use crate::limits;
