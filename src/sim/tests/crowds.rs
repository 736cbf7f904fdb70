//! Cohorts with so many busy queues that some are dormant.

use super::*;

#[test]
fn a_cohort_of_very_many_busy_queues_serves_them_all_and_says_that_it_took_shortcuts() {
    let shared = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    for (queues, notes) in [(40, 0), (80, 1)] {
        let mut objects = Vec::from(tier("spot"));
        objects.push(merged(
            objects[1].clone(),
            json!({"metadata": {"name": "large"}, "status": {"allocatable": {"cpu": 999}}}),
        ));
        for name in (0..queues).map(|it| format!("q{it}")) {
            objects.extend(queue(&name, &["spot"], 2, shared.clone()));
            for size in [1, 2] {
                let own =
                    pod(&format!("{name}-{size}"), size, 60 * size, 0).queued(&name, size as i32);
                objects.push(own.repeated("4", 5, "5m..15m").annotated("resubmit", "true").0);
            }
        }
        let mut simulator = finished(&scenario(&objects, []));
        let report = simulator.report();
        let count = |outcome| report.pods().filter(|it| it.outcome == outcome).count();
        assert!(count(Outcome::Preempted) > 0);
        let found =
            report.notes().iter().filter(|it| it.starts_with("over 64 ClusterQueues")).count();
        assert_eq!((count(Outcome::Succeeded), found), (8 * queues, notes));
    }
}

fn in_cohort(name: &str, flavor: &str, cpu: u32, spec: Value) -> [Value; 2] {
    queue(name, &[flavor], cpu, merged(json!({"cohortName": "all"}), spec))
}

/// The history of the pod `wanted`, beside 70 queues that look for victims in vain.
fn among_many<const N: usize>(queues: &[[Value; 2]], pods: [PodBuilder; N]) -> String {
    let mut objects = [tier("spot"), tier("other")].concat();
    objects.extend(queues.concat());
    objects.extend(in_cohort("hog", "other", 0, json!({})));
    objects.extend(in_cohort("lender", "other", 1, json!({})));
    let reclaims = json!({"preemption": {"reclaimWithinCohort": "LowerPriority", "borrowWithinCohort": {"policy": "LowerPriority"}}});
    objects.push(pod("hog", 1, 0, 9000).queued("hog", 9).0);
    for name in (0..70).map(|it| format!("filler-{it}")) {
        objects.extend(in_cohort(&name, "other", 0, reclaims.clone()));
        objects.push(pod(&name, 1, 1, 1).queued(&name, 0).0);
    }
    run(&objects, pods).into_iter().find(|it| it.starts_with("wanted")).unwrap()
}

#[test]
fn a_strict_head_still_keeps_freed_quota_from_borrowers() {
    let strict = json!({"queueingStrategy": "StrictFIFO"});
    let queues = [in_cohort("own", "spot", 2, strict), in_cohort("guest", "spot", 0, json!({}))];
    let guest = |name, at, seconds| pod(name, 1, at, seconds).queued("guest", 0);
    let wanted = pod("wanted", 2, 5, 10).queued("own", 0);
    let pods = [guest("a", 0, 100), guest("b", 0, 200), guest("later", 2, 9000), wanted];
    assert_eq!(among_many(&queues, pods), "wanted 200-210 Succeeded spot");
}

#[test]
fn a_dormant_queue_that_could_reclaim_is_tried_within_a_minute() {
    let reclaims = json!({"preemption": {"reclaimWithinCohort": "LowerPriority"}});
    let queues = [in_cohort("own", "spot", 4, reclaims), in_cohort("guest", "spot", 0, json!({}))];
    let pods = [
        pod("first", 1, 0, 100).queued("guest", 9),
        pod("second", 1, 0, 110).queued("guest", 9),
        pod("victim", 2, 0, 9000).queued("guest", 0),
        pod("wanted", 4, 5, 10).queued("own", 5),
    ];
    // Kueue would preempt at 110 s, and the round comes at 160 s. The victim takes 30 s to stop.
    assert_eq!(among_many(&queues, pods), "wanted 190-200 Succeeded spot");
}
