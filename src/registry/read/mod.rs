//! Answers readers. Whatever can be long works on a snapshot, outside the roster's lock.

mod events;
mod export;
mod find;
mod hints;
mod inspect;
mod lists;
mod pace;
mod pages;
mod problems;
pub(super) mod rows;
mod watch;

pub use self::{
    events::{EventFilter, EventPage},
    export::export,
    inspect::{Inspector, addresses_on},
    lists::{Encoder, List},
    pages::{Page, Pages},
    rows::{AppSummary, Details, First},
    watch::{Delta, Reporter, Update, Watch},
};
