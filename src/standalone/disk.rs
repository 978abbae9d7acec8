//! The data directory: one sled database, written a batch at a time and read only at start.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use prost::Message;

use super::{
    database::{self, Database},
    thread::DiskThread,
};
use crate::{
    model::{Txn, WallTime, Write},
    registry::{
        SharedState,
        state::{Load, State},
    },
    storage::{Alive, META_KEY, Meta, StoreError, codec, report_undecodable},
};

/// Where a single server writes. Tests put faults between it and the real one.
#[async_trait::async_trait]
pub trait Disk: Send + Sync {
    /// Writes durably, and records that the store now has every change up to `revision`. It skips
    /// events, which the journal saves in pages.
    async fn commit(&self, txns: &[Txn], revision: u64) -> Result<(), StoreError>;

    /// Records that the server is running now.
    async fn save_alive(&self) {}

    async fn close(&self);
}

pub struct SledDisk {
    writer: Arc<Mutex<Option<Writer>>>,
    thread: DiskThread,
}

struct Writer {
    dir: PathBuf,
    /// An error sticks to an open sled database, so a failed one is dropped and opened anew.
    database: Option<Database>,
    meta: Meta,
    /// sled rolls damage to recent data back in silence. This file holds the number of the last
    /// synced batch, which reveals that. It is a lower bound, so it needs no sync of its own.
    sequence_file: File,
    alive: Alive,
    _lock: File,
}

impl SledDisk {
    /// As [`Self::open`], on a thread of its own that then makes every write.
    pub async fn start(dir: PathBuf, shared: Arc<SharedState>) -> anyhow::Result<Self> {
        let thread = DiskThread::new()?;
        let disk = thread.run(move || Self::open(&dir, &shared)).await??;
        Ok(Self { thread, ..disk })
    }

    /// Opens or creates the store in `dir`, migrates it, and loads it into `shared`. It blocks.
    pub fn open(dir: &Path, shared: &SharedState) -> Result<Self, StoreError> {
        let lock = lock(dir)?;
        let sequence_path = dir.join("sequence");
        let last_synced = match fs::read(&sequence_path) {
            // A power cut can leave the file without its text.
            Ok(text) => Some(String::from_utf8_lossy(&text).trim().parse().unwrap_or(0)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(unusable(dir, error)),
        };
        let mut database = Database::open(&dir.join("sled")).map_err(|e| refusal(dir, e))?;
        let stored = read_meta(dir, &database, last_synced.unwrap_or(0))?;
        let mut meta = match (stored, last_synced) {
            (Some(meta), Some(_)) => meta,
            // Without that file, the database may have been rewound.
            (stored, _) => stored.unwrap_or_default().in_new_epoch(),
        };

        let alive = fs::read(dir.join("alive")).ok().and_then(|bytes| Alive::decode(&*bytes).ok());
        let now = shared.read(|_, now| now);
        let alive = alive.unwrap_or_default().resumed(now.wall);
        let revision = meta.begin_run(now.wall);
        let extra_time = alive.extra_time(now.wall);
        let mut loaded = 0;
        let load =
            Load { epoch: meta.epoch.clone(), revision, gaps: meta.gaps(), extra_time, server: 0 };
        let state = database.scan(|records| {
            let records = records.filter(|(key, _)| key != META_KEY.as_bytes());
            let entries = records.filter_map(|(key, value)| {
                loaded += 1;
                let report = |cause: Box<_>| report_undecodable(&key, &*cause, &shared.metrics);
                Some((codec::decode(&key, &value).map_err(report).ok()?, 0))
            });
            State::load(shared.settings, load, entries, now)
        });
        let state = state.map_err(|e| refusal(dir, e))?;
        shared.write(|empty, _| *empty = state);
        // An expiry takes a revision before it is written, and even while nothing can be. So
        // each entry has one reserved for its removal.
        meta.reserved_revision += loaded;

        // This completes a migration. It also stores a new epoch before the sequence file exists, so
        // that a crash cannot skip it.
        database.commit(sled::Batch::default(), 0, &meta).map_err(|e| refusal(dir, e))?;
        let sequence_file = open_file(&sequence_path).map_err(|e| unusable(dir, e))?;
        database::sync_dirs(dir).map_err(|e| unusable(dir, e))?;
        let writer = Writer {
            dir: dir.into(),
            database: Some(database),
            meta,
            sequence_file,
            alive,
            _lock: lock,
        };
        Ok(Self { writer: Arc::new(Mutex::new(Some(writer))), thread: DiskThread::default() })
    }
}

fn open_file(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).write(true).open(path)
}

