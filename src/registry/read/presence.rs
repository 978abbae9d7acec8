//! What is known of one address just now, for whoever keeps another system in step with the lists.

use std::time::Duration;

use super::inspect::Inspector;
use crate::{
    model::{InstanceKey, Record},
    registry::{catalog::Heard, sessions::Attached},
};

pub struct Presence {
    /// It is registered, or an operator has drained it or put it on a manual list.
    pub is_known: bool,
    /// Its endpoint is on the list, and it is registered or on a manual list in this very spelling.
    pub is_listed: bool,
    /// It is listed by a manual list.
    pub is_pinned: bool,
    /// A drain or a manual list keeps it off the list, or would.
    pub is_kept_off: bool,
    pub record: Option<Record>,
    /// The time since its last pulse or heartbeat. None if this server has had neither.
    pub silent_for: Option<Duration>,
    /// Silent for over half its timeout.
    pub is_overdue: bool,
    /// The server has not just been frozen or cut off. If it has, what it hears may be old.
    pub is_calm: bool,
}

impl Inspector {
    pub fn presence(&self, key: &InstanceKey) -> Presence {
        self.shared.read(|state, now| {
            let app = state.catalog.app_of(key);
            let slot = state.catalog.instance(key);
            let standing = state.catalog.standing(key);
            let is_named = slot.is_some() || app.is_some_and(|app| app.is_pinned(key));
            let is_listed = is_named && app.is_some_and(|app| app.lists_endpoint(key));
            let heard = slot.filter(|slot| slot.value.heard == Heard::Lately);
            Presence {
                is_known: is_named || app.is_some_and(|app| app.drained().contains_key(key)),
                is_listed,
                is_pinned: is_listed && app.is_some_and(|app| app.pin().is_some()),
                is_kept_off: standing.drained || standing.off_manual_list,
                record: slot.map(|slot| slot.value.record.clone()),
                silent_for: match state.attached(key) {
                    Some(Attached::Open) => Some(Duration::ZERO),
                    _ => heard.map(|slot| slot.value.heard_at.until(now.time)),
                },
                is_overdue: slot.is_some_and(|slot| state.is_overdue(key, slot, now.time)),
                is_calm: !state.explains_closes(now),
            }
        })
    }
}
