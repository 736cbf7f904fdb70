//! `tollgate explain -f`

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{Drafted, LabelledPod, bound_pods, inspect_images, jobs, siblings_of};
use crate::{
    api::{self, kinds::Kind, manifests},
    cli::{flags, observer::Observer, output::note, read_at_most},
    diagnosis::{
        DataSource,
        explain::{self, Explanation},
    },
    disk,
    model::{Pod, PodId, Workload, is_object_name},
    registry,
};

const MOST_FILE_BYTES: u64 = 8 << 20;

/// `namespace` is that of the command line, which as in kubectl a manifest must not contradict.
pub fn read(paths: &[PathBuf], namespace: Option<&str>) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    let expand =
        |it: &PathBuf| disk::expand(it).with_context(|| format!("cannot read {}", it.display()));
    for path in &paths.iter().map(expand).collect::<Result<Vec<_>>>()?.concat() {
        let file = path.display();
        let (pods, others) = manifests::pods(&read_at_most(path, MOST_FILE_BYTES)?)
            .map_err(|it| anyhow!("cannot read {file}: {it}"))?;
        for kind in others {
            note(&format!("ignoring objects of kind {kind:?} in {file}"));
        }
        for own in pods.iter().filter_map(|it| it["metadata"]["namespace"].as_str()) {
            flags::namespace(own)
                .map_err(|why| anyhow!("{file} has the namespace {own:?}: {why}"))?;
            if let Some(given) = namespace.filter(|it| *it != own) {
                bail!("{file} has a pod in namespace {own}, and -n says {given}");
            }
        }
        all.extend(pods);
    }
    ensure!(
        paths.is_empty() || !all.is_empty(),
        "the input holds no object of kind Pod, Job or Workload; for a Deployment, write its template as one"
    );
    Ok(all)
}

/// Each forecast counts those before it as already submitted. Pods come before jobs.
pub async fn forecast(
    observer: &mut Observer<'_>,
    registries: &registry::Client,
    drafts: Vec<Value>,
    drafted: &mut Drafted,
) -> Result<Vec<Explanation>> {
    let usual = observer.namespace.clone();
    // A tenant can list only in the pods' own namespace.
    if let Some(own) = drafts.first().and_then(|it| it["metadata"]["namespace"].as_str()) {
        observer.namespace = own.into();
    }
    observer.read_cluster().await;
    observer.read_admission_rules().await;
    let (mut targets, mut refusals, mut later) = (Vec::new(), Vec::new(), Vec::new());
    for (index, draft) in drafts.into_iter().enumerate() {
        let text = |field: &str| draft["metadata"][field].as_str().map(String::from);
        let id = PodId {
            namespace: text("namespace").unwrap_or(usual.clone()),
            name: text("name").or(text("generateName")).unwrap_or_default(),
            uid: format!("draft-{index}"),
        };
        if !observer.view.cluster.namespaces.contains_key(&id.namespace) {
            observer.read_namespace(&id.namespace).await;
        }
        if manifests::is_job(&draft) {
            later.push((draft, id));
            continue;
        }
        let outcome = dry_run(observer, draft, &id).await;
        match outcome.with_context(|| format!("cannot read pod {}", id.name))? {
            Ok(target) => targets.push(target),
            Err(why) => refusals.push((index - later.len(), id, why)),
        }
    }
    let mut others = Vec::new();
    let mut by_group: Vec<_> = targets.iter().map(|it| &it.member.pod).collect();
    by_group.sort_by_key(|it| it.group_id());
    by_group.dedup_by_key(|it| it.group_id());
    for pod in by_group {
        others.extend(siblings_of(observer, pod).await);
    }
    others.retain(|other| {
        !targets.iter().any(|it| it.member.pod.id.to_string() == other.pod.id.to_string())
    });
    let members = targets.iter_mut().map(|it| &mut it.member).chain(&mut others);
    inspect_images(observer, registries, members).await;
    let bound_pods = bound_pods(observer).await;

    let view = &mut observer.view;
    let mut explanations = Vec::new();
    for target in &targets {
        let (pod, group) = (&target.member.pod, target.member.pod.group_id());
        let all = targets.iter().map(|it| &it.member).chain(&others);
        let is_sibling = |it: &Pod| group.is_some() && it.group_id() == group && it.id != pod.id;
        let siblings: Vec<_> = all.filter(|it| is_sibling(&it.pod)).cloned().collect();
        // A group has one Workload, so drop the one that was forecast for an earlier member.
        let is_of_group =
            |it: &Workload| it.group.iter().any(|own| Some(&own.group) == group.as_ref());
        if group.is_some() {
            view.workloads.retain(|it| !(it.name.is_empty() && is_of_group(it)));
        }
        let (explanation, submitted) =
            explain::forecast(view, target.input(&siblings, &bound_pods, &[]));
        view.workloads.extend(submitted.map(Arc::new));
        explanations.push(explanation);
    }
    for (index, id, why) in refusals {
        explanations.insert(index, explain::refused(view, "Pod", &id, &why));
    }
    drafted.pods.extend(targets.iter().map(|it| it.member.pod.clone()));
    for (draft, id) in later {
        let job = serde_json::from_value(draft.clone()).and_then(|it| api::timing::decode_job(&it));
        drafted.jobs.extend(job.ok().map(|it| (id.to_string(), it)));
        explanations.push(jobs::forecast(observer, registries, draft, &id, &bound_pods).await?);
    }
    Ok(explanations)
}

