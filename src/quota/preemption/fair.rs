//! Preemption under fair sharing: from whoever has the largest share, while that evens shares out.

use std::{cmp::Reverse, iter::Peekable};

use super::{Preemptor, Wanted};
use crate::{
    model::PreemptionStrategy::{self, LessThanInitialShare, LessThanOrEqualToFinalShare},
    quota::{cohort_quota::CohortQuota, fair_sharing::Share, holders::CandidateOrder},
};

/// Whether it is still running, whether it is of the preemptor's own queue, and its order.
type Candidate = (bool, bool, CandidateOrder);
type Queue<'a> = Peekable<Box<dyn Iterator<Item = Candidate> + 'a>>;

struct Search<'a> {
    preemptor: Preemptor<'a>,
    /// Charged with what the preemptor wants, as its share counts that.
    quota: &'a mut CohortQuota,
    wanted: Wanted<'a>,
    /// The candidates that are left, by member.
    queues: Vec<Option<Queue<'a>>>,
    taken: Vec<usize>,
}

pub fn victims(
    preemptor: Preemptor<'_>,
    quota: &mut CohortQuota,
    wanted: Wanted<'_>,
    strategies: &[PreemptionStrategy],
) -> Option<Vec<usize>> {
    let own = preemptor.member;
    let mut queues = Vec::from_iter(preemptor.members.iter().map(|_| None));
    for member in preemptor.borrowers(quota, wanted.short).chain([own]) {
        let part = move |is_leaving: bool| {
            let all = preemptor.candidates(member, wanted.short, is_leaving, i32::MAX);
            all.into_iter().flatten().map(move |it| (!is_leaving, member == own, it))
        };
        queues[member] = Some(boxed(part(true).chain(part(false))));
    }
    quota.charge(own, wanted.quantities);
    let mut search = Search { preemptor, quota, wanted, queues, taken: vec![] };
    let has_room = search.run(strategies);
    let taken = std::mem::take(&mut search.taken);
    drop(search);
    quota.refund(own, wanted.quantities);
    if !has_room {
        preemptor.holders.charge(&taken, quota);
        return None;
    }
    Some(preemptor.fill_back(quota, taken, |it| preemptor.has_room(it, wanted)))
}

fn boxed<'a>(candidates: impl Iterator<Item = Candidate> + 'a) -> Queue<'a> {
    (Box::new(candidates) as Box<dyn Iterator<Item = Candidate>>).peekable()
}

impl Search<'_> {
    /// Returns whether it has made room.
    fn run(&mut self, strategies: &[PreemptionStrategy]) -> bool {
        let own = self.preemptor.member;
        let is_owed = !self.quota.borrows_any(own, self.wanted.short.iter().copied());
        // A later strategy considers only the first of each queue that the first one has spared.
        let mut spared: Vec<Option<Candidate>> = vec![None; self.queues.len()];
        while let Some((member, _)) = self.target(self.quota.tree.root(own)) {
            while let Some(candidate) = self.pop(member) {
                if member == own || is_owed || self.allows(strategies[0], member, candidate) {
                    if self.take(candidate) {
                        return true;
                    }
                    break;
                }
                spared[member].get_or_insert(candidate);
                // No strategy takes from a share that is below the preemptor's.
                let [ours, theirs] = self.shares(member);
                self.queues[member].take_if(|_| ours > theirs);
            }
        }
        if strategies.len() < 2 {
            return false;
        }
        self.queues = spared.into_iter().map(|it| Some(boxed(it.into_iter()))).collect();
        while let Some((member, candidate)) = self.target(self.quota.tree.root(own)) {
            self.pop(member);
            if self.allows(LessThanInitialShare, member, candidate) && self.take(candidate) {
                return true;
            }
        }
        false
    }

    fn pop(&mut self, member: usize) -> Option<Candidate> {
        self.queues[member].as_mut()?.next()
    }

    /// The queue to take from next, and its first candidate: down the tree by the largest share.
    fn target(&mut self, node: usize) -> Option<(usize, Candidate)> {
        let tree = self.quota.tree.clone();
        if node < tree.member_count {
            return Some((node, *self.queues[node].as_mut()?.peek()?));
        }
        let mut best = None;
        for &child in &tree.nodes[node].children {
            let is_ours = tree.path(self.preemptor.member).any(|it| it == child);
            if (is_ours || self.quota.borrows_any(child, 0..self.quota.flavor_resource_count()))
                && let Some(found) = self.target(child)
            {
                let rank = (self.quota.share(child), child >= tree.member_count, Reverse(found.1));
                best = best.filter(|(most, _)| *most >= rank).or(Some((rank, found)));
            }
        }
        best.map(|it| it.1)
    }

    /// The shares of the preemptor's side and of the member's, where their paths part.
    fn shares(&self, member: usize) -> [Share; 2] {
        let own = self.preemptor.member;
        [(own, member), (member, own)].map(|(node, other)| {
            self.quota.share(self.quota.tree.branch(node, other).last().unwrap_or(node))
        })
    }

    fn allows(
        &mut self,
        strategy: PreemptionStrategy,
        member: usize,
        candidate: Candidate,
    ) -> bool {
        let ([ours, before], ids) = (self.shares(member), [candidate.2.id()]);
        self.preemptor.holders.refund(&ids, self.quota);
        let [_, after] = self.shares(member);
        self.preemptor.holders.charge(&ids, self.quota);
        match strategy {
            LessThanOrEqualToFinalShare => ours <= after,
            LessThanInitialShare => ours < before,
        }
    }

    /// Returns whether there is room now.
    fn take(&mut self, (.., victim): Candidate) -> bool {
        self.preemptor.holders.refund(&[victim.id()], self.quota);
        self.taken.push(victim.id());
        self.quota.refund(self.preemptor.member, self.wanted.quantities);
        let has_room = self.preemptor.has_room(self.quota, self.wanted);
        self.quota.charge(self.preemptor.member, self.wanted.quantities);
        has_room
    }
}
