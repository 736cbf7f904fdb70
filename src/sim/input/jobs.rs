//! Jobs of several kinds, as the pod sets that Kueue would make of them.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::batch::v1::JobSpec;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Fault,
    document::{ManifestObject, annotation, unknown_fields},
    pods::MOST_PODS,
};
use crate::{
    api::{self, names},
    model::{Admission, Labels, Topology, Workload, condition},
};

pub const KINDS: [&str; 5] = ["Deployment", "Job", "JobSet", "RayJob", "Workload"];

const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

/// What a job passes on to its pods, unless their template says otherwise.
const LABELS: [&str; 2] = [names::KUEUE_QUEUE_LABEL, names::KUEUE_PRIORITY_CLASS_LABEL];
const RUN_TIMES: [&str; 2] = [names::RUN_FOR_ANNOTATION, names::PHASES_ANNOTATION];
const ARRIVALS: [&str; 3] =
    [names::COPIES_ANNOTATION, names::SUBMIT_AT_ANNOTATION, names::SUBMIT_EVERY_ANNOTATION];

/// What makes a pod manifest one pod set of a job.
#[derive(Clone, Default)]
pub struct JobPart {
    /// Empty for a job that has only one.
    pub set: String,
    pub parallelism: u32,
    /// At least `parallelism`. Each pod that succeeds is followed by another, until this many have.
    pub completions: u32,
    /// On the first pod set: how many the job has. Their manifests follow one another.
    pub set_count: usize,
    /// On the first pod set, if the job has quota from the start.
    pub admission: Option<Arc<Admission>>,
    /// With that: whether its admission checks have yet to pass.
    pub awaits_checks: bool,
    /// The nodes that its pods are on at the start.
    pub nodes: Vec<String>,
}

pub struct JobSet {
    /// Where its template is in the job.
    pub path: String,
    pub template: Value,
    pub topology: Option<Box<Topology>>,
    pub part: JobPart,
}

#[derive(Default)]
pub struct Job {
    pub sets: Vec<JobSet>,
    /// Set if it is given as a Workload.
    pub workload: Option<Workload>,
    pub unsupported: Vec<String>,
    pub notes: Vec<String>,
}

