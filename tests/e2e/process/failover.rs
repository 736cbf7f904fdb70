//! Two replicas, with and without the Lease.

use super::*;

needs!(LocalProcess);

#[test]
fn only_the_leader_acts_and_it_hands_over_when_terminated() {
    let lab = Lab::two_tiers(json!({}));
    let first = Controller::start(&[]);
    until("the first to lead", || first.has_metric("tollgate_leader 1"));
    let second = Controller::start(&[]);
    lab.pod("a").placed();
    assert!(first.has_metric("tollgate_releases_total 1"));
    assert!(
        second.has_metric("tollgate_leader 0") && second.has_metric("tollgate_releases_total 0")
    );

    let leases = Objects::new("Lease", "tollgate-system", "");
    let holder = || leases.get("tollgate").unwrap()["spec"]["holderIdentity"].take();
    let first_holder = holder();
    first.terminate();
    assert_ne!(holder(), first_holder);
    lab.pod("b").placed();

    let mut second = second;
    leases.merge("tollgate", json!({"spec": {"holderIdentity": "another"}}));
    assert_eq!(second.exit_code(), Some(2));
    leases.delete("tollgate", DeleteParams::default());
}

#[test]
fn a_leader_that_was_frozen_past_its_lease_writes_nothing_when_it_wakes() {
    let lab = Lab::spot();
    let mut frozen = Controller::start(&[]);
    frozen.shows("tollgate_leader 1");
    frozen.signal("STOP");
    let standby = Controller::start(&[]);
    standby.shows("tollgate_leader 1");
    // With the Lease free again, nothing but its own clock tells the old leader to stop.
    standby.terminate();
    let pod = lab.pod("a").container(json!({"imagePullPolicy": "Never"})).create();
    frozen.signal("CONT");
    assert_eq!(frozen.exit_code(), Some(2));
    assert!(pod.workloads().is_empty());
}

#[test]
fn two_copies_at_once_release_no_more_than_the_quota_and_delete_only_the_victim() {
    let lab = Lab::spot();
    let _copies = [(); 2].map(|()| Controller::start(&[NO_LEASE, "--on-bypass=delete"]));
    let pods = Vec::from_iter((0..12).map(|it| lab.pod(&format!("p{it}")).cpu("250m").create()));
    let released = || pods.iter().filter(|it| it.is_released()).count();
    until("the quota to fill", || released() >= 4);
    throughout("four pods are released", || released() == 4);

    let high = lab.pod("high").cpu("250m").priority(100).create();
    let victim = eventually("a victim", || pods.iter().find(|it| !it.is_untouched()));
    if victim.get().is_object() {
        victim.remove();
    }
    high.node();
    assert_eq!((released(), pods.iter().filter(|it| it.is_untouched()).count()), (3, 11));
    assert_eq!(lab.all("Workload").list().iter().filter(|it| !is(it, "Finished")).count(), 12);
}
