//! Reads everything that etcd holds under the prefix, as of one revision.
//!
//! For each page, etcd 3.4 walks its index to the end of the range, and writes wait meanwhile. So
//! the keys are read in many short ranges. etcd cannot say where to cut them, but the recent events
//! name a sample of the apps. A poor sample makes a load slower, and never wrong.

use std::{collections::BTreeSet, ops::Range, pin::pin, sync::Arc, time::Duration};

use etcd_client::{EventType, GetOptions, KeyValue};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::{sync::mpsc, task::spawn_blocking, time::timeout};

use super::link::Link;
use crate::{
    model::{Entry, Event, Write},
    registry::state::{Load, State},
};

/// The keys of the events. '0' is the character after '/'.
const EVENTS: Range<&str> = "/events/".."/events0";
const MOST_CUTS: usize = 64;
/// etcd makes one page while another is on its way.
const READS_AT_ONCE: usize = 2;
const FIRST_PAGE_KEYS: usize = 50_000;
/// The target size of a page. Small pages would make reading a long range quadratic, so each page asks
/// for as many keys as the last one suggests will fit.
const PAGE_BYTES: usize = 48 << 20;
const PAGE_WITHIN: Duration = Duration::from_secs(30);

/// The store at one revision.
#[derive(Clone)]
pub struct Contents {
    pub link: Arc<Link>,
    pub revision: i64,
}

impl Contents {
    /// Builds a state on a thread of its own, from the entries as they arrive. Events come last, oldest
    /// first.
    pub async fn build(&self, load: Load) -> anyhow::Result<State> {
        let events = self.link.key(EVENTS.start)..self.link.key(EVENTS.end);
        let stored: Vec<_> = self.pages(events).try_concat().await?;
        let mut events = Vec::from_iter(stored.iter().filter_map(|stored| self.decode(stored)));
        events.sort_by_key(|(_, version)| *version);
        let ranges = ranges(&self.link.prefix, &events);

        let (sender, mut pages) = mpsc::channel(READS_AT_ONCE);
        let this = self.clone();
        let built = spawn_blocking(move || {
            let stored = std::iter::from_fn(|| pages.blocking_recv()).flatten();
            let entries = stored.filter_map(|stored| this.decode(&stored));
            this.link.mirror.build(load, entries.chain(events))
        });
        self.send_pages(ranges, sender).await?;
        Ok(built.await?)
    }

    async fn send_pages(
        &self,
        ranges: Vec<Range<String>>,
        to: mpsc::Sender<Vec<KeyValue>>,
    ) -> anyhow::Result<()> {
        let ranges = stream::iter(ranges).map(|range| self.pages(range).boxed());
        let mut pages = pin!(ranges.flatten_unordered(READS_AT_ONCE));
        while let Some(page) = pages.try_next().await? {
            to.send(page).await?;
        }
        Ok(())
    }

    fn pages(&self, range: Range<String>) -> impl Stream<Item = anyhow::Result<Vec<KeyValue>>> {
        let options = GetOptions::new().with_range(range.end).with_revision(self.revision);
        stream::try_unfold(Some((range.start.into_bytes(), FIRST_PAGE_KEYS)), move |next| {
            let mut kv = self.link.kv.clone();
            let options = options.clone();
            async move {
                let Some((from, keys)) = next else { return Ok(None) };
                let call = kv.get(from, Some(options.with_limit(keys as i64)));
                let mut reply = timeout(PAGE_WITHIN, call).await??;
                let next = page_after(reply.kvs()).filter(|_| reply.more());
                Ok(Some((reply.take_kvs(), next)))
            }
        })
    }

    fn decode(&self, stored: &KeyValue) -> Option<(Entry, u64)> {
        match self.link.decode(stored, EventType::Put)? {
            Write::Put(entry) => Some((entry, stored.mod_revision() as u64)),
            _ => None,
        }
    }
}

/// Where the next page starts, and how many keys to ask for.
fn page_after(page: &[KeyValue]) -> Option<(Vec<u8>, usize)> {
    let from = [page.last()?.key(), b"\0"].concat();
    let size = |one: &KeyValue| size_of::<KeyValue>() + one.key().len() + one.value().len();
    Some((from, (page.len() * PAGE_BYTES).div_ceil(page.iter().map(size).sum())))
}

/// Ranges that hold each key under `prefix` once, except those of the `events`.
fn ranges(prefix: &str, events: &[(Entry, u64)]) -> Vec<Range<String>> {
    let events = events.iter().flat_map(|(entry, _)| match entry {
        Entry::Events(_, events) => &events[..],
        _ => &[],
    });
    let apps: BTreeSet<_> = events.filter_map(Event::app).collect();
    let cuts = apps.iter().step_by(apps.len() / MOST_CUTS + 1).map(|app| app.as_str());
    let starts: BTreeSet<_> = cuts.chain(["", EVENTS.start, EVENTS.end]).collect();
    let key = |name: &&str| [prefix, name].concat();
    let ends = starts.iter().skip(1).map(key).chain([format!("{}0", prefix.trim_end_matches('/'))]);
    let ranges = starts.iter().zip(ends).filter(|(start, _)| **start != EVENTS.start);
    ranges.map(|(start, end)| key(start)..end).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        model::{AppKey, EventKind, WallTime},
        testing::seeded,
    };

    fn ranges_after_events_of(apps: &[(String, String)]) -> Vec<Range<String>> {
        let apps = apps.iter().map(|(group, appname)| AppKey::new(group, appname).unwrap());
        let events = apps.map(|app| Event::of_app(WallTime(1), EventKind::Unpinned, app));
        ranges("/p/", &[(Entry::Events(1, events.collect()), 1)])
    }

    #[test]
    fn the_ranges_share_out_the_apps_of_the_events() {
        let apps = Vec::from_iter((0..1000).map(|n| ("G".to_owned(), n.to_string())));
        let ranges = ranges_after_events_of(&apps);
        let keys = || apps.iter().map(|(_, appname)| format!("/p/G/{appname}/a:1"));
        let most = ranges.iter().map(|range| keys().filter(|key| range.contains(key)).count());
        assert_eq!((ranges.len(), most.max()), (65, Some(16)));
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn every_key_of_ours_but_an_event_is_in_one_range(
            apps in prop::collection::vec(("[-0Gé]{1,2}", "[-0aé]{1,3}"), 0..200),
            keys in prop::collection::vec("/p[-/0](/events[-/0]|/pin/|)[-/0Gaé]{0,6}", 50),
        ) {
            let ranges = ranges_after_events_of(&apps);
            for key in keys {
                let is_wanted = key.starts_with("/p/") && !key.starts_with("/p//events/");
                let found = ranges.iter().filter(|range| range.contains(&key)).count();
                prop_assert_eq!(found, usize::from(is_wanted), "{}", key);
            }
        }
    }
}
