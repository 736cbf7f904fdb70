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
    let has_room_below_root = home.is_some_and(|it| quota.tree.nodes[it].parent.is_some());
    let may_reclaim =
        is_under_nominal || has_room_below_root || preemptor.queue().borrow_within_cohort.is_some();
    let has = |source| {
        let mut others = preemptor.borrowers(quota, wanted.short);
        others.any(|it| {
            source_of(quota, it, home) == source && is_reclaimable(quota, it, own, wanted)
        })
    };
    // A search that finds none looks at every borrower, so it is skipped where there can be none.
    let has_debtors = has_room_below_root && has(Source::Debtor);
    let has_rivals = may_reclaim && home != Some(own) && has(Source::Rival);
    // Whether each attempt may borrow, in Kueue's order. An attempt has more candidates if it may
    // not, and more room if it may.
    let attempts: &[bool] = match preemptor.queue().borrow_within_cohort {
        _ if !has_debtors && !has_rivals => &[true],
        None if !is_under_nominal => &[true],
        None if !has_debtors => &[false, true],
        _ => &[true, false],
    };
    let sources = [
        has_debtors.then_some(Source::Debtor),
        has_rivals.then_some(Source::Rival),
        Some(Source::Own),
    ];
    attempts.iter().find_map(|&it| attempt(preemptor, quota, wanted, (home, sources), it))
}

fn source_of(quota: &CohortQuota, other: usize, home: Option<usize>) -> Source {
    match home {
        Some(home) if !quota.tree.path(other).any(|it| it == home) => Source::Debtor,
        _ => Source::Rival,
    }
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
    (home, sources): (Option<usize>, [Option<Source>; 3]),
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
    let in_order = |is_leaving| sources.into_iter().flatten().map(move |it| (is_leaving, it));
    for (is_leaving, source) in [true, false].into_iter().flat_map(in_order) {
        let Some(most) = highest_priority(source) else { continue };
        let open = |member| {
            Some((member, preemptor.candidates(member, wanted.short, is_leaving, most)?.peekable()))
        };
        let mut queues = Vec::from_iter((source == Source::Own).then(|| open(own)).flatten());
        let mut unopened = preemptor.others(is_leaving, most).peekable();
        loop {
            // Once there is room and only the ban on borrowing is in the way, more victims from
            // other queues would just be added back.
            if source != Source::Own && !may_borrow && preemptor.has_room(quota, wanted) {
                break;
            }
            queues.retain(|it| it.0 == own || is_reclaimable(quota, it.0, own, wanted));
            let mut first = queues.iter_mut().filter_map(|it| it.1.peek().copied()).min();
            while source != Source::Own
                && let Some((_, member)) = unopened.next_if(|it| first.is_none_or(|own| it.0 < own))
            {
                if source_of(quota, member, home) == source
                    && preemptor.may_take_from(quota, member, wanted.short)
                    && is_reclaimable(quota, member, own, wanted)
                    && let Some(mut queue) = open(member)
                {
                    first = first.into_iter().chain(queue.1.peek().copied()).min();
                    queues.push(queue);
                }
            }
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
