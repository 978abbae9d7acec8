//! The thread that waits for the disk.

use std::io;

use tokio::{
    runtime::{Builder, Runtime},
    task::{JoinHandle, spawn_blocking},
};

/// In tokio's shared pool, commits take turns on three threads, and the allocator keeps a heap of
/// sled's pages for each. So a server gives them a pool of one.
///
/// The default is the shared pool, whose work a test's paused clock waits for.
#[derive(Default)]
pub struct DiskThread(Option<Runtime>);

impl DiskThread {
    pub fn new() -> io::Result<Self> {
        let pool =
            Builder::new_current_thread().max_blocking_threads(1).thread_name("disk").build();
        Ok(Self(Some(pool?)))
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        match &self.0 {
            Some(pool) => pool.spawn_blocking(work),
            None => spawn_blocking(work),
        }
    }
}

impl Drop for DiskThread {
    /// A plain drop would wait for a disk that hangs.
    fn drop(&mut self) {
        if let Some(pool) = self.0.take() {
            pool.shutdown_background();
        }
    }
}
