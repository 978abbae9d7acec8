//! Validated names, stored entries and events. Nothing here knows tokio, tonic or sled.

mod admin_view;
mod claims;
mod endpoint;
mod endpoint_id;
mod entry;
mod event;
mod hearing;
mod host;
mod invalid;
mod labels;
mod names;
mod overrides;
mod record;
mod remark;
mod scope;
mod status;
mod time;
mod txn;
mod watcher;

pub use self::{
    admin_view::AdminView,
    claims::{Claims, Machine, Worker},
    endpoint::{Attributes, Depth, Endpoint, Weight},
    endpoint_id::EndpointId,
    entry::{Drain, Entry, Key},
    event::{By, Departure, Event, EventKind, Subject},
    hearing::{Hearing, Patience, SuspectAfter},
    host::Host,
    invalid::{Field, Invalid},
    labels::Labels,
    names::{
        AppKey, InstanceId, InstanceKey, ManualList, search_text, watcher_name, watcher_problem,
    },
    overrides::{Overrides, Unset},
    record::{Grace, Life, Mark, Record, Registration, Renewal, Spec, Standing, Via},
    remark::Remark,
    scope::{AppFilter, Scope},
    status::{SessionId, Status},
    time::{WallTime, seconds},
    txn::{Txn, Verdict, Write},
    watcher::{Awaited, Count, LastSeen, Tally, WatcherInfo, WatcherRecord},
};
pub(crate) use crate::limits;
