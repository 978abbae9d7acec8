//! The old records that running exports still need.
//!
//! An export walks a copy of the apps, which holds no records. It reads those from the directory,
//! so the directory keeps here the first value of each one that changes in the meantime.

use std::collections::HashMap;

use slab::Slab;
use tokio_util::sync::CancellationToken;

use crate::model::{InstanceKey, Record, limits};

#[derive(Default)]
pub struct Export {
    old: HashMap<InstanceKey, Record>,
    /// Each change makes the export's copy of the apps share less with the directory's.
    changes: usize,
    overtaken: CancellationToken,
}

#[derive(Default)]
pub struct Exports(Slab<Export>);

impl Exports {
    /// Returns the export's number, and a token that is cancelled when too much has changed.
    pub fn begin(&mut self) -> (usize, CancellationToken) {
        let number = self.0.insert(Export::default());
        (number, self.0[number].overtaken.clone())
    }

    /// The caller frees what this returns, after letting go of the roster's lock.
    pub fn end(&mut self, number: usize) -> Export {
        self.0.remove(number)
    }

    pub fn old_record(&self, number: usize, key: &InstanceKey) -> Option<&Record> {
        self.0[number].old.get(key)
    }

    /// Counts a change, which may have replaced or removed an `old` record.
    pub fn note(&mut self, old: Option<(&InstanceKey, &Record)>) {
        for (_, export) in &mut self.0 {
            export.changes += 1;
            if export.changes > limits::EXPORT_CHANGES {
                export.overtaken.cancel();
            } else if let Some((key, record)) = old {
                export.old.entry(key.clone()).or_insert_with(|| record.clone());
            }
        }
    }
}