fn lock(dir: &Path) -> Result<File, StoreError> {
    let file = fs::create_dir_all(dir).and_then(|()| open_file(&dir.join("lock")));
    let file = file.map_err(|e| unusable(dir, e))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError(format!(
            "{} is in use by another livelist: stop that one, or choose another --data-dir",
            dir.display()
        ))),
        Err(TryLockError::Error(error)) => Err(unusable(dir, error)),
    }
}

/// Reads the store's own record, and checks that nothing up to batch `synced` is missing.
pub(super) fn read_meta(
    dir: &Path,
    database: &Database,
    synced: u64,
) -> Result<Option<Meta>, StoreError> {
    let bytes = database.get(META_KEY).map_err(|e| refusal(dir, e))?;
    let meta = bytes.map(|bytes| Meta::decode(&*bytes)).transpose().map_err(|e| damaged(dir, e))?;
    let meta = meta.map(|meta| meta.migrated(&dir.display().to_string(), 0)).transpose()?;
    if meta.is_none() && !database.is_empty() {
        return Err(damaged(dir, "it has no format version"));
    }
    let found = meta.as_ref().map_or(0, |meta| meta.sequence);
    if found < synced {
        return Err(StoreError(format!(
            "the store in {0} is damaged: it ends at commit {found} of {synced}. \
             Restore a backup, or delete {0}/sequence to go on with what is left",
            dir.display()
        )));
    }
    Ok(meta)
}

fn unusable(dir: &Path, error: io::Error) -> StoreError {
    let dir = dir.display();
    StoreError(format!(
        "cannot use {dir}: {error}. Check its disk and permissions, or choose another --data-dir"
    ))
}

fn damaged(dir: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError(format!(
        "the store in {} is damaged ({cause}). Restore a backup, or move the directory away: \
         executors return with their next heartbeat",
        dir.display()
    ))
}

fn unwritable(cause: impl std::fmt::Display) -> StoreError {
    StoreError(format!("the store cannot write: {cause}"))
}

fn refusal(dir: &Path, error: sled::Error) -> StoreError {
    match error {
        sled::Error::Io(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            unusable(dir, error)
        }
        other => damaged(dir, other),
    }
}

impl Writer {
    fn commit(
        &mut self,
        batch: sled::Batch,
        writes: usize,
        revision: u64,
    ) -> Result<(), StoreError> {
        let mut database = self.database.take().map_or_else(|| self.reopen(), Ok)?;
        let mut next = self.meta.clone();
        next.sequence += 1;
        next.accounted_revision = Some(revision);
        // One revision for each write, and one for the expiry of what it adds.
        next.reserved_revision += 2 * writes as u64;
        database.commit(batch, writes, &next).map_err(unwritable)?;
        let text = format!("{:020}\n", next.sequence);
        self.sequence_file.write_all_at(text.as_bytes(), 0).map_err(unwritable)?;
        self.database = Some(database);
        self.meta = next;
        Ok(())
    }

    /// It is written in place, which a full disk allows. If it fails all the same, the next start
    /// only gives instances more time than they need.
    fn save_alive(&self) {
        let alive = self.alive.still(WallTime::now()).encode_to_vec();
        let _ = open_file(&self.dir.join("alive")).and_then(|file| file.write_all_at(&alive, 0));
    }

    fn reopen(&self) -> Result<Database, StoreError> {
        let database = Database::open(&self.dir.join("sled")).map_err(unwritable)?;
        read_meta(&self.dir, &database, self.meta.sequence)?;
        Ok(database)
    }
}

#[async_trait::async_trait]
impl Disk for SledDisk {
    async fn commit(&self, txns: &[Txn], revision: u64) -> Result<(), StoreError> {
        let mut batch = sled::Batch::default();
        let mut writes = 0;
        for write in txns.iter().flat_map(|txn| &txn.writes) {
            match write {
                Write::Put(entry) => {
                    batch.insert(&*codec::encode_key(&entry.key()), codec::encode_value(entry))
                }
                Write::Delete(key) => batch.remove(&*codec::encode_key(key)),
                Write::Event(_) => continue,
            }
            writes += 1;
        }
        let writer = self.writer.clone();
        let commit = self.thread.run(move || match &mut *writer.lock() {
            Some(writer) => writer.commit(batch, writes, revision),
            None => Err(StoreError("the store is closed".into())),
        });
        commit.await.map_err(|error| StoreError(error.to_string()))?
    }

    async fn save_alive(&self) {
        let writer = self.writer.clone();
        let _ = self.thread.run(move || writer.lock().as_ref().map(Writer::save_alive)).await;
    }

    async fn close(&self) {
        let writer = self.writer.clone();
        // Every commit is synced, so nothing is lost if closing fails.
        let _ =
            self.thread.run(move || writer.lock().take().as_ref().map(Writer::save_alive)).await;
    }
}
