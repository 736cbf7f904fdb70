//! One provider's cache, and when its plugin may run.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until},
};

use super::plugin::{CacheKeyType, EMPTY, Response};
use crate::registry::{credentials::matches, hosts::recently_used, mirror::Location};

/// Each is a process, which counts against the controller's memory limit.
const RUNS_AT_ONCE: usize = 4;
const CACHED_BYTES: u64 = 4 << 20;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Runs the plugin for an image.
pub type Run = Box<dyn Fn(String) -> BoxFuture<'static, Result<Response, String>> + Send + Sync>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct CacheKey(CacheKeyType, String);

impl CacheKey {
    fn new(key_type: CacheKeyType, location: &Location) -> Self {
        let name = match key_type {
            CacheKeyType::Image => image(location),
            CacheKeyType::Registry => location.registry.clone(),
            CacheKeyType::Global => String::new(),
        };
        Self(key_type, name)
    }
}

/// As from the kubelet, it has no tag or digest.
fn image(location: &Location) -> String {
    format!("{}/{}", location.registry, location.repository)
}

pub struct Answer {
    pub response: Response,
    pub received: Instant,
}

impl Answer {
    /// Whether a look-up can do without another run.
    fn serves(&self, asked: Instant, now: Instant, need: Need) -> bool {
        let is_new = self.received > asked;
        match need {
            Need::Any => is_new || now - self.received < self.response.cache_duration,
            _ => is_new && !self.response.keyring.is_empty(),
        }
    }

    /// A token often outlives its cache duration, so it is worth a try while there is no newer one.
    fn can_stand_in(&self) -> bool {
        !self.response.cache_duration.is_zero() && !self.response.keyring.is_empty()
    }
}

#[derive(Clone)]
pub struct Failure {
    pub cause: String,
    pub ended: Instant,
}

/// What a provider has for one look-up.
pub struct Offer {
    pub answer: Option<Arc<Answer>>,
    /// Why there is no better answer.
    pub failure: Option<Failure>,
}

impl Offer {
    pub fn is_newer_than(&self, time: Instant) -> bool {
        self.answer.as_ref().is_some_and(|it| it.received > time)
    }

