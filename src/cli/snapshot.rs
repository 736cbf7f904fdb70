//! `tollgate snapshot`

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use clap::Args;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::DynamicObject;

use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags},
    observer::Observer,
    output::{note, print, yaml_document},
};
use crate::{
    api::{self, kinds::Kind, kueue_config},
    client::Selector,
    model::{Pod, namespaced},
    quota::Rules,
    snapshot::{
        KINDS, export,
        jobs::{JobIndex, JobPod, KueueJob},
    },
};

/// A snapshot is of use without these, if it says so.
const OPTIONAL: [Kind; 4] =
    [Kind::AdmissionCheck, Kind::DeviceClass, Kind::ResourceClaimTemplate, Kind::Topology];

/// The simulator takes pods and jobs in the order of their file.
type Order = (Option<Time>, u64);

enum ListedPod {
    Own { order: Order, text: Result<String>, workload: Option<String>, has_unread_volume: bool },
    OfJob(usize, JobPod),
}

#[derive(Args)]
pub struct SnapshotArgs {
    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    controller: ControllerFlags,
}

/// Prints nothing unless it can read the nodes, queues and pods: part of a cluster would mislead.
pub async fn run(args: &SnapshotArgs) -> Result<Answer> {
    let mut observer = Observer::new(&args.cluster, None).await?;
    observer.read_settings(&args.controller).await;
    for entry in KINDS.iter().filter(|it| it.kind.is_storage()) {
        observer.read(entry.kind).await;
    }
    let mut text = yaml_document(&export::settings(&observer.settings))?;
    let configuration = configuration(&observer).await;
    let maps_devices =
        configuration.iter().any(|it| it["resources"]["deviceClassMappings"].is_array());
    text += &configuration.iter().map(yaml_document).collect::<Result<String>>()?;
    let is_of_devices = |kind| [Kind::DeviceClass, Kind::ResourceClaimTemplate].contains(&kind);
    for entry in
        KINDS.iter().filter(|it| it.is_simulated && (maps_devices || !is_of_devices(it.kind)))
    {
        let (kind, selector) = (entry.kind, Selector::labels(entry.label));
        let reduce = |it: &DynamicObject| {
            Ok(yaml_document(&export::reduced(kind, observer.kubernetes.kueue, it)))
        };
        for namespace in observer.namespaces_of(entry) {
            match observer.load_list(kind, &namespace, &selector, reduce).await {
                Err(error) if OPTIONAL.contains(&kind) => {
                    left_out(&format!("each {kind:?}"), &error.why())
                }
                listed => text += &listed?.into_iter().flatten().collect::<Result<String>>()?,
            }
        }
    }
    text += &work(&observer).await?;
    print(&text).map(|()| Answer::Yes)
}

fn left_out(what: &str, why: &str) {
    note(&format!("{what} is left out: {why}"));
}

async fn configuration(observer: &Observer<'_>) -> Option<serde_json::Value> {
    if observer.view.rules() == Rules::Embedded || !observer.view.has_queueing_api {
        return None;
    }
    let namespace = &observer.settings.kueue_namespace;
    let object = observer.kubernetes.object(Kind::ConfigMap, namespace, kueue_config::CONFIG_MAP);
    let why = match object.read(kueue_config::file_in).await {
        Ok(Some(file)) => return Some(export::configuration(&file)),
        Ok(None) => observer.missing_configuration(),
        Err(error) => error.why(),
    };
    left_out("Kueue's configuration", &why);
    None
}

fn order(object: &DynamicObject) -> Order {
    (object.metadata.creation_timestamp.clone(), api::version(&object.metadata))
}

