//! `livelist watchers`, and the wording of a wait that has failed.

use std::time::Duration;

use clap::Args;
use livelist::proto::{ListWatchersRequest, WaitResult, Watcher, watchers_client::WatchersClient};

use super::{
    output::{json, pairs, table, tell},
    remote::{Remote, call},
};

/// A failed wait's one line names at most this many.
const NAMED: usize = 10;

#[derive(Args)]
pub struct Watchers {
    /// Only those that are told of this app
    app: Option<String>,

    #[command(flatten)]
    remote: Remote,
}

/// Empty for a watcher that is up to date.
fn lag(watcher: &Watcher) -> String {
    let age = humantime::format_duration(Duration::from_millis(watcher.behind_millis));
    let parts = [
        watcher.disconnected.then(|| if watcher.silent { "silent" } else { "disconnected" }.into()),
        watcher.held_back.then(|| "held back until executors have returned".into()),
        (!watcher.problem.is_empty()).then(|| watcher.problem.clone()),
        (watcher.behind > 0).then(|| format!("{} behind, for {age}", watcher.behind)),
        (watcher.holding > 0).then(|| format!("still using {} removed", watcher.holding)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// How the watchers that are done came to count as done.
pub fn tally(result: &WaitResult) -> String {
    let WaitResult { watchers_confirmed: confirmed, watchers_assumed: assumed, .. } = result;
    let counts = format!("watchers: {confirmed} confirmed, {assumed} assumed done");
    match result.not_seen.is_empty() {
        true => counts,
        false => format!("{counts}; not seen: {}", result.not_seen.join("; ")),
    }
}

/// Says whom a wait has given up on, if anybody.
pub fn given_up(result: &WaitResult) -> Option<String> {
    let names = livelist::client::given_up(result);
    (!names.is_empty()).then(|| {
        format!("gave up on {}, which fell silent and may still send jobs", names.join(", "))
    })
}

pub fn why_not_done(result: &WaitResult) -> String {
    if result.lost_data {
        return "the server has lost its data, and its watchers get half a timeout to come back"
            .into();
    }
    match &*result.still_listed {
        "" if result.restarted && result.behind == 0 => {
            return "the server has just started, and its watchers may not be back".into();
        }
        "" => {}
        "manual" => return "a manual list keeps it listed".into(),
        _ => return "it is registered again, or under another spelling".into(),
    }
    let watcher = |watcher: &Watcher| {
        let name = if watcher.name.is_empty() { "a watcher" } else { &watcher.name };
        let at = if watcher.origin.is_empty() { "" } else { " at " };
        format!("{name}{at}{} ({})", watcher.origin, lag(watcher))
    };
    let silent = result.silent_replicas.iter().map(|name| format!("replica {name} (no answer)"));
    let mut named: Vec<_> = silent.chain(result.watchers.iter().map(watcher)).take(NAMED).collect();
    match (result.behind as usize).saturating_sub(named.len()) {
        0 => {}
        others if named.is_empty() => named.push(format!("{others} of its watchers")),
        others => named.push(format!("{others} more")),
    }
    format!("not done: {}", named.join(", "))
}

fn row(watcher: Watcher) -> [String; 7] {
    let lag = Some(lag(&watcher)).filter(|lag| !lag.is_empty()).unwrap_or("no".into());
    let app = if watcher.appname.is_empty() { "*".into() } else { watcher.appname };
    let confirms = if watcher.confirms { "yes" } else { "no" }.into();
    let preferred = watcher.prefer.iter().map(|(name, value)| format!("{name}~{value}"));
    let selected = Some(pairs(&watcher.selector)).filter(|text| !text.is_empty());
    let selector = Vec::from_iter(selected.into_iter().chain(preferred)).join(",");
    [watcher.name, watcher.origin, app, selector, watcher.replica, confirms, lag]
}

impl Watchers {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client().await?;
        let mut all = Vec::new();
        let group = self.remote.group;
        let appname = self.app.unwrap_or_default();
        let mut request = ListWatchersRequest { group, appname, ..Default::default() };
        loop {
            let page = call!(client, WatchersClient.list_watchers(request))?;
            if !page.silent_replica.is_empty() {
                tell(format_args!(
                    "warning: replica {} did not answer, and may have watchers",
                    page.silent_replica
                ));
            }
            all.extend(page.watchers);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        all.sort_by(|a, b| (&a.name, &a.origin).cmp(&(&b.name, &b.origin)));
        if self.remote.json {
            json(all)?;
        } else if all.is_empty() {
            tell("nobody is watching");
        } else {
            table(
                ["NAME", "FROM", "APP", "SELECTOR", "REPLICA", "CONFIRMS", "BEHIND"],
                all.into_iter().map(row),
            )?;
        }
        Ok(())
    }
}
