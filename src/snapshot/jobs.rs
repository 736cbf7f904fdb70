//! Kueue's own jobs in a snapshot. Each is its Workload, which also says where its pods are.

use std::collections::{BTreeMap, HashMap};

use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::{
    api::{self, Decoded, names},
    model::{Origin, Workload, condition},
};

const JOB_SET_LABEL: &str = "jobset.sigs.k8s.io/jobset-name";
/// Where a pod names its pod set, from the newest Kueue to the oldest.
const POD_SET_KEYS: [&str; 3] =
    [names::POD_SET_LABEL, "kueue.x-k8s.io/role-hash", "jobset.sigs.k8s.io/replicatedjob-name"];

/// The namespace, the kind and the name.
type Key = (String, String, String);

pub struct KueueJob {
    pub workload: Workload,
    owners: Vec<Key>,
    reduced: Value,
    /// By pod set.
    nodes: BTreeMap<String, Vec<String>>,
}

fn key(object: &DynamicObject, kind: &str, name: &str) -> Key {
    (object.namespace().unwrap_or_default(), kind.into(), name.into())
}

fn owners(object: &DynamicObject) -> impl Iterator<Item = Key> {
    object.owner_references().iter().map(|it| key(object, &it.kind, &it.name))
}

impl KueueJob {
    pub fn new(object: &DynamicObject, reduced: Value) -> Decoded<Self> {
        let owners = owners(object).chain([key(object, "Workload", &object.name_any())]).collect();
        Ok(Self {
            workload: api::workload::decode(object)?,
            owners,
            reduced,
            nodes: BTreeMap::new(),
        })
    }

    /// Whether it holds or wants quota, and no pod of Tollgate's stands for it.
    pub fn is_kept(&self) -> bool {
        let workload = &self.workload;
        !workload.is_for_our_pods()
            && workload.origin != Origin::Variant
            && workload.active
            && !workload.is(condition::FINISHED)
    }

    pub fn add_pod(&mut self, pod: JobPod) {
        let sets = &self.workload.pod_sets;
        let set = sets.iter().find(|it| pod.set_names.contains(&it.name)).or(sets.first());
        if let Some((set, node)) = set.zip(pod.node) {
            self.nodes.entry(set.name.clone()).or_default().push(node);
        }
    }

    /// A Workload does not say how many completions its Job still needs, nor for how long it runs.
    pub fn add_job(&mut self, job: JobProgress) {
        let annotations = &mut self.reduced["metadata"]["annotations"];
        if let Some((set, left)) = self.workload.pod_sets.first().zip(job.completions_left) {
            annotations[names::COMPLETIONS_ANNOTATION] =
                json!(json!({&set.name: left}).to_string());
        }
        if let Some(time) = job.run_for {
            annotations[names::RUN_FOR_ANNOTATION] = json!(time);
        }
    }

    pub fn into_manifest(mut self) -> Value {
        if !self.nodes.is_empty() {
            self.reduced["metadata"]["annotations"][names::NODES_ANNOTATION] =
                json!(json!(self.nodes).to_string());
        }
        self.reduced
    }
}

/// A pod of one of Kueue's jobs.
pub struct JobPod {
    set_names: Vec<String>,
    node: Option<String>,
}

pub struct JobProgress {
    completions_left: Option<u64>,
    run_for: Option<String>,
}

/// Finds the index of the job that an object belongs to.
pub struct JobIndex(HashMap<Key, usize>);

impl JobIndex {
    pub fn of(jobs: &[KueueJob]) -> Self {
        let keys = |(index, job): (usize, &KueueJob)| {
            Vec::from_iter(job.owners.iter().map(|it| (it.clone(), index)))
        };
        Self(jobs.iter().enumerate().flat_map(keys).collect())
    }

    pub fn pod(&self, pod: &DynamicObject) -> Option<(usize, JobPod)> {
        let text = |key: &str| pod.labels().get(key).or(pod.annotations().get(key));
        let named = [("Workload", names::KUEUE_WORKLOAD_ANNOTATION), ("JobSet", JOB_SET_LABEL)];
        let named = named.into_iter().filter_map(|(kind, it)| Some(key(pod, kind, text(it)?)));
        let mut keys = named.chain([key(pod, "Pod", &pod.name_any())]).chain(owners(pod));
        let index = keys.find_map(|it| self.0.get(&it))?;
        let set_names = POD_SET_KEYS.into_iter().filter_map(text).cloned().collect();
        let node = pod.data["spec"]["nodeName"].as_str().map(String::from);
        Some((*index, JobPod { set_names, node }))
    }

    pub fn job(&self, job: &DynamicObject) -> Option<(usize, JobProgress)> {
        let index = self.0.get(&key(job, "Job", &job.name_any()))?;
        let succeeded = job.data["status"]["succeeded"].as_u64().unwrap_or_default();
        let completions_left =
            job.data["spec"]["completions"].as_u64().map(|it| it.saturating_sub(succeeded));
        let run_for = job.annotations().get(names::RUN_FOR_ANNOTATION).cloned();
        Some((*index, JobProgress { completions_left, run_for }))
    }
}
