//! `livelist export` and `livelist import`.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use indicatif::ProgressBar;
use livelist::{
    client::{Client, Error},
    proto::{ExportRequest, ImportRequest, Item, admin_client::AdminClient},
};
use prost::Message;
use tempfile::NamedTempFile;

use super::{
    output::{json, json_to, say, tell},
    remote::{Remote, call},
};

const BATCH_ITEMS: usize = 1000;
/// No valid item is this large, so a batch stays under the 1 MiB of a request.
const BATCH_BYTES: usize = 500 << 10;

#[derive(Args)]
pub struct Export {
    /// Write to this file, which is replaced only by a whole export
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

impl Export {
    async fn write(&self, out: &mut impl Write) -> anyhow::Result<()> {
        let mut stream = call!(self.remote.client().await?, AdminClient.export(ExportRequest {}))?;
        while let Some(message) =
            stream.message().await.map_err(Error::Refused).context("the export is incomplete")?
        {
            json_to(&mut *out, message.items)?;
        }
        Ok(())
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let Some(path) = &self.output else { return self.write(&mut io::stdout()).await };
        let cannot = || format!("cannot write {}", path.display());
        // The rename at the end would replace a link or a device, and not write to it.
        let path =
            fs::canonicalize(path).or_else(|_| std::path::absolute(path)).with_context(cannot)?;
        ensure!(path.is_file() || !path.exists(), "{}: it is no regular file", cannot());
        let dir = path.parent().with_context(cannot)?;
        let mut file = NamedTempFile::new_in(dir).with_context(cannot)?;
        tokio::select! {
            written = self.write(&mut file) => written?,
            _ = tokio::signal::ctrl_c() => bail!("interrupted, so nothing was written"),
        }
        file.as_file().sync_all().with_context(cannot)?;
        file.persist(&path).with_context(cannot)?;
        fs::File::open(dir)?.sync_all().with_context(cannot)
    }
}

#[derive(Args)]
pub struct Import {
    /// What `livelist export` wrote, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

/// Items that fit one call, and the number of each one's line.
#[derive(Debug, Default, PartialEq)]
struct Batch {
    items: Vec<Item>,
    lines: Vec<usize>,
}

fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Batch>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let mut batches = Vec::<Batch>::new();
    let mut room = 0_usize;
    for (number, line) in
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
    {
        ensure!(
            !(malformed && line.contains('\u{fffd}')),
            "line {number}: it is not UTF-8; save the file as UTF-8"
        );
        let item: Item = serde_json::from_str(line).map_err(|error| {
            anyhow!(
                "line {number}: {}",
                error.to_string().replace(" at line 1 column", " at column")
            )
        })?;
        ensure!(item.encoded_len() <= BATCH_BYTES, "line {number}: it is over 500 KiB");
        room = room.saturating_sub(item.encoded_len());
        match batches.last_mut().filter(|batch| room > 0 && batch.items.len() < BATCH_ITEMS) {
            Some(batch) => {
                batch.items.push(item);
                batch.lines.push(number);
            }
            None => {
                room = BATCH_BYTES;
                batches.push(Batch { items: vec![item], lines: vec![number] });
            }
        }
    }
    Ok(batches)
}

/// Refuses two lines that say different things about one subject, of which only one could hold.
fn check_subjects(batches: &[Batch]) -> anyhow::Result<()> {
    let mut seen = HashMap::new();
    for (item, line) in batches.iter().flat_map(|batch| batch.items.iter().zip(&batch.lines)) {
        let group = item.group.trim().to_uppercase();
        let group = if group == "EXECUTOR" { String::new() } else { group };
        let kind = item.kind.trim();
        let appname = item.appname.trim();
        let subject = (kind, group, appname, item.address.trim(), item.host.trim().to_lowercase());
        let Some((earlier, first)) = seen.insert(subject, (item, line)) else { continue };
        let what = match kind {
            "pin" => format!("manual lists for app {appname:?}"),
            "instance" => format!("records of {:?} in app {appname:?}", item.address),
            "settings" => format!("settings for {:?} in app {appname:?}", item.address),
            // Two drains of one subject have the same effect.
            _ => continue,
        };
        ensure!(earlier == item, "line {first} and line {line} have different {what}: keep one");
    }
    Ok(())
}

/// Returns how many items changed something.
async fn send(
    client: &Client,
    batches: &[Batch],
    validate_only: bool,
    progress: &ProgressBar,
) -> anyhow::Result<u32> {
    let mut imported = 0;
    for batch in batches {
        let request = ImportRequest { items: batch.items.clone(), validate_only };
        let reply = call!(client, AdminClient.import(request))?;
        if let Some(problem) = reply.problems.first() {
            bail!(
                "line {}: {}",
                batch.lines.get(problem.index as usize).unwrap_or(&0),
                problem.message
            );
        }
        imported += reply.imported;
        progress.inc(batch.items.len() as u64);
    }
    Ok(imported)
}

impl Import {
    fn read(&self) -> io::Result<Vec<u8>> {
        if self.file.as_os_str() != "-" {
            return fs::read(&self.file);
        }
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client().await?;
        let file = self.file.display();
        let untouched = || format!("nothing was imported from {file}");
        let batches = parse(&self.read().with_context(|| format!("cannot read {file}"))?)
            .with_context(untouched)?;
        check_subjects(&batches).with_context(untouched)?;
        let items: usize = batches.iter().map(|batch| batch.items.len()).sum();
        if items == 0 {
            tell(format_args!(
                "warning: {file} holds no items. Did the export that wrote it fail?"
            ));
        }
        let progress = ProgressBar::new(items as u64);
        send(&client, &batches, true, &progress).await.with_context(untouched)?;
        progress.reset();
        let imported = send(&client, &batches, false, &progress)
            .await
            .context("the import stopped partway, and is safe to repeat")?;
        progress.finish_and_clear();
        Ok(match self.remote.json {
            true => json([serde_json::json!({ "items": items, "imported": imported })]),
            false => say(format_args!(
                "imported {imported} of {items} items; {} were there already",
                items - imported as usize
            )),
        }?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let line = r#"{"kind":"drain","appname":"账单","address":"a:1"}"#;
        let windows = format!("\u{feff}{line}\r\n\r\n");
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let plain = parse(line.as_bytes()).unwrap();
        assert_eq!(plain[0].items[0].appname, "账单");
        assert_eq!(parse(windows.as_bytes()).unwrap(), plain);
        assert_eq!(parse(&utf16).unwrap(), plain);
    }

    #[test]
    fn a_line_may_take_every_form_that_protobufs_json_allows() {
        let plain = parse(br#"{"kind":"instance","ttl_seconds":60}"#).unwrap();
        for fields in [
            r#""ttl_seconds":"60""#,
            r#""ttlSeconds":60.0"#,
            r#""ttl_seconds":60,"labels":null,"addresses":null,"instanceId":null"#,
        ] {
            assert_eq!(
                parse(format!(r#"{{"kind":"instance",{fields}}}"#).as_bytes()).unwrap(),
                plain
            );
        }
        assert_eq!(parse(br#"{"ttl_seconds":null}"#).unwrap()[0].items, [Item::default()]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(500) })]
        #[test]
        fn a_spoilt_line_is_named_by_its_number_and_good_ones_are_all_kept(
            before in prop::collection::vec(prop_oneof![Just(r#"{"kind":"drain"}"#), Just(""), Just(" \r")], 0..9),
            spoilt in prop_oneof![
                any::<Vec<u8>>().prop_map(|bytes| [b"?", &bytes[..]].concat()),
                r#"\{"(ttl_seconds":(-1|1\.5|"x"|4294967296)|labels":\{"a":"1","a":"2"\}|kind":1|knd":"")\}"#.prop_map(String::into_bytes),
            ],
        ) {
            let good: String = before.iter().flat_map(|line| [line, "\n"]).collect();
            let kept = parse(good.as_bytes()).unwrap().into_iter().flat_map(|batch| batch.lines);
            prop_assert!(kept.eq((1..).zip(&before).filter(|(_, line)| line.contains("kind")).map(|(n, _)| n)));
            let error = parse(&[good.as_bytes(), &spoilt].concat()).unwrap_err().to_string();
            prop_assert!(error.starts_with(&format!("line {}: ", before.len() + 1)), "{}", error);
        }
    }
}
