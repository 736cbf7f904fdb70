//! The cache behind a lock, with a way to wait for its changes.

use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::cache::{Cache, Key};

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

    pub fn take_woken(&self) -> Vec<Key> {
        self.cache.write().take_woken()
    }

    pub fn take_swept(&self) -> Vec<Key> {
        self.cache.write().take_swept()
    }

    pub async fn wait_for(&self, condition: impl Fn(&Cache) -> bool) {
        let mut updates = self.updates();
        while !condition(&self.read()) && updates.changed().await.is_ok() {}
    }

    /// Writers wait here for their own write, as a decision on what it replaced would be wasted.
    pub async fn until(&self, condition: impl Fn(&Cache) -> bool) {
        let wait = self.wait_for(condition);
        tokio::time::timeout(WAIT_FOR_OWN_WRITE, wait).await.unwrap_or_default();
    }
}
