//! Answers the second scheduler, and has it retry the pods that were refused.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    http::{StatusCode, header::CONTENT_TYPE},
    routing::post,
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Cache, Context, images, metrics::source};
use crate::{
    admission::reason,
    api::{
        extender::{Call, Verb},
        kinds::Kind,
        pod_writes,
    },
    client::Kubernetes,
    model::{Notice, Pod, PodId},
    placement::{NodeEvaluator, NodeScores},
};

/// Room for the largest pod and the longest names of 5,000 nodes, twice over.
const MOST_BODY_BYTES: usize = 8 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(5);
/// A burst of changes to nodes causes only one pass over the refused pods.
const RETRY_PERIOD: Duration = Duration::from_millis(200);
const CONCURRENT_RETRIES: usize = 8;
/// The scheduler may ask about a pod before our own watch shows it.
const WATCH_LAG: Duration = Duration::from_secs(60);

const LOOKING_UP: &str = "node(s) cannot be judged until the pod's images have been looked up";

type HttpError = (StatusCode, String);

struct RefusedPod {
    pod: Arc<Pod>,
    node_scores: Arc<NodeScores>,
    /// The cache's generation when the nodes were scored.
    generation: Option<u64>,
    since: Instant,
}

pub struct Extender {
    context: Arc<Context>,
    /// Every replica serves, so these writes need no Lease.
    kubernetes: Kubernetes,
    refusals: Mutex<HashMap<PodId, RefusedPod>>,
}

impl Extender {
    /// An earlier process may have refused any of the pods that are unschedulable now.
    pub fn new(context: Arc<Context>) -> Arc<Self> {
        let kubernetes =
            Kubernetes::new(context.kubernetes.client.clone(), context.kubernetes.kueue);
        let refusal = |pod: &Arc<Pod>| {
            let (node_scores, since) = (NodeScores::refusing_all(LOOKING_UP), Instant::now());
            (pod.id.clone(), RefusedPod { pod: pod.clone(), node_scores, generation: None, since })
        };
        let is_in_line = |pod: &Pod| pod.queue.is_some() && pod.released_by.is_none();
        let cache = context.cache.read();
        let stuck =
            cache.scheduled.values().filter(|it| it.unschedulable.is_some() && !is_in_line(it));
        let refusals = Mutex::new(stuck.map(refusal).collect());
        drop(cache);
        Arc::new(Self { context, kubernetes, refusals })
    }

