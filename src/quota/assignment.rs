//! Choosing flavors for one Workload, and whom to preempt for it.

use std::cmp::Reverse;

use super::ledger::Ledger;
use crate::model::{
    Admission, Amounts, Cluster, ClusterQueue, PreemptionPolicy, ResourceGroup, Template, Workload,
    condition,
};

/// One ClusterQueue's quota during a cycle.
pub struct Account<'a> {
    cluster: &'a Cluster,
    queue: &'a ClusterQueue,
    /// In use now, or promised to a Workload that waits for its victims to stop.
    used: Ledger,
    /// The same, once those victims have stopped.
    projected: Ledger,
    /// Holders that no preemptor counts on yet, the most expendable first.
    holders: Vec<&'a Workload>,
}

/// Flavors for a Workload, and those that must leave before it can have them.
pub struct Offer<'a> {
    pub admission: Admission,
    pub fits_now: bool,
    pub victims: Vec<&'a Workload>,
}

impl<'a> Account<'a> {
    pub fn new(
        cluster: &'a Cluster,
        queue: &'a ClusterQueue,
        mut holders: Vec<&'a Workload>,
    ) -> Self {
        holders.sort_by_key(|it| {
            let reserved =
                it.condition(condition::QUOTA_RESERVED).map(|it| it.last_transition_time);
            (it.eviction().is_none(), it.priority.value, Reverse((reserved, it.created)), &it.uid)
        });
        let used = Ledger::of(holders.iter().copied());
        Self { cluster, queue, projected: used.clone(), used, holders }
    }

    /// Books the best offer for `workload`, or says why there is none.
    pub fn reserve(&mut self, workload: &Workload) -> Result<Offer<'a>, String> {
        let [pod_set] = &workload.pod_sets[..] else {
            return Err("the embedded admitter supports exactly one pod set".into());
        };
        let demand = self.queue.demand(&pod_set.template, pod_set.count);
        if let Some(resource) = demand.keys().find(|it| !self.queue.covers(it)) {
            return Err(format!("ClusterQueue {} has no quota for {resource}", self.queue.name));
        }
        let preemptible: Vec<_> =
            self.holders.iter().copied().filter(|it| self.may_preempt(workload, it)).collect();
        let mut at_best = self.projected.clone();
        preemptible.iter().flat_map(|it| &it.admission).for_each(|it| at_best.refund(it));

        let mut admission =
            Admission { cluster_queue: self.queue.name.clone(), ..Admission::default() };
        for group in &self.queue.groups {
            let share = group.share_of(&demand);
            if !share.is_empty() {
                admission
                    .usage
                    .insert(self.choose_flavor(group, &share, &pod_set.template, &at_best)?, share);
            }
        }
        let fits_now = self.used.has_room(self.queue, &admission);
        let victims =
            if fits_now { vec![] } else { self.spare_most(preemptible, at_best, &admission) };

        self.used.charge(&admission);
        self.projected.charge(&admission);
        victims.iter().flat_map(|it| &it.admission).for_each(|it| self.projected.refund(it));
        self.holders.retain(|holder| victims.iter().all(|it| it.uid != holder.uid));
        Ok(Offer { admission, fits_now, victims })
    }

    fn may_preempt(&self, newcomer: &Workload, holder: &Workload) -> bool {
        let (mine, theirs) = (newcomer.priority.value, holder.priority.value);
        match self.queue.preemption {
            PreemptionPolicy::Never => false,
            PreemptionPolicy::LowerPriority => theirs < mine,
            PreemptionPolicy::LowerOrNewerEqualPriority => {
                theirs < mine || (theirs == mine && holder.created > newcomer.created)
            }
        }
    }

    /// The first flavor with room or, failing that, the first in which preemption would make room.
    fn choose_flavor(
        &self,
        group: &ResourceGroup,
        share: &Amounts,
        template: &Template,
        at_best: &Ledger,
    ) -> Result<String, String> {
        let (mut by_preemption, mut objections) = (None, Vec::new());
        for quota in &group.flavors {
            let name = &quota.flavor;
            if let Some(objection) = self.cluster.flavor(name)?.objection_to(template) {
                objections.push(objection);
            } else if let Some(resource) = Ledger::default().shortage(quota, share) {
                let (wanted, nominal) = (share[resource], quota.nominal[resource]);
                objections.push(format!(
                    "{wanted} {resource} exceeds flavor {name}'s whole quota of {nominal}"
                ));
            } else if let Some(resource) = at_best.shortage(quota, share) {
                // No figure for current usage: it would rewrite every waiting pod at each change.
                objections
                    .push(format!("insufficient unused quota for {resource} in flavor {name}"));
            } else if self.used.shortage(quota, share).is_none() {
                return Ok(name.clone());
            } else {
                by_preemption.get_or_insert(name);
            }
        }
        by_preemption.cloned().ok_or_else(|| objections.join(", "))
    }

    /// Starts with all of `preemptible` gone and takes back each that fits, the most valued first.
    fn spare_most(
        &self,
        preemptible: Vec<&'a Workload>,
        mut ledger: Ledger,
        wanted: &Admission,
    ) -> Vec<&'a Workload> {
        let mut victims = Vec::new();
        for holder in preemptible.into_iter().rev() {
            let Some(held) = &holder.admission else { continue };
            ledger.charge(held);
            if !ledger.has_room(self.queue, wanted) {
                ledger.refund(held);
                victims.push(holder);
            }
        }
        victims
    }
}
