//! Fair sharing between the queues of a cohort: their shares, and whose turn it is.

use super::{
    cohort_quota::{CohortQuota, FlavorResource},
    pending::QueueOrder,
};
use crate::model::Quantity;

/// Kueue's dominant resource share. One that borrows with a weight of zero is above all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Share {
    pub is_weightless: bool,
    /// Thousandths of what its cohort can lend, divided by its weight if it has any.
    pub value: f64,
}

/// The head of one queue, and the quota that it would take.
pub struct Contender<'a> {
    pub member: usize,
    pub order: QueueOrder,
    pub quantities: &'a [(FlavorResource, Quantity)],
}

impl CohortQuota {
    /// By the resource of which it borrows the largest part, over all flavors.
    pub fn share(&self, node: usize) -> Share {
        let own = &self.tree.nodes[node];
        let Some(parent) = own.parent else { return Share::default() };
        let all = 0..self.flavor_resource_count();
        let part_of = |borrowed: FlavorResource| {
            let (mut taken, mut lendable) = (Quantity::ZERO, Quantity::ZERO);
            for it in all.clone().filter(|&it| self.name(it).1 == self.name(borrowed).1) {
                let account = self.account(node, it);
                taken = taken + (account.used - account.nominal).max(Quantity::ZERO);
                lendable = lendable + self.potential_available(parent, it);
            }
            (lendable > Quantity::ZERO)
                .then(|| taken.millis() as f64 * 1000.0 / lendable.millis() as f64)
        };
        let borrowed = all.clone().filter(|&it| self.borrows_any(node, [it]));
        let part = borrowed.filter_map(part_of).fold(0.0, f64::max);
        match own.weight > 0.0 {
            true => Share { is_weightless: false, value: part / own.weight },
            false => Share { is_weightless: part > 0.0, value: part },
        }
    }

    /// The index of the contender to serve next. The quota is left as it was.
    pub fn next_in_turn(&mut self, contenders: &[Contender<'_>]) -> Option<usize> {
        let roots = contenders.iter().map(|it| self.tree.root(it.member));
        let roots = std::collections::BTreeSet::from_iter(roots);
        let winners = roots.into_iter().filter_map(|it| self.winner(it, contenders));
        winners.min_by_key(|&it| contenders[it].order)
    }

    /// Each child sends one contender up. The winner is one that would not make that child borrow,
    /// or else the one that would leave it with the smallest share.
    fn winner(&mut self, node: usize, contenders: &[Contender<'_>]) -> Option<usize> {
        let tree = self.tree.clone();
        if node < tree.member_count {
            return contenders.iter().position(|it| it.member == node);
        }
        let mut best = None;
        for &child in &tree.nodes[node].children {
            let Some(index) = self.winner(child, contenders) else { continue };
            let Contender { member, order, quantities } = contenders[index];
            self.charge(member, quantities);
            let requested = quantities.iter().filter(|it| it.1 > Quantity::ZERO).map(|it| it.0);
            let rank = (self.borrows_any(child, requested), self.share(child), order);
            self.refund(member, quantities);
            best = best.filter(|(least, _)| *least <= rank).or(Some((rank, index)));
        }
        best.map(|it| it.1)
    }
}
