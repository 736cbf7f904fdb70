//! Remembers look-ups, so that any number of pods of one image cost one.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Client;
use crate::compat::Platforms;

const ANSWER_LIFE: Duration = Duration::from_secs(60);
const FAILURE_LIFE: Duration = Duration::from_secs(15);

pub struct ImageCache {
    client: Client,
    entries: Mutex<HashMap<String, Entry>>,
    changed: mpsc::UnboundedSender<String>,
}

#[derive(Default)]
struct Entry {
    answer: Option<Platforms>,
    /// `None` while a look-up is under way.
    expires: Option<Instant>,
}

impl ImageCache {
    /// The receiver gets the name of each image whose answer has arrived or changed.
    pub fn new(client: Client) -> (Arc<Self>, mpsc::UnboundedReceiver<String>) {
        let (changed, changes) = mpsc::unbounded_channel();
        (Arc::new(Self { client, entries: Mutex::default(), changed }), changes)
    }

    /// Never waits. `None` means that a look-up is under way.
    pub fn platforms(self: &Arc<Self>, image: &str) -> Option<Platforms> {
        let mut entries = self.entries.lock();
        let entry = entries.entry(image.into()).or_insert_with(|| {
            tokio::spawn(self.clone().look_up(image.into()));
            Entry::default()
        });
        entry.answer.clone()
    }

    /// Of the expired answers, renews those that a waiting pod depends on and forgets the rest.
    pub fn renew(self: &Arc<Self>, in_use: &HashSet<&str>) {
        let now = Instant::now();
        self.entries.lock().retain(|image, entry| {
            let expired = entry.expires.take_if(|it| *it <= now).is_some();
            if expired && in_use.contains(image.as_str()) {
                tokio::spawn(self.clone().look_up(image.clone()));
                return true;
            }
            !expired
        });
    }

    async fn look_up(self: Arc<Self>, image: String) {
        let found = self.client.platforms(&image).await.map_err(|it| it.to_string());
        tracing::debug!(image, ?found, "looked up an image");
        let mut entries = self.entries.lock();
        let entry = entries.entry(image.clone()).or_default();
        entry.expires =
            Some(Instant::now() + if found.is_ok() { ANSWER_LIFE } else { FAILURE_LIFE });
        // An outage must not turn a held pod's verdict into Unknown and so release it.
        let would_forget = found.is_err() && matches!(entry.answer, Some(Ok(_)));
        if !would_forget && entry.answer.as_ref() != Some(&found) {
            entry.answer = Some(found);
            // The receiver is gone only during shutdown.
            let _ = self.changed.send(image);
        }
    }
}
