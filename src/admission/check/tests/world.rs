//! One Workload as it is stored, with what Kueue and Tollgate's shell do to it.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    admission::check::{CheckStep, needs_images, next_step},
    api::{check, kinds::KueueVersion},
    compat::{Evidence, FeatureIndex, Image, ImagePatterns, pod_images},
    model::{
        Cluster, Condition, Pod, PodSet,
        check::{CONTROLLER, CheckedWorkload},
        condition::*,
        fixtures::*,
    },
    placement::{ClusterSnapshot, Policy},
};

/// Any run that takes more steps than this is a loop.
const MOST_STEPS: usize = 20;

/// These stand in for a list of architectures.
pub const CUDA_13: &str = "cuda";
pub const NEEDS_A_MODULE: &str = "spec";

fn image(architectures: &str) -> Image {
    let rule = "{name: r, matchFeatures: [{feature: kernel.loadedmodule, matchExpressions: {vfio: {op: Exists}}}]}";
    match architectures {
        CUDA_13 => {
            Image::for_cuda(&["NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=tesla,driver>=550,driver<551"])
        }
        NEEDS_A_MODULE => Image::built_for("amd64")
            .with_spec(&format!("{{version: v1alpha1, compatibilities: [{{rules: [{rule}]}}]}}")),
        _ => Image::built_for(architectures),
    }
}

pub struct World {
    pub cluster: Cluster,
    pub features: FeatureIndex,
    pub policy: Policy,
    pub object: Value,
    /// The architectures of each pod set's image. Empty if its registry is down.
    pub images: Vec<&'static str>,
    pub now: Timestamp,
    /// The reasons of the Events.
    pub events: Vec<String>,
    pub look_ups: usize,
    evidence: Option<Evidence>,
}

