//! Preemption without fair sharing: by priority, and to take back quota that others have borrowed.

use super::{Preemptor, Wanted};
use crate::{model::Quantity, quota::cohort_quota::CohortQuota};

/// Whose Workloads are taken, in this order.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// A queue outside a subtree whose own quota would hold the preemptor.
    Debtor,
    /// Any other queue that borrows.
    Rival,
    Own,
}

pub fn victims(
    preemptor: Preemptor<'_>,
    quota: &mut CohortQuota,
    wanted: Wanted<'_>,
) -> Option<Vec<usize>> {
    let own = preemptor.member;
    let home = home(quota, own, wanted);
    let is_under_nominal =
        wanted.short.iter().map(|&it| quota.account(own, it)).all(|it| it.used < it.nominal);
    // Finding the borrowers takes a look at every queue, so that is skipped if none could be taken.
    let may_reclaim = is_under_nominal
        || preemptor.queue().borrow_within_cohort.is_some()
        || home.is_some_and(|it| quota.tree.nodes[it].parent.is_some());
    let mut others = if may_reclaim { preemptor.borrowers(quota, wanted.short) } else { vec![] };
    others.retain(|&it| is_reclaimable(quota, it, own, wanted));
    let source_of = |member: usize| match home {
        Some(home) if !quota.tree.path(member).any(|it| it == home) => (member, Source::Debtor),
        _ => (member, Source::Rival),
    };
    let mut sources = Vec::from_iter(others.into_iter().map(source_of));
    let has_debtors = sources.iter().any(|it| it.1 == Source::Debtor);
    // Whether each attempt may borrow, in Kueue's order. An attempt has more candidates if it may
    // not, and more room if it may.
    let attempts: &[bool] = match preemptor.queue().borrow_within_cohort {
        _ if sources.is_empty() => &[true],
        None if !is_under_nominal => &[true],
        None if !has_debtors => &[false, true],
        _ => &[true, false],
    };
    sources.push((own, Source::Own));
    attempts.iter().find_map(|&it| attempt(preemptor, quota, wanted, &sources, it))
}

/// The lowest node, from the member up, whose own quota has room for all that is wanted.
fn home(quota: &CohortQuota, member: usize, wanted: Wanted<'_>) -> Option<usize> {
    let mut rest = wanted.quantities.to_vec();
    quota.tree.path(member).find(|&node| {
        let mut fits = true;
        for (flavor_resource, amount) in &mut rest {
            let account = quota.account(node, *flavor_resource);
            fits &= !account.is_exceeded_by(*amount);
            *amount = (*amount - account.unused_guarantee()).max(Quantity::ZERO);
        }
        fits
    })
}

/// Whether `member` borrows, as does each cohort above it that `own` is not in.
fn is_reclaimable(quota: &CohortQuota, member: usize, own: usize, wanted: Wanted<'_>) -> bool {
    quota.tree.branch(member, own).all(|it| quota.borrows_any(it, wanted.short.iter().copied()))
}

/// Takes candidates until there is room.
fn attempt(
    preemptor: Preemptor<'_>,
    quota: &mut CohortQuota,
    wanted: Wanted<'_>,
    sources: &[(usize, Source)],
    may_borrow: bool,
) -> Option<Vec<usize>> {
    let own = preemptor.member;
    let would_borrow = |quota: &CohortQuota| {
        wanted.quantities.iter().any(|&(it, amount)| quota.would_borrow(own, it, amount))
    };
    let has_room = |quota: &CohortQuota| {
        (may_borrow || !would_borrow(quota)) && preemptor.has_room(quota, wanted)
    };
    let highest_priority = |source| match source {
        Source::Rival if may_borrow => {
            Some(preemptor.queue().borrow_within_cohort?.min(preemptor.priority.checked_sub(1)?))
        }
        _ => Some(i32::MAX),
    };
    let mut taken = Vec::new();
    let in_order = [Source::Debtor, Source::Rival, Source::Own];
    for (is_leaving, source) in [true, false].into_iter().flat_map(|a| in_order.map(|b| (a, b))) {
        let Some(most) = highest_priority(source) else { continue };
        let queues = sources.iter().filter(|it| it.1 == source).filter_map(|&(member, _)| {
            Some((member, preemptor.candidates(member, wanted.short, is_leaving, most)?.peekable()))
        });
        let mut queues = Vec::from_iter(queues);
        loop {
            // Once there is room and only the ban on borrowing is in the way, more victims from
            // other queues would just be added back.
            if source != Source::Own && !may_borrow && preemptor.has_room(quota, wanted) {
                break;
            }
            queues.retain(|it| it.0 == own || is_reclaimable(quota, it.0, own, wanted));
            let heads = queues.iter_mut().filter_map(|(_, rest)| Some((*rest.peek()?, rest)));
            let Some(victim) = heads.min_by_key(|it| it.0).and_then(|it| it.1.next()) else {
                break;
            };
            preemptor.holders.refund(&[victim.id()], quota);
            taken.push(victim.id());
            if has_room(quota) {
                return Some(preemptor.fill_back(quota, taken, has_room));
            }
        }
    }
    preemptor.holders.charge(&taken, quota);
    None
}
