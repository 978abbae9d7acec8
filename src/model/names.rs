//! Names that have passed validation.

use std::{
    borrow::{Borrow, Cow},
    sync::Arc,
};

use arcstr::ArcStr;

use super::{
    invalid::{Field, Invalid, is_plain},
    limits,
};

/// Trims `text`, and checks what holds for every name.
fn name(field: Field, text: &str, max: usize) -> Result<&str, Invalid> {
    let text = text.trim();
    field.check(!text.is_empty(), "must not be blank")?;
    field.check(text.len() <= max, format_args!("must be at most {max} bytes"))?;
    field.check_printable(text)?;
    Ok(text)
}

/// A name that stands before a `/` in a key.
fn segment(field: Field, text: &str, max: usize) -> Result<&str, Invalid> {
    let text = name(field, text, max)?;
    field.check(!text.contains('/'), "must not contain '/'")?;
    Ok(text)
}

pub(super) fn group(text: &str) -> Result<Cow<'_, str>, Invalid> {
    let text = text.trim();
    // Upper-casing can lengthen a name, so it comes before the check.
    let upper: Cow<str> = if text.bytes().all(|byte| byte.is_ascii_uppercase()) {
        text.into()
    } else {
        text.to_uppercase().into()
    };
    segment(Field::Group, &upper, limits::GROUP_BYTES)?;
    Ok(upper)
}

fn address(text: &str) -> Result<&str, Invalid> {
    let text = name(Field::Address, text, limits::ADDRESS_BYTES)?;
    let several = !is_plain(text) && text.contains(|c: char| c == ',' || c.is_whitespace());
    Field::Address.check(!several, "must not contain a comma or whitespace")?;
    Ok(text)
}

pub(super) fn optional_text(field: Field, text: &str, max: usize) -> Result<String, Invalid> {
    Ok(if text.trim().is_empty() { String::new() } else { name(field, text, max)?.into() })
}

/// Checks the text of an operator's search.
pub fn search_text(text: &str) -> Result<&str, Invalid> {
    name(Field::Text, text, limits::ADDRESS_BYTES)
}

/// Checks a watcher's name, which may be blank.
pub fn watcher_name(text: &str) -> Result<String, Invalid> {
    optional_text(Field::Name, text, limits::NAME_BYTES)
}

/// What a watcher says is keeping it from applying its lists. It may be blank.
pub fn watcher_problem(text: &str) -> Result<String, Invalid> {
    optional_text(Field::Problem, text, limits::REASON_BYTES)
}

/// `GROUP/appname`. The keys of one group sort by appname.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppKey(ArcStr);

impl AppKey {
    pub fn new(group_name: &str, appname: &str) -> Result<Self, Invalid> {
        let group = group(group_name)?;
        let appname = segment(Field::Appname, appname, limits::APPNAME_BYTES)?;
        Ok(Self([&*group, "/", appname].concat().into()))
    }