impl World {
    /// A Job with a pod set for each image. Flavor `spot` has an amd64 node, and `regular` an arm64 one.
    pub fn new(images: &[&'static str]) -> Self {
        let cluster = cluster()
            .group("cpu=9", &[("spot", "tier=spot"), ("regular", "tier=regular")])
            .node("s", "amd64", "tier=spot", "")
            .node("r", "arm64", "tier=regular", "");
        let set = |index| {
            let container =
                json!({"image": format!("app{index}"), "resources": {"requests": {"cpu": 1}}});
            json!({"name": format!("s{index}"), "count": 1, "template": {"spec": {"containers": [container]}}})
        };
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": true});
        let object = json!({
            "metadata": {
                "namespace": "ns", "name": "w", "resourceVersion": "0",
                "ownerReferences": [owner], "labels": {}, "annotations": {},
            },
            "spec": {"queueName": "lq", "active": true, "podSets": (0..images.len()).map(set).collect::<Value>()},
            "status": {"admissionChecks": [], "conditions": []},
        });
        let (policy, images) = (ClusterSnapshot::of(&cluster).policy.clone(), images.into());
        let mut world = Self {
            cluster,
            features: FeatureIndex::default(),
            policy,
            object,
            images,
            now: at(0),
            events: vec![],
            look_ups: 0,
            evidence: None,
        };
        world.add_check("images", CONTROLLER);
        world
    }

    pub fn add_check(&mut self, name: &str, controller: &str) {
        self.cluster.admission_checks.insert(name.into(), controller.into());
        self.cluster.queue_mut().admission_checks.push(name.into());
        self.checks().push(json!({"name": name, "state": "Pending"}));
    }

    /// As if Kueue had been quicker than Tollgate.
    pub fn reserved(mut self) -> Self {
        self.kueue_alone();
        self
    }

    pub fn check(&self) -> &Value {
        &self.object["status"]["admissionChecks"][0]
    }

    pub fn message(&self) -> &str {
        self.check()["message"].as_str().unwrap_or_default()
    }

    pub fn selector(&self, set: usize) -> Value {
        self.check()["podSetUpdates"][set]["nodeSelector"].clone()
    }

    pub fn template(&self, set: usize) -> &Value {
        &self.object["spec"]["podSets"][set]["template"]["spec"]
    }

    pub fn is_admitted(&self) -> bool {
        self.job().workload.is(ADMITTED)
    }

    /// Runs until neither has anything to do, Tollgate being the quicker. Returns what they did.
    pub fn settle(&mut self) -> Vec<String> {
        self.run(|it| it.tollgate().or_else(|| it.kueue()))
    }

    pub fn tollgate_alone(&mut self) -> Vec<String> {
        self.run(Self::tollgate)
    }

    pub fn kueue_alone(&mut self) -> Vec<String> {
        self.run(Self::kueue)
    }

    fn run(&mut self, step: impl Fn(&mut Self) -> Option<String>) -> Vec<String> {
        let steps = Vec::from_iter(std::iter::from_fn(|| step(self)).take(MOST_STEPS));
        assert!(steps.len() < MOST_STEPS, "{steps:?}");
        steps
    }

    pub fn step(&mut self) -> CheckStep {
        let job = self.job();
        let snapshot = ClusterSnapshot {
            policy: &self.policy,
            features: &self.features,
            ..ClusterSnapshot::of(&self.cluster)
        };
        let look_up = |(pod, architectures): (&Pod, &&str)| {
            let names = pod_images::checked(pod, &ImagePatterns::default()).into_keys();
            let mut images = Vec::from_iter(
                names.map(|name| Image { name: name.clone(), ..image(architectures) }),
            );
            pod_images::restore(&mut images, pod, None);
            images
        };
        let pods = job.pod_sets.iter().map(|it| &it.pod);
        let images = needs_images(&job, snapshot)
            .then(|| Vec::from_iter(pods.zip(&self.images).map(look_up)));
        self.look_ups += images.iter().len();
        self.evidence = images.as_ref().map(|it| Evidence::of(it.iter().flatten()));
        let recorded = Evidence::parse(job.workload.evidence.as_deref());
        let is_recorded = self.evidence.iter().all(|it| recorded.includes(it));
        next_step(&job, images.as_deref(), is_recorded, snapshot, self.now)
    }

    fn tollgate(&mut self) -> Option<String> {
        let job = self.job();
        Some(match self.step() {
            CheckStep::Wait(_) => return None,
            CheckStep::Warn(notice) => {
                self.events.push(notice.reason);
                return None;
            }
            CheckStep::Requeue => {
                self.clear_admission();
                "give back".into()
            }
            CheckStep::Answer(answer) => {
                let ours = job
                    .workload
                    .checks
                    .iter()
                    .map(|it| &it.name)
                    .filter(|it| self.cluster.is_image_check(it));
                let body =
                    check::answer(KueueVersion::V1beta2, &job.workload, ours, &answer, self.now);
                for new in body["status"]["admissionChecks"].as_array().unwrap() {
                    let old =
                        self.checks().iter_mut().find(|it| it["name"] == new["name"]).unwrap();
                    let stays_ready = old["state"] == "Ready" && new["state"] == "Ready";
                    assert!(!stays_ready || old["podSetUpdates"] == new["podSetUpdates"]);
                    json_patch::merge(old, new);
                }
                self.events.extend(answer.event.map(|it| it.reason));
                answer.state.into()
            }
            CheckStep::Edit(edits, event) => {
                let mut body =
                    check::edit(&job, &edits, self.evidence.as_ref().map(ToString::to_string));
                if edits.steered != job.edits.steered {
                    assert!(!job.workload.holds_quota(), "pod sets cannot change now");
                    let stored = serde_json::from_value(self.object.clone()).unwrap();
                    body["spec"]["podSets"] = check::pod_sets(&job, &edits, &stored);
                }
                json_patch::merge(&mut self.object, &body);
                self.events.extend(event.map(|it| it.reason));
                match edits.hold {
                    Some(hold) => format!("hold {}", hold.reason),
                    None if !edits.steered.is_empty() => "steer".into(),
                    None if job.is_labelled => "restore".into(),
                    None => "record".into(),
                }
            }
        })
    }

    fn kueue(&mut self) -> Option<String> {
        let workload = self.job().workload;
        let has = |state| workload.checks.iter().any(|it| it.state == state);
        let step = if !workload.holds_quota() {
            return (workload.active && !has("Retry")).then(|| self.reserve(&workload.pod_sets))?;
        } else if workload.eviction().is_some() {
            // It takes a job's reconciler to do this.
            workload.owner.as_ref()?;
            self.clear_admission();
            "requeue"
        } else if has("Retry") || !workload.active {
            let reason = if workload.active { "AdmissionCheck" } else { "Deactivated" };
            self.set_condition(EVICTED, true, reason);
            for check in self.checks() {
                let retries = u8::from(check["state"] == "Retry");
                // Server-side apply leaves the podSetUpdates, which are ours.
                json_patch::merge(
                    check,
                    &json!({"state": "Pending", "message": "", "retryCount": retries}),
                );
            }
            "evict"
        } else if !has("Pending") && !workload.is(ADMITTED) {
            self.set_condition(ADMITTED, true, "");
            "admit"
        } else {
            return None;
        };
        Some(step.into())
    }

    fn reserve(&mut self, sets: &[PodSet]) -> Option<String> {
        let flavors = self.cluster.flavors_of(&self.cluster.cluster_queues["cq"]).unwrap();
        let choose = |set: &PodSet| {
            Some(&*flavors.iter().find(|it| it.mismatch(&set.template).is_none())?.name)
        };
        let chosen = sets.iter().map(choose).collect::<Option<Vec<_>>>()?;
        let assign = |(set, flavor): (&PodSet, _)| json!({"name": set.name, "count": set.count, "flavors": {"cpu": flavor}});
        let assignments: Value = sets.iter().zip(&chosen).map(assign).collect();
        let step = format!("reserve {}", chosen.join(" "));
        self.object["status"]["admission"] =
            json!({"clusterQueue": "cq", "podSetAssignments": assignments});
        self.set_condition(EVICTED, false, "");
        Some(step)
    }

    fn clear_admission(&mut self) {
        self.object["status"]["admission"] = Value::Null;
        self.set_condition(REQUEUED, true, "");
    }

    pub fn set_condition(&mut self, kind: &str, holds: bool, reason: &str) {
        let all = self.object["status"]["conditions"].as_array_mut().unwrap();
        all.retain(|it| it["type"] != kind);
        all.push(json!(Condition::new(kind, holds, reason, "", self.now)));
    }

    fn checks(&mut self) -> &mut Vec<Value> {
        self.object["status"]["admissionChecks"].as_array_mut().unwrap()
    }

    fn job(&self) -> CheckedWorkload {
        check::decode(&serde_json::from_value(self.object.clone()).unwrap()).unwrap()
    }
}
