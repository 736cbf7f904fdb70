//! What else has a Workload on real Kueue.

use super::*;

needs!(RealKueue);

#[test]
fn each_pod_set_of_a_workload_gets_the_flavor_that_runs_it() {
    let lab = checked(json!({}));
    lab.await_queue(true);
    let held = Job::bare(&lab, "held", &["amd64", "s390x"]);
    held.is_held("Pod set s390x: No flavor can run the images");
    let admitted = Job::bare(&lab, "w", &["arm64", "amd64"])
        .workload_that("is admitted", |it| is(it, "Admitted"));
    assert_eq!(flavors(&lab, &admitted), ["regular", "spot"]);
}

#[test]
fn our_own_pods_pass() {
    needs!(Kubernetes(1, 27));
    let lab = checked(json!({}));
    let pod = lab.pod("a").gated().image(&image(&lab, &["arm64"])).create();
    assert_eq!(pod.node(), "regular");
    let workload = pod.workload();
    assert!(text(&workload["status"]["admissionChecks"][0]["message"]).contains("as it releases"));
    assert!(condition(&workload, "Evicted").is_null() && !is_steered(&workload));
}

fn kueues<'a>(lab: &'a Lab, name: &str, architecture: &str) -> Draft<'a> {
    lab.pod(name).labels(json!({KUEUES_LABEL: "queue"})).image(&image(lab, &[architecture]))
}

/// Kueue's finalizer would keep them after the test.
fn finish(pods: &[&Pod<'_>]) {
    pods.iter().for_each(|it| it.report("Succeeded", false));
}

#[test]
fn a_pod_of_kueues_is_held_and_runs_once_its_image_is_changed() {
    needs!(PodIntegration);
    let lab = checked(json!({}));
    lab.await_queue(true);
    let pod = kueues(&lab, "a", "s390x").create();
    let job = Job::of(&lab, &pod.get());
    job.is_held("s390x");
    job.event("IncompatibleImage");
    assert!(pod.is_untouched());

    let mut containers = pod.get()["spec"]["containers"].take();
    containers[0]["image"] = json!(image(&lab, &["arm64"]));
    pod.change(json!({"spec": {"containers": containers}}));
    assert_eq!(pod.node(), "regular");
    finish(&[&pod]);
}

#[test]
fn a_group_of_kueues_is_split_over_the_flavors() {
    needs!(PodIntegration);
    let lab = checked(json!({}));
    lab.await_queue(true);
    // Kueue tells pod sets apart by their requests, and not by their images.
    let members = [("arm64", "900m"), ("amd64", "800m")];
    let pods = members.map(|(it, cpu)| kueues(&lab, it, it).cpu(cpu).in_group("g", 2).create());
    assert_eq!(pods.each_ref().map(Pod::node), ["regular", "spot"]);
    finish(&pods.each_ref());
}
