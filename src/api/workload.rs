//! Reading Workloads. One set of types holds the fields of both API versions.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, api::DynamicObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Decoded, OtherFields, controller, crds::conditions_schema, created, group, kinds::KueueVersion,
    names, section, topology::TopologyAssignment, unsupported, version,
};
use crate::model::{
    self, AdmissionCheckState, Amounts, Condition, Origin, PodId, Priority, PriorityClass,
    Template, Topology, Usage, Workload,
};

pub(super) const POD_CLASS_SOURCE: &str = "scheduling.k8s.io/priorityclass";
pub(super) const WORKLOAD_CLASS_SOURCE: &str = "kueue.x-k8s.io/workloadpriorityclass";
const PARENT_LABEL: &str = "kueue.x-k8s.io/concurrent-admission-parent";

/// A request for quota.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct WorkloadSpec {
    /// The LocalQueue to wait in, in the same namespace.
    #[serde(default)]
    queue_name: String,
    /// The pods to reserve quota for.
    pod_sets: Vec<PodSetSpec>,
    /// Higher values are served first and may preempt lower ones.
    priority: Option<i32>,
    /// Where the priority came from (v1beta1).
    priority_class_name: Option<String>,
    /// The kind of class that priorityClassName names (v1beta1).
    priority_class_source: Option<String>,
    /// Where the priority came from (v1beta2).
    priority_class_ref: Option<ClassRef>,
    /// Set to false to evict the Workload and keep it out of the queue.
    #[schemars(extend("default" = true))]
    active: Option<bool>,
    /// The Workload is deactivated once it has been admitted for this long.
    #[schemars(range(min = 1))]
    maximum_execution_time_seconds: Option<i32>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize, JsonSchema)]
struct ClassRef {
    #[serde(rename = "group")]
    _group: String,
    kind: String,
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct PodSetSpec {
    #[schemars(extend("default" = "main"))]
    name: Option<String>,
    #[schemars(range(min = 0), extend("default" = 1))]
    count: Option<i32>,
    /// A pod template. Only resources and node placement rules are read.
    #[schemars(with = "OtherFields")]
    template: PodTemplate,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodTemplate {
    spec: Template,
}

/// How the request stands.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WorkloadStatus {
    /// The quota that the Workload holds.
    admission: Option<AdmissionStatus>,
    #[schemars(schema_with = "conditions_schema")]
    conditions: Vec<Condition>,
    /// The pods of each set that have finished, and are no longer charged.
    reclaimable_pods: Vec<Reclaimable>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize, JsonSchema)]
