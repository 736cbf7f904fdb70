//! `tollgate snapshot`

use anyhow::Result;
use clap::Args;
use kube::api::DynamicObject;

use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags},
    observer::Observer,
    output::{print, tell},
};
use crate::{
    api::{self, kinds::Kind, names, snapshot},
    client::Selector,
    diagnosis::Source,
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    controller: ControllerFlags,
}

/// Prints nothing unless it can read everything: part of a cluster would mislead.
pub async fn run(arguments: &Arguments) -> Result<Answer> {
    let mut observer = Observer::new(&arguments.cluster, None).await?;
    observer.read_controller(&arguments.controller).await;
    let (kubernetes, home) = (&observer.kubernetes, arguments.cluster.system_namespace.as_str());
    let everything = |kind| (kind, "", Selector::default());
    let lists = [
        everything(Kind::Namespace),
        everything(Kind::PriorityClass),
        everything(Kind::WorkloadPriorityClass),
        everything(Kind::ResourceFlavor),
        everything(Kind::Cohort),
        everything(Kind::ClusterQueue),
        everything(Kind::LocalQueue),
        (Kind::ConfigMap, home, Selector::labels(names::SPEC_LABEL)),
        (Kind::ConfigMap, home, Selector::labels(names::SCHEDULER_LABEL)),
        everything(Kind::Node),
        (Kind::NodeFeature, observer.nfd_namespace(), Selector::default()),
        (Kind::Pod, "", Selector::fields("status.phase!=Succeeded,status.phase!=Failed".into())),
    ];
    let mut text = document(&snapshot::settings(&observer.settings()))?;
    for (kind, namespace, selector) in lists {
        let mut found = Vec::new();
        let keep = |it: DynamicObject| {
            // The simulator takes pods in the order of their file.
            let order = (kind == Kind::Pod)
                .then(|| (it.metadata.creation_timestamp.clone(), api::version(&it.metadata)));
            if kind != Kind::Pod || it.metadata.deletion_timestamp.is_none() {
                found.push((order, document(&snapshot::reduced(kind, kubernetes.kueue, &it))));
            }
        };
        match kubernetes.list(kind, namespace, &selector, keep).await {
            Err(error) if error.code() == Some(404) => {}
            outcome => _ = outcome?,
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        text += &found.into_iter().map(|it| it.1).collect::<Result<String>>()?;
    }
    let workloads = observer
        .list(Source::Workloads, Kind::Workload, "", &Selector::default(), api::workload::decode)
        .await;
    let foreign =
        workloads.iter().filter(|it| it.holds_quota() && !it.marked && it.group.is_none()).count();
    if foreign > 0 {
        tell(
            "note",
            &format!(
                "the quota of Workloads that are not Tollgate's is left out; there are {foreign}"
            ),
        );
    }
    if !observer.view.sees(&[Source::Lease]) {
        tell(
            "note",
            "Tollgate's Lease cannot be read, so its settings are taken to be the defaults",
        );
    }
    print(&text).map(|()| Answer::Yes)
}

fn document(object: &serde_json::Value) -> Result<String> {
    Ok(format!("---\n{}", serde_saphyr::to_string(object)?))
}
