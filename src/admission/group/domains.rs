//! Which topology domain each member of a pod set goes to.
//!
//! Kueue reorders the domains when it replaces a failed node, so a slot's position says nothing
//! about its domain. What counts is where the other members are.

use std::collections::HashMap;

use super::spec::MOST_MEMBERS;
use crate::{
    admission::reason,
    model::{Labels, Notice, Phase, Pod},
};

const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn awaits_replacement_of(node: &str) -> Notice {
    Notice::new(reason::NO_ROOM, format!("Waiting for Kueue to replace the failed node {node}"))
}

/// A pod set's topology assignment.
pub struct Domains<'a> {
    /// The node labels of each domain, and how many pods go there.
    pub all: &'a [(Labels, i32)],
    pub unhealthy_nodes: &'a [String],
    /// The rank of its first pod.
    pub first_rank: usize,
}

impl<'a> Domains<'a> {
    /// A domain for each of `pods` that is gated. It gets none while it has to wait for one.
    pub fn assign(&self, pods: &[&Pod]) -> Vec<Option<&'a Labels>> {
        let mut free = Vec::from_iter(self.all.iter().map(|(_, count)| *count));
        let by_values: HashMap<_, _> =
            self.all.iter().map(|(it, _)| self.values_in(it)).zip(0..).collect();
        for pod in pods.iter().filter(|it| takes_room(it)) {
            let domain: Option<&usize> =
                by_values.get(&self.values_in(&pod.template.node_selector));
            domain.into_iter().for_each(|&it| free[it] -= 1);
        }
        let mut gated =
            Vec::from_iter((0..pods.len()).filter(|&it| pods[it].is_gated() && pods[it].is_live()));
        gated.sort_by_key(|&it| pods[it].options().rank);
        // Ranks that do not start where the pod set does still give the order.
        let places =
            |(domain, (_, count)): (usize, &(Labels, i32))| (0..*count).map(move |_| domain);
        let by_rank =
            Vec::from_iter(self.all.iter().enumerate().flat_map(places).take(MOST_MEMBERS));
        let of_rank =
            |pod: &Pod| by_rank.get(pod.options().rank?.checked_sub(self.first_rank)?).copied();
        let ranked = Vec::from_iter(gated.iter().map(|&it| of_rank(pods[it])));
        let are_ranks_valid = ranked.iter().all(Option::is_some);

        let mut chosen = vec![None; pods.len()];
        for (&pod, domain) in gated.iter().zip(ranked).filter(|_| are_ranks_valid) {
            chosen[pod] = domain.filter(|&it| free[it] > 0).inspect(|&it| free[it] -= 1);
        }
        let healthy = free.into_iter().enumerate().filter(|(domain, _)| self.is_healthy(*domain));
        let mut left = healthy.flat_map(|(domain, count)| (0..count).map(move |_| domain));
        for pod in gated {
            chosen[pod] = chosen[pod].or_else(|| left.next());
        }
        chosen
            .into_iter()
            .map(|it| it.filter(|&it| self.is_healthy(it)).map(|it| &self.all[it].0))
            .collect()
    }

    /// Every domain has the same keys.
    fn values_in<'l>(&self, labels: &'l Labels) -> Vec<Option<&'l String>> {
        self.all
            .iter()
            .take(1)
            .flat_map(|(first, _)| first.keys())
            .map(|it| labels.get(it))
            .collect()
    }

    fn is_healthy(&self, domain: usize) -> bool {
        self.all[domain].0.get(HOSTNAME).is_none_or(|it| !self.unhealthy_nodes.contains(it))
    }
}

fn takes_room(pod: &Pod) -> bool {
    !pod.is_gated() && (pod.is_live() || (pod.phase == Phase::Live && pod.node.is_some()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ADMISSION_GATE, PodOptions, fixtures::*};

    /// A pod is `@node` if it is there already, a number if it is gated and has that rank, or `-`.
    fn assigned(nodes: &str, unhealthy: &str, pods: &str) -> String {
        let on = |node: &str| labels(&format!("{HOSTNAME}={node}"));
        let member = |text: &str| {
            let mut pod = pod("");
            match text.strip_prefix('@') {
                Some(node) => pod.template.node_selector = on(node),
                None => pod.scheduling_gates.push(ADMISSION_GATE.into()),
            }
            pod.options =
                Some(PodOptions { rank: text.parse().ok(), ..PodOptions::default() }.into());
            pod
        };
        let all = Vec::from_iter(nodes.split(' ').map(|it| (on(it), 1)));
        let domains = Domains { all: &all, unhealthy_nodes: &[unhealthy.into()], first_rank: 0 };
        let pods = Vec::from_iter(pods.split(' ').map(member));
        let chosen = domains.assign(&Vec::from_iter(&pods));
        Vec::from_iter(chosen.iter().map(|it| it.map_or("-", |it| &it[HOSTNAME]))).join(" ")
    }

    #[test]
    fn ranks_decide_and_otherwise_the_order_does() {
        assert_eq!(assigned("a b c", "", "2 0 1"), "c a b");
        assert_eq!(assigned("a b c", "", "2"), "c");
        assert_eq!(assigned("a b c", "", "3 1 2"), "c a b");
        assert_eq!(assigned("a b c", "", "- - -"), "a b c");
    }

    #[test]
    fn a_replacement_goes_where_there_is_room_whatever_its_position_or_rank() {
        assert_eq!(assigned("n1 n2", "", "- @n1"), "n2 -");
        assert_eq!(assigned("n1 n2", "", "0 @n1"), "n2 -");
    }

    #[test]
    fn no_pod_is_sent_to_a_failed_or_full_node() {
        assert_eq!(assigned("n0 n1", "n0", "0 @n1"), "- -");
        assert_eq!(assigned("n0 n1", "n0", "-"), "n1");
        assert_eq!(assigned("n0", "", "@n0 -"), "- -");
    }
}