struct Reclaimable {
    name: String,
    count: i32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AdmissionStatus {
    pub cluster_queue: String,
    pub pod_set_assignments: Vec<PodSetAssignment>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSetAssignment {
    pub name: String,
    pub count: i32,
    /// The flavor chosen for each resource.
    pub flavors: BTreeMap<String, String>,
    pub resource_usage: Amounts,
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub topology_assignment: TopologyAssignment,
}

impl AdmissionStatus {
    fn into_model(self, pod_sets: &[model::PodSet]) -> model::Admission {
        let convert = |wire: PodSetAssignment| {
            let mut usage = Usage::new();
            for (resource, flavor) in wire.flavors {
                let amount = wire.resource_usage.get(&resource).copied().unwrap_or_default();
                usage.entry(flavor).or_default().insert(resource, amount);
            }
            let domains = wire.topology_assignment.into_domains();
            model::Assignment { pod_set: wire.name, count: wire.count, usage, domains }
        };
        let assignments = self.pod_set_assignments.into_iter().map(convert).collect();
        model::Admission::new(self.cluster_queue, assignments, pod_sets)
    }
}

impl WorkloadSpec {
    fn priority(&self) -> Priority {
        let by_reference = self.priority_class_ref.as_ref();
        let is_for_workloads = match by_reference {
            Some(class) => class.kind == "WorkloadPriorityClass",
            None => self.priority_class_source.as_deref() == Some(WORKLOAD_CLASS_SOURCE),
        };
        let class = match by_reference.map(|it| &it.name).or(self.priority_class_name.as_ref()) {
            Some(name) if is_for_workloads => PriorityClass::Workload(name.clone()),
            Some(name) => PriorityClass::Pod(name.clone()),
            None => PriorityClass::None,
        };
        Priority { value: self.priority.unwrap_or_default(), class }
    }
}

pub fn decode(object: &DynamicObject) -> Decoded<Workload> {
    let (spec, status): (WorkloadSpec, WorkloadStatus) =
        (section(object, "spec")?, section(object, "status")?);
    let namespace = object.namespace().unwrap_or_default();
    let controller = controller(object);
    let owning_pod = controller.filter(|it| it.api_version == "v1" && it.kind == "Pod");
    let annotation = |key| object.annotations().get(key).map_or("", String::as_str);
    let origin = origin(object);
    // Kueue's copies of a Workload have our markers too, and are not the pods' own.
    let is_ours_if_marked = matches!(origin, Origin::Submitted | Origin::Prebuilt);
    let marker = object.labels().get(names::POD_UID_LABEL).filter(|_| is_ours_if_marked);
    let named =
        object.annotations().get(names::POD_NAME_ANNOTATION).filter(|it| model::is_object_name(it));
    let pod = owning_pod.map(|it| (&it.name, &it.uid)).or(named.zip(marker)).map(|(name, uid)| {
        PodId { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() }
    });

    let mut lacking = unsupported("spec", &spec.other);
    lacking.extend(spec.pod_sets.iter().flat_map(|it| unsupported("spec.podSets[]", &it.other)));
    let raw_status = &object.data["status"];
    let unhealthy = raw_status["unhealthyNodes"].as_array().into_iter().flatten();
    let priority = spec.priority();
    let pod_sets: Vec<_> =
        spec.pod_sets.into_iter().map(|it| it.into_model(&status.reclaimable_pods)).collect();
    let group = group::decode(object, &pod_sets).filter(|_| pod.is_none() && is_ours_if_marked);
    let of_group = group.as_ref().map(|it| ("Pod group".into(), it.group.name.clone()));
    let api_version = object.types.as_ref().map(|it| &it.api_version);
    let limit = spec.maximum_execution_time_seconds;
    let time_limit = limit.and(annotation(names::TIME_LIMIT_ANNOTATION).parse().ok());
    Ok(Workload {
        namespace,
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        version: version(&object.metadata),
        created: created(&object.metadata),
        deleting: object.metadata.deletion_timestamp.is_some(),
        finalizers: object.finalizers().to_vec(),
        marked: pod.as_ref().is_some_and(|it| Some(&it.uid) == marker),
        owned: owning_pod.is_some(),
        owner: of_group.or(controller.map(|it| (it.kind.clone(), it.name.clone()))),
        origin,
        is_remote_copy: object.labels().contains_key(names::MULTIKUEUE_ORIGIN_LABEL),
        has_variants: object.labels().get(PARENT_LABEL).is_some_and(|it| it == "true"),
        group: group.map(Arc::new),
        pod,
        evidence: object.annotations().get(names::EVIDENCE_ANNOTATION).cloned(),
        priority,
        queue: spec.queue_name,
        time_limit,
        declared_times: super::timing::of_pod_sets(object),
        imposed_time_limit: limit.filter(|_| limit != time_limit),
        admission_gated_by: Some(annotation(names::GATED_BY_ANNOTATION))
            .filter(|it| !it.is_empty())
            .map(String::from),
        active: spec.active.unwrap_or(true),
        is_always_active: spec.active.is_none(),
        parking: serde_json::from_str(annotation(names::PARKED_ANNOTATION)).ok(),
        back_offs: annotation(names::BACK_OFFS_ANNOTATION).parse().unwrap_or_default(),
        keeps_templates_whole: api_version
            .is_some_and(|it| *it != KueueVersion::V1beta1.api_version()),
        admission: status.admission.map(|it| it.into_model(&pod_sets)),
        cohort: super::cohort_record::decode(raw_status),
        pod_sets: pod_sets.into(),
        checks: Option::<Vec<AdmissionCheckState>>::deserialize(&raw_status["admissionChecks"])?
            .unwrap_or_default(),
        worker_cluster: raw_status["clusterName"].as_str().map(String::from),
        unhealthy_nodes: unhealthy.filter_map(|it| it["name"].as_str()).map(String::from).collect(),
        conditions: status.conditions,
        requeue_at: Deserialize::deserialize(&raw_status["requeueState"]["requeueAt"]).ok(),
        other_status: status.other,
        unsupported: lacking,
    })
}

fn origin(object: &DynamicObject) -> Origin {
    let has_label = |key| object.labels().contains_key(key);
    let adopted = object.annotations().get(names::ADOPTED_ANNOTATION);
    // One of ours can lose its owners to an orphaning delete.
    let is_orphan = (has_label(names::POD_UID_LABEL) || has_label(names::GROUP_LABEL))
        && !has_label(names::MULTIKUEUE_ORIGIN_LABEL);
    if controller(object).is_some_and(|it| it.kind == "Workload") {
        Origin::Variant
    } else if adopted.is_some() && adopted == object.metadata.uid.as_ref() {
        Origin::Prebuilt
    } else if object.owner_references().is_empty() && !is_orphan {
        Origin::Unclaimed
    } else {
        Origin::Submitted
    }
}

impl PodSetSpec {
    fn into_model(self, reclaimable: &[Reclaimable]) -> model::PodSet {
        let name = self.name.unwrap_or_else(|| "main".into());
        let topology = self.other.get("topologyRequest");
        model::PodSet {
            reclaimed: reclaimable.iter().find(|it| it.name == name).map_or(0, |it| it.count),
            topology: topology.and_then(|it| Topology::deserialize(it).ok()?.boxed()),
            name,
            count: self.count.unwrap_or(1),
            names_images: self.template.spec.containers.iter().any(|it| !it.image.is_empty()),
            template: self.template.spec,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::object;

    #[test]
    fn kueues_copies_of_our_workload_are_not_the_pods_own() {
        let variant = json!([{"apiVersion": "v1", "kind": "Workload", "name": "w", "uid": "parent", "controller": true}]);
        for (label, adopted, owners, origin, is_ours) in [
            ("other", "", json!([]), Origin::Submitted, true),
            ("other", "", variant, Origin::Variant, false),
            (names::MULTIKUEUE_ORIGIN_LABEL, "", json!([]), Origin::Unclaimed, false),
            (names::MULTIKUEUE_ORIGIN_LABEL, "original", json!([]), Origin::Unclaimed, false),
            (names::MULTIKUEUE_ORIGIN_LABEL, "own", json!([]), Origin::Prebuilt, true),
        ] {
            let metadata = json!({
                "uid": "own",
                "labels": {names::POD_UID_LABEL: "u", label: "x"},
                "annotations": {names::POD_NAME_ANNOTATION: "pod", names::ADOPTED_ANNOTATION: adopted},
                "ownerReferences": owners,
            });
            let read =
                decode(&object(json!({"metadata": metadata, "spec": {"podSets": []}}))).unwrap();
            assert_eq!((read.origin, read.pod.is_some()), (origin, is_ours), "{metadata}");
        }
    }
}
