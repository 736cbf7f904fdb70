//! The same invariants for pod groups, with lone pods to preempt them.

use super::*;
use crate::admission::tests::world::groups::GROUP_SIZE;

#[derive(Clone, Copy, Debug)]
enum GroupMove {
    /// Creates whichever of a group's pods are missing, from this one on.
    Create {
        group: usize,
        from: usize,
        priority: i32,
    },
    Reconcile {
        group: usize,
        pod_lag: usize,
        workload_lag: usize,
    },
    Fail(usize),
    /// Serves every request but the releases, which so come late.
    Overtake,
    Other(Move),
}

/// Late releases put revocations to the test, and prompt ones the check for overbooked quota.
fn any_group_move(releases_are_late: bool) -> impl Strategy<Value = GroupMove> {
    // The last group never gets far.
    let group = prop::sample::select(&[0, 0, 0, 1, 1, 1, 2][..]);
    let lag = prop::sample::select(&[0, 0, 0, 1, 2, 5][..]);
    let create = (group.clone(), 0..2usize, 0..3)
        .prop_map(|(group, from, priority)| GroupMove::Create { group, from, priority });
    let reconcile = (group, lag.clone(), lag.clone()).prop_map(|(group, pod_lag, workload_lag)| {
        GroupMove::Reconcile { group, pod_lag, workload_lag }
    });
    let serve = if releases_are_late {
        GroupMove::Overtake
    } else {
        GroupMove::Other(Move::Advance(usize::MAX))
    };
    prop_oneof![
        4 => create,
        20 => reconcile,
        1 => (0..60usize).prop_map(GroupMove::Fail),
        20 => Just(serve),
        8 => lag.prop_map(|lag| GroupMove::Other(Move::Admit { lag })),
        if releases_are_late { 25 } else { 50 } => any_move().prop_map(GroupMove::Other),
    ]
}

fn play_with_groups(world: &mut World, chosen: GroupMove) -> Option<()> {
    match chosen {
        GroupMove::Create { group, from, priority } => {
            let (group, names) = GROUPS[group];
            names[from..].iter().for_each(|&it| world.create_member(group, it, priority));
        }
        GroupMove::Reconcile { group, pod_lag, workload_lag } => {
            world.reconcile_group(GROUPS[group].0, pod_lag, workload_lag);
        }
        GroupMove::Fail(index) => {
            let pod = world.pods.values().nth(index.checked_rem(world.pods.len())?)?.clone();
            (pod.node.is_some() && pod.phase == Phase::Live).then_some(())?;
            world.change(&pod, |it| it.phase = Phase::Failed);
        }
        GroupMove::Overtake => {
            while let Some(task) = world.task_other_than_a_release() {
                world.advance(task);
                assert_safe(world);
            }
        }
        GroupMove::Other(other) => play(world, other)?,
    }
    Some(())
}

/// Those that could run, were their group complete.
fn waiting_members(world: &World, group: &str) -> usize {
    let waiting = world.pods.values().filter(|it| it.seeks_node());
    let members = waiting.filter(|pod| pod.group_id().is_some_and(|it| it.name == group));
    members.filter(|it| architectures(&it.id) != "s390x").count()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, max_shrink_iters: 0, ..seeded() })]

    #[test]
    fn quota_is_never_exceeded_and_in_the_end_no_whole_group_is_stuck_and_none_is_held(
        moves in any::<bool>().prop_flat_map(|it| prop::collection::vec(any_group_move(it), 300)),
    ) {
        let mut world = World::for_groups();
        for chosen in moves {
            play_with_groups(&mut world, chosen);
            assert_safe(&world);
        }
        run_to_completion(&mut world);
        for (group, _) in GROUPS {
            prop_assert!(waiting_members(&world, group) < GROUP_SIZE, "group {} is stuck", group);
        }
        for pod in world.pods.values().filter(|it| it.seeks_node()) {
            prop_assert!(pod.group.is_some() || pod.id.name == "4", "stuck: {:?}", pod);
            prop_assert!(pod.waiting.is_some(), "waits in silence: {:?}", pod);
        }
        prop_assert_eq!(world.workloads.values().find(|it| it.holds_quota()), None);
        prop_assert!(world.saved.is_empty());
    }
}