fn number(spec: &Value, path: &str, field: &str) -> Result<Option<u32>, Fault> {
    Ok(api::decode_at(&format!("{path}.{field}"), &spec[field])?)
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

fn has_finished(status: &Value) -> bool {
    let is_final = |word: &Value| ["Complete", "Completed", "Failed"].iter().any(|it| word == it);
    is_final(&status["jobDeploymentStatus"])
        || items(&status["conditions"])
            .any(|(_, it)| is_final(&it["type"]) && it["status"] == "True")
}

/// As Ray's operator adds one.
fn container(name: &str, memory: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": "500m", "memory": memory}}})
}

impl Job {
    pub fn of(object: &ManifestObject) -> Result<Self, Fault> {
        let (mut job, spec) = (Self::default(), &object.body.data["spec"]);
        let status = &object.body.data["status"];
        match object.kind.as_str() {
            "Job" | "JobSet" | "RayJob" if has_finished(status) => {
                job.notes.push("ignoring it, as its status says that it has finished".into());
            }
            "Job" => {
                job.add_batch_job("", "spec", spec, 1)?;
                job.notes.extend(
                    unknown_fields::<JobSpec>(&object.body)
                        .into_iter()
                        .filter(|it| !it.contains("spec.template.spec.")),
                );
                let part = &mut job.sets[0].part;
                let succeeded = number(status, "status", "succeeded")?.unwrap_or_default();
                part.completions = part.completions.saturating_sub(succeeded);
                part.parallelism = part.parallelism.min(part.completions);
            }
            "JobSet" => job.add_job_set(spec)?,
            "RayJob" => job.add_ray_job(spec)?,
            "Workload" => job.add_workload(object)?,
            _ => {
                let replicas = number(spec, "spec", "replicas")?.unwrap_or(1);
                job.add("", "spec.template", &spec["template"], [replicas; 2])?;
            }
        }
        let (labels, annotations) = (object.body.labels(), object.body.annotations());
        let partial = "kueue.x-k8s.io/job-min-parallelism";
        job.unsupported
            .extend(annotations.get(partial).map(|_| format!("metadata.annotations.{partial}")));
        let keys = labels.keys().chain(annotations.keys());
        let options = [
            "max-exec-time-seconds",
            "admission-gated-by",
            "prebuilt-workload-name",
            "elastic-job",
            EXCLUSIVE_TOPOLOGY,
        ];
        let is_option =
            |key: &&String| options.contains(&key.trim_start_matches("kueue.x-k8s.io/"));
        job.notes.extend(keys.filter(is_option).map(|it| format!("{it} is not simulated")));
        job.sets.retain(|it| it.part.parallelism > 0);
        let count = job.sets.len();
        job.sets.iter_mut().take(1).for_each(|it| it.part.set_count = count);
        Ok(job)
    }

    /// The counts are how many pods run at once, and how many in all.
    fn add(
        &mut self,
        set: &str,
        path: &str,
        template: &Value,
        counts: [u32; 2],
    ) -> Result<(), Fault> {
        let [parallelism, completions] = counts;
        if !template.is_object() {
            return Err(Fault::at(path, "it is missing"));
        } else if completions > MOST_PODS {
            return Err(Fault::at(path, format!("it makes over {MOST_PODS} pods")));
        }
        let parallelism = parallelism.min(completions);
        let part = JobPart { set: set.into(), parallelism, completions, ..JobPart::default() };
        self.sets.push(JobSet {
            path: path.into(),
            template: template.clone(),
            topology: None,
            part,
        });
        Ok(())
    }

    fn add_batch_job(
        &mut self,
        set: &str,
        path: &str,
        spec: &Value,
        replicas: u32,
    ) -> Result<(), Fault> {
        let parallelism = number(spec, path, "parallelism")?.unwrap_or(1);
        let completions = number(spec, path, "completions")?.unwrap_or(parallelism);
        if spec["activeDeadlineSeconds"].is_number() {
            self.notes.push(format!("{path}.activeDeadlineSeconds is not simulated"));
        }
        let counts = [parallelism, completions].map(|it| it.saturating_mul(replicas));
        self.add(set, &format!("{path}.template"), &spec["template"], counts)
    }

    fn add_job_set(&mut self, spec: &Value) -> Result<(), Fault> {
        let success = &spec["successPolicy"];
        if success["operator"] == "Any" || items(&success["targetReplicatedJobs"]).next().is_some()
        {
            self.notes.push(
                "spec.successPolicy is not simulated, so all its pods run to their end".into(),
            );
        }
        for (index, replicated) in items(&spec["replicatedJobs"]) {
            let path = format!("spec.replicatedJobs[{index}]");
            let replicas = number(replicated, &path, "replicas")?.unwrap_or(1);
            let name = replicated["name"].as_str().map_or(index.to_string(), String::from);
            if !replicated["dependsOn"].is_null() {
                self.unsupported.push(format!("{path}.dependsOn"));
            }
            if replicated["template"]["metadata"]["annotations"][EXCLUSIVE_TOPOLOGY].is_string() {
                self.notes.push(format!("{EXCLUSIVE_TOPOLOGY} is not simulated"));
            }
            let spec = &replicated["template"]["spec"];
            self.add_batch_job(&name, &format!("{path}.template.spec"), spec, replicas)?;
        }
        Ok(())
    }

    fn add_ray_job(&mut self, spec: &Value) -> Result<(), Fault> {
        let (cluster, path) = (&spec["rayClusterSpec"], "spec.rayClusterSpec");
        let mode = spec["submissionMode"].as_str().unwrap_or("K8sJobMode");
        let mut head = cluster["headGroupSpec"]["template"].clone();
        if let Some(containers) = head.pointer_mut("/spec/containers").and_then(Value::as_array_mut)
        {
            if cluster["enableInTreeAutoscaling"] == true {
                let own = cluster["autoscalerOptions"].get("resources");
                let own = own.map(|it| json!({"name": "autoscaler", "resources": it}));
                containers.push(own.unwrap_or_else(|| container("autoscaler", "512Mi")));
                self.notes.push("its autoscaler is not simulated, so it keeps its size".into());
            }
            containers.extend((mode == "SidecarMode").then(|| container("submitter", "200Mi")));
        }
        self.add("head", &format!("{path}.headGroupSpec.template"), &head, [1; 2])?;
        for (index, group) in items(&cluster["workerGroupSpecs"]) {
            let path = format!("{path}.workerGroupSpecs[{index}]");
            let hosts = number(group, &path, "numOfHosts")?.unwrap_or(1).max(1);
            let count = number(group, &path, "replicas")?.unwrap_or(1).saturating_mul(hosts);
            let name = group["groupName"].as_str().map_or(index.to_string(), String::from);
            self.add(&name, &format!("{path}.template"), &group["template"], [count; 2])?;
        }
        if mode == "K8sJobMode" {
            let usual = json!({"spec": {"containers": [container("submitter", "200Mi")]}});
            let template = spec.get("submitterPodTemplate").unwrap_or(&usual);
            self.add("submitter", "spec.submitterPodTemplate", template, [1; 2])?;
        }
        Ok(())
    }

    fn add_workload(&mut self, object: &ManifestObject) -> Result<(), Fault> {
        let workload = api::workload::decode(&object.body)?;
        if workload.is(condition::FINISHED) || !workload.active {
            self.notes.push("ignoring it, as it has finished or is inactive".into());
            return Ok(());
        }
        let nodes: BTreeMap<String, Vec<String>> = by_pod_set(object, names::NODES_ANNOTATION)?;
        let completions: BTreeMap<String, u32> = by_pod_set(object, names::COMPLETIONS_ANNOTATION)?;
        for ((index, written), set) in
            items(&object.body.data["spec"]["podSets"]).zip(&workload.pod_sets)
        {
            let count = set.remaining().unsigned_abs();
            let counts = [count, completions.get(&set.name).map_or(count, |it| count.max(*it))];
            self.add(
                &set.name,
                &format!("spec.podSets[{index}].template"),
                &written["template"],
                counts,
            )?;
            let own = &mut self.sets[index];
            own.topology.clone_from(&set.topology);
            own.part.nodes = nodes.get(&set.name).cloned().unwrap_or_default();
            self.unsupported.extend(set.topology.iter().flat_map(|it| it.unmodelled()));
        }
        if let Some(first) = self.sets.iter_mut().find(|it| it.part.parallelism > 0) {
            first.part.admission = workload.admission.clone().map(Arc::new);
            first.part.awaits_checks = !workload.is(condition::ADMITTED);
        }
        // What has quota already has had its size decided.
        let is_lacking =
            |it: &&String| !it.ends_with(".topologyRequest") && !workload.holds_quota();
        self.unsupported.extend(workload.unsupported.iter().filter(is_lacking).cloned());
        if workload.effective_time_limit().is_some() {
            self.notes.push("spec.maximumExecutionTimeSeconds is not simulated".into());
        }
        self.workload = Some(workload);
        Ok(())
    }
}

fn by_pod_set<T: for<'de> Deserialize<'de> + Default>(
    object: &ManifestObject,
    key: &str,
) -> Result<T, Fault> {
    let parse = |text: &str| serde_json::from_str(text).map_err(|it| it.to_string());
    Ok(annotation(&object.body, key, parse)?.unwrap_or_default())
}

/// A template is read without types, so an unquoted number in it is not text yet.
fn texts(map: &Value) -> Labels {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    map.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), text(it))).collect()
}

