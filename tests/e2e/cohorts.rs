//! Queues that share quota. Kueue and the embedded admitter must do the same.

use crate::lab::*;

/// `queue` and `other`, each with one CPU, and each taking back what the other has borrowed.
pub fn pair() -> Lab {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    let field = if *KUEUE == "v1beta1" { "cohort" } else { "cohortName" };
    for name in ["queue", "other"] {
        lab.named_queue(
            name,
            &["spot"],
            json!({field: lab.name, "preemption": {"reclaimWithinCohort": "Any"}}),
        );
        until("the queue to be active", || {
            is(&lab.all("ClusterQueue").get(&lab.own(name)).unwrap(), "Active")
        });
    }
    lab
}

#[test]
fn idle_quota_is_borrowed_and_taken_back() {
    let lab = pair();
    let own = lab.pod("own").priority(9).placed();
    let borrower = lab.pod("borrower").priority(5).placed();
    let waiting = lab.pod("waiting").queued();
    let owner = lab.pod("owner").labels(json!({QUEUE_LABEL: "other"})).create();
    borrower.terminating();
    assert!(borrower.event("Warning Preempted").contains("owner"));
    let workload = borrower.workload_that("is preempted", |it| is(it, "Preempted"));
    assert_eq!(condition(&workload, "Preempted")["reason"], "InCohortReclamation");
    assert!(!owner.is_released());
    borrower.remove();
    assert_eq!(owner.node(), "spot");
    assert!(own.is_untouched() && !waiting.is_released());
}
