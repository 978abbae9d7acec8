//! sled 0.34 made safe to rely on. Each workaround stands beside its reason.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{BlockingRetryable, ConstantBuilder};
use prost::Message;
use sled::IVec;

use crate::storage::{META_KEY, Meta};

/// The default is 1 GiB, and memory already holds everything. A write reads its page, so less
/// makes registrations slower. Each MiB here takes several MiB of memory.
const CACHE_BYTES: u64 = 8704 << 10;

pub struct Database {
    db: sled::Db,
    /// Our own handle to sled's log.
    log: File,
    blobs: PathBuf,
    synced_blobs: HashSet<PathBuf>,
}

impl Database {
    /// The caller holds the data directory's lock.
    pub fn open(dir: &Path) -> sled::Result<Self> {
        fs::create_dir_all(dir)?;
        // A kill or a full disk during an earlier open leaves a half-written snapshot, after which
        // every open fails as "corrupted". The log holds all that it would.
        for path in files(dir)? {
            if path.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(path)?;
            }
        }
        // The background flusher stays on, since it also cleans segments.
        let config =
            sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).mode(sled::Mode::LowSpace);
        // The threads of a database just dropped can hold sled's lock a moment longer.
        let db = (|| unpanicked(|| config.open()))
            .retry(ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(100))
            .when(|error| error.to_string().contains("could not acquire lock"))
            .call()?;
        File::open(dir.join("conf"))?.sync_all()?;
        sync_dirs(dir)?;
        let log = File::open(dir.join("db"))?;
        Ok(Self { db, log, blobs: dir.join("blobs"), synced_blobs: HashSet::new() })
    }

    pub fn get(&self, key: &str) -> sled::Result<Option<IVec>> {
        unpanicked(|| self.db.get(key))
    }

    pub fn is_empty(&self) -> bool {
        self.db.is_empty()
    }

    /// Hands `read` every record in the order of its key. They end early on an error.
    pub fn scan<T>(
        &self,
        read: impl FnOnce(&mut dyn Iterator<Item = (IVec, IVec)>) -> T,
    ) -> sled::Result<T> {
        unpanicked(|| {
            let mut result = Ok(());
            let all = read(&mut self.db.iter().enumerate().map_while(|(index, record)| {
                if index % 256 == 0 {
                    collect_garbage(256);
                }
                record.map_err(|error| result = Err(error)).ok()
            }));
            result.map(|()| all)
        })
    }

    /// Writes `batch` and `meta` as one, so that they survive a power cut.
    pub fn commit(
        &mut self,
        mut batch: sled::Batch,
        writes: usize,
        meta: &Meta,
    ) -> sled::Result<()> {
        batch.insert(META_KEY, meta.encode_to_vec());
        unpanicked(|| {
            self.db.apply_batch(batch)?;
            // Never `flush_async`, which deadlocks.
            self.db.flush()
        })?;
        self.sync_blobs()?;
        // `flush` uses sync_file_range, which flushes neither metadata nor the drive's cache.
        self.log.sync_data()?;
        collect_garbage(writes);
        Ok(())
    }

    /// sled puts a large page, such as a long manual list, in a file that it never syncs.
    fn sync_blobs(&mut self) -> io::Result<()> {
        let blobs: HashSet<_> = files(&self.blobs)?.into_iter().collect();
        for blob in blobs.difference(&self.synced_blobs) {
            match File::open(blob) {
                // sled has replaced the page in the meantime.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => file?.sync_data()?,
            }
        }
        if !blobs.is_subset(&self.synced_blobs) {
            File::open(&self.blobs)?.sync_all()?;
        }
        self.synced_blobs = blobs;
        Ok(())
    }
}

/// sled frees replaced pages lazily, and under batches they pile up to gigabytes.
fn collect_garbage(writes: usize) {
    for _ in 0..4 + writes / 16 {
        crossbeam_epoch::pin().flush();
    }
}

/// sled can panic on damaged files.
fn unpanicked<T>(work: impl FnOnce() -> sled::Result<T>) -> sled::Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(sled::Error::ReportableBug("sled panicked".into())))
}

fn files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}

/// Makes the names in `dir`, and its own name, survive a power cut.
pub fn sync_dirs(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()?;
    match File::open(dir.join("..")) {
        // A parent that we may not read is not one in which we made `dir`.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        parent => parent?.sync_all(),
    }
}
