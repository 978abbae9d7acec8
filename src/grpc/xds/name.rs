//! What a client dials: `app[;group.GROUP][;label=value,...][;label~value,...][;least-requests]`, or
//! `GROUP/app` in place of the first two. `=` selects, and `~` prefers.
//!
//! The name becomes the `:authority` of the client's calls. Clients write a `/` there as `%2F`, which
//! executors on hyper refuse.

use percent_encoding::percent_decode_str;

use crate::model::{Depth, Field, Invalid, Labels, Scope};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Balancing {
    #[default]
    InTurn,
    LeastRequests,
}

pub struct Name {
    pub scope: Scope,
    pub balancing: Balancing,
}

impl Name {
    /// Some clients decode `%XX` before they ask, and some do not.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let text = percent_decode_str(text).decode_utf8_lossy();
        let (path, options) = text.split_once(';').unwrap_or((&text, ""));
        let (mut group, appname) = path.split_once('/').unwrap_or(("", path));
        Field::Appname.check(!appname.trim().is_empty(), "must not be blank")?;
        let mut labels = Vec::new();
        let mut prefer = Vec::new();
        let mut balancing = Balancing::default();
        for option in options.split([';', ',']).filter(|option| !option.is_empty()) {
            match (option, option.split_once('=')) {
                ("in-turn", _) => balancing = Balancing::InTurn,
                ("least-requests", _) => balancing = Balancing::LeastRequests,
                (_, Some((name, value))) if !name.ends_with('!') => labels.push((name, value)),
                (_, None) if let Some(named) = option.strip_prefix("group.") => {
                    Field::Name.check(group.is_empty(), "must not have two groups")?;
                    group = named;
                }
                (_, None) if let Some(label) = option.split_once('~') => prefer.push(label),
                _ => {
                    let options =
                        "group.GROUP, label=value, label~value, in-turn or least-requests";
                    return Err(Field::Name.breaks(format_args!("may go on only with {options}")));
                }
            }
        }
        let selector = Labels::from_pairs(Field::Selector, labels.into_iter())?;
        let scope = Scope { depth: Depth::Weights, ..Scope::new(group, appname)? };
        Ok(Self {
            scope: scope
                .selecting(selector, &Labels::from_pairs(Field::Prefer, prefer.into_iter())?),
            balancing,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_app_and_may_give_a_group_a_selector_and_the_balancing() {
        for (text, app, selector, balancing) in [
            ("billing", "EXECUTOR/billing", "", Balancing::InTurn),
            ("billing;group.staging;group=a", "STAGING/billing", "group\ta\n", Balancing::InTurn),
            (
                "staging/billing;zone=east,k=v",
                "STAGING/billing",
                "k\tv\nzone\teast\n",
                Balancing::InTurn,
            ),
            (
                "%E8%B4%A6;zone=east;least-requests",
                "EXECUTOR/账",
                "zone\teast\n",
                Balancing::LeastRequests,
            ),
        ] {
            let Name { scope, balancing: found } = Name::parse(text).unwrap();
            assert_eq!(
                (scope.app.unwrap().as_str(), scope.selector.as_str(), found),
                (app, selector, balancing)
            );
        }
        let preferring = Name::parse("billing;zone~east;k=a~b").unwrap().scope;
        assert_eq!(preferring.preferred.unwrap().as_str(), "k\ta~b\nzone\teast\n");
        for text in [
            "",
            "a;k~1;k~2",
            "G/",
            "a/b/c",
            "a;random",
            "a;zone!=east",
            "a;=b",
            "a;k=1,k=2",
            "G/a;group.H",
        ] {
            assert!(Name::parse(text).is_err(), "{text}");
        }
    }
}
