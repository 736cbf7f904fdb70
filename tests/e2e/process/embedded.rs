//! What must hold while the embedded admitter is down, and after its restart.

use super::*;

needs!(EmbeddedAdmitter);

#[test]
fn what_a_deleted_cluster_queue_has_borrowed_stays_counted() {
    let controller = Controller::start(&[NO_LEASE]);
    let lab = crate::cohorts::pair();
    let set_quota = |cpus| {
        lab.change_queue(json!({"resourceGroups": [lab.group("cpu", cpus, &["spot"])]}));
    };
    set_quota(2);
    let pods = ["a", "b"].map(|name| lab.pod(name).placed());
    // One of the two now borrows, although neither did when it was admitted.
    set_quota(1);
    for pod in &pods {
        pod.workload_that("has the new quota on record", |it| {
            it["status"]["cohort"]["nominalQuota"][lab.own("spot")]["cpu"] == "1"
        });
    }
    drop(controller);
    lab.all("ClusterQueue").delete(&lab.own("queue"), DeleteParams::default());
    assert!(lab.all("ClusterQueue").get(&lab.own("queue")).is_none());

    let _controller = Controller::start(&[NO_LEASE]);
    let lender = lab.pod("lender").labels(json!({QUEUE_LABEL: "other"})).queued();
    assert!(pods.iter().all(Pod::is_untouched));
    pods[0].remove();
    assert_eq!(lender.node(), "spot");
}

#[test]
fn running_pods_and_groups_get_their_quota_back_first_when_all_workloads_are_deleted() {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.queue(
        &["spot"],
        json!({"resourceGroups": [lab.group("cpu", 4, &["spot"])], "preemption": null}),
    );
    let mut controller = Some(Controller::start(&[NO_LEASE]));
    let [a, b] = ["a", "b"].map(|name| lab.pod(name).in_group("g", 2).create());
    let running = [a, b, lab.pod("lone").create()];
    running.iter().for_each(|it| assert_eq!(it.node(), "spot"));
    let stopping = lab.pod("stopping").placed();
    lab.all("Pod").delete("stopping", DeleteParams::default());
    let waiting = ["x", "y"].map(|name| lab.pod(name).priority(9).queued());

    for restarts in [false, true] {
        let before = running.each_ref().map(|it| it.annotation("workload-uid"));
        controller.take_if(|_| restarts);
        kubectl(&format!("delete workloads.kueue.x-k8s.io --all -n {} --wait=false", lab.name))
            .unwrap();
        controller.get_or_insert_with(|| Controller::start(&[NO_LEASE]));
        for (pod, before) in running.iter().zip(before) {
            until("a new admission", || pod.annotation("workload-uid") != before);
        }
        throughout("the others wait", || !waiting.iter().any(Pod::is_released));
    }
    assert!(running.iter().all(Pod::is_untouched));
    stopping.remove();
    until("one to be released", || waiting.iter().any(Pod::is_released));
    throughout("the other waits", || !waiting.iter().all(Pod::is_released));
}

#[test]
fn status_counts_the_quota_in_use_while_the_queues_own_status_stands_still() {
    needs!(Cli);
    let (lab, controller) = (Lab::spot(), Controller::start(&[NO_LEASE]));
    let [_kept, removed] = ["kept", "removed"].map(|name| lab.pod(name).cpu("300m").placed());
    let reported = || lab.queue_status()["status"]["flavorsReservation"][0]["resources"][0].clone();
    until("the queue's status", || reported()["total"] == "600m");
    drop(controller);

    removed.remove();
    until("its Workload to go", || removed.workloads().is_empty());
    lab.ask(&["status"], |_| true).says(&["spot 1 cpu 300m 1"]);
    assert_eq!(reported()["total"], "600m");
}