    pub fn instance(&self, text: &str) -> Result<InstanceKey, Invalid> {
        Ok(InstanceKey([&self.0, "/", address(text)?].concat().into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn group(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn appname(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }
}

/// `GROUP/appname/address`, in one shared allocation. The keys of one app sort by address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceKey(ArcStr);

impl InstanceKey {
    pub fn new(group_name: &str, appname: &str, text: &str) -> Result<Self, Invalid> {
        let group = group(group_name)?;
        let appname = segment(Field::Appname, appname, limits::APPNAME_BYTES)?;
        Ok(Self([&*group, "/", appname, "/", address(text)?].concat().into()))
    }

    /// Reads what [`Self::as_str`] gives.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let mut parts = text.splitn(3, '/');
        let mut next = || parts.next().unwrap_or_default();
        Self::new(next(), next(), next())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `GROUP/appname`, by which an [`AppKey`] is looked up.
    pub fn app_str(&self) -> &str {
        &self.0[..self.0.len() - self.address().len() - 1]
    }

    pub fn app(&self) -> AppKey {
        AppKey(self.app_str().into())
    }

    pub fn group(&self) -> &str {
        self.part(0)
    }

    pub fn appname(&self) -> &str {
        self.part(1)
    }

    pub fn address(&self) -> &str {
        self.part(2)
    }

    fn part(&self, index: usize) -> &str {
        // For names this short, a set of characters is found faster than a single one.
        self.0.splitn(3, ['/']).nth(index).unwrap_or_default()
    }

    /// What the address adds to its app's encoded list: a tag, a length and the text.
    pub fn list_bytes(&self) -> usize {
        let len = self.address().len();
        len + if len < 128 { 2 } else { 3 }
    }
}

impl Borrow<str> for AppKey {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for InstanceKey {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Names one run of an executor's process.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(ArcStr);

impl InstanceId {
    /// Blank text is no id.
    pub fn new(text: &str) -> Result<Option<Self>, Invalid> {
        if text.trim().is_empty() {
            return Ok(None);
        }
        Ok(Some(Self(name(Field::InstanceId, text, limits::INSTANCE_ID_BYTES)?.into())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The addresses that an operator pinned for one app: sorted, distinct and never none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ManualList(Arc<[InstanceKey]>);

impl ManualList {
    /// An entry may hold several addresses joined by commas, as xxl-job writes them.
    pub fn new(app: &AppKey, entries: &[String]) -> Result<Self, Invalid> {
        let addresses = entries.iter().flat_map(|entry| entry.split(','));
        let mut keys = addresses
            .filter(|address| !address.trim().is_empty())
            .map(|address| app.instance(address))
            .collect::<Result<Vec<_>, _>>()?;
        keys.sort();
        keys.dedup();
        let max = limits::MANUAL_ADDRESSES;
        Field::Addresses.check(
            (1..=max).contains(&keys.len()),
            format_args!("must hold from 1 to {max} addresses"),
        )?;
        Ok(Self(keys.into()))
    }

    /// Keeps the first of the addresses for which `identity` is the same.
    pub fn distinct_by<T: Ord>(self, identity: impl Fn(&InstanceKey) -> T) -> Self {
        let mut seen = std::collections::BTreeSet::new();
        Self(self.0.iter().filter(|key| seen.insert(identity(key))).cloned().collect())
    }

    pub fn keys(&self) -> &[InstanceKey] {
        &self.0
    }

    pub fn addresses(&self) -> Vec<String> {
        self.0.iter().map(|key| key.address().to_owned()).collect()
    }

    pub fn contains(&self, key: &InstanceKey) -> bool {
        self.0.binary_search(key).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_trimmed_and_only_the_group_is_upper_cased() {
        let key = InstanceKey::new(" executor\t", " Billing ", " http://A:1/x \r\n").unwrap();
        assert_eq!(key.as_str(), "EXECUTOR/Billing/http://A:1/x");
        assert_eq!(key.app_str(), "EXECUTOR/Billing");
        assert_eq!(key.address(), "http://A:1/x");
    }

    #[test]
    fn each_character_is_judged_alike_in_a_plain_name_and_in_any_other() {
        for (c, rest) in ('\0'..='\u{3000}').flat_map(|c| [(c, 'z'), (c, 'é')]) {
            let text = format!("a{c}{rest}");
            assert_eq!(watcher_name(&text).is_err(), c.is_control(), "{c:?}");
            let refused = c.is_control() || c.is_whitespace() || c == ',';
            assert_eq!(address(&text).is_err(), refused, "{c:?}");
        }
    }

    #[test]
    fn a_group_that_grows_when_upper_cased_is_measured_as_stored() {
        let error = AppKey::new(&"ŉ".repeat(25), "a").unwrap_err();
        assert_eq!(error.to_string(), "group must be at most 50 bytes");
    }

    #[test]
    fn a_manual_list_takes_the_comma_joined_form() {
        let app = AppKey::new("g", "a").unwrap();
        let list = ManualList::new(&app, &["c:1, a:1,".into(), "a:1".into()]).unwrap();
        assert_eq!(list.addresses(), ["a:1", "c:1"]);
        assert!(ManualList::new(&app, &[" , ".into()]).is_err());
    }
}
