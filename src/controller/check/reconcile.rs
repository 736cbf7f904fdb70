//! One reconcile of a Workload for the admission check. It makes one write at most, besides Events.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use tracing::info;

use crate::{
    admission::{
        check::{CheckAnswer, CheckStep, needs_images, next_step},
        requeued_conditions,
    },
    api::{check, kinds::Kind, pod_writes, workload_writes},
    client::{Error, ObjectApi},
    compat::Evidence,
    controller::{
        Cache, Context, CpuBudget, ReconcileResult, WorkItem, evidence, images, pods,
        priority::WorkPriority,
    },
    model::{
        Notice, Pod, PodId,
        check::{CheckEdits, CheckedWorkload, ObjectReference, Role, state},
        namespaced,
    },
};

/// A group of Kueue's pods is owned by every member.
const MOST_OWNERS_TOLD: usize = 8;
/// A burst of jobs whose images are unknown reads their ServiceAccount this often at most.
const FRESH_ACCOUNT: Duration = Duration::from_millis(200);

pub async fn reconcile(
    context: &Context,
    item: &WorkItem<String>,
    resync_budget: &CpuBudget,
) -> Result<ReconcileResult, Error> {
    let (job, unread_account) = {
        let cache = context.cache.read();
        let Some(job) = cache.check.get(&item.key).cloned() else {
            return Ok(ReconcileResult::Done);
        };
        // The Go controller's Workloads are about to be adopted.
        if job.workload.pod.iter().filter_map(|it| cache.pod(it)).any(|it| it.queue.is_some())
            && job.role != Role::OwnPods
            && !job.is_labelled
        {
            return Ok(ReconcileResult::Done);
        }
        let is_judged = needs_images(&job, context.snapshot(&cache));
        let unread_account = cache.check.unread_account(&job).filter(|_| is_judged);
        (job, unread_account)
    };
    if let Some(account) = unread_account {
        Box::pin(read_service_account(context, &account)).await?;
        return Ok(ReconcileResult::AgainIn(Duration::ZERO));
    }
    let (step, evidence) = match item.priority {
        WorkPriority::Resync => resync_budget.spend(|| decide(context, &job)),
        _ => decide(context, &job),
    };
    // The look-up may have failed for want of a secret that the ServiceAccount has just been given.
    if matches!(&step, CheckStep::Answer(it) if it.verdict == Some("Unknown")) {
        let accounts = context.cache.read().check.older_accounts(&job, FRESH_ACCOUNT);
        for account in accounts {
            Box::pin(read_service_account(context, &account)).await?;
        }
        if context.cache.read().check.get(&item.key) != Some(&job) {
            return Ok(ReconcileResult::AgainIn(Duration::ZERO));
        }
    }
    let priority = match step {
        CheckStep::Wait(None) => return Ok(ReconcileResult::Done),
        CheckStep::Wait(Some(until)) => {
            let wait = Timestamp::now().duration_until(until).try_into().unwrap_or_default();
            return Ok(ReconcileResult::AgainIn(wait));
        }
        _ if job.workload.holds_quota() => WorkPriority::Running,
        _ => WorkPriority::Waiting(Reverse(job.workload.priority.value)),
    };
    if !item.priority.covers(priority) {
        return Ok(ReconcileResult::Deferred(priority));
    }
    if !images::confirm(context, job.pods()) {
        return Ok(ReconcileResult::AgainIn(images::CONFIRMATION_POLL));
    }
    Box::pin(Writer { context, job: &job }.perform(step, evidence)).await?;
    Ok(ReconcileResult::Done)
}

/// Also returns the record of what is known about the images, if they are judged.
fn decide(context: &Context, job: &CheckedWorkload) -> (CheckStep, Option<Evidence>) {
    let cache = context.cache.read();
    let snapshot = context.snapshot(&cache);
    // Every look-up is started, even if the first has no answer yet.
    let look_up = || {
        let of_set = |pod: &Pod| match pod.pod_set_size {
            Some(0) => Some(vec![]),
            _ => images::if_needed(pod, &cache, context),
        };
        let answers = Vec::from_iter(job.pod_sets.iter().map(|it| of_set(&it.pod)));
        answers.into_iter().collect::<Option<Vec<_>>>()
    };
    let images = needs_images(job, snapshot).then(look_up).flatten();
    let known = images.as_ref().map(|it| evidence::of_images(it.iter().flatten()));
    let recorded = Evidence::parse(job.workload.evidence.as_deref());
    let is_recorded = known.as_ref().is_none_or(|it| recorded.includes(it));
    (next_step(job, images.as_deref(), is_recorded, snapshot, Timestamp::now()), known)
}

/// One that is missing, or that an older role does not let us read, has no pull secrets.
pub async fn read_service_account(context: &Context, account: &str) -> Result<(), Error> {
    let (namespace, name) = account.split_once('/').unwrap_or_default();
    let object = context.kubernetes.object(Kind::ServiceAccount, namespace, name);
    let secrets = match object.read(check::decode_pull_secrets).await {
        Err(error) if error.is_forbidden() => {
            if context.is_new("ServiceAccounts") {
                tracing::warn!(error = error.to_string(), "going without its pull secrets");
            }
            None
        }
        outcome => outcome?,
    };
    context.cache.update(|it| it.check.set_pull_secrets(account, secrets.unwrap_or_default()));
    Ok(())
}

