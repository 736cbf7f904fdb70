//! Caches look-ups, so that any number of pods with one image cost one look-up.
//!
//! Answers expire. While many images wait, their rechecks share a budget, and an answer that has
//! not had its turn is confirmed just before anything is done with it.

use std::{cmp::Reverse, collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use crate::compat::{Build, Config, ImageConfig, Inspected, Inspection};

/// A failure expires sooner than an answer, so that we notice when a registry is back.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(8);
/// A failure that has lasted for this many tries is rechecked within the budget too.
const PROMPT_RETRIES: u32 = 20;
/// The requests for rechecks in each lifetime of an answer. By default, that is 1.2 a second.
const BUDGET: f64 = 36.0;
/// Finding out which images are in use takes a look at every pod, so turns come in batches.
const SMALLEST_BATCH: f64 = 9.0;
/// An expired answer counts as fresh for as long as its renewal may take to start.
const GRACE: Duration = Duration::from_secs(2);
/// Quota may be idle meanwhile, so after this long the last answer stands.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(5);

/// What an answer is wanted for, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// A scheduler may place the pod at any moment.
    Scheduling,
    /// The pod goes nowhere until the answer changes.
    Held,
    /// The answer is confirmed before it is acted on.
    Waiting,
}

type LookUp<K> = Box<dyn Fn(K) -> BoxFuture<'static, Inspected> + Send + Sync>;

/// A key must hold whatever decides who may see its answer.
pub struct ImageCache<K> {
    look_up: LookUp<K>,
    life: Duration,
    entries: Mutex<HashMap<K, CachedLookUp>>,
    credit: Mutex<Credit>,
    changed: mpsc::UnboundedSender<K>,
}

struct Credit {
    /// How many may be spent.
    requests: f64,
    as_of: Instant,
    /// Held and waiting pods take turns, so that neither kind can starve the other.
    is_turn_of_waiting: bool,
}

struct CachedLookUp {
    answer: Option<Inspected>,
    expires: Instant,
    /// Since when a look-up has been under way, if one is.
    started: Option<Instant>,
    /// How many look-ups in a row have left the answer incomplete.
    failures: u32,
    /// Whether its next recheck is outside the budget.
    is_prompt: bool,
    /// Whether it has expired, and the budget has put its recheck off.
    is_overdue: bool,
}

