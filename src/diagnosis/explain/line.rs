//! Who is served before a Workload: in its queue, and among the queues of its cohort.

use super::Explainer;
use crate::{
    diagnosis::{DataSource, age, words::some},
    model::{ClusterQueue, Workload},
    quota::{Balances, Holding},
};

impl Explainer<'_> {
    pub(super) fn queue_position(&self, queue: &ClusterQueue, workload: &Workload) -> String {
        let view = self.view;
        let (place, all) = view.place(queue, workload, self.is_draft);
        let among = if view.sees(&[DataSource::OtherWorkloads, DataSource::OtherLocalQueues]) {
            "in line"
        } else {
            "in line from this namespace"
        };
        let priority = workload.priority.value;
        let place = format!("Number {place} of {all} {among}, at priority {priority}");
        if self.is_draft {
            place
        } else {
            format!("{place}, after {}", age(workload.created, view.now))
        }
    }

    /// What decides the order, besides priority and age.
    pub(super) fn order_of_service(
        &self,
        queue: &ClusterQueue,
        balances: &Balances,
    ) -> Vec<String> {
        let view = self.view;
        let configuration = view.rules().configuration(&view.cluster);
        let by_usage = queue.orders_by_usage
            && configuration.is_some_and(|it| it.admission_fair_sharing.is_some());
        let by_usage = by_usage.then(|| {
            "The LocalQueue that has used least goes first, whatever the priorities".into()
        });
        by_usage.into_iter().chain(self.shares(queue, balances)).collect()
    }

    fn shares(&self, queue: &ClusterQueue, balances: &Balances) -> Option<String> {
        let view = self.view;
        let share = |it: &ClusterQueue| view.share(balances, Holding::Queue(&it.name));
        let words = |share: i64| match share {
            i64::MAX => "above all others".into(),
            share => share.to_string(),
        };
        let own = words(share(queue).filter(|_| queue.cohort.is_some())?);
        let mut rivals = view.cluster.queues_sharing_with(queue);
        rivals.retain(|it| it.name != queue.name && !view.workloads_of(it).pending.is_empty());
        let mut rivals =
            Vec::from_iter(rivals.iter().filter_map(|it| Some((share(it)?, &it.name))));
        rivals.sort();
        let rivals =
            some(rivals.into_iter().map(|(share, name)| format!("{name} ({})", words(share))));
        let rule = format!("Fair sharing serves the lowest share first, and this queue's is {own}");
        Some(if rivals.is_empty() { rule } else { format!("{rule}. Work also waits in {rivals}") })
    }
}
