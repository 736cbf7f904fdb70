//! Gives each namespace's default queue to its pods that name none. Only the leader runs this.
//!
//! A pod that has the label is queued like any other, so nothing else knows of defaults.

use std::{cmp::Reverse, collections::HashMap, iter, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    Cache, Context, Key, ReconcileResult, WorkItem, alongside, metrics::source, pods::emit_once,
    priority::WorkPriority, reconcile::FAILURES_BEFORE_NOTICE, watch, work_queue::WorkQueue,
};
use crate::{
    admission::reason,
    api::default_queue::labelling,
    model::{Notice, default_queue::Candidate, namespaced},
};

/// Between two writes to one pod, in case its owner keeps taking the label off.
const RELABEL_PAUSE: Duration = Duration::from_secs(5);

pub async fn follow(context: Arc<Context>) -> Result<()> {
    // Dropping a set stops its tasks.
    let mut running = HashMap::<(String, String), JoinSet<Result<()>>>::new();
    loop {
        let defaults = context.cache.read().default_queues.clone();
        running.retain(|(namespace, queue), _| defaults.get(namespace) == Some(queue));
        for (namespace, queue) in defaults.clone() {
            running.entry((namespace, queue)).or_insert_with_key(|(namespace, queue)| {
                tracing::info!(namespace, queue, "found a default queue");
                JoinSet::from_iter([serve(context.clone(), namespace.clone(), queue.clone())])
            });
        }
        let mut ended = FuturesUnordered::from_iter(running.values_mut().map(JoinSet::join_next));
        tokio::select! {
            () = context.cache.wait_for(|it: &Cache| it.default_queues != defaults) => {}
            Some(Some(outcome)) = ended.next() => outcome??,
        }
    }
}

/// Watches one namespace, and labels its pods.
async fn serve(context: Arc<Context>, namespace: String, queue: String) -> Result<()> {
    let (mut tasks, (sender, receiver)) = (JoinSet::new(), mpsc::unbounded_channel());
    let watches = |it: &mut watch::Watches| watch::pods_without_node(it, &namespace, sender);
    watch::start(&context, &mut tasks, watches).await?;
    let recent = moka::sync::Cache::builder().time_to_live(RELABEL_PAUSE).build();
    alongside(&mut tasks, Labeller { context: &context, queue: &queue, recent }.run(receiver)).await
}

/// A pod's key, and the pod unless it is gone or has a node.
pub type PodChange = (String, Option<Candidate>);

struct Labeller<'a> {
    context: &'a Context,
    queue: &'a str,
    /// The UIDs of the pods that were labelled within [`RELABEL_PAUSE`].
    recent: moka::sync::Cache<String, ()>,
}

impl Labeller<'_> {
    async fn run(self, mut receiver: mpsc::UnboundedReceiver<PodChange>) {
        let (mut due, mut work) = (HashMap::<String, Candidate>::new(), WorkQueue::default());
        let (mut changes, mut writes) = (Vec::new(), FuturesUnordered::new());
        loop {
            // Oldest first, so that their Workloads join the queue in that order.
            let mut woken = Vec::new();
            for (key, pod) in changes.drain(..) {
                let pod = Option::filter(pod, |it: &Candidate| it.needs(self.queue));
                woken.extend(pod.iter().map(|it| (it.created, it.version, it.id.clone())));
                due.remove(&key);
                due.extend(pod.map(|it| (key, it)));
            }
            woken.sort();
            for (.., id) in woken {
                work.push(Key::Pod(id), WorkPriority::Waiting(Reverse(0)));
            }
            for item in iter::from_fn(|| work.pop(Instant::now())) {
                let pod =
                    item.key.pod().and_then(|id| due.get(&namespaced(&id.namespace, &id.name)));
                writes.push(self.attempt(item, pod.cloned()));
            }
            let retry = work.next_due();
            tokio::select! {
                1.. = receiver.recv_many(&mut changes, usize::MAX) => {}
                Some((key, outcome)) = writes.next() => work.finish(key, outcome, Instant::now()),
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {}
                else => return,
            }
        }
    }

    async fn attempt(&self, item: WorkItem, pod: Option<Candidate>) -> (Key, ReconcileResult) {
        let outcome = match pod {
            None => ReconcileResult::Done,
            Some(pod) if self.recent.contains_key(&pod.id.uid) => {
                ReconcileResult::AgainIn(RELABEL_PAUSE)
            }
            Some(pod) => self.label(&pod, item.failures).await,
        };
        (item.key, outcome)
    }

    async fn label(&self, pod: &Candidate, failures: u32) -> ReconcileResult {
        let (context, queue, id) = (self.context, self.queue, &pod.id);
        let Err(error) = context.kubernetes.pod(id).merge(labelling(pod, queue)).await else {
            tracing::info!(pod = %id, queue, "gave the pod its namespace's default queue");
            self.recent.insert(id.uid.clone(), ());
            // If a webhook has undone the write, no watch event follows it.
            return ReconcileResult::AgainIn(RELABEL_PAUSE);
        };
        if error.is_stale() {
            tracing::debug!(pod = %id, error = error.to_string(), "lost a race; retrying");
            return ReconcileResult::Failed;
        }
        context.metrics.errors.count(source::POD);
        tracing::warn!(pod = %id, error = error.to_string(), "retrying");
        if failures >= FAILURES_BEFORE_NOTICE && context.is_new(&format!("{} {queue}", id.uid)) {
            let message = format!("The pod's default queue is {queue}, but Tollgate {error}");
            emit_once(context, id, &Notice::new(reason::WRITE_REFUSED, message), 0).await;
        }
        ReconcileResult::Failed
    }
}