impl JobSet {
    /// Its pods as a manifest of their own. If Kueue runs the job, `queue` is its LocalQueue.
    pub fn as_pod(&self, job: &ManifestObject, queue: Option<&str>) -> ManifestObject {
        let metadata = &self.template["metadata"];
        let (mut labels, mut annotations) =
            (texts(&metadata["labels"]), texts(&metadata["annotations"]));
        let has_run_time = RUN_TIMES.iter().any(|it| annotations.contains_key(*it));
        let inherit = |keys: &[&str], from: &Labels, into: &mut Labels| {
            into.extend(keys.iter().filter_map(|&it| Some((it.into(), from.get(it)?.clone()))));
        };
        inherit(&LABELS, job.body.labels(), &mut labels);
        annotations.retain(|key, _| !ARRIVALS.contains(&key.as_str()));
        inherit(&ARRIVALS, job.body.annotations(), &mut annotations);
        inherit(
            if has_run_time { &[] } else { &RUN_TIMES },
            job.body.annotations(),
            &mut annotations,
        );
        if let Some(queue) = queue {
            labels.retain(|key, _| {
                ![names::QUEUE_LABEL, names::KUEUE_GROUP_LABEL, "kueue.x-k8s.io/managed"]
                    .contains(&key.as_str())
            });
            labels.insert(names::KUEUE_QUEUE_LABEL.into(), queue.into());
            annotations.remove(names::GROUP_TOTAL_ANNOTATION);
            annotations.remove(names::KUEUE_PARENT_ANNOTATION);
        }
        let mut pod = ManifestObject { kind: "Pod".into(), ..job.clone() };
        (pod.body.metadata.labels, pod.body.metadata.annotations) =
            (Some(labels), Some(annotations));
        (pod.body.metadata.owner_references, pod.body.data) =
            (None, json!({"spec": self.template["spec"]}));
        pod
    }
}