/// Every write fails if the Workload has changed, so a second replica can do no harm.
struct Writer<'a> {
    context: &'a Context,
    job: &'a CheckedWorkload,
}

impl Writer<'_> {
    async fn perform(&self, step: CheckStep, evidence: Option<Evidence>) -> Result<(), Error> {
        let workload = &self.job.workload;
        let version = match step {
            CheckStep::Wait(_) => return Ok(()),
            CheckStep::Warn(notice) => {
                if self.context.is_new(&format!("{} {}", workload.uid, notice.reason)) {
                    self.tell_owners(&notice).await;
                }
                return Ok(());
            }
            CheckStep::Answer(answer) => {
                if let Some(known) = evidence.filter(|_| answer.verdict.is_some()) {
                    self.context
                        .cache
                        .write_quietly()
                        .check
                        .note_approval(&self.key(), known.to_string());
                }
                self.answer(&answer).await?
            }
            CheckStep::Edit(edits, event) => self.edit(&edits, event, evidence).await?,
            CheckStep::Requeue => {
                let conditions = requeued_conditions(workload, Timestamp::now());
                let kueue = self.context.kubernetes.kueue;
                let body = workload_writes::admission_status(kueue, workload, None, &conditions);
                self.object().apply_status(workload_writes::KUEUE_MANAGER, body).await?
            }
        };
        let key = self.key();
        let is_shown =
            |it: &Cache| it.check.get(&key).is_none_or(|it| it.workload.version >= version);
        self.context.cache.until(is_shown).await;
        Ok(())
    }

    async fn answer(&self, answer: &CheckAnswer) -> Result<u64, Error> {
        let (context, workload) = (self.context, &self.job.workload);
        let body = {
            let cluster = &context.cache.read().cluster;
            let ours =
                workload.checks.iter().map(|it| &it.name).filter(|it| cluster.is_image_check(it));
            check::answer(context.kubernetes.kueue, workload, ours, answer, Timestamp::now())
        };
        let version = self.object().apply_status(check::FIELD_MANAGER, body).await?;
        info!(
            workload = self.key(),
            state = answer.state,
            why = answer.message,
            "answered the check"
        );
        answer.verdict.inspect(|it| context.metrics.verdicts.count(it));
        // Jobs that pass with the same warning share one Event. Each has it in the check's message.
        let is_new = |notice: &&Notice| {
            answer.state != state::READY
                || context.is_new(&namespaced(&workload.namespace, &notice.message))
        };
        if let Some(notice) = answer.event.as_ref().filter(is_new) {
            self.tell_owners(notice).await;
        }
        Ok(version)
    }

    async fn edit(
        &self,
        edits: &CheckEdits,
        event: Option<Notice>,
        evidence: Option<Evidence>,
    ) -> Result<u64, Error> {
        let job = self.job;
        // First, so that a crash cannot lose it. A second attempt finds it written.
        if let Some(notice) = &event {
            self.tell_owners(notice).await;
        }
        let mut body = check::edit(job, edits, evidence.map(|it| it.to_string()));
        if edits.steered != job.edits.steered {
            // A merge patch replaces the whole list, of which the cache holds only a summary.
            let Some(stored) = self.object().get().await? else { return Ok(0) };
            body["spec"]["podSets"] = check::pod_sets(job, edits, &stored);
        }
        let version = self.object().merge(body).await?;
        let held = edits.hold.as_ref().map(|it| &it.reason);
        info!(
            workload = self.key(),
            held,
            steered = !edits.steered.is_empty(),
            "edited for the check"
        );
        if event.is_some_and(|it| it.is_about_images()) {
            self.context.metrics.verdicts.count("Incompatible");
        }
        Ok(version)
    }

    async fn tell_owners(&self, notice: &Notice) {
        let (job, namespace) = (self.job, &self.job.workload.namespace);
        let owners = {
            let cache = self.context.cache.read();
            // The owner of a variant is the job's own Workload.
            let parent = job.owners.first().filter(|it| it.kind == "Workload");
            let parent = parent.and_then(|it| cache.check.get(&namespaced(namespace, &it.name)));
            parent.map_or(&job.owners, |it| &it.owners).clone()
        };
        let itself = owners.is_empty().then(|| ObjectReference {
            api_version: self.context.kubernetes.kueue.api_version(),
            kind: "Workload".into(),
            name: job.workload.name.clone(),
            uid: job.workload.uid.clone(),
        });
        for owner in owners.into_iter().chain(itself).take(MOST_OWNERS_TOLD) {
            let id = PodId { namespace: namespace.clone(), name: owner.name, uid: owner.uid };
            let mut event = pod_writes::event(&id, notice, job.generation, Timestamp::now());
            event["involvedObject"]["apiVersion"] = json!(owner.api_version);
            event["involvedObject"]["kind"] = json!(owner.kind);
            pods::create_event(self.context, &id, event).await;
        }
    }

    fn object(&self) -> ObjectApi<'_> {
        self.context.kubernetes.workload(&self.job.workload)
    }

    fn key(&self) -> String {
        namespaced(&self.job.workload.namespace, &self.job.workload.name)
    }
}
