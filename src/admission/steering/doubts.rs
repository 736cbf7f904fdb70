//! Keeps Kueue away from Doubtful flavors while the pod could run in a Compatible one.

use std::slice::from_ref;

use super::{FlavorCandidate, FlavorOptions, widest_selection};
use crate::{
    model::{Amounts, ClusterQueue, Flavor, FlavorQuota, Quantity, ResourceGroup, add_to},
    placement::fits_empty_nodes,
};

impl FlavorCandidate<'_> {
    pub(super) fn has_doubt(&self) -> bool {
        self.outcome.as_ref().is_ok_and(|it| it.doubt.is_some())
    }
}

impl<'a> FlavorOptions<'a> {
    /// The flavors within reach that raise no doubt. `None` unless the pod can do without the rest.
    pub(super) fn beyond_doubt(
        &self,
        groups: &[Vec<&'a Flavor>],
        candidates: &[FlavorCandidate<'a>],
    ) -> Option<Vec<&'a Flavor>> {
        self.outranks_doubts(candidates).then_some(())?;
        let allowed =
            widest_selection(groups, candidates, |it| it.doubt.is_none() && !it.no_feasible_node)?;
        let is_allowed =
            |it: &&FlavorCandidate<'_>| it.flavors.iter().all(|own| allowed.contains(own));
        candidates.iter().filter(is_allowed).any(|it| self.could_run(it)).then_some(allowed)
    }

    /// `allowed`, without those of `others` that are Doubtful beside a Compatible flavor of their
    /// resource group. `None` if there are none.
    pub(super) fn without_outranked(
        &self,
        allowed: &[&'a Flavor],
        others: &[&'a Flavor],
        candidates: &[FlavorCandidate<'a>],
    ) -> Option<Vec<&'a Flavor>> {
        let with =
            |flavor: &'a Flavor| candidates.iter().filter(move |it| it.flavors.contains(&flavor));
        let share_a_group = |a: &Flavor, b: &Flavor| {
            let has = |group: &ResourceGroup, it: &Flavor| {
                group.flavor_names().any(|own| *own == it.name)
            };
            self.queue.groups.iter().any(|group| has(group, a) && has(group, b))
        };
        let is_outranked = |flavor: &'a Flavor| {
            let mut rivals = allowed.iter().filter(|it| share_a_group(flavor, it));
            others.contains(&flavor)
                && with(flavor).any(FlavorCandidate::has_doubt)
                && rivals.any(|rival| with(rival).all(|it| self.could_run(it)))
        };
        let fewer = Vec::from_iter(allowed.iter().copied().filter(|it| !is_outranked(it)));
        (fewer.len() < allowed.len()).then_some(fewer)
    }

    pub(super) fn outranks_doubts(&self, candidates: &[FlavorCandidate<'_>]) -> bool {
        candidates.iter().any(FlavorCandidate::has_doubt)
            && candidates.iter().any(|it| self.could_run(it))
    }

    /// Whether it is Compatible, with nodes and quota that would hold the pod if they were free. A
    /// doubt must never leave a pod to wait for what cannot come.
    fn could_run(&self, candidate: &FlavorCandidate<'_>) -> bool {
        let Some(placement) = candidate.outcome.as_ref().ok().filter(|it| it.is_compatible())
        else {
            return false;
        };
        let Some(claimed) = self.prior.checker().claimed_gpus() else { return false };
        let (request, dra) =
            (self.prior.demand(&candidate.flavors, placement), &self.snapshot.cluster.dra);
        !placement.no_feasible_node
            && candidate.flavors.iter().all(|it| self.has_quota(it, claimed))
            && fits_empty_nodes(self.snapshot, from_ref(&request))
            && request.open_nodes(self.snapshot).any(|it| dra.gpu_count(&it.name) >= claimed)
    }

    /// Whether the whole Workload could fit in the flavor, if each pod claims this many GPUs.
    fn has_quota(&self, flavor: &Flavor, claimed: u32) -> bool {
        let Some(own) = quota_in(self.queue, flavor) else { return false };
        let (mut demand, mut pods) = (Amounts::new(), 0);
        for (template, count) in self.prior.pod_sets() {
            add_to(&mut demand, &self.queue.demand(template, count));
            pods += count;
        }
        // Kueue's configuration charges claims to a resource of any name, so all that the pods do
        // not request must have room for them.
        let for_claims = Quantity::units(claimed.into()).times(pods);
        let needed = |resource| demand.get(resource).copied().unwrap_or(for_claims);
        own.nominal.keys().all(|it| needed(it) <= self.most_quota(own, flavor, it))
    }

    /// With all that the queue could borrow from the other queues of its cohort.
    fn most_quota(&self, own: &FlavorQuota, flavor: &Flavor, resource: &str) -> Quantity {
        let is_peer = |it: &&ClusterQueue| {
            it.cohort.is_some() && it.cohort == self.queue.cohort && it.name != self.queue.name
        };
        let peers = self.snapshot.cluster.cluster_queues.values().filter(is_peer);
        let lent = peers
            .filter_map(|it| quota_in(it, flavor))
            .filter_map(|it| it.lending_limit.get(resource).or(it.nominal.get(resource)));
        let lent = lent.fold(Quantity::ZERO, |sum, it| sum + *it);
        let borrowed = own.borrowing_limit.get(resource).map_or(lent, |limit| lent.min(*limit));
        own.nominal.get(resource).copied().unwrap_or_default() + borrowed
    }
}

fn quota_in<'q>(queue: &'q ClusterQueue, flavor: &Flavor) -> Option<&'q FlavorQuota> {
    queue.quotas().find(|it| it.flavor == flavor.name)
}