/// The pod as defaults, policies and webhooks would leave it, or why the API server would refuse it.
async fn dry_run(
    observer: &mut Observer<'_>,
    mut draft: Value,
    id: &PodId,
) -> Result<Result<LabelledPod, String>> {
    let pods = observer.kubernetes.object(Kind::Pod, &id.namespace, &id.name);
    // The output of `kubectl get -o yaml` has these fields, which a new pod must lack.
    draft["metadata"]["resourceVersion"] = Value::Null;
    draft["status"] = Value::Null;
    draft["metadata"]["managedFields"] = Value::Null;
    let mut outcome = pods.dry_run(draft.clone()).await;
    if outcome.as_ref().is_err_and(|it| it.is_duplicate()) {
        note(&format!("pod {id} exists, so this is about another like it"));
        let mut twin = draft.clone();
        (twin["metadata"]["name"], twin["metadata"]["generateName"]) =
            (Value::Null, json!("twin-"));
        outcome = pods.dry_run(twin).await;
    }
    let is_rejection = |code: Option<u16>| matches!(code, Some(400 | 403 | 404 | 413 | 422 | 500));
    let mut object = match outcome {
        Err(error) if is_rejection(error.code()) && !error.is_forbidden() => {
            return Ok(Err(error.why()));
        }
        outcome => match observer.seen(DataSource::DryRun, outcome) {
            Some(object) => object,
            None => with_defaults(observer, draft).await?,
        },
    };
    let metadata = &mut object.metadata;
    (metadata.namespace, metadata.name, metadata.uid) =
        (Some(id.namespace.clone()), Some(id.name.clone()), Some(id.uid.clone()));
    let mut target = LabelledPod::decode(observer, &object)?;
    Arc::make_mut(&mut target.member.pod).created = observer.view.now;
    Ok(Ok(target))
}

/// Fills in the API server's defaults that a forecast needs, for a user who may not dry-run.
async fn with_defaults(observer: &mut Observer<'_>, mut draft: Value) -> Result<DynamicObject> {
    let spec = &mut draft["spec"];
    if spec["schedulerName"].is_null() {
        spec["schedulerName"] = json!("default-scheduler");
    }
    if let Some(name) = spec["priorityClassName"].as_str().filter(|it| is_object_name(it)) {
        let decode = api::queue::decode_priority_class;
        let priority =
            observer.get(DataSource::PriorityClasses, Kind::PriorityClass, name, decode).await;
        spec["priority"] = json!(priority.unwrap_or_default());
    }
    Ok(serde_json::from_value(draft)?)
}
