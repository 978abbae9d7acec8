//! What an address points to, whichever way it is spelled.

use super::{host::Host, names::InstanceKey};
use crate::address::Target;

/// `http://H:P/`, `http://H:P`, `HTTP://h:P/` and `H:P` are one endpoint of an app, while two paths
/// are two. An address with no port has no other spelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId(Box<str>);

fn canonical(key: &InstanceKey) -> Option<String> {
    let port = Target::parse(key.address())?.port()?;
    let host = Host::of(key)?;
    let rest = key.address().split_once("://").map_or(key.address(), |(_, rest)| rest);
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let user = &authority[..authority.rfind('@').map_or(0, |at| at + 1)];
    let (open, close) = if host.as_str().contains(':') { ("[", "]") } else { ("", "") };
    Some(format!(
        "{}/{user}{open}{host}{close}:{port}{}",
        key.app_str(),
        path.trim_end_matches('/')
    ))
}

impl EndpointId {
    pub fn of(key: &InstanceKey) -> Self {
        Self(canonical(key).map_or_else(|| key.as_str().into(), Into::into))
    }

    /// Returns the common spellings of this endpoint, as instance keys. `key` may be any spelling of
    /// it.
    pub fn usual_spellings(&self, key: &InstanceKey) -> [String; 3] {
        let (app, address) = self.0.split_at(key.app_str().len() + 1);
        [self.0.to_string(), format!("{app}http://{address}"), format!("{app}http://{address}/")]
    }

    /// Whether `key` is among its [usual spellings](Self::usual_spellings).
    pub fn is_usually(&self, key: &InstanceKey) -> bool {
        let own = &self.0[key.app_str().len() + 1..];
        let rest = key.address().strip_prefix("http://").and_then(|rest| rest.strip_prefix(own));
        key.address() == own || matches!(rest, Some("" | "/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    #[test]
    fn spellings_are_one_endpoint_and_paths_are_not() {
        let endpoints = [
            &["h:1", "http://h:1/", "http://h:1", "HTTP://H:1/", "https://h.:01//", "grpc://h:1"][..],
            &["http://h:1/a", "h:1/a/"],
            &["http://h:1/A"],
            &["http://h:1/?a"],
            &["http://me@h:1/"],
            &["http://h/", "h:80"],
            &["h"],
            &["H"],
            &["[::1]:1", "http://0:0:0:0:0:0:0:1:1/"],
            &["10.0.0.7:1", "http://[::ffff:10.0.0.7]:1"],
            &["unix:///a"],
            &["unix:///a/"],
        ];
        let all = || {
            (0..).zip(endpoints).flat_map(|(n, same)| same.iter().map(move |a| (n, key("app", a))))
        };
        for (n, one) in all() {
            let endpoint = EndpointId::of(&one);
            for (m, other) in all() {
                assert_eq!(endpoint == EndpointId::of(&other), n == m, "{one:?} {other:?}");
            }
            let usual = endpoint.usual_spellings(&one).contains(&one.as_str().into());
            assert_eq!(endpoint.is_usually(&one), usual, "{one:?}");
        }
    }
}
