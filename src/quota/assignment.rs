//! Choosing flavors for one Workload, and whom to preempt for it.

use std::cmp::Reverse;

use super::ledger::Ledger;
use crate::model::{
    Admission, Amounts, Assignment, Cluster, ClusterQueue, PreemptionPolicy, ResourceGroup,
    Template, Usage, Workload, add_to, condition,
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
        let preemptible: Vec<_> =
            self.holders.iter().copied().filter(|it| self.may_preempt(workload, it)).collect();
        let mut at_best = self.projected.clone();
        preemptible.iter().flat_map(|it| &it.admission).for_each(|it| at_best.refund(it));

        let admission = self.assign(workload, &at_best)?;
        let fits_now = self.used.has_room(self.queue, &admission);
        let victims =
            if fits_now { vec![] } else { self.spare_most(preemptible, at_best, &admission) };

        self.used.charge(&admission);
        self.projected.charge(&admission);
        victims.iter().flat_map(|it| &it.admission).for_each(|it| self.projected.refund(it));
        self.holders.retain(|holder| victims.iter().all(|it| it.uid != holder.uid));
        Ok(Offer { admission, fits_now, victims })
    }

    /// Like Kueue, this serves the pod sets in order and never goes back on a choice.
    fn assign(&self, workload: &Workload, at_best: &Ledger) -> Result<Admission, String> {
        let admission = |assignments| Admission::new(self.queue.name.clone(), assignments, &[]);
        let mut assignments = Vec::new();
        for set in &workload.pod_sets {
            let demand = self.queue.demand(&set.template, set.remaining());
            if let Some(resource) = demand.keys().find(|it| !self.queue.covers(it)) {
                return Err(format!(
                    "ClusterQueue {} has no quota for {resource}",
                    self.queue.name
                ));
            }
            let (earlier, mut usage) = (admission(assignments.clone()).usage, Usage::new());
            for group in &self.queue.groups {
                let share = group.share_of(&demand);
                if !share.is_empty() {
                    let flavor =
                        self.choose_flavor(group, &share, &earlier, &set.template, at_best)?;
                    usage.insert(flavor, share);
                }
            }
            let (pod_set, count) = (set.name.clone(), set.remaining());
            assignments.push(Assignment { pod_set, count, usage, domains: vec![] });
        }
        Ok(admission(assignments))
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
        earlier: &Usage,
        template: &Template,
        at_best: &Ledger,
    ) -> Result<String, String> {
        let (mut by_preemption, mut objections) = (None, Vec::new());
        for quota in &group.flavors {
            let name = &quota.flavor;
            let mut share = share.clone();
            earlier.get(name).into_iter().for_each(|it| add_to(&mut share, it));
            let share = &share;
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
