//! A rolling update of the Deployment from the earlier release, while pods come and go.

use super::*;
use crate::lab::deployed;

needs!(OwnController);

/// How many of the short pods their queue has room for, and how many are kept in or before it.
const ROOM: usize = 2;
const OUTSTANDING: usize = 5;

/// Short pods in the queue `churn`.
struct Load<'a> {
    lab: &'a Lab,
    created: usize,
}

impl Load<'_> {
    /// Checks them, and returns how many have succeeded.
    fn check(&self) -> usize {
        let mut pods = self.lab.all("Pod").list();
        pods.retain(|it| it["metadata"]["labels"][QUEUE_LABEL] == "churn");
        assert_eq!(pods.len(), self.created, "a pod was deleted");
        let workloads = self.lab.all("Workload").list();
        let (mut running, mut succeeded) = (0, 0);
        for pod in &pods {
            assert!(pod["metadata"]["deletionTimestamp"].is_null(), "{pod}");
            assert!(pod["status"]["phase"] != "Failed" && !is(pod, "tollgate.dev/Bypass"), "{pod}");
            succeeded += usize::from(pod["status"]["phase"] == "Succeeded");
            if items(&pod["spec"]["tolerations"]).iter().any(|it| it["key"] == ADMISSION) {
                running += usize::from(pod["status"]["phase"] != "Succeeded");
                let uid = &pod["metadata"]["annotations"]["tollgate.dev/workload-uid"];
                let own = workloads.iter().find(|it| it["metadata"]["uid"] == *uid);
                assert!(own.is_some_and(|it| is(it, "Admitted") || is(it, "Finished")), "{pod}");
            }
        }
        assert!(running <= ROOM, "{running} pods are released at once");
        succeeded
    }

    #[track_caller]
    fn keep_up_until(&mut self, what: &str, holds: impl Fn(usize) -> bool) {
        until(what, || {
            let succeeded = self.check();
            while self.created < succeeded + OUTSTANDING {
                let draft = container(self.lab, &format!("short-{}", self.created), "native", 1);
                draft.labels(json!({QUEUE_LABEL: "churn"})).create();
                self.created += 1;
            }
            holds(succeeded)
        });
    }
}

/// Stops Tollgate when dropped, as the next test expects.
struct Rollout;

impl Rollout {
    fn to(&self, image: &str, load: &mut Load<'_>) {
        deployed::roll_out(image, 2, &deployed::registry_flags());
        let is_done = |it: &Value| it["spec"]["containers"][0]["image"] == image && is(it, "Ready");
        load.keep_up_until(&format!("two replicas of {image}"), |_| {
            let pods = deployed::pods();
            pods.len() == 2 && pods.iter().all(is_done)
        });
        let wanted = load.check() + ROOM + 1;
        load.keep_up_until(&format!("{image} to release pods"), |succeeded| succeeded >= wanted);
    }
}

impl Drop for Rollout {
    fn drop(&mut self) {
        deployed::stop();
    }
}

/// What the upgrade must leave as it is.
fn record(pod: &Pod<'_>) -> Value {
    let (object, workloads) = (pod.get(), pod.workloads());
    let of_workload = |it: &Value| json!([it["metadata"]["uid"], it["spec"], is(it, "Admitted")]);
    json!({
        "deleted": object["metadata"]["deletionTimestamp"],
        "spec": object["spec"],
        "containers": object["status"]["containerStatuses"],
        "workloads": Value::from_iter(workloads.iter().map(of_workload)),
    })
}

#[test]
fn a_rolling_upgrade_under_load_deletes_nothing_and_releases_nothing_wrongly() {
    let lab = on_real_node();
    lab.change_queue(room_for(&lab, 3));
    lab.named_queue("churn", &[], room_for(&lab, ROOM));
    let (rollout, mut load) = (Rollout, Load { lab: &lab, created: 0 });
    let long = |name| container(&lab, name, "native", 3600);
    let [a, b] = ["a", "b"].map(|name| long(name).in_group("g", 2).create());
    let running = [a, b, long("lone").create()];
    let held = container(&lab, "held", "s390x", 0).create();

    rollout.to(&setting("EARLIER_IMAGE"), &mut load);
    running.iter().for_each(|it| drop(it.workload_that("is ready", |it| is(it, "PodsReady"))));
    held.waits("IncompatibleImage", "");
    let waiting = [long("waiting").queued(), long("gated").gated().queued()];
    let records = || Vec::from_iter(running.iter().chain(&waiting).chain([&held]).map(record));
    let before = records();

    rollout.to(deployed::image(), &mut load);
    until("every short pod to succeed", || load.check() == load.created);
    assert_eq!(records(), before);

    // The new release takes over the Workloads that the earlier one made.
    running.iter().for_each(Pod::remove);
    waiting.iter().for_each(|it| drop(reaches(it, "running")));
    assert!(!held.is_released());
}
