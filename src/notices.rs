//! Troubles that no list or event shows. Each is logged once, and stays in the problems view for a while.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::InstanceKey;

/// Of one kind. Past that, new ones are dropped until old ones have run out.
const LIMIT: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    #[cfg(feature = "etcd")]
    EtcdQuota,
    #[cfg(feature = "etcd")]
    EtcdQuotaUnknown,
    MaxStreams,
    XxlAdmin,
    XxlDatabase,
    XxlBehind,
    HoldingBack,
    XxlRefuses,
    XxlManualGroup,
    XxlListTooLong,
    XxlNoGroup,
    XxlJobsFailed,
    TwoOrigins,
    NotForXds,
}

impl Kind {
    /// Whether it matters only while its subject is on the list.
    pub fn is_about_listed_address(self) -> bool {
        self == Self::NotForXds
    }

    pub fn summary(self) -> &'static str {
        match self {
            #[cfg(feature = "etcd")]
            Self::EtcdQuota => "etcd is near its quota",
            #[cfg(feature = "etcd")]
            Self::EtcdQuotaUnknown => "cannot tell how near etcd is to its quota",
            Self::MaxStreams => "at --max-streams: refusing new streams",
            Self::XxlAdmin => "cannot send registrations to the xxl-job admin",
            Self::XxlDatabase => "cannot use the xxl-job admin's database",
            Self::XxlBehind => "the xxl-job admin is behind",
            Self::XxlRefuses => "the xxl-job admin refuses an app's registrations",
            Self::XxlManualGroup => {
                "a manual group of the xxl-job admin has an address that is not listed"
            }
            Self::XxlListTooLong => "an app's list is too long for the xxl-job admin's database",
            Self::XxlNoGroup => "the xxl-job admin has no group for an app",
            Self::XxlJobsFailed => "failed the xxl-job jobs of a dead executor",
            Self::HoldingBack => {
                "this store is new to some watchers, which keep their lists for now"
            }
            Self::TwoOrigins => "two machines register one address",
            Self::NotForXds => "xDS clients are not sent every address",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Notice {
    pub kind: Kind,
    /// None if it is about the whole server.
    pub subject: Option<InstanceKey>,
    pub cause: String,
}

impl Notice {
    pub fn of_server(kind: Kind, cause: impl Into<String>) -> Self {
        Self { kind, subject: None, cause: cause.into() }
    }

    /// A notice replaces the one of its kind that has the same topic.
    fn topic(&self) -> &str {
        match (&self.subject, self.kind) {
            (Some(key), Kind::TwoOrigins | Kind::XxlManualGroup | Kind::XxlJobsFailed) => {
                key.as_str()
            }
            (Some(key), _) => key.app_str(),
            (None, _) => "",
        }
    }
}

/// By topic, each with its end.
type OfOneKind = BTreeMap<String, (Notice, Instant)>;

#[derive(Default)]
pub struct Notices(Mutex<BTreeMap<Kind, OfOneKind>>);

impl Notices {
    /// Shows `notice` until it has not been raised for `lasts`, and logs it if it was not showing.
    pub fn raise(&self, notice: Notice, lasts: Duration) {
        let mut kinds = self.0.lock();
        let now = Instant::now();
        let shown = kinds.entry(notice.kind).or_default();
        let is_new = shown.get(notice.topic()).is_none_or(|(_, end)| *end <= now);
        if is_new {
            shown.retain(|_, (_, end)| now < *end);
        }
        if is_new && shown.len() >= LIMIT {
            return;
        }
        shown.insert(notice.topic().into(), (notice.clone(), now + lasts));
        drop(kinds);
        if is_new {
            let key = notice.subject.as_ref();
            let [group, app, address] =
                [InstanceKey::group, InstanceKey::appname, InstanceKey::address]
                    .map(|part| key.map(part));
            tracing::warn!(group, app, address, cause = notice.cause, "{}", notice.kind.summary());
        }
    }

    /// True if there were any.
    pub fn clear(&self, kind: Kind) -> bool {
        self.0.lock().remove(&kind).is_some()
    }

    /// Those about the whole server come first.
    pub fn current(&self) -> Vec<Notice> {
        let kinds = self.0.lock();
        let now = Instant::now();
        let all = kinds.values().flat_map(BTreeMap::values);
        all.filter(|(_, end)| now < *end).map(|(notice, _)| notice.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    #[tokio::test(start_paused = true)]
    async fn they_run_out_and_a_flood_of_one_kind_hides_no_other() {
        let notices = Notices::default();
        let minute = Duration::from_secs(60);
        for n in 0..2 * LIMIT {
            let subject = Some(key("app", &n.to_string()));
            notices.raise(Notice { kind: Kind::TwoOrigins, subject, cause: String::new() }, minute);
        }
        notices.raise(Notice::of_server(Kind::XxlAdmin, "first"), minute);
        notices.raise(Notice::of_server(Kind::XxlAdmin, "second"), 2 * minute);
        assert_eq!((notices.current().len(), &*notices.current()[0].cause), (LIMIT + 1, "second"));
        tokio::time::advance(minute).await;
        assert_eq!(notices.current().len(), 1);
    }
}
