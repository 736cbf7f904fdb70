//! Keeps Kueue away from Doubtful flavors while the pod could run in a Compatible one.

use std::slice::from_ref;

use super::{FlavorCandidate, FlavorOptions, widest_selection};
use crate::{
    model::{ClusterQueue, Flavor, Quantity, ResourceGroup},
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
        let Ok(placement) = &candidate.outcome else { return false };
        let demand = self.queue.demand(&self.pod.template, self.prior.count());
        let has_quota = |flavor: &&Flavor| {
            demand.iter().all(|(resource, amount)| {
                self.most_quota(flavor, resource).is_none_or(|it| it >= *amount)
            })
        };
        placement.is_compatible()
            && !placement.no_feasible_node
            && candidate.flavors.iter().all(has_quota)
            && fits_empty_nodes(
                self.snapshot,
                from_ref(&self.prior.demand(&candidate.flavors, placement)),
            )
    }

    /// With all that the queue could borrow. `None` if the flavor is not for this resource.
    fn most_quota(&self, flavor: &Flavor, resource: &str) -> Option<Quantity> {
        let quota = |queue: &'a ClusterQueue| queue.quotas().find(|it| it.flavor == flavor.name);
        let own = quota(self.queue)?;
        let nominal = *own.nominal.get(resource)?;
        let in_cohort = |it: &&ClusterQueue| it.cohort.is_some() && it.cohort == self.queue.cohort;
        let cohort = self.snapshot.cluster.cluster_queues.values().filter(in_cohort);
        let all = cohort.filter_map(|it| quota(it)?.nominal.get(resource));
        let all = all.fold(Quantity::ZERO, |sum, it| sum + *it).max(nominal);
        Some(own.borrowing_limit.get(resource).map_or(all, |limit| all.min(nominal + *limit)))
    }
}
