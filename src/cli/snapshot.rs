//! `tollgate snapshot`

use std::{cell::Cell, collections::HashMap};

use anyhow::Result;
use clap::Args;
use kube::api::DynamicObject;

use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags},
    observer::Observer,
    output::{note, print, yaml_document},
};
use crate::{
    api::{self, kinds::Kind},
    client::Selector,
    diagnosis::DataSource,
    snapshot::{KINDS, export},
};

#[derive(Args)]
pub struct SnapshotArgs {
    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    controller: ControllerFlags,
}

/// Prints nothing unless it can read every kind that it prints: part of a cluster would mislead.
pub async fn run(args: &SnapshotArgs) -> Result<Answer> {
    let mut observer = Observer::new(&args.cluster, None).await?;
    observer.read_settings(&args.controller).await;
    for entry in KINDS.iter().filter(|it| it.kind.is_storage()) {
        observer.read(entry.kind).await;
    }
    let (all, decode) = (Selector::default(), api::workload::decode);
    let workloads = observer.list(DataSource::Workloads, Kind::Workload, "", &all, decode).await;
    let by_uid = HashMap::<_, _>::from_iter(workloads.iter().map(|it| (&it.uid, it)));
    let (kueue, with_unread_volumes) = (observer.kubernetes.kueue, Cell::new(0));
    let cluster = KINDS.iter().filter(|it| it.is_simulated);
    let cluster = cluster.flat_map(|entry| {
        let namespaces = observer.namespaces_of(entry).into_iter();
        namespaces.map(|it| (entry.kind, it, Selector::labels(entry.label)))
    });
    let unfinished = Selector::fields("status.phase!=Succeeded,status.phase!=Failed".into());
    let mut text = yaml_document(&export::settings(&observer.settings))?;
    for (kind, namespace, selector) in cluster.chain([(Kind::Pod, String::new(), unfinished)]) {
        let reduce = |object: &DynamicObject| {
            let (metadata, is_pod) = (&object.metadata, kind == Kind::Pod);
            // The simulator takes pods in the order of their file.
            let order =
                is_pod.then(|| (metadata.creation_timestamp.clone(), api::version(metadata)));
            let is_kept = !is_pod || metadata.deletion_timestamp.is_none();
            let mut reduced = export::reduced(kind, kueue, object);
            if is_pod && let Ok(pod) = api::pod::decode(object) {
                let volumes = observer.view.cluster.volumes.of(&pod);
                with_unread_volumes.update(|it| it + usize::from(volumes.is_incomplete));
                export::add_volume_affinity(&mut reduced, &pod, &volumes);
                if let Some(workload) = pod.released_by.as_ref().and_then(|it| by_uid.get(it)) {
                    export::keep_queue(&mut reduced, &pod, &workload.queue);
                }
            }
            Ok(is_kept.then(|| (order, yaml_document(&reduced))))
        };
        let listed = observer.load_list(kind, &namespace, &selector, reduce).await?;
        let mut found: Vec<_> = listed.into_iter().flatten().flatten().collect();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        text += &found.into_iter().map(|it| it.1).collect::<Result<String>>()?;
    }
    if let count @ 1.. = with_unread_volumes.get() {
        note(&format!("volumes that cannot be read are left out; pods that have one: {count}"));
    }
    let foreign =
        workloads.iter().filter(|it| it.holds_quota() && !it.marked && it.group.is_none()).count();
    if foreign > 0 {
        note(&format!(
            "the quota of Workloads that are not Tollgate's is left out; there are {foreign}"
        ));
    }
    print(&text).map(|()| Answer::Yes)
}
