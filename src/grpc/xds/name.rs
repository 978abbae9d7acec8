//! What a client dials: `[GROUP/]app[;label=value,...][;least-requests]`.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::model::{Field, Invalid, Labels, Scope};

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
        let (group, appname) = path.split_once('/').unwrap_or(("", path));
        Field::Appname.check(!appname.trim().is_empty(), "must not be blank")?;
        let (mut labels, mut balancing) = (BTreeMap::new(), Balancing::default());
        for option in options.split([';', ',']).filter(|option| !option.is_empty()) {
            match (option, option.split_once('=')) {
                ("in-turn", _) => balancing = Balancing::InTurn,
                ("least-requests", _) => balancing = Balancing::LeastRequests,
                (_, Some((name, value))) if !name.ends_with('!') => {
                    drop(labels.insert(name.into(), value.into()))
                }
                _ => {
                    return Err(Field::Name
                        .breaks("may go on only with label=value, in-turn or least-requests"));
                }
            }
        }
        let selector = Labels::new(Field::Selector, &labels)?;
        Ok(Self { scope: Scope { selector, ..Scope::new(group, appname)? }, balancing })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_app_and_may_give_a_group_a_selector_and_the_balancing() {
        for (text, app, selector, balancing) in [
            ("billing", "EXECUTOR/billing", "", Balancing::InTurn),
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
        for text in ["", "G/", "a/b/c", "a;random", "a;zone!=east", "a;=b"] {
            assert!(Name::parse(text).is_err(), "{text}");
        }
    }
}