/// The pods and Kueue's own jobs, oldest first.
async fn work(observer: &Observer<'_>) -> Result<String> {
    let (kueue, all) = (observer.kubernetes.kueue, Selector::default());
    let decode = |it: &DynamicObject| {
        Ok((order(it), KueueJob::new(it, export::reduced(Kind::Workload, kueue, it))?))
    };
    let workloads = observer.load_list(Kind::Workload, "", &all, decode).await;
    let workloads = workloads.inspect_err(|it| left_out("each of Kueue's own jobs", &it.why()));
    let workloads = workloads.ok().flatten().unwrap_or_default();
    let queues =
        workloads.iter().map(|(_, it)| (it.workload.uid.clone(), it.workload.queue.clone()));
    let queues = HashMap::<_, _>::from_iter(queues);
    let (orders, mut jobs): (Vec<_>, Vec<_>) =
        workloads.into_iter().filter(|it| it.1.is_kept()).unzip();
    let index = JobIndex::of(&jobs);
    if jobs.iter().any(|it| it.workload.owner.as_ref().is_some_and(|owner| owner.0 == "Job")) {
        let listed = observer.load_list(Kind::Job, "", &all, |it| Ok(index.job(it))).await;
        let listed = listed.inspect_err(|it| left_out("the progress of Jobs", &it.why()));
        for (job, progress) in listed.ok().flatten().into_iter().flatten().flatten() {
            jobs[job].add_job(progress);
        }
    }

    let unfinished = Selector::fields("status.phase!=Succeeded,status.phase!=Failed".into());
    let reduce = |it: &DynamicObject| {
        Ok(it
            .metadata
            .deletion_timestamp
            .is_none()
            .then(|| listed_pod(observer, &index, &queues, it)))
    };
    let pods = observer.load_list(Kind::Pod, "", &unfinished, reduce).await?;
    let (mut found, mut prebuilt, mut with_unread_volumes) = (Vec::new(), HashSet::new(), 0);
    for pod in pods.into_iter().flatten().flatten() {
        match pod {
            ListedPod::OfJob(job, pod) => jobs[job].add_pod(pod),
            ListedPod::Own { order, text, workload, has_unread_volume } => {
                found.push((order, text));
                prebuilt.extend(workload);
                with_unread_volumes += usize::from(has_unread_volume);
            }
        }
    }
    if let count @ 1.. = with_unread_volumes {
        note(&format!("volumes that cannot be read are left out; pods that have one: {count}"));
    }
    // A pod is charged for itself, so the prebuilt Workload that it uses would count twice.
    let is_alone =
        |it: &KueueJob| !prebuilt.contains(&namespaced(&it.workload.namespace, &it.workload.name));
    let jobs = orders.into_iter().zip(jobs).filter(|it| is_alone(&it.1));
    found.extend(jobs.map(|(order, job)| (order, yaml_document(&job.into_manifest()))));
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found.into_iter().map(|it| it.1).collect()
}

/// `queues` has the LocalQueue of each Workload, by its UID.
fn listed_pod(
    observer: &Observer<'_>,
    jobs: &JobIndex,
    queues: &HashMap<String, String>,
    object: &DynamicObject,
) -> ListedPod {
    let pod = api::pod::decode(object).ok();
    let is_tollgates = |it: &&Pod| it.released_by.is_some() || it.queue.is_some();
    let own = pod.as_ref().filter(is_tollgates);
    if let Some((job, pod)) = jobs.pod(object).filter(|_| own.is_none()) {
        return ListedPod::OfJob(job, pod);
    }
    let mut reduced = export::reduced(Kind::Pod, observer.kubernetes.kueue, object);
    let mut has_unread_volume = false;
    if let Some(pod) = &pod {
        let volumes = observer.view.cluster.volumes.of(pod);
        has_unread_volume = volumes.is_incomplete;
        export::add_volume_affinity(&mut reduced, pod, &volumes);
        if let Some(queue) = pod.released_by.as_ref().and_then(|it| queues.get(it)) {
            export::keep_queue(&mut reduced, pod, queue);
        }
    }
    let workload = own.and_then(|it| Some(namespaced(&it.id.namespace, it.prebuilt_workload()?)));
    ListedPod::Own {
        order: order(object),
        text: yaml_document(&reduced),
        workload,
        has_unread_volume,
    }
}
