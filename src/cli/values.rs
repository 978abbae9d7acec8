//! Reads and checks the values that several commands take.

use std::{collections::HashSet, time::Duration};

use anyhow::ensure;

/// Reads one `--selector` or `--prefer`. Other tools' operators would pass for part of a name or value, and
/// match nothing.
pub fn selector(text: &str) -> Result<(String, String), &'static str> {
    let plain = |(name, value): &(String, String)| {
        !name.trim_end().ends_with(['!', '<', '>']) && !value.starts_with(['=', '~'])
    };
    label(text).ok().filter(plain).ok_or(
        "a selector can only ask that a label has one exact value: give NAME=VALUE, and repeat \
         the flag to ask for several labels",
    )
}

/// Reads one `--label`.
pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("give it as NAME=VALUE")?;
    // Commands print several labels as `a=1, b=2`, and people paste that back.
    if value.split(", ").skip(1).any(|part| part.contains('=')) {
        return Err("this looks like several labels: repeat the flag for each");
    }
    Ok((name.into(), value.into()))
}

pub fn some_time(text: &str) -> anyhow::Result<Duration> {
    let span = humantime::parse_duration(text)?;
    let day = Duration::from_secs(86_400);
    ensure!((Duration::from_millis(10)..=day).contains(&span), "give from 10ms to 1day");
    Ok(span)
}

pub fn weight(text: &str) -> Result<u32, &'static str> {
    match text.trim().parse() {
        Ok(0) => Err("a weight is at least 1: to send an address no jobs, drain it"),
        Ok(weight @ ..=10_000) => Ok(weight),
        _ => Err("give a whole number from 1 to 10000"),
    }
}

/// Refuses a `flag` that was given twice for one label, since only one value could count.
pub fn check_distinct(flag: &str, labels: &[(String, String)]) -> anyhow::Result<()> {
    let mut names = HashSet::new();
    for name in labels.iter().map(|(name, _)| name.trim()) {
        ensure!(
            names.insert(name),
            "{flag} names the label {name:?} twice, and a label has one value"
        );
    }
    Ok(())
}

/// Refuses a port with no host, such as `:9999` or `9999`. A server listens on that, but nobody
/// can dial it.
pub fn check_host(address: &str) -> anyhow::Result<()> {
    let rest = address.trim().split_once("://").map_or(address.trim(), |(_, rest)| rest);
    let authority = rest.split('/').next().unwrap_or_default();
    let port = authority.strip_prefix(':').unwrap_or(authority);
    ensure!(
        port.is_empty() || !port.bytes().all(|byte| byte.is_ascii_digit()),
        "the address {address:?} names no host: give one that schedulers can reach, such as 10.0.0.7:{port}"
    );
    Ok(())
}
