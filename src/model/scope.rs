//! What a read is about, and what its caller may see.

use std::{fmt, sync::Arc};

use wildmatch::WildMatch;

use super::{
    endpoint::Depth,
    event::{Event, Subject},
    invalid::Invalid,
    labels::Labels,
    names::{self, AppKey, InstanceKey},
};

/// In a pattern, `*` stands for any text and `?` for one character. The default matches anything.
#[derive(Debug, Clone, Default, PartialEq)]
struct Patterns(Option<Arc<[WildMatch]>>);

impl Patterns {
    fn new(patterns: &[String]) -> Self {
        let all = patterns.iter().any(|pattern| pattern.trim() == "*");
        Self((!all).then(|| patterns.iter().map(|p| WildMatch::new(p.trim())).collect()))
    }

    fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.iter().any(|p| p.matches(name)))
    }
}

impl fmt::Display for Patterns {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Some(patterns) = &self.0 else { return out.write_str("*") };
        out.write_str(&Vec::from_iter(patterns.iter().map(WildMatch::pattern)).join(", "))
    }
}

/// The apps that a caller may touch. The default allows all.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AppFilter {
    groups: Patterns,
    apps: Patterns,
}

impl AppFilter {
    pub fn new(groups: &[String], apps: &[String]) -> Self {
        let groups = Vec::from_iter(groups.iter().map(|group| group.to_uppercase()));
        Self { groups: Patterns::new(&groups), apps: Patterns::new(apps) }
    }

    /// Every app of every group.
    pub fn allows_all(&self) -> bool {
        self.groups.0.is_none() && self.allows_whole_groups()
    }

    /// Every app of the groups that it allows.
    pub fn allows_whole_groups(&self) -> bool {
        self.apps.0.is_none()
    }

    pub fn allows_group(&self, group: &str) -> bool {
        self.groups.matches(group)
    }

    /// The groups that it names with no wildcard, after the default group if it allows that.
    pub fn named_groups(&self) -> Vec<String> {
        let default = Scope::group_or_default("");
        let patterns =
            self.groups.0.iter().flat_map(|patterns| patterns.iter().map(WildMatch::pattern));
        let named = patterns.filter(|name| name != default && !name.contains(['*', '?']));
        self.allows_group(default).then(|| default.into()).into_iter().chain(named).collect()
    }

    pub fn allows(&self, group: &str, appname: &str) -> bool {
        self.allows_group(group) && self.apps.matches(appname)
    }

    pub fn allows_instance(&self, key: &InstanceKey) -> bool {
        self.allows(key.group(), key.appname())
    }

    pub fn allows_app(&self, app: &AppKey) -> bool {
        self.allows_all() || self.allows(app.group(), app.appname())
    }
}

impl fmt::Display for AppFilter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "apps {} in groups {}", self.apps, self.groups)
    }
}

/// One app or a whole group, narrowed by labels and by the caller's rights.
#[derive(Debug, Clone)]
pub struct Scope {
    pub group: String,
    pub app: Option<AppKey>,
    pub selector: Labels,
    /// A narrower selector, which takes the place of that one in each app where it finds anything.
    pub preferred: Option<Labels>,
    pub filter: AppFilter,
    pub depth: Depth,
}

impl Scope {
    /// A blank group means `EXECUTOR`, and a blank appname the whole group.
    pub fn new(group: &str, appname: &str) -> Result<Self, Invalid> {
        let group = names::group(Self::group_or_default(group))?.into_owned();
        let named = !appname.trim().is_empty();
        Ok(Self {
            app: named.then(|| AppKey::new(&group, appname)).transpose()?,
            group,
            selector: Labels::default(),
            filter: AppFilter::default(),
            preferred: None,
            depth: Depth::Addresses,
        })
    }

    /// Adds a selector and a preference. A preference is dropped if the selector contradicts or
    /// includes it.
    pub fn selecting(self, selector: Labels, prefer: &Labels) -> Self {
        let both = selector.overlaid(prefer);
        Self {
            preferred: (both != selector && both.satisfy(&selector)).then_some(both),
            selector,
            ..self
        }
    }

    /// The labels that it prefers, besides those that it selects.
    pub fn preference(&self) -> Labels {
        let is_own = |name: &str| self.selector.pairs().all(|(selected, _)| selected != name);
        self.preferred.as_ref().map(|both| both.only(is_own)).unwrap_or_default()
    }

    pub fn group_or_default(group: &str) -> &str {
        if group.trim().is_empty() { "EXECUTOR" } else { group }
    }

    /// A host's events belong to every whole group, for a caller who may read everything.
    pub fn covers_event(&self, event: &Event) -> bool {
        let (group, appname, _) = event.names();
        match (&event.subject, &self.app) {
            (Subject::Host(_), app) => app.is_none() && self.filter.allows_all(),
            (_, Some(only)) => (only.group(), only.appname()) == (group, appname),
            (_, None) => group == self.group && self.filter.allows(group, appname),
        }
    }

    /// Two texts between which the keys of all its apps sort, and those of no other.
    pub fn first_and_last_app(&self) -> (String, String) {
        match &self.app {
            Some(only) => (only.as_str().into(), only.as_str().into()),
            // '0' is the character after '/', and a key that ends there has no appname.
            None => (format!("{}/", self.group), format!("{}0", self.group)),
        }
    }

    /// The key of its one app, or else its group. Watchers are filed under this.
    pub fn subject(&self) -> &str {
        self.app.as_ref().map_or(&self.group, AppKey::as_str)
    }

    pub fn covers(&self, app: &AppKey) -> bool {
        match &self.app {
            Some(only) => only == app,
            None => app.group() == self.group && self.filter.allows_app(app),
        }
    }
}
