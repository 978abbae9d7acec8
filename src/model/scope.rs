//! What a read is about, and what its caller may see.

use std::sync::Arc;

use wildmatch::WildMatch;

use super::{
    invalid::Invalid,
    labels::Labels,
    names::{self, AppKey},
};

/// The apps that a caller may touch. The default allows all.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AppFilter(Option<Arc<[WildMatch]>>);

impl AppFilter {
    /// In a pattern, `*` stands for any text and `?` for one character.
    pub fn new(patterns: &[String]) -> Self {
        let all = patterns.iter().any(|pattern| pattern.trim() == "*");
        Self((!all).then(|| patterns.iter().map(|p| WildMatch::new(p.trim())).collect()))
    }

    pub fn allows_all(&self) -> bool {
        self.0.is_none()
    }

    pub fn allows(&self, appname: &str) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.iter().any(|p| p.matches(appname)))
    }
}

/// One app or a whole group, narrowed by labels and by the caller's rights.
#[derive(Debug, Clone)]
pub struct Scope {
    pub group: String,
    pub app: Option<AppKey>,
    pub selector: Labels,
    pub filter: AppFilter,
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
        })
    }

    pub fn group_or_default(group: &str) -> &str {
        if group.trim().is_empty() { "EXECUTOR" } else { group }
    }

    pub fn covers(&self, app: &AppKey) -> bool {
        match &self.app {
            Some(only) => only == app,
            None => app.group() == self.group && self.filter.allows(app.appname()),
        }
    }
}
