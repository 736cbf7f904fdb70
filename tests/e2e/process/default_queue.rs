//! Default queues with no leader, a standby, and the commands.

use super::{doctor::finds, *};
use crate::explain::blocked;

#[test]
fn only_the_leader_labels_pods_and_a_new_one_catches_up() {
    needs!(LocalProcess);
    let lab = Lab::spot();
    lab.default_queue(Some("queue"));
    let leader = Controller::start(&[]);
    leader.shows("tollgate_leader 1");
    let standby = Controller::start(&[]);
    lab.pod("a").unlabelled().cpu("100m").placed();
    assert!(!standby.log.lock().contains("default queue"));
    standby.terminate();
    leader.terminate();

    let pod = lab.pod("b").unlabelled().cpu("100m").create();
    blocked(&lab, "b", "NoController").says(&["It gets its namespace's default queue, queue"]);
    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(pod.node(), "spot");
}

#[test]
fn explain_and_doctor_know_of_the_default() {
    needs!(WholeCluster);
    let lab = Lab::spot();
    let _controller = Controller::start(&[]);
    lab.default_queue(Some("qeue"));
    let parts = [r#"Namespace ns has the default queue "qeue" and no such LocalQueue"#];
    answer::apply(&finds(&lab, "DefaultQueues", "Fault", &parts));

    let file = std::env::temp_dir().join(format!("{}.json", lab.name));
    std::fs::write(&file, lab.pod("draft").unlabelled().manifest().to_string()).unwrap();
    let answer = lab.ask(&["explain", "-f", file.to_str().unwrap()], |it| it["runs"] == "Yes");
    answer.says(&["default queue, queue", "released to flavor spot"]);
    std::fs::remove_file(file).unwrap();

    lab.pod("bound").unlabelled().spec(json!({"nodeName": lab.own("spot")})).create();
    blocked(&lab, "bound", "BoundWithoutAdmission").says(&["is not for a pod that has a node"]);
    lab.default_queue(None);
}
