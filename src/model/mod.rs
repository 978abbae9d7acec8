//! Validated names, stored entries, events and limits. Nothing here knows tokio, tonic or sled.

mod entry;
mod event;
pub mod limits;
mod names;
mod scope;

pub use entry::{Entry, Extras, Key, Record, Registration, Via, WallTime};
pub use event::{Event, EventKind};
pub use names::{AppKey, InstanceId, InstanceKey, Invalid, Labels, ManualList};
pub use scope::{AppFilter, Scope};