    pub fn routes(self: Arc<Self>) -> Router {
        let route = |path: &'static str, verb| {
            let extender = self.clone();
            let handle = async move |body: Body| {
                let answer = extender.serve(verb, body).await.inspect_err(|(_, error)| {
                    extender.context.metrics.errors.count(source::EXTENDER);
                    tracing::warn!(path, error, "refused a call to the extender");
                });
                answer.map(|it| ([(CONTENT_TYPE, "application/json")], it))
            };
            Router::new().route(path, post(handle))
        };
        route("/filter", Verb::Filter)
            .merge(route("/prioritize", Verb::Prioritize))
            .merge(route("/preempt", Verb::Preempt))
    }

    async fn serve(self: &Arc<Self>, verb: Verb, body: Body) -> Result<Vec<u8>, HttpError> {
        let unreadable =
            |error| (StatusCode::BAD_REQUEST, format!("cannot read the call: {error}"));
        let body = read_body(body).await?;
        let call = Call::read(verb, &body).map_err(unreadable)?;
        // An extender is called for every profile of its scheduler.
        if call.pod.scheduler != self.context.settings.scheduler_name {
            return call.answer(None).map_err(unreadable);
        }
        let node_scores = self.score(&call);
        if verb == Verb::Filter {
            self.report(&call, &node_scores);
        }
        call.answer(Some(&node_scores)).map_err(unreadable)
    }

    /// A refusal is recorded while the cache is held, so that no change can come in between.
    fn score(&self, call: &Call<'_>) -> Arc<NodeScores> {
        let cache = self.context.cache.read();
        let node_scores = self.node_scores(&call.pod, &cache);
        if call.is_refused_by(&node_scores) {
            let refusal = RefusedPod {
                pod: Arc::new(call.pod.clone()),
                node_scores: node_scores.clone(),
                generation: Some(cache.generation),
                since: Instant::now(),
            };
            self.refusals.lock().insert(call.pod.id.clone(), refusal);
        }
        node_scores
    }

    /// Never waits for a registry, as the scheduler places one pod at a time.
    fn node_scores(&self, pod: &Pod, cache: &Cache) -> Arc<NodeScores> {
        let Some(images) = images::of(pod, cache, &self.context) else {
            return NodeScores::refusing_all(LOOKING_UP);
        };
        NodeEvaluator::new(self.context.snapshot(cache), &pod.template, &images).node_scores()
    }

    fn report(self: &Arc<Self>, call: &Call<'_>, node_scores: &NodeScores) {
        let counter = &self.context.metrics.filter_calls;
        if call.is_refused_by(node_scores) {
            return counter.count("refused");
        }
        counter.count("passed");
        // A doubt is for each pod's owner to see, while one Event does for an image that is unknown.
        let (notice, audience) = match (&node_scores.doubt, &node_scores.why_unknown) {
            (Some(doubt), _) => {
                let message = format!("Scheduled although the images may not run: {doubt}");
                (Notice::new(reason::DOUBTFUL_COMPATIBILITY, message), call.pod.id.uid.as_str())
            }
            (None, Some(why)) => {
                let message = format!("Scheduled without knowing that the images can run: {why}");
                (Notice::new(reason::UNKNOWN_COMPATIBILITY, message), "")
            }
            (None, None) => return,
        };
        if self.context.is_new(&format!("{audience}{}", notice.message)) {
            let (extender, id) = (self.clone(), call.pod.id.clone());
            tokio::spawn(async move {
                let event = pod_writes::event(&id, &notice, 0, Timestamp::now());
                let events = extender.kubernetes.object(Kind::Event, &id.namespace, "");
                if events.create(event).await.is_err_and(|it| !it.is_duplicate()) {
                    extender.context.metrics.errors.count(source::EVENT);
                }
            });
        }
    }

    pub async fn retry_refused(self: Arc<Self>) -> Result<()> {
        let mut updates = self.context.cache.updates();
        loop {
            let retries = stream::iter(self.take_improved()).map(|it| self.retry(it));
            let failures =
                retries.buffer_unordered(CONCURRENT_RETRIES).filter(|&done| async move { !done });
            if failures.count().await == 0 {
                updates.changed().await?;
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    fn take_improved(&self) -> Vec<RefusedPod> {
        let cache = self.context.cache.read();
        let mut refusals = self.refusals.lock();
        refusals.retain(|id, refusal| match cache.scheduled_pod(id) {
            Some(pod) => pod.lacks_node(),
            None => refusal.since.elapsed() < WATCH_LAG,
        });
        // Identical pods share their scores, and a comparison visits every node.
        let mut compared = HashMap::new();
        let improved = refusals.extract_if(|_, refusal| {
            if refusal.generation.replace(cache.generation) == Some(cache.generation) {
                return false;
            }
            let (old, new) = (refusal.node_scores.clone(), self.node_scores(&refusal.pod, &cache));
            // Both are kept, so that neither address can be reused.
            let (improves, ..) = *compared
                .entry((Arc::as_ptr(&old), Arc::as_ptr(&new)))
                .or_insert_with(|| (new.improves_on(&old), old, new.clone()));
            if !improves {
                refusal.node_scores = new;
            }
            improves
        });
        improved.map(|it| it.1).collect()
    }

    /// Patches the pod so that the scheduler tries it again. False if that must be repeated.
    async fn retry(&self, refusal: RefusedPod) -> bool {
        let id = refusal.pod.id.clone();
        match self.kubernetes.pod(&id).merge(pod_writes::retry(&id, Timestamp::now())).await {
            Ok(_) => tracing::info!(pod = %id, "asked the scheduler to try again"),
            Err(error) if error.is_stale() => {}
            Err(error) => {
                self.context.metrics.errors.count(source::EXTENDER);
                tracing::warn!(pod = %id, error = error.to_string(), "cannot ask the scheduler to try again");
                // After a refusal, the scheduler's own retry is all that is left.
                if !error.is_refusal() {
                    let refusal = RefusedPod { generation: None, ..refusal };
                    self.refusals.lock().entry(id).or_insert(refusal);
                    return false;
                }
            }
        }
        true
    }
}

async fn read_body(body: Body) -> Result<Bytes, HttpError> {
    let Ok(read) = timeout(BODY_DEADLINE, to_bytes(body, MOST_BODY_BYTES)).await else {
        return Err((StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_DEADLINE:?}")));
    };
    read.map_err(|_| {
        let why = format!("the body is over {} MiB, or was cut short", MOST_BODY_BYTES >> 20);
        (StatusCode::PAYLOAD_TOO_LARGE, why)
    })
}
