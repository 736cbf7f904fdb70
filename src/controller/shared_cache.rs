//! The cache behind a lock, with a way to wait for its changes.

use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::sync::watch;

use super::cache::Cache;

/// A write may never show: its watch may be down, or its object deleted again at once.
const WAIT_FOR_OWN_WRITE: Duration = Duration::from_secs(5);

pub struct SharedCache {
    cache: RwLock<Cache>,
    updates: watch::Sender<()>,
}

impl SharedCache {
    pub fn new(cache: Cache) -> Self {
        Self { cache: RwLock::new(cache), updates: watch::Sender::default() }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Cache> {
        self.cache.read()
    }

    pub fn update(&self, change: impl FnOnce(&mut Cache)) {
        change(&mut self.cache.write());
        self.updates.send_replace(());
    }

    pub fn updates(&self) -> watch::Receiver<()> {
        self.updates.subscribe()
    }

    /// Unlike [`Self::update`], this wakes nobody who waits for a change.
    pub fn write_quietly(&self) -> RwLockWriteGuard<'_, Cache> {
        self.cache.write()
    }

    pub async fn wait_for(&self, condition: impl Fn(&Cache) -> bool) {
        let mut updates = self.updates();
        while !condition(&self.read()) && updates.changed().await.is_ok() {}
    }

    /// Waits for the cache to show our own write, so that the next decision is not made without it.
    pub async fn until(&self, condition: impl Fn(&Cache) -> bool) {
        _ = tokio::time::timeout(WAIT_FOR_OWN_WRITE, self.wait_for(condition)).await;
    }
}
