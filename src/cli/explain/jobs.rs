//! `tollgate explain` for a job that Kueue queues, or for its Workload.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{PodsByNode, inspect_images, member};
use crate::{
    api::{self, kinds::Kind, manifests, names},
    cli::observer::Observer,
    client::Selector,
    compat::Image,
    diagnosis::{
        DataSource,
        explain::{self, Explanation, JobInput},
    },
    model::{
        PodId,
        check::{CheckedWorkload, Role},
        condition, is_object_name,
    },
    registry,
};

/// `kind` is in lower case, and may be that of any job: its Workload names it as an owner.
pub async fn existing(
    observer: &mut Observer<'_>,
    registries: &registry::Client,
    kind: &str,
    name: &str,
) -> Result<Explanation> {
    let namespace = observer.namespace.clone();
    let id = PodId { namespace: namespace.clone(), name: name.into(), uid: String::new() };
    let Some((kind, mut job)) = find(observer, kind, &id).await? else {
        let object = observer.kubernetes.object(Kind::Job, &namespace, name);
        let Some(found) = (if kind == "job" { object.get().await? } else { None }) else {
            bail!("namespace {namespace} has no {kind} {name} that Kueue queues");
        };
        let queue = found.labels().get(names::KUEUE_QUEUE_LABEL);
        return Ok(explain::job_without_workload(&observer.view, &id, queue));
    };
    if let Some(pod) = job.workload.pods().next().filter(|_| job.role == Role::OwnPods) {
        return super::existing(observer, registries, &pod.name).await;
    }
    observer.read_cluster().await;
    observer.read_admission_rules().await;
    observer.read_namespace(&namespace).await;
    let matter = job.awaits_admission() && !job.workload.is(condition::FINISHED);
    let images = if matter { images_of(observer, registries, &mut job).await } else { vec![] };
    let input = JobInput {
        kind: &kind,
        id: &id,
        job: &job,
        images: &images,
        bound_pods: &PodsByNode::new(),
    };
    Ok(explain::explain_job(&observer.view, input))
}

/// Also returns the kind as the API spells it. Of a job's Workloads, the newest counts.
async fn find(
    observer: &Observer<'_>,
    kind: &str,
    id: &PodId,
) -> Result<Option<(String, CheckedWorkload)>> {
    if kind == "workload" {
        let object = observer.kubernetes.object(Kind::Workload, &id.namespace, &id.name);
        return Ok(object.read(api::check::decode).await?.map(|it| ("Workload".into(), it)));
    }
    let all = Selector::default();
    let all = observer.load_list(Kind::Workload, &id.namespace, &all, api::check::decode).await?;
    let own = all.into_iter().flatten().filter_map(|job| {
        let mut owners = job.owners.iter();
        let owner = owners.find(|it| it.kind.eq_ignore_ascii_case(kind) && it.name == id.name)?;
        Some((owner.kind.clone(), job))
    });
    Ok(own.max_by_key(|(_, it)| (!it.workload.is(condition::FINISHED), it.workload.created)))
}

async fn images_of(
    observer: &mut Observer<'_>,
    registries: &registry::Client,
    job: &mut CheckedWorkload,
) -> Vec<Vec<Image>> {
    for set in &mut job.pod_sets {
        let Some(account) = &set.service_account else { continue };
        let object =
            observer.kubernetes.object(Kind::ServiceAccount, &set.pod.id.namespace, account);
        // As with a pull secret, this matters only if a look-up then fails.
        let secrets = object.read(api::check::decode_pull_secrets).await;
        set.pod.pull_secrets = secrets.ok().flatten().unwrap_or_default();
    }
    let mut members = Vec::from_iter(job.pod_sets.iter().map(|it| member(it.pod.clone())));
    inspect_images(observer, registries, members.iter_mut()).await;
    members.into_iter().map(|it| it.images.unwrap_or_default()).collect()
}

/// For the manifest of a Job or a Workload. The cluster must have been read.
pub async fn forecast(
    observer: &mut Observer<'_>,
    registries: &registry::Client,
    mut draft: Value,
    id: &PodId,
    bound_pods: &PodsByNode,
) -> Result<Explanation> {
    let (kind, name) =
        if draft["kind"] == "Job" { (Kind::Job, "Job") } else { (Kind::Workload, "Workload") };
    // The output of `kubectl get -o yaml` has these fields, which a new object must lack.
    (draft["metadata"]["resourceVersion"], draft["status"]) = (Value::Null, Value::Null);
    let has_generated_parts = draft["metadata"]["uid"].is_string();
    if kind == Kind::Job && !has_generated_parts {
        match observer.kubernetes.object(kind, &id.namespace, &id.name).dry_run(draft.clone()).await
        {
            Err(error) if error.is_duplicate() => {}
            Err(error) if error.code().is_some() && !error.is_forbidden() => {
                return Ok(explain::refused(&observer.view, name, id, &error.why()));
            }
            outcome => {
                draft = observer.seen(DataSource::DryRun, outcome).map_or(draft, |it| json!(it))
            }
        }
    }
    let unreadable = || format!("cannot read {name} {}", id.name);
    let mut object: DynamicObject = serde_json::from_value(draft).with_context(unreadable)?;
    if kind == Kind::Job {
        let Some(queue) = object.labels().get(names::KUEUE_QUEUE_LABEL) else {
            return Ok(explain::job_without_workload(&observer.view, id, None));
        };
        let priority = priority_of(observer, &object).await;
        object = manifests::workload_of_job(&object, queue, priority).with_context(unreadable)?;
    }
    let metadata = &mut object.metadata;
    (metadata.namespace, metadata.name, metadata.uid) =
        (Some(id.namespace.clone()), Some(id.name.clone()), Some(id.uid.clone()));
    let mut job = api::check::decode(&object).with_context(unreadable)?;
    job.workload.owner = Some((name.into(), id.name.clone()));
    let images = images_of(observer, registries, &mut job).await;
    let input = JobInput { kind: name, id, job: &job, images: &images, bound_pods };
    let (explanation, submitted) = explain::forecast_job(&observer.view, input);
    observer.view.workloads.extend(submitted.map(Arc::new));
    Ok(explanation)
}

async fn priority_of(observer: &mut Observer<'_>, job: &DynamicObject) -> i32 {
    if let Some(class) = job.labels().get(names::KUEUE_PRIORITY_CLASS_LABEL) {
        return observer.view.cluster.priority_classes.get(class).copied().unwrap_or_default();
    }
    let class = job.data["spec"]["template"]["spec"]["priorityClassName"].as_str();
    let Some(class) = class.filter(|it| is_object_name(it)) else { return 0 };
    let decode = api::queue::decode_priority_class;
    observer
        .get(DataSource::PriorityClasses, Kind::PriorityClass, class, decode)
        .await
        .unwrap_or_default()
}
