use std::collections::BTreeSet;

use super::*;
use crate::model::ReclaimPolicy;

/// Random sizes and priorities.
fn backlog(rng: &mut fastrand::Rng, queues: &[&str], count: i64) -> Vec<Workload> {
    let one = |index: i64| {
        let requests = format!("cpu={}m memory={}", rng.u32(100..4000), rng.u32(1..400));
        let queue = queues[rng.usize(..queues.len())].into();
        Workload { queue, ..waiting(&index.to_string(), &requests, rng.i32(0..3), index) }
    };
    (0..count).map(one).collect()
}

/// Ends one Workload after another. Each time, a new admitter, which tries all that wait, must find
/// nothing more to do. Returns the order of the admissions.
fn play(cluster: &Cluster, mut all: Vec<Workload>, rng: &mut fastrand::Rng) -> Vec<usize> {
    let (mut admitter, mut running, mut order) =
        (Admitter::new(Rules::Embedded, cluster).with_dormant_queues(), BTreeSet::new(), vec![]);
    for (id, workload) in all.iter().enumerate() {
        let request = admitter.request_for(cluster, workload).unwrap();
        admitter.enqueue(id, request, workload.created);
    }
    loop {
        let (actions, mut ending) = (admitter.schedule(at(order.len() as i64)), vec![]);
        for action in &actions {
            match action {
                AdmitterAction::Admit(id, flavors) => {
                    all[*id].admission = Some(admitter.admission(flavors));
                    running.insert(*id);
                    order.push(*id);
                }
                AdmitterAction::Preempt { victim, .. } => ending.push(*victim),
            }
        }
        if actions.is_empty() {
            assert_eq!(outcome(cluster, &all), "");
            let Some(&next) = rng.choice(&running) else { return order };
            ending.push(next);
        }
        for id in ending {
            running.remove(&id);
            admitter.release(id);
            all[id] = all[id].clone().with(FINISHED, true, "");
        }
    }
}

#[test]
fn a_long_backlog_that_is_retried_in_part_leaves_nothing_waiting_that_could_run() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut cluster = cluster().group("cpu=6 memory=600", &[("spot", "")]);
        let queue = cluster.queue_mut();
        (queue.cohort, queue.preemption) = (Some("all".into()), PreemptionPolicy::LowerPriority);
        queue.reclaim = [ReclaimPolicy::Never, ReclaimPolicy::Any][seed as usize % 2];
        let other = ClusterQueue { name: "other".into(), ..queue.clone() };
        add_queue(&mut cluster, other);
        let queues = &["lq", "other"][..=seed as usize / 2];
        assert_eq!(play(&cluster, backlog(&mut rng, queues, 120), &mut rng).len(), 120);
    }
}

#[test]
fn within_a_queue_it_goes_by_priority_and_age() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut all = backlog(&mut rng, &["lq"], 120);
    // Only one fits at a time.
    all.iter_mut()
        .for_each(|it| _ = it.pod_sets[0].template.overhead.insert("cpu".into(), quantity("5")));
    let mut expected = Vec::from_iter(0..all.len());
    expected.sort_by_key(|&it| -all[it].priority.value);
    assert_eq!(play(&spot("cpu=10 memory=600"), all, &mut rng), expected);
}

#[test]
fn queues_that_are_dormant_leave_nothing_waiting_that_could_run() {
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut cluster = cluster().group("cpu=1 memory=200", &[("spot", "")]);
        let queue = cluster.queue_mut();
        queue.cohort = Some("all".into());
        match seed {
            0 => {}
            1 => queue.preemption = PreemptionPolicy::LowerPriority,
            _ => queue.reclaim = ReclaimPolicy::Any,
        }
        let (first, names) = (queue.clone(), Vec::from_iter((0..90).map(|it| format!("q{it}"))));
        for name in &names {
            add_queue(&mut cluster, ClusterQueue { name: name.clone(), ..first.clone() });
        }
        let all = backlog(&mut rng, &Vec::from_iter(names.iter().map(String::as_str)), 220);
        assert_eq!(play(&cluster, all, &mut rng).len(), 220);
    }
}
