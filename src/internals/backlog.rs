//! A cluster in which many pods wait, for timing an estimate.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    api::queue,
    estimate::{Input, Work, estimate},
    model::{Cluster, Pod, PodSet, Priority, Template, Workload, namespaced},
    quota::Rules,
};

/// What the cluster has. Its queues form cohorts of ten.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    /// Waiting pods.
    pub pods: u32,
    /// ClusterQueues.
    pub queues: u32,
    /// Flavors in each.
    pub flavors: u32,
    /// Distinct requests.
    pub kinds: u32,
}

/// The input of one estimate.
pub struct Backlog(Input);

impl Backlog {
    /// Pods have three priorities, and the quota is for about a tenth of them.
    pub fn new(mix: Mix) -> Result<Self> {
        let (mut cluster, cpus) = (Cluster::default(), mix.pods / 2 / mix.queues / mix.flavors);
        let quota = json!([{"name": "cpu", "nominalQuota": cpus}, {"name": "memory", "nominalQuota": format!("{}Gi", 4 * cpus)}]);
        let flavors = Vec::from_iter((0..mix.flavors).map(|it| format!("flavor-{it}")));
        for name in &flavors {
            let object = serde_json::from_value(json!({"metadata": {"name": name}}))?;
            cluster.flavors.insert(name.clone(), queue::decode_flavor(&object)?);
        }
        let flavors =
            Vec::from_iter(flavors.iter().map(|it| json!({"name": it, "resources": quota})));
        for index in 0..mix.queues {
            let name = format!("queue-{index}");
            let object = |spec| {
                serde_json::from_value(
                    json!({"metadata": {"name": name, "namespace": name}, "spec": spec}),
                )
            };
            let spec = json!({
                "cohortName": format!("cohort-{}", index / 10),
                "namespaceSelector": {},
                "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
                "resourceGroups": [{"coveredResources": ["cpu", "memory"], "flavors": flavors}],
            });
            cluster
                .cluster_queues
                .insert(name.clone(), queue::decode_cluster_queue(&object(spec)?)?);
            let local = queue::decode_local_queue(&object(json!({"clusterQueue": name}))?)?;
            cluster.local_queues.insert(namespaced(&name, &name), local);
        }
        let work = (0..mix.pods).map(|it| waiting(mix, it)).collect::<Result<_>>()?;
        let (history, free_quota, now) = Default::default();
        let cluster = crate::estimate::quota_of(&cluster);
        Ok(Self(Input {
            rules: Rules::Kueue,
            cluster,
            lacks_settings: false,
            work,
            history,
            free_quota,
            now,
        }))
    }

    /// Returns how many pods get a time.
    pub fn estimate(self) -> usize {
        estimate(self.0).values().filter(|it| it.start.is_some()).count()
    }
}

fn waiting(mix: Mix, index: u32) -> Result<Work> {
    let kind = index % mix.kinds;
    let (mut rng, name) =
        (fastrand::Rng::with_seed(kind.into()), format!("queue-{}", kind % mix.queues));
    let requests = json!({"cpu": format!("{}m", rng.u32(500..8000)), "memory": format!("{}Mi", rng.u32(500..32_000))});
    let template: Template =
        serde_json::from_value(json!({"containers": [{"resources": {"requests": requests}}]}))?;
    let mut pod = Pod { queue: Some(name.clone()), resubmit: true, ..Pod::default() };
    pod.timing.declared.run_for_seconds =
        Some(fastrand::Rng::with_seed(index.into()).u32(60..7200));
    pod.timing.grace_seconds = 30;
    let workload = Workload {
        uid: index.to_string(),
        created: Timestamp::from_second(i64::from(index) - i64::from(mix.pods))?,
        namespace: name.clone(),
        queue: name,
        priority: Priority { value: rng.i32(0..3), ..Priority::default() },
        active: true,
        marked: true,
        pod_sets: vec![PodSet::single(template)].into(),
        ..Workload::default()
    };
    Ok(Work { workload: Arc::new(workload), pods: vec![Arc::new(pod)], job: None })
}
