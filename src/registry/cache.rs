//! Caches look-ups, so that any number of pods with one image cost one look-up.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use crate::compat::{Build, Config, ImageConfig, Inspected, Inspection};

/// A failure expires sooner than an answer, so that we notice when a registry is back.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(8);

type LookUp<K> = Box<dyn Fn(K) -> BoxFuture<'static, Inspected> + Send + Sync>;

/// A key must hold whatever decides who may see its answer.
pub struct ImageCache<K> {
    look_up: LookUp<K>,
    life: Duration,
    entries: Mutex<HashMap<K, CachedLookUp>>,
    changed: mpsc::UnboundedSender<K>,
}

#[derive(Default)]
struct CachedLookUp {
    answer: Option<Inspected>,
    /// `None` while a look-up is under way.
    expires: Option<Instant>,
    /// The last wait after a failure. Zero once the answer is complete.
    retry: Duration,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> ImageCache<K> {
    /// The receiver gets each key whose answer has arrived or changed.
    pub fn new(life: Duration, look_up: LookUp<K>) -> (Arc<Self>, mpsc::UnboundedReceiver<K>) {
        let (changed, changes) = mpsc::unbounded_channel();
        (Arc::new(Self { look_up, life, entries: Mutex::default(), changed }), changes)
    }

    /// Never waits. `None` means that a look-up is under way.
    pub fn get(self: &Arc<Self>, key: K) -> Option<Inspected> {
        let mut entries = self.entries.lock();
        let entry = entries.entry(key).or_insert_with_key(|key| {
            tokio::spawn(self.clone().refresh(key.clone()));
            CachedLookUp::default()
        });
        entry.answer.clone()
    }

    /// Of the expired answers, renews those that a waiting pod depends on and forgets the rest.
    pub fn renew(self: &Arc<Self>, in_use: impl FnOnce() -> HashSet<K>) {
        let (now, mut entries) = (Instant::now(), self.entries.lock());
        let in_use = std::cell::LazyCell::new(in_use);
        entries.retain(|key, entry| {
            let expired = entry.expires.take_if(|it| *it <= now).is_some();
            if expired && in_use.contains(key) {
                tokio::spawn(self.clone().refresh(key.clone()));
                return true;
            }
            !expired
        });
    }

    /// Makes every answer due for [`Self::renew`].
    pub fn expire_all(&self) {
        let now = Instant::now();
        self.entries.lock().values_mut().flat_map(|it| &mut it.expires).for_each(|it| *it = now);
    }

    async fn refresh(self: Arc<Self>, key: K) {
        let found = (self.look_up)(key.clone()).await;
        let mut entries = self.entries.lock();
        let entry = entries.entry(key.clone()).or_default();
        let answer = match &entry.answer {
            Some(old) => renewed(old, found),
            None => found,
        };
        let life = if answer.as_deref().is_ok_and(is_complete) {
            entry.retry = Duration::ZERO;
            self.life
        } else {
            entry.retry = (entry.retry * 2).clamp(FIRST_RETRY, SLOWEST_RETRY);
            entry.retry.min(self.life)
        };
        entry.expires = Some(Instant::now() + life);
        if entry.answer.as_ref() != Some(&answer) {
            entry.answer = Some(answer);
            // The receiver is gone only during shutdown.
            let _ = self.changed.send(key);
        }
    }
}

pub(super) fn is_complete(inspection: &Inspection) -> bool {
    inspection
        .builds
        .iter()
        .all(|it| it.artifact.is_ok() && !matches!(it.config, Config::Failed(_)))
}

/// An outage must not turn a held pod's verdict into Unknown, and so release it.
fn renewed(old: &Inspected, new: Inspected) -> Inspected {
    let Ok(known) = old else { return new };
    let Ok(found) = &new else { return old.clone() };
    let says_little =
        |it: &Build| it.artifact.is_err() && !it.config.read().is_some_and(ImageConfig::has_needs);
    if is_complete(found) || known.builds.iter().all(says_little) {
        return new;
    }
    // The tag has moved, and a partial answer about the new image could allow nodes that the old
    // answer ruled out.
    if known.digest != found.digest {
        return old.clone();
    }
    let better = |(known, found): (&Build, &Build)| Build {
        artifact: found.artifact.clone().or_else(|_| known.artifact.clone()),
        config: if known.config.read().is_some() { &known.config } else { &found.config }.clone(),
        ..found.clone()
    };
    let builds = known.builds.iter().zip(&found.builds).map(better).collect();
    Ok(Arc::new(Inspection { digest: found.digest.clone(), builds }))
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::compat::Image;

    const LIFE: Duration = Duration::from_secs(30);

    /// Each look-up takes a second and gives the next answer. One more would never end.
    fn giving(answers: &[&str]) -> (Arc<ImageCache<u8>>, mpsc::UnboundedReceiver<u8>) {
        let answers = Mutex::new(answers.iter().rev().map(|it| answer(it)).collect::<Vec<_>>());
        let look_up: LookUp<u8> = Box::new(move |_| {
            let next = answers.lock().pop().expect("one look-up too many").unwrap();
            Box::pin(async { (sleep(Duration::from_secs(1)).await, next).1 })
        });
        ImageCache::new(LIFE, look_up)
    }

    fn answer(architectures: &str) -> Option<Inspected> {
        Image::built_for(architectures).inspected
    }

    #[tokio::test(start_paused = true)]
    async fn a_thousand_callers_share_one_look_up_and_another_key_does_not() {
        let (cache, mut changes) = giving(&["amd64", "arm64"]);
        assert!((0..1000).all(|_| cache.get(1).is_none()));
        assert_eq!(changes.recv().await, Some(1));
        assert_eq!((cache.get(1), cache.get(2)), (answer("amd64"), None));
        assert_eq!((changes.recv().await, cache.get(2)), (Some(2), answer("arm64")));
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_in_use_survives_an_outage_and_follows_a_push() {
        let (cache, mut changes) = giving(&["amd64", "amd64", "", "arm64"]);
        cache.get(1);
        changes.recv().await;
        for (expected, woken) in [("amd64", false), ("amd64", false), ("arm64", true)] {
            sleep(LIFE).await;
            cache.renew(|| [1].into());
            sleep(Duration::from_secs(2)).await;
            assert_eq!((cache.get(1), changes.try_recv().is_ok()), (answer(expected), woken));
        }
        sleep(LIFE).await;
        cache.renew(HashSet::new);
        assert!(cache.entries.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_retried_within_seconds_however_long_it_lasts() {
        let (cache, _changes) = giving(&["", "", "", "", "", "amd64"]);
        cache.get(1);
        for _ in 0..7 {
            sleep(SLOWEST_RETRY + Duration::from_secs(2)).await;
            cache.renew(|| [1].into());
        }
        assert_eq!(cache.get(1), answer("amd64"));
    }

    #[test]
    fn an_artifact_that_was_known_is_never_replaced_by_a_failure() {
        /// A digest, then for each build `+` if its artifact is known and `?` if not.
        fn inspected(text: &str) -> Inspected {
            let build = |mark| Build {
                artifact: if mark == '+' { Ok(None) } else { Err("no answer".into()) },
                ..Build::new(crate::compat::Platform::new("linux", "amd64"))
            };
            let (digest, builds) = (text[..1].into(), text[1..].chars().map(build).collect());
            Ok(Arc::new(Inspection { digest, builds }))
        }
        for (old, new, expected) in [
            ("a++", "a+?", "a++"),
            ("a+?", "a?+", "a++"),
            ("a++", "b?", "a++"),
            ("a++", "b+", "b+"),
            ("a??", "b?", "b?"),
        ] {
            let found = renewed(&inspected(old), inspected(new));
            assert_eq!(found, inspected(expected), "{old} {new}");
        }
    }
}
