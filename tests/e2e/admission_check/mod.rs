//! The image check as a Kueue AdmissionCheck.

mod diagnosis;
mod jobs;
mod kinds;
mod process;

use kube::api::DeleteParams;

use crate::lab::*;

needs!(Registry);

const CONTROLLER: &str = "tollgate.dev/image-compatibility";
const KUEUES_LABEL: &str = "kueue.x-k8s.io/queue-name";
const ARCHITECTURE: &str = "kubernetes.io/arch";

/// A Job would replace its pods, and its Workload keep the queue and the check from being deleted.
struct JobLab(Lab);

impl std::ops::Deref for JobLab {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Drop for JobLab {
    fn drop(&mut self) {
        for objects in ["Job", "Workload"].map(|kind| self.all(kind)) {
            for object in objects.list() {
                if std::thread::panicking() {
                    println!("{object}");
                }
                objects.delete(text(&object["metadata"]["name"]), DeleteParams::background());
            }
        }
    }
}

/// An amd64 spot node and an arm64 regular one, in a queue that has the check `images`.
fn checked(queue_spec: Value) -> JobLab {
    let lab = unqueued();
    lab.queue(&["spot", "regular"], merged(with_checks(&lab, &["images"]), queue_spec));
    lab
}

/// The same without the queue.
fn unqueued() -> JobLab {
    let lab = JobLab(Lab::new());
    for (tier, architecture) in [("spot", "amd64"), ("regular", "arm64")] {
        lab.flavor(tier, &[("tier", tier)], json!({"tolerations": tolerations()}));
        lab.node(tier, architecture, "", &[("tier", tier)]);
    }
    lab.create("AdmissionCheck", "images", json!({"spec": {"controllerName": CONTROLLER}}));
    lab
}

/// The check needs no taint. These only keep other tests' pods off the nodes.
fn tolerations() -> Value {
    json!([ADMISSION, "tier"].map(|key| json!({"key": key, "operator": "Exists"})))
}

fn with_checks(lab: &Lab, names: &[&str]) -> Value {
    let checks: Value = names.iter().map(|it| json!({"name": lab.own(it)})).collect();
    json!({"admissionChecksStrategy": {"admissionChecks": checks}})
}

fn image(lab: &Lab, architectures: &[&str]) -> String {
    registry::push(&lab.own(&architectures.join("-")), architectures)
}

fn job_manifest(name: &str, pod: Draft<'_>) -> Value {
    let template = pod.unlabelled().spec(json!({"terminationGracePeriodSeconds": 0})).object;
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": {KUEUES_LABEL: "queue"}},
        "spec": {"suspend": true, "template": template},
    })
}

/// Anything that has a Workload: a Job, a pod of Kueue's, or a Workload without an owner.
struct Job<'a> {
    lab: &'a Lab,
    uid: Value,
}

impl<'a> Job<'a> {
    fn of(lab: &'a Lab, created: &Value) -> Self {
        Self { lab, uid: created["metadata"]["uid"].clone() }
    }

    fn create(lab: &'a Lab, name: &str, pod: Draft<'_>) -> Self {
        Self::of(lab, &lab.create("Job", name, job_manifest(name, pod)))
    }

    fn built_for(lab: &'a Lab, name: &str, architectures: &[&str]) -> Self {
        Self::create(lab, name, lab.pod(name).image(&image(lab, architectures)))
    }

    /// A Workload with a pod set for each architecture.
    fn bare(lab: &'a Lab, name: &str, architectures: &[&str]) -> Self {
        let set = |it: &&str| json!({"name": it, "count": 1, "template": {"spec": lab.pod(it).image(&image(lab, &[it])).object["spec"]}});
        let sets: Value = architectures.iter().map(set).collect();
        Self::of(
            lab,
            &lab.create("Workload", name, json!({"spec": {"queueName": "queue", "podSets": sets}})),
        )
    }

    fn has(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        items(&metadata["ownerReferences"]).iter().chain([metadata]).any(|it| it["uid"] == self.uid)
    }

    #[track_caller]
    fn workload_that(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let find =
            || self.lab.all("Workload").list().into_iter().find(|it| self.has(it) && holds(it));
        eventually(&format!("a Workload that {what}"), find)
    }

    fn workload(&self) -> Value {
        self.workload_that("exists", |_| true)
    }

    fn pods(&self) -> Vec<Value> {
        self.lab.all("Pod").list().into_iter().filter(|it| self.has(it)).collect()
    }

    #[track_caller]
    fn node(&self) -> String {
        let bound = || {
            self.pods().iter().find_map(|it| Some(self.lab.short(it["spec"]["nodeName"].as_str()?)))
        };
        eventually("a pod with a node", bound)
    }

    #[track_caller]
    fn is_held(&self, why: &str) -> Value {
        self.workload_that("is held", |it| {
            it["spec"]["active"] == false
                && it["status"]["admission"].is_null()
                && text(&self.check(it)["message"]).contains(why)
        })
    }

    fn check(&self, workload: &Value) -> Value {
        let mut checks = items(&workload["status"]["admissionChecks"]).iter();
        checks.find(|it| it["name"] == self.lab.own("images")).cloned().unwrap_or_default()
    }

    /// The message of Tollgate's Event.
    #[track_caller]
    fn event(&self, reason: &str) -> String {
        let is_it = |it: &Value| it["involvedObject"]["uid"] == self.uid && it["reason"] == reason;
        let event = eventually(reason, || self.lab.all("Event").list().into_iter().find(is_it));
        self.lab.short(text(&event["message"]))
    }
}

fn is_steered(workload: &Value) -> bool {
    workload["metadata"]["labels"]["tollgate.dev/image-check"] == "steered"
}

/// The flavor of each pod set.
fn flavors(lab: &Lab, workload: &Value) -> Vec<String> {
    let assignments = items(&workload["status"]["admission"]["podSetAssignments"]);
    assignments.iter().map(|it| lab.short(text(&it["flavors"]["cpu"]))).collect()
}
