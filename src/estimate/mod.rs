//! When each waiting Workload is expected to get its quota. No I/O.
//!
//! The simulator's admitter is played forward from the cluster as it is, with no new arrivals.
//! Nodes count only where Kueue counts them, in topologies: an autoscaler may yet add them.

mod history;
mod play;
mod run_time;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{history::History, run_time::Work};
use crate::{
    admission::FreeQuota,
    model::{Cluster, ClusterQueue, Flavor, LocalQueue},
    quota::{self, Rules},
};

/// Where a time comes from. The names are public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Basis {
    /// Nothing has to end first.
    FreeQuota,
    MaxExecTime,
    ActiveDeadline,
    RunFor,
    OwnerHistory,
    QueueHistory,
    /// Of the pods that have to stop.
    GracePeriod,
    BackOff,
}

/// What an estimate could not take into account. The names are public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Caveat {
    /// Some quota is held by work with no run time, which is taken never to end.
    UnknownRunTimes,
    /// Some work has run for longer than expected, and is given as long again as it is over.
    Overruns,
    AdmissionChecks,
    /// One of the queue's flavors is a fixed pool, has a topology, or has cordoned nodes.
    NodeRoom,
    /// Some of Kueue's settings are not modelled, or could not be read.
    Settings,
    /// So much happens before it that the later preemptions are left out.
    FarAhead,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grounds {
    pub basis: BTreeSet<Basis>,
    pub caveats: BTreeSet<Caveat>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    /// In the line of its ClusterQueue, from 1. Smaller work that is behind it may start sooner.
    pub place: usize,
    /// `None` if it would not start, as far as run times are known.
    pub start: Option<Timestamp>,
    pub grounds: Grounds,
}

/// By the UID of a Workload.
pub type Estimates = HashMap<String, Estimate>;

/// Owns all that an estimate needs, so that another thread can make it.
pub struct Input {
    pub rules: Rules,
    /// Made by [`quota_of`].
    pub cluster: Cluster,
    /// Whether some of Kueue's settings could not be read.
    pub lacks_settings: bool,
    pub work: Vec<Work>,
    pub history: Arc<History>,
    pub free_quota: FreeQuota,
    pub now: Timestamp,
}

/// A copy of the parts of a cluster that decide admissions. Of its nodes, it has all if there is a
/// topology, and otherwise those that are cordoned.
pub fn quota_of(cluster: &Cluster) -> Cluster {
    let mut copy = quota::open_to_all(cluster);
    let is_selected = |local: &LocalQueue| {
        let selector =
            cluster.cluster_queues.get(&local.cluster_queue)?.namespace_selector.as_ref();
        let labels = cluster.namespaces.get(&local.namespace);
        selector.filter(|it| labels.is_none_or(|labels| it.matches(labels)))
    };
    copy.local_queues.retain(|_, it| is_selected(it).is_some());
    let has_topology = cluster.flavors.values().any(Flavor::is_topology_aware);
    let nodes = cluster.nodes.iter().filter(|it| has_topology || it.1.cordoned);
    copy.nodes = nodes.map(|(name, node)| (name.clone(), node.clone())).collect();
    copy
}

/// Has an entry for each Workload that waits in the line of a ClusterQueue.
pub fn estimate(mut input: Input) -> Estimates {
    let Input { rules, cluster, work, .. } = &mut input;
    work.retain(|it| it.workload.holds_quota() || quota::line_of(cluster, &it.workload).is_some());
    work.sort_by(|a, b| {
        let [a, b] = [a, b].map(|it| quota::tie_break(*rules, cluster, &it.workload));
        a.cmp(&b)
    });
    let Input { rules, cluster, work, .. } = &input;
    let uids = work.iter().map(|it| it.workload.uid.as_str());
    let mut starts = HashMap::<_, _>::from_iter(uids.zip(play::starts(&input)));

    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for Work { workload, .. } in work {
        if let Some(queue) = quota::line_of(cluster, workload) {
            lines.entry(queue).or_default().push(&**workload);
        }
    }
    let (mut estimates, has_gaps) =
        (Estimates::new(), input.lacks_settings || is_unmodelled(&input));
    for (name, waiting) in lines {
        let queue = &cluster.cluster_queues[name];
        let caveats = Vec::from_iter(caveats(cluster, queue, has_gaps));
        for (workload, place) in
            quota::pending_workloads(*rules, cluster, queue, &waiting).iter().zip(1..)
        {
            let (start, mut grounds) = starts.remove(&*workload.uid).unwrap_or_default();
            grounds.caveats.extend(&caveats);
            estimates.insert(workload.uid.clone(), Estimate { place, start, grounds });
        }
    }
    estimates
}

fn is_unmodelled(Input { rules, cluster, .. }: &Input) -> bool {
    let configuration = rules.configuration(cluster);
    !cluster.unmodelled().is_empty()
        || configuration.is_some_and(|it| !it.unmodelled.is_empty() || !it.faults.is_empty())
}

fn caveats(
    cluster: &Cluster,
    queue: &ClusterQueue,
    has_gaps: bool,
) -> impl Iterator<Item = Caveat> {
    let may_lack_room = |flavor: &Flavor| {
        flavor.is_fixed_pool
            || flavor.is_topology_aware()
            || cluster.nodes.values().any(|it| it.cordoned && flavor.includes(&it.labels))
    };
    let flavors = cluster.flavors_named(queue.quotas().map(|it| &it.flavor));
    let has_checks = queue.admission_checks.iter().any(|it| !cluster.is_image_check(it));
    [
        (has_checks, Caveat::AdmissionChecks),
        (flavors.into_iter().any(may_lack_room), Caveat::NodeRoom),
        (has_gaps, Caveat::Settings),
    ]
    .into_iter()
    .filter_map(|(applies, caveat)| applies.then_some(caveat))
}

#[cfg(test)]
mod tests;
