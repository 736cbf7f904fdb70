//! `explain` for jobs.

use super::*;
use crate::lab::controller::command;

needs!(RealKueue, Cli);

fn file(lab: &Lab, name: &str, pod: Draft<'_>) -> String {
    let path = format!("{}.{}.json", std::env::var("KUBECONFIG").unwrap(), lab.own(name));
    std::fs::write(&path, job_manifest(name, pod).to_string()).unwrap();
    format!("--filename={path}")
}

#[test]
fn a_held_job_is_explained_by_either_name_and_the_fix_lets_it_run() {
    let lab = checked(json!({}));
    let job = Job::built_for(&lab, "a", &["s390x"]);
    let name = format!("workload/{}", text(&job.is_held("s390x")["metadata"]["name"]));
    let is_held = |it: &Value| it["cause"] == "IncompatibleImage";
    lab.ask(&["explain", &name, &lab.as_tenant()], is_held)
        .says(&["Workload ns/job-a-", "linux/s390x"]);
    let answer = lab.ask(&["explain", "job/a"], is_held);
    assert_eq!(answer.says(&["Job ns/a is held for its images", "tollgate check"]).code, 1);

    answer::apply(&json!([answer.json()["fixes"][1]]));
    lab.ask(&["explain", "jobs.batch/a"], |it| it["runs"] == "Yes")
        .says(&["is admitted", "exempt"]);
    Job::built_for(&lab, "b", &["amd64"]).workload_that("is steered", is_steered);
    lab.ask(&["explain", "job/b"], |it| it["cause"] == "WaitingForQuota")
        .says(&["may have flavor spot", "1 by Job ns/a"]);
    assert_eq!(command("explain", &["job/absent", "-n", &lab.name]).0, 2);
}

#[test]
fn a_job_in_a_file_is_forecast_with_the_check_and_without() {
    let lab = checked(json!({}));
    lab.await_queue(true);
    let [arm, mainframe] =
        ["arm64", "s390x"].map(|it| file(&lab, it, lab.pod(it).image(&image(&lab, &[it]))));
    let answer = lab.ask(&["explain", &arm], |it| it["runs"] == "Yes");
    assert_eq!(
        [answer.at("/forecast/flavors"), answer.at("/forecast/nodes")],
        [json!(["regular"]), json!(["regular"])]
    );
    lab.ask(&["explain", &arm, &arm], |it| it["cause"] == "WaitingForQuota");
    lab.ask(&["explain", &mainframe], |it| it["runs"] == "No")
        .says(&["Job ns/s390x would be held"]);

    lab.change_queue(json!({"admissionChecksStrategy": null}));
    lab.ask(&["explain", &mainframe], |it| it["runs"] == "No").says(&["has no image check"]);
    assert!(lab.all("Job").list().is_empty());
}

#[test]
fn a_held_job_moves_to_another_queue_by_the_printed_fix_and_a_stopped_one_is_said_to_be() {
    let lab = unqueued();
    for (queue, flavor) in [("queue", "spot"), ("arm", "regular")] {
        lab.named_queue(queue, &[flavor], with_checks(&lab, &["images"]));
    }
    let [moved, stopped] = ["moved", "stopped"].map(|it| Job::built_for(&lab, it, &["arm64"]));
    moved.is_held("arm64");
    let answer = lab.ask(&["explain", "job/moved"], |it| it["cause"] == "IncompatibleImage");
    lab.all("Job").merge("moved", json!({"metadata": {"labels": {KUEUES_LABEL: "arm"}}}));
    answer::apply(&json!([answer.json()["fixes"][2]]));
    assert_eq!(moved.node(), "regular");

    let unlabel = json!({"metadata": {"labels": {"tollgate.dev/image-check": null}}});
    lab.all("Workload").merge(text(&stopped.is_held("arm64")["metadata"]["name"]), unlabel);
    lab.ask(&["explain", "job/stopped"], |it| it["cause"] == "Deactivated");
}

#[test]
fn a_job_that_requests_nothing_is_warned_that_kueue_applies_no_check() {
    needs!(V1beta2);
    let lab = checked(json!({}));
    lab.await_queue(true);
    let pod = || {
        lab.pod("free")
            .image(&image(&lab, &["amd64", "arm64"]))
            .container(json!({"resources": null}))
    };
    let warning = "applies no admission check";
    let is_warned = |it: &Value| it["steps"].to_string().contains(warning);
    lab.ask(&["explain", &file(&lab, "free", pod())], is_warned);
    assert!(Job::create(&lab, "free", pod()).event("NoFlavorAssigned").contains(warning));
    lab.ask(&["explain", "job/free"], is_warned);
}
