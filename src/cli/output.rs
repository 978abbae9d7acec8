//! Printing: results to stdout, the rest to stderr, and users' text only ever as text.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{self, Write},
};

use comfy_table::{Table, presets};
use serde::Serialize;

/// Spells out what would steer a terminal or reorder a line.
fn plain(text: &str) -> String {
    let hidden =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if hidden(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

pub fn say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain(&line.to_string()))
}

/// Prints a line to stderr. A failure is ignored, since there is nowhere to report it.
pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(&line.to_string()));
}

pub fn json<T: Serialize>(objects: impl IntoIterator<Item = T>) -> io::Result<()> {
    json_to(io::stdout().lock(), objects)
}

pub fn json_to<T: Serialize>(
    out: impl Write,
    objects: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    for object in objects {
        serde_json::to_writer(&mut out, &object)?;
        writeln!(out)?;
    }
    out.flush()
}

/// Labels or a selector, as they are typed.
pub fn pairs(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}

pub fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(Vec::from_iter(header));
    table.add_rows(
        rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| plain(&cell)))),
    );
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

/// Who did something and why, as in `by ops from 10.0.0.1: bad disk`. Empty if nothing is known.
pub fn remark(reason: &str, token_name: &str, caller: &str) -> String {
    let who =
        [("by", token_name), ("from", caller)].into_iter().filter(|(_, text)| !text.is_empty());
    let who = Vec::from_iter(who.map(|(word, text)| format!("{word} {text}"))).join(" ");
    Vec::from_iter([&*who, reason].into_iter().filter(|text| !text.is_empty())).join(": ")
}