impl CachedLookUp {
    /// For the tag and for two ways of listing artifacts, and for those of each build of an index.
    fn requests(&self) -> f64 {
        let builds = self.answer.iter().flatten().map(|it| it.builds.len()).find(|it| *it > 1);
        (3 + 2 * builds.unwrap_or(0)) as f64
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> ImageCache<K> {
    /// The receiver gets each key whose answer has arrived or changed.
    pub fn new(life: Duration, look_up: LookUp<K>) -> (Arc<Self>, mpsc::UnboundedReceiver<K>) {
        let (changed, changes) = mpsc::unbounded_channel();
        let credit = Mutex::new(Credit {
            requests: BUDGET,
            as_of: Instant::now(),
            is_turn_of_waiting: false,
        });
        (Arc::new(Self { look_up, life, entries: Mutex::default(), credit, changed }), changes)
    }

    /// Never waits. `None` means that a look-up is under way.
    pub fn get(self: &Arc<Self>, key: K) -> Option<Inspected> {
        let mut entries = self.entries.lock();
        let entry = entries.entry(key).or_insert_with_key(|key| {
            let (expires, (answer, started, failures, is_prompt, is_overdue)) =
                (Instant::now(), Default::default());
            let mut new =
                CachedLookUp { answer, expires, started, failures, is_prompt, is_overdue };
            self.start(key, &mut new);
            new
        });
        entry.answer.clone()
    }

    /// Whether the answer may be acted on. If not, its recheck is under way, and this is soon true.
    pub fn confirm(self: &Arc<Self>, key: &K) -> bool {
        let (now, mut entries) = (Instant::now(), self.entries.lock());
        let is_stale = |it: &&mut CachedLookUp| it.answer.is_some() && now > it.expires + GRACE;
        let Some(entry) = entries.get_mut(key).filter(is_stale) else { return true };
        let started = entry.started.unwrap_or_else(|| self.start(key, entry));
        now >= started + CONFIRMATION_WAIT
    }

    /// Of the expired answers, renews some of those that are in use, and forgets those that are not.
    pub fn renew(self: &Arc<Self>, in_use: impl FnOnce() -> HashMap<K, Use>) {
        let (now, mut entries, mut credit) =
            (Instant::now(), self.entries.lock(), self.credit.lock());
        let earned = BUDGET * (now - credit.as_of).as_secs_f64() / self.life.as_secs_f64();
        (credit.requests, credit.as_of) = ((credit.requests + earned).min(BUDGET), now);
        let is_expired = |it: &CachedLookUp| it.started.is_none() && it.expires <= now;
        let is_news =
            |it: &CachedLookUp| it.is_prompt || !it.is_overdue || credit.requests >= SMALLEST_BATCH;
        if !entries.values().any(|it| is_expired(it) && is_news(it)) {
            return;
        }
        let in_use = in_use();
        entries.retain(|key, it| !is_expired(it) || in_use.contains_key(key));
        let mut expired = Vec::from_iter(entries.iter_mut().filter(|it| is_expired(it.1)));
        expired.sort_by_key(|it| Reverse(it.1.expires));
        let mut lines = [vec![], vec![]];
        for (key, entry) in expired {
            if entry.is_prompt || in_use[key] == Use::Scheduling {
                self.start(key, entry);
            } else {
                entry.is_overdue = true;
                lines[usize::from(in_use[key] == Use::Waiting)].push((key, entry));
            }
        }
        while credit.requests > 0.0 && lines.iter().any(|it| !it.is_empty()) {
            if let Some((key, entry)) = lines[usize::from(credit.is_turn_of_waiting)].pop() {
                credit.requests -= entry.requests();
                self.start(key, entry);
            }
            credit.is_turn_of_waiting ^= true;
        }
    }

    /// Makes every answer due for [`Self::renew`], whatever the budget.
    pub fn expire_all(&self) {
        let now = Instant::now();
        self.entries
            .lock()
            .values_mut()
            .for_each(|it| (it.expires, it.is_prompt) = (it.expires.min(now), true));
    }

    fn start(self: &Arc<Self>, key: &K, entry: &mut CachedLookUp) -> Instant {
        tokio::spawn(self.clone().refresh(key.clone()));
        *entry.started.insert(Instant::now())
    }

    async fn refresh(self: Arc<Self>, key: K) {
        let found = (self.look_up)(key.clone()).await;
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(&key) else { return };
        let answer = match &entry.answer {
            Some(old) => renewed(old, found),
            None => found,
        };
        let was_failing = entry.failures >= PROMPT_RETRIES;
        entry.failures = if answer.as_deref().is_ok_and(is_complete) {
            0
        } else {
            entry.failures.saturating_add(1)
        };
        let life = match entry.failures {
            0 => self.life,
            failures => {
                (FIRST_RETRY * (1 << (failures - 1).min(8))).min(SLOWEST_RETRY).min(self.life)
            }
        };
        (entry.expires, entry.started, entry.is_overdue) = (Instant::now() + life, None, false);
        entry.is_prompt = (1..PROMPT_RETRIES).contains(&entry.failures);
        if entry.answer.as_ref() != Some(&answer) {
            entry.answer = Some(answer);
            // The receiver is gone only during shutdown.
            let _ = self.changed.send(key);
        }
        // A long outage may have ended, and the other images must not wait for their turns.
        if was_failing && entry.failures == 0 {
            entries.values_mut().for_each(|it| it.is_prompt |= it.failures > 0);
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
            cache.renew(|| [(1, Use::Waiting)].into());
            sleep(Duration::from_secs(2)).await;
            assert_eq!((cache.get(1), changes.try_recv().is_ok()), (answer(expected), woken));
        }
        sleep(LIFE).await;
        cache.renew(HashMap::new);
        assert!(cache.entries.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_retried_within_seconds_however_long_it_lasts() {
        let (cache, _changes) = giving(&["", "", "", "", "", "amd64"]);
        cache.get(1);
        for _ in 0..7 {
            sleep(SLOWEST_RETRY + Duration::from_secs(2)).await;
            cache.renew(|| [(1, Use::Waiting)].into());
        }
        assert_eq!(cache.get(1), answer("amd64"));
    }

    /// Looks up 200 images, and runs the cache for ten minutes. Also returns every look-up's key.
    async fn backlog(
        answer_now: impl Fn() -> Inspected + Send + Sync + 'static,
    ) -> (Arc<ImageCache<u8>>, Arc<Mutex<Vec<u8>>>) {
        let asked = Arc::new(Mutex::new(vec![]));
        let log = asked.clone();
        let look_up: LookUp<u8> = Box::new(move |key| {
            log.lock().push(key);
            Box::pin(std::future::ready(answer_now()))
        });
        let cache = ImageCache::new(LIFE, look_up).0;
        (0..200).for_each(|key| drop(cache.get(key)));
        run(&cache, 300).await;
        asked.lock().clear();
        run(&cache, 300).await;
        (cache, asked)
    }

    /// Image 0 is being scheduled, and image 1 is held.
    async fn run(cache: &Arc<ImageCache<u8>>, seconds: u32) {
        let uses = [Use::Scheduling, Use::Held].into_iter().chain(std::iter::repeat(Use::Waiting));
        for _ in 0..seconds {
            cache.renew(|| (0..200).zip(uses.clone()).collect());
            sleep(Duration::from_secs(1)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn many_images_share_a_budget_and_a_stale_answer_is_confirmed_before_use() {
        let (cache, asked) = backlog(|| answer("amd64").unwrap()).await;
        let count = |key| asked.lock().iter().filter(|it| **it == key).count();
        assert!(count(0) >= 9 && count(1) >= 8, "{:?}", asked.lock());
        assert!((100..=135).contains(&asked.lock().len()), "{:?}", asked.lock());

        let stale = (0..200).find(|it| count(*it) == 0).unwrap();
        assert!(cache.confirm(&0) && !cache.confirm(&stale));
        sleep(Duration::from_millis(1)).await;
        assert!(cache.confirm(&stale) && count(stale) == 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lasting_failure_keeps_to_the_budget_and_all_recover_with_the_first() {
        let now = Arc::new(Mutex::new(""));
        let shared = now.clone();
        let (cache, asked) = backlog(move || answer(&shared.lock()).unwrap()).await;
        assert!(asked.lock().len() < 200);
        *now.lock() = "amd64";
        run(&cache, 20).await;
        assert!((0..200).all(|key| cache.get(key) == answer("amd64")));
    }

    #[tokio::test(start_paused = true)]
    async fn held_pods_leave_half_of_the_budget_to_those_that_wait() {
        let (cache, asked) = backlog(|| answer("amd64").unwrap()).await;
        asked.lock().clear();
        for _ in 0..300 {
            let use_of = |key| if key < 100 { Use::Held } else { Use::Waiting };
            cache.renew(|| (0..200).map(|it| (it, use_of(it))).collect());
            sleep(Duration::from_secs(1)).await;
        }
        let (held, waiting): (Vec<u8>, Vec<u8>) = asked.lock().iter().partition(|it| **it < 100);
        assert!(waiting.len() > 50 && held.len().abs_diff(waiting.len()) <= 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_registry_that_hangs_delays_a_release_only_briefly() {
        let is_first = Mutex::new(true);
        let look_up: LookUp<u8> = Box::new(move |_| match std::mem::take(&mut *is_first.lock()) {
            true => Box::pin(async { answer("amd64").unwrap() }),
            false => Box::pin(std::future::pending()),
        });
        let cache = ImageCache::new(LIFE, look_up).0;
        cache.get(1);
        sleep(2 * LIFE).await;
        assert!(!cache.confirm(&1));
        sleep(CONFIRMATION_WAIT).await;
        assert!(cache.confirm(&1) && cache.get(1) == answer("amd64"));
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
