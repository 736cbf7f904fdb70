//! How a queue stands with its quota and its cohort, for `explain` and `status` alike.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{DataSource, View, words::count};
use crate::{
    model::{ClusterQueue, Quantity, ResourceGroup, Workload},
    quota::{self, Balances, Holding, Rules},
};

/// Why a flavor takes no more work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    /// The queue has no quota in it, and can borrow none.
    pub no_quota: bool,
    pub cordoned_nodes: usize,
    pub nodes: usize,
}

impl Drain {
    pub fn description(self) -> String {
        let quota = self.no_quota.then(|| "its quota is 0".into());
        let nodes = (self.cordoned_nodes > 0)
            .then(|| format!("{} of {} cordoned", self.cordoned_nodes, count(self.nodes, "node")));
        Vec::from_iter(quota.into_iter().chain(nodes)).join(", with ")
    }
}

impl View {
    pub fn rules(&self) -> Rules {
        if self.is_embedded == Some(true) { Rules::Embedded } else { Rules::Kueue }
    }

    /// Whether Kueue may have settings that we know nothing of.
    pub fn lacks_configuration(&self) -> bool {
        self.rules() == Rules::Kueue
            && self.cluster.kueue.configuration.is_none()
            && !self.sees(&[DataSource::KueueConfiguration])
    }

    /// Whether all the quota is known that the queue could borrow.
    pub fn sees_cohort_of(&self, queue: &ClusterQueue) -> bool {
        queue.cohort.is_none() || self.sees(&[DataSource::Cohorts])
    }

    /// Of the queue and all that it shares quota with.
    pub fn balances(&self, queue: &ClusterQueue) -> Balances {
        self.balances_of(&self.cluster.queues_sharing_with(queue))
    }

    /// By the Workloads, if all can be read: a queue's status lags, and stands still while its
    /// admitter is down. They also include those of earlier forecasts.
    pub fn balances_of(&self, queues: &[&ClusterQueue]) -> Balances {
        if !self.sees(&[DataSource::OtherWorkloads]) {
            let reported = |name: &str| Some(&self.reports.get(name)?.usage);
            return Balances::new(&self.cluster, queues, reported);
        }
        let usages =
            queues.iter().map(|it| (&*it.name, self.workloads_of(it).ledger.usage().clone()));
        let usages = BTreeMap::from_iter(usages);
        Balances::new(&self.cluster, queues, |name| usages.get(name))
    }

    /// Kueue's `weightedShare`, if shares decide anything.
    pub fn share(&self, balances: &Balances, of: Holding<'_>) -> Option<i64> {
        self.rules().configuration(&self.cluster)?.fair_sharing.as_ref()?;
        let share = balances.share(of);
        Some(if share.is_weightless { i64::MAX } else { share.value.ceil() as i64 })
    }

    /// The names of the queue's first pending Workloads, in the order in which they are served.
    pub fn next_in_line(&self, queue: &ClusterQueue, most: usize) -> Vec<String> {
        let own = self.workloads_of(queue);
        let all = Vec::from_iter(own.pending.iter().map(Arc::as_ref));
        let line = quota::pending_workloads(self.rules(), &self.cluster, queue, &all);
        line.into_iter().take(most).map(Workload::description).collect()
    }

    /// The Workload's place in the queue's line, from 1, and the length of that line.
    pub fn place(
        &self,
        queue: &ClusterQueue,
        workload: &Workload,
        is_draft: bool,
    ) -> (usize, usize) {
        let (own, rules) = (self.workloads_of(queue), self.rules());
        if is_draft && quota::usage_settings(rules, &self.cluster, queue).is_none() {
            return (self.ahead_of(workload, queue, &own.pending) + 1, own.pending.len() + 1);
        }
        let all =
            Vec::from_iter(own.pending.iter().map(Arc::as_ref).chain(is_draft.then_some(workload)));
        let line = quota::pending_workloads(rules, &self.cluster, queue, &all);
        (
            line.iter().position(|it| it.uid == workload.uid).map_or(line.len(), |it| it + 1),
            line.len(),
        )
    }

    /// `None` for a flavor that is open to the queue and has no cordoned node.
    pub fn drain(&self, balances: &Balances, queue: &ClusterQueue, flavor: &str) -> Option<Drain> {
        let has_none = |resource: &String| {
            balances.balance(Holding::Queue(&queue.name), flavor, resource).potential
                <= Quantity::ZERO
        };
        let offers = |group: &&ResourceGroup| group.flavor_names().any(|it| it == flavor);
        let mut resources = queue.groups.iter().filter(offers).flat_map(|it| &it.covered);
        let no_quota = self.sees_cohort_of(queue) && resources.all(has_none);
        let labels = self.cluster.flavors.get(flavor);
        let nodes = self.cluster.nodes.values();
        let nodes =
            Vec::from_iter(nodes.filter(|it| labels.is_some_and(|own| own.includes(&it.labels))));
        let cordoned_nodes = nodes.iter().filter(|it| it.cordoned).count();
        (no_quota || cordoned_nodes > 0).then_some(Drain {
            no_quota,
            cordoned_nodes,
            nodes: nodes.len(),
        })
    }

    /// The settings that bear on these queues, and that answers about their quota leave out.
    pub fn left_out(&self, queues: &[&ClusterQueue]) -> Vec<String> {
        let cluster = &self.cluster;
        let bears_on = |kind: &str, name: &str, queue: &ClusterQueue| match kind {
            "ResourceFlavor" => queue.quotas().any(|it| it.flavor == name),
            "Cohort" => {
                let path = queue.cohort.iter().flat_map(|it| cluster.cohort_path(it));
                path.flatten().any(|it| it == name)
            }
            "LocalQueue" => cluster.local_queues[name].cluster_queue == queue.name,
            _ => name == queue.name,
        };
        let mut objects = cluster.unmodelled();
        objects.retain(|it| queues.iter().any(|queue| bears_on(it.kind, it.name, queue)));
        let mut all = Vec::from_iter(objects.iter().map(ToString::to_string));
        if let Some(kueue) = self.rules().configuration(cluster) {
            all.extend(
                kueue.unmodelled.iter().map(|it| format!("Kueue's configuration sets {it}")),
            );
            all.extend(
                kueue.faults.iter().map(|it| format!("Kueue's configuration has a fault in {it}")),
            );
        }
        all
    }
}