    /// Another look-up's run may hang, and must not delay one that has something else to try.
    fn beats_waiting(&self, need: Need) -> bool {
        match need {
            Need::Any => self.failure.is_some() || self.answer.is_some(),
            Need::New => self.failure.is_some(),
            Need::NewAfterPause => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A cached answer will do.
    Any,
    /// The registry has refused what was on offer. The look-up does not wait for a pause to end.
    New,
    /// Likewise, but it does wait.
    NewAfterPause,
}

/// The runs for one cache key.
#[derive(Default)]
struct Runs {
    turn: tokio::sync::Mutex<()>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// Of the last run.
    failure: Option<Failure>,
    /// The length and the end of the last pause.
    pause: Option<(Duration, Instant)>,
}

impl History {
    /// A pause follows a run that failed or that a refusal forced, as tenants can cause both.
    fn record(&mut self, started: Instant, now: Instant, failure: Option<String>, need: Need) {
        let recent = self.pause.filter(|(_, end)| started < *end + LONGEST_PAUSE);
        let length = recent.map_or(FIRST_PAUSE, |(length, _)| LONGEST_PAUSE.min(length * 2));
        self.pause = (failure.is_some() || need != Need::Any).then_some((length, now + length));
        self.failure = failure.map(|cause| Failure { cause, ended: now });
    }

    fn paused_until(&self, now: Instant, need: Need) -> Option<Instant> {
        let applies = self.failure.is_some() || need != Need::Any;
        self.pause.map(|(_, end)| end).filter(|end| applies && now < *end)
    }
}

pub struct Provider {
    pub name: String,
    match_images: Vec<String>,
    run: Run,
    /// Expired answers stay until they are replaced or crowded out.
    answers: Cache<CacheKey, Arc<Answer>>,
    /// That of the last answer, which tells which look-ups can share the next run.
    key_type: Mutex<CacheKeyType>,
    runs: Cache<CacheKey, Arc<Runs>>,
    processes: Semaphore,
}

impl Provider {
    pub fn new(name: String, match_images: &[String], run: Run) -> Self {
        let weigh = |key: &CacheKey, answer: &Arc<Answer>| {
            (256 + key.1.len() + answer.response.keyring.bytes()) as u32
        };
        let answers = Cache::builder().max_capacity(CACHED_BYTES).weigher(weigh);
        Self {
            name,
            match_images: match_images.iter().map(|it| it.to_lowercase()).collect(),
            run,
            answers: answers.eviction_policy(EvictionPolicy::lru()).build(),
            key_type: Mutex::new(CacheKeyType::Registry),
            runs: recently_used(),
            processes: Semaphore::new(RUNS_AT_ONCE),
        }
    }

    pub fn covers(&self, location: &Location) -> bool {
        self.match_images.iter().any(|it| matches(it, location))
    }

    /// For a look-up that first asked at `asked`. Any answer since then is new enough for it.
    pub async fn offer(&self, location: &Location, asked: Instant, need: Need) -> Offer {
        // Only a look-up that waits out failures has a use for more than one.
        let since = if need == Need::NewAfterPause { Instant::now() } else { asked };
        let run_key = || CacheKey::new(*self.key_type.lock(), location);
        loop {
            let key = run_key();
            let runs = self.runs.get_with_by_ref(&key, Arc::default);
            let known = || match self.newest(location) {
                Some(answer) if answer.serves(asked, Instant::now(), need) => {
                    (Offer { answer: Some(answer), failure: None }, true)
                }
                older => {
                    let failure = runs.history.lock().failure.clone();
                    let has_just_failed = failure.as_ref().is_some_and(|it| it.ended > since);
                    (
                        Offer { answer: older.filter(|it| it.can_stand_in()), failure },
                        has_just_failed,
                    )
                }
            };
            let (offer, is_final) = known();
            if is_final || (offer.beats_waiting(need) && runs.turn.try_lock().is_err()) {
                return offer;
            }
            let turn = runs.turn.lock().await;
            let (offer, is_final) = known();
            let pause = runs.history.lock().paused_until(Instant::now(), need);
            match pause {
                _ if is_final => return offer,
                _ if key != run_key() => {}
                None => return self.run(location, &runs, need, offer.answer).await,
                Some(_) if need != Need::NewAfterPause => return offer,
                Some(end) => {
                    drop(turn);
                    sleep_until(end).await;
                }
            }
        }
    }

    fn newest(&self, location: &Location) -> Option<Arc<Answer>> {
        let key_types = [CacheKeyType::Global, CacheKeyType::Registry, CacheKeyType::Image];
        let found = key_types.map(|it| self.answers.get(&CacheKey::new(it, location)));
        found.into_iter().flatten().max_by_key(|it| it.received)
    }

    async fn run(
        &self,
        location: &Location,
        runs: &Runs,
        need: Need,
        stand_in: Option<Arc<Answer>>,
    ) -> Offer {
        let _process = self.processes.acquire().await;
        let started = Instant::now();
        let outcome = (self.run)(image(location)).await;
        let (now, mut answer) = (Instant::now(), stand_in);
        let failure = match outcome {
            Ok(response) => {
                let is_empty = response.keyring.is_empty();
                if !is_empty || answer.is_none() {
                    *self.key_type.lock() = response.key_type;
                    let key = CacheKey::new(response.key_type, location);
                    let new = Arc::new(Answer { response, received: now });
                    self.answers.insert(key, new.clone());
                    answer = Some(new);
                }
                is_empty.then(|| EMPTY.into())
            }
            Err(cause) => Some(cause),
        };
        let failure = {
            let mut history = runs.history.lock();
            history.record(started, now, failure, need);
            history.failure.clone()
        };
        if failure.is_some() {
            // This caps the rate of failing runs, however many keys tenants make up.
            sleep(FIRST_PAUSE.saturating_sub(started.elapsed())).await;
        }
        Offer { answer, failure }
    }
}
