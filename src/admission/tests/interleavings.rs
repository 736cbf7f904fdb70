//! The design's invariants, under any order of reads and writes by any number of replicas.

mod groups;

use proptest::prelude::*;

use super::{
    world::{ARCHITECTURES, World, architectures, groups::GROUPS},
    *,
};
use crate::model::{Phase, tolerated};

/// Indexes wrap round. A lag is how many writes a cache is behind.
#[derive(Clone, Copy, Debug)]
enum Move {
    Create {
        name: usize,
        priority: i32,
        resubmit: bool,
    },
    Reconcile {
        pod: usize,
        pod_lag: usize,
        workload_lag: usize,
    },
    Admit {
        lag: usize,
    },
    Advance(usize),
    Crash(usize),
    /// What kube-scheduler, the kubelet and the garbage collector would do next.
    Progress(usize),
    Succeed(usize),
    Delete(usize),
    Unlabel(usize),
}

fn any_move() -> impl Strategy<Value = Move> {
    let (index, lag) = (0..60usize, prop::sample::select(&[0, 0, 0, 1, 2, 5][..]));
    let create = (0..ARCHITECTURES.len(), 0..4, any::<bool>())
        .prop_map(|(name, priority, resubmit)| Move::Create { name, priority, resubmit });
    let reconcile = (index.clone(), lag.clone(), lag.clone())
        .prop_map(|(pod, pod_lag, workload_lag)| Move::Reconcile { pod, pod_lag, workload_lag });
    prop_oneof![
        6 => create,
        40 => reconcile,
        12 => lag.prop_map(|lag| Move::Admit { lag }),
        // Most requests are prompt, so that the few late ones can be overtaken.
        25 => Just(Move::Advance(usize::MAX)),
        4 => index.clone().prop_map(Move::Advance),
        1 => index.clone().prop_map(Move::Crash),
        6 => index.clone().prop_map(Move::Progress),
        1 => index.clone().prop_map(Move::Succeed),
        2 => index.clone().prop_map(Move::Delete),
        1 => index.prop_map(Move::Unlabel),
    ]
}

fn play(world: &mut World, chosen: Move) -> Option<()> {
    let pod = |index: usize| world.pods.values().nth(index.checked_rem(world.pods.len())?).cloned();
    let last = world.tasks.len().checked_sub(1);
    let task =
        |index: usize| last.map(|last| if index == usize::MAX { last } else { index % (last + 1) });
    match chosen {
        Move::Create { name, priority, resubmit } => {
            let pod = Pod { priority, resubmit, ..crate::model::fixtures::pod("cpu=1") };
            world.create(&name.to_string(), pod);
        }
        Move::Reconcile { pod, pod_lag, workload_lag } => {
            let known = world.known(pod_lag, workload_lag);
            world.reconcile(known[pod.checked_rem(known.len())?].clone(), pod_lag, workload_lag);
        }
        Move::Admit { lag } => world.admit(lag),
        Move::Advance(index) => world.advance(task(index)?),
        Move::Crash(index) => world.crash(task(index)?),
        Move::Progress(index) => progress(world, &*pod(index)?),
        Move::Succeed(index) => {
            let running = pod(index).filter(|it| it.node.is_some())?;
            world.change(&running, |it| it.phase = Phase::Succeeded);
        }
        Move::Delete(index) => world.delete(&*pod(index)?),
        Move::Unlabel(index) => world.change(&*pod(index)?, |it| it.queue = None),
    }
    Some(())
}

fn open_nodes<'a>(world: &'a World, pod: &'a Pod) -> impl Iterator<Item = &'a Node> {
    let nodes = world.cluster.nodes.values();
    nodes.filter(|node| node.taints.iter().all(|it| tolerated(it, &pod.template.tolerations)))
}

fn progress(world: &mut World, pod: &Pod) {
    let open = open_nodes(world, pod).next().map(|it| it.name.clone());
    if pod.deletion_due.is_some() {
        world.put_pod(&pod.id.name, None);
        if world.workloads.contains_key(&pod.id.uid) {
            world.put_workload(&pod.id.uid, None);
        }
    } else if pod.node.is_none() && open.is_some() {
        world.change(pod, |it| it.node = open);
    }
}

fn assert_safe(world: &World) {
    let mut taken = Vec::new();
    for pod in world.pods.values().filter(|it| it.phase == Phase::Live) {
        for node in open_nodes(world, pod) {
            let workload =
                world.workload_of(pod).filter(|it| pod.is_released_by(it) && it.holds_quota());
            let usage =
                &workload.expect("released without quota").admission.as_ref().unwrap().usage;
            assert!(usage.contains_key(&node.labels["tier"]), "charged to another flavor");
            let architecture = &node.labels["kubernetes.io/arch"];
            assert!(architectures(&pod.id).contains(architecture), "cannot run there");
            taken.push(node);
            let cpus = quantity("1").times(taken.iter().filter(|it| **it == node).count() as i32);
            let mut quotas = world.cluster.cluster_queues["cq"].quotas();
            let quota = quotas.find(|it| it.flavor == node.labels["tier"]).unwrap();
            assert!(cpus <= quota.nominal["cpu"], "two pods on one CPU of quota");
        }
    }
}

/// Lets everything catch up, and requires that it then stops writing.
fn settle(world: &mut World) {
    let finish_tasks = |world: &mut World| {
        while !world.tasks.is_empty() {
            world.advance(0);
            assert_safe(world);
        }
    };
    for _ in 0..50 {
        finish_tasks(world);
        let before = (world.version, world.saved.len());
        for id in world.known(0, 0) {
            world.reconcile(id, 0, 0);
            finish_tasks(world);
        }
        for (group, _) in GROUPS {
            world.reconcile_group(group, 0, 0);
            finish_tasks(world);
        }
        world.admit(0);
        finish_tasks(world);
        world.pods.clone().values().for_each(|it| progress(world, it));
        if before == (world.version, world.saved.len()) {
            return;
        }
    }
    panic!("it never stops writing");
}

/// Each round, at least one waiting pod gets the quota of one that has finished.
fn run_to_completion(world: &mut World) {
    for _ in 0..=2 * ARCHITECTURES.len() {
        settle(world);
        let pods = world.pods.clone();
        for pod in pods.values().filter(|it| it.node.is_some() && it.phase == Phase::Live) {
            world.change(pod, |it| it.phase = Phase::Succeeded);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, max_shrink_iters: 0, ..seeded() })]

    #[test]
    fn quota_is_never_exceeded_and_in_the_end_no_pod_is_stuck_and_none_is_held(
        moves in prop::collection::vec(any_move(), 300),
    ) {
        let mut world = World::new();
        for chosen in moves {
            play(&mut world, chosen);
            assert_safe(&world);
        }
        run_to_completion(&mut world);
        let stuck = world.pods.values().find(|it| it.seeks_node() && it.id.name != "4");
        prop_assert_eq!(stuck, None);
        prop_assert_eq!(world.workloads.values().find(|it| it.holds_quota()), None);
        prop_assert!(world.saved.is_empty());
        let unfinished = world.evicted.iter().filter(|it| it.phase == Phase::Live);
        for victim in unfinished.filter(|it| it.resubmit && it.queue.is_some()) {
            prop_assert!(world.resubmitted.contains(&victim.id), "lost {:?}", victim.id);
        }
    }
}
