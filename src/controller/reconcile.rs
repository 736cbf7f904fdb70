//! Takes each woken pod one step further.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use jiff::Timestamp;
use tokio::{task::JoinSet, time::Instant};

use super::{
    Context, images,
    kubernetes::Error,
    perform::Performer,
    work_queue::{Outcome, WorkQueue},
};
use crate::{
    admission::{Step, Subject, next_step, reason},
    api::{self, kinds::Kind},
    model::{Notice, PodId},
    placement::Site,
};

const WORKERS: usize = 16;
/// No watch shows a pod that has lost its queue label, but it may still hold quota.
const UNWATCHED_POLL: Duration = Duration::from_secs(5);
/// A write that fails this often is more than a race, and the pod's owner should know.
const FAILURES_BEFORE_NOTICE: u32 = 3;

pub async fn run(context: Arc<Context>) -> Result<()> {
    let (mut queue, mut workers) = (WorkQueue::default(), JoinSet::new());
    let mut updates = context.cache.updates();
    loop {
        context.cache.take_woken().into_iter().for_each(|id| queue.push(id));
        while workers.len() < WORKERS
            && let Some((id, failures)) = queue.pop(Instant::now())
        {
            let context = context.clone();
            workers.spawn(async move {
                // A bug that one pod triggers must not stop the others.
                let outcome =
                    AssertUnwindSafe(reconcile(&context, &id, failures)).catch_unwind().await;
                (id, outcome.unwrap_or(Outcome::Failed))
            });
        }
        let due = queue.next_due().filter(|_| workers.len() < WORKERS);
        tokio::select! {
            changed = updates.changed() => changed?,
            Some(finished) = workers.join_next() => {
                let (id, outcome) = finished?;
                queue.finish(id, outcome, Instant::now());
            }
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
    }
}

async fn reconcile(context: &Context, id: &PodId, failures: u32) -> Outcome {
    advance(context, id, failures).await.unwrap_or_else(|error| {
        if error.is_stale() && failures < FAILURES_BEFORE_NOTICE {
            tracing::debug!(pod = %id, error = error.to_string(), "lost a race; retrying");
        } else {
            context.metrics.errors.inc();
            tracing::warn!(pod = %id, error = error.to_string(), "retrying");
        }
        Outcome::Failed
    })
}

async fn advance(context: &Context, id: &PodId, failures: u32) -> Result<Outcome, Error> {
    let mut subject = context.cache.read().subject(id);
    let watched = subject.pod.is_some();
    let mut step = decide(context, &subject);
    if step.needs_confirmation() {
        subject = read_afresh(context, id, &subject).await?;
        step = decide(context, &subject);
    }

    let performer = Performer { context, id, pod: subject.pod.as_deref() };
    if let Err(error) = performer.perform(&step).await {
        let keeps_pod_waiting =
            matches!(step, Step::Submit(_) | Step::Release(..) | Step::Adopt(_));
        let told = performer
            .pod
            .and_then(|it| it.waiting.as_ref())
            .is_some_and(|it| it.reason == reason::WRITE_REFUSED);
        if keeps_pod_waiting
            && !told
            && error.code().is_some()
            && failures >= FAILURES_BEFORE_NOTICE
        {
            performer
                .perform(&Step::Notify(Notice::new(
                    reason::WRITE_REFUSED,
                    format!("Tollgate {error}"),
                )))
                .await?;
        }
        return Err(error);
    }
    Ok(match step {
        Step::Notify(_) if !watched => Outcome::AgainIn(Duration::ZERO),
        _ if !watched && subject.pod.is_some() => Outcome::AgainIn(UNWATCHED_POLL),
        Step::Rest(Some(time)) => {
            Outcome::AgainIn(Timestamp::now().duration_until(time).try_into().unwrap_or_default())
        }
        _ => Outcome::Done,
    })
}

fn decide(context: &Context, subject: &Subject) -> Step {
    let cache = context.cache.read();
    let images = subject.pod.as_ref().and_then(|pod| images::of(pod, &cache, context));
    let site = Site {
        cluster: &cache.cluster,
        features: &cache.features,
        policy: &context.settings.policy,
        memo: &cache.memo,
    };
    next_step(subject, site, images.as_deref(), Timestamp::now())
}

/// The pod is read last: if it is not released by then, it was not when its Workload was read.
async fn read_afresh(context: &Context, id: &PodId, cached: &Subject) -> Result<Subject, Error> {
    let mut workloads = Vec::new();
    for workload in &cached.workloads {
        let object = context.kubernetes.object(Kind::Workload, &id.namespace, &workload.name);
        let fresh = object.read(api::workload::decode).await?;
        workloads.extend(fresh.filter(|it| it.pod.as_ref() == Some(id)).map(Arc::new));
    }
    let pod = context
        .kubernetes
        .object(Kind::Pod, &id.namespace, &id.name)
        .read(api::pod::decode)
        .await?;
    Ok(Subject { pod: pod.filter(|it| it.id == *id).map(Arc::new), workloads })
}
