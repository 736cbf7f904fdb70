//! The bodies of our writes to Workloads.

use serde_json::{Value, json};

use super::{
    group,
    kinds::{KUEUE_GROUP, KueueVersion},
    names,
    pod_writes::{images, reference},
    workload::{self, POD_CLASS_SOURCE, PodSetAssignment, WORKLOAD_CLASS_SOURCE},
};
use crate::{
    admission::Submission,
    model::{
        self, Admission, Condition, GroupMembers, Labels, LocalQueue, MemberSlot, Origin, Parking,
        PodId, PodSet, Priority, PriorityClass, Workload, condition,
    },
};

/// Kueue applies its status under this field manager, and older versions do not force. A write to
/// its fields under any other name would leave it unable to admit the Workload ever again.
pub const KUEUE_MANAGER: &str = "kueue-admission";

/// At most 63 characters, since Kueue puts the name in labels, and different for each pod UID.
pub fn name_for(pod: &PodId) -> String {
    format!("pod-{}-{}", names::shortened(&pod.name, 48), names::hash(&pod.uid))
}

fn pod_sets(sets: &[PodSet]) -> Value {
    let encode = |set: &PodSet| {
        let mut wire =
            json!({"name": set.name, "count": set.count, "template": {"spec": set.template}});
        if set.names_images {
            for (list, index, image) in images(&set.template) {
                wire["template"]["spec"][list][index]["image"] = json!(image);
            }
        }
        if let Some(topology) = &set.topology {
            wire["topologyRequest"] = json!(topology);
        }
        wire
    };
    sets.iter().map(encode).collect()
}

fn marker(pod: &PodId) -> Value {
    json!({
        "labels": {names::POD_UID_LABEL: pod.uid},
        "annotations": {names::POD_NAME_ANNOTATION: pod.name},
    })
}

fn controlled_by(pod: &PodId) -> Value {
    let mut owner = reference(pod);
    owner["controller"] = json!(true);
    json!([owner])
}

pub fn new(version: KueueVersion, pod: &PodId, submission: &Submission) -> Value {
    let mut metadata = marker(pod);
    metadata["name"] = json!(name_for(pod));
    metadata["namespace"] = json!(pod.namespace);
    metadata["ownerReferences"] = controlled_by(pod);
    with_spec(version, metadata, submission)
}

pub fn new_for_group(
    version: KueueVersion,
    members: &GroupMembers,
    submission: &Submission,
) -> Value {
    let mut metadata = group::metadata(members, &Vec::from_iter(members.holders().cloned()));
    metadata["name"] = json!(group::workload_name(&members.group));
    metadata["namespace"] = json!(members.group.namespace);
    with_spec(version, metadata, submission)
}

fn with_spec(version: KueueVersion, mut metadata: Value, submission: &Submission) -> Value {
    if let Some(gates) = &submission.admission_gated_by {
        metadata["annotations"][names::GATED_BY_ANNOTATION] = json!(gates);
    }
    if let Some(limit) = submission.time_limit {
        metadata["annotations"][names::TIME_LIMIT_ANNOTATION] = json!(limit.to_string());
    }
    let mut spec = spec(version, submission);
    spec.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
    manifest(version, metadata, "spec", spec)
}

/// What the submission leaves out is null, so that a merge patch removes it.
fn spec(version: KueueVersion, submission: &Submission) -> Value {
    let mut spec = priority(version, &submission.priority);
    spec["queueName"] = json!(submission.queue);
    spec["podSets"] = pod_sets(&submission.pod_sets);
    spec["maximumExecutionTimeSeconds"] = json!(submission.time_limit);
    spec
}

fn priority(version: KueueVersion, Priority { value, class }: &Priority) -> Value {
    let class = match class {
        PriorityClass::None => None,
        PriorityClass::Pod(name) => {
            Some((name, "scheduling.k8s.io", "PriorityClass", POD_CLASS_SOURCE))
        }
        PriorityClass::Workload(name) => {
            Some((name, KUEUE_GROUP, "WorkloadPriorityClass", WORKLOAD_CLASS_SOURCE))
        }
    };
    match version {
        KueueVersion::V1beta2 => {
            let class = class
                .map(|(name, group, kind, _)| json!({"group": group, "kind": kind, "name": name}));
            json!({"priority": value, "priorityClassRef": class})
        }
        KueueVersion::V1beta1 => {
            let (name, source) = class.map(|(name, .., source)| (name, source)).unzip();
            json!({"priority": value, "priorityClassName": name, "priorityClassSource": source})
        }
    }
}

/// Adds the entries of `from` that have one of `keys`, but never over one of ours. Leaves in `keys`
/// those that it did not find.
pub fn copy(to: &mut Value, from: &Labels, keys: &mut Vec<String>) {
    for key in keys.extract_if(.., |it| from.contains_key(it)) {
        if to[&key].is_null() {
            to[&key] = json!(from[&key]);
        }
    }
}

fn manifest(version: KueueVersion, metadata: Value, section: &str, content: Value) -> Value {
    let api_version = version.api_version();
    json!({"apiVersion": api_version, "kind": "Workload", "metadata": metadata, section: content})
}

/// A merge patch.
pub fn adoption(workload: &Workload, pod: &PodId) -> Value {
    let mut metadata = marker(pod);
    if workload.origin == Origin::Unclaimed {
        metadata["ownerReferences"] = controlled_by(pod);
    }
    adopting(workload, metadata)
}

/// Kueue's finalizer goes, as no job controller would ever lift it.
fn adopting(workload: &Workload, mut metadata: Value) -> Value {
    metadata["finalizers"] =
        workload.finalizers.iter().filter(|it| *it != names::KUEUE_FINALIZER).cloned().collect();
    if workload.origin == Origin::Unclaimed {
        metadata["annotations"][names::ADOPTED_ANNOTATION] = json!(workload.uid);
    }
    unless_changed(workload, json!({"metadata": metadata}))
}

/// A merge patch for a Workload that holds no quota.
pub fn update(version: KueueVersion, workload: &Workload, submission: &Submission) -> Value {
    let annotations = json!({
        names::GATED_BY_ANNOTATION: submission.admission_gated_by,
        names::TIME_LIMIT_ANNOTATION: submission.time_limit.map(|it| it.to_string()),
    });
    let mut spec = spec(version, submission);
    if submission.time_limit == workload.time_limit {
        spec["maximumExecutionTimeSeconds"] = json!(workload.effective_time_limit());
    }
    unless_changed(workload, json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

/// A merge patch for a Workload that holds quota. In v1beta1, its class can then no longer change.
pub fn reprioritizing(version: KueueVersion, workload: &Workload, new: &Priority) -> Value {
    let spec = match version {
        KueueVersion::V1beta2 => priority(version, new),
        KueueVersion::V1beta1 => json!({"priority": new.value}),
    };
    unless_changed(workload, json!({"spec": spec}))
}

/// A merge patch.
pub fn deactivation(workload: &Workload) -> Value {
    json!({"metadata": {"uid": workload.uid}, "spec": {"active": false}})
}

/// A merge patch.
pub fn steering(workload: &Workload, sets: &[PodSet]) -> Value {
    unless_changed(workload, json!({"spec": {"podSets": pod_sets(sets)}}))
}

/// A merge patch that deactivates the Workload. A `Requeued` condition would not keep it out of the
/// queue, since Kueue clears that from a Workload that uses DRA.
pub fn parking(workload: &Workload, parking: &Parking) -> Value {
    let back_offs = workload.back_offs.saturating_add(parking.until.is_some().into());
    let annotations = json!({
        names::PARKED_ANNOTATION: json!(parking).to_string(),
        names::BACK_OFFS_ANNOTATION: (back_offs > 0).then(|| back_offs.to_string()),
    });
    let body = json!({"metadata": {"annotations": annotations}, "spec": {"active": false}});
    unless_changed(workload, body)
}

/// A merge patch that reactivates a parked Workload, with new pod sets if `sets` has any.
pub fn resumption(workload: &Workload, sets: &[PodSet]) -> Value {
    let annotations = json!({names::PARKED_ANNOTATION: null});
    let mut body = json!({"metadata": {"annotations": annotations}, "spec": {"active": true}});
    if !sets.is_empty() {
        body["spec"]["podSets"] = pod_sets(sets);
    }
    unless_changed(workload, body)
}

/// A merge patch. Kueue takes a Workload with one owner for a lone pod's, and then replaces no failed
/// node of its topology. So while such a group lacks a member, its `queue` is an owner too.
pub fn group_members(
    version: KueueVersion,
    workload: &Workload,
    (members, owners): (&GroupMembers, &[PodId]),
    queue: Option<&LocalQueue>,
) -> Value {
    // The LocalQueue keeps the Workload from being collected once the few have gone.
    let has_few_owners = members.is_large() && members.done().next().is_some() && queue.is_some();
    let few = members.few_owners();
    let mut metadata = group::metadata(members, if has_few_owners { &few } else { owners });
    let mut assignments = workload.admission.iter().flat_map(|it| &it.assignments);
    let awaits_node = assignments.any(|it| !it.domains.is_empty())
        && members.slots.iter().flatten().any(MemberSlot::is_free);
    if (has_few_owners || awaits_node)
        && let Some(LocalQueue { name, uid, .. }) = queue
        && let Value::Array(all) = &mut metadata["ownerReferences"]
    {
        all.push(json!({"apiVersion": version.api_version(), "kind": "LocalQueue", "name": name, "uid": uid}));
    }
    match workload.origin {
        Origin::Unclaimed => adopting(workload, metadata),
        _ => unless_changed(workload, json!({"metadata": metadata})),
    }
}

/// Makes a write fail if the Workload is no longer at the version that it was decided on.
pub fn unless_changed(workload: &Workload, mut body: Value) -> Value {
    body["metadata"]["resourceVersion"] = json!(workload.version.to_string());
    body
}

fn status_apply(version: KueueVersion, workload: &Workload, status: Value) -> Value {
    manifest(version, json!({"name": workload.name, "uid": workload.uid}), "status", status)
}

/// The field manager and server-side apply for one of our own conditions. Each has its own
/// manager, because an apply removes what that manager set before and now leaves out.
pub fn own_condition(
    version: KueueVersion,
    workload: &Workload,
    condition: &Condition,
) -> (String, Value) {
    let manager = format!("tollgate-{}", condition.kind.to_lowercase());
    (manager, status_apply(version, workload, json!({"conditions": [condition]})))
}

/// The field manager and server-side apply for how many pods of each set need no more quota.
pub fn reclaimed(
    version: KueueVersion,
    workload: &Workload,
    counts: &[i32],
    successes: Option<Condition>,
) -> (String, Value) {
    let sets = workload.pod_sets.iter().zip(counts).filter(|(_, count)| **count > 0);
    let pods: Value = sets.map(|(set, count)| json!({"name": set.name, "count": count})).collect();
    let mut status = json!({"reclaimablePods": pods});
    // An apply would remove the condition unless it repeated it.
    if let Some(successes) = successes.as_ref().or(workload.condition(condition::MEMBERS_SUCCEEDED))
    {
        status["conditions"] = json!([successes]);
    }
    ("tollgate-reclaimablepods".into(), status_apply(version, workload, status))
}

/// A server-side apply for [`KUEUE_MANAGER`]. It repeats everything of Kueue's that is to stay.
pub fn admission_status(
    version: KueueVersion,
    workload: &Workload,
    admission: Option<&Admission>,
    changed: &[Condition],
) -> Value {
    let ours = [
        condition::MEMBERS_SUCCEEDED,
        condition::PODS_READY,
        condition::FINISHED,
        condition::WAITING_FOR_REPLACEMENT,
    ];
    let kept = workload.conditions.iter().filter(|old| {
        !ours.contains(&old.kind.as_str()) && changed.iter().all(|new| new.kind != old.kind)
    });
    let changed = changed.iter().map(|new| match workload.condition(&new.kind) {
        Some(old) if old.status == new.status => {
            Condition { last_transition_time: old.last_transition_time, ..new.clone() }
        }
        _ => new.clone(),
    });
    let mut status = workload.other_status.clone();

    status.insert("conditions".into(), json!(kept.cloned().chain(changed).collect::<Vec<_>>()));
    if let Some(admission) = admission {
        status.insert("admission".into(), json!(assignments(admission)));
    }
    unless_changed(workload, status_apply(version, workload, status.into()))
}

/// Like [`admission_status`], but keeps the transition time that `evicted` comes with.
pub fn backdating(version: KueueVersion, workload: &Workload, evicted: Condition) -> Value {
    let mut workload = workload.clone();
    workload.conditions.retain(|it| it.kind != evicted.kind);
    admission_status(version, &workload, None, &[evicted])
}

/// Like [`admission_status`], but undoes an eviction and the back-off that Kueue has set for it.
pub fn reinstatement(
    version: KueueVersion,
    workload: &Workload,
    admission: Value,
    not_evicted: Condition,
) -> Value {
    let mut workload = workload.clone();
    workload.other_status.remove("requeueState");
    workload.other_status.insert("admission".into(), admission);
    admission_status(version, &workload, None, &[not_evicted])
}

fn assignments(admission: &Admission) -> workload::AdmissionStatus {
    let encode = |set: &model::Assignment| {
        let mut wire =
            PodSetAssignment { name: set.pod_set.clone(), count: set.count, ..Default::default() };
        for (flavor, amounts) in &set.usage {
            wire.flavors.extend(amounts.keys().map(|resource| (resource.clone(), flavor.clone())));
            wire.resource_usage.extend(amounts.clone());
        }
        wire
    };
    workload::AdmissionStatus {
        cluster_queue: admission.cluster_queue.clone(),
        pod_set_assignments: admission.assignments.iter().map(encode).collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        api::object,
        model::{fixtures::*, is_object_name},
    };

    #[test]
    fn a_new_workload_reads_back_the_same_in_both_versions() {
        let id = pod("").id;
        let classes = [
            PriorityClass::None,
            PriorityClass::Pod("a".into()),
            PriorityClass::Workload("b".into()),
        ];
        for version in KueueVersion::BY_PREFERENCE {
            for class in classes.clone() {
                let priority = Priority { value: 3, class };
                let pod_sets = vec![PodSet::single(template("cpu=1"))];
                let (time_limit, admission_gated_by) = (Some(5), Some("a.example/b".into()));
                let sent = Submission {
                    queue: "lq".into(),
                    priority,
                    time_limit,
                    admission_gated_by,
                    pod_sets,
                };
                let read = workload::decode(&object(new(version, &id, &sent))).unwrap();
                assert_eq!((read.pod.as_ref(), read.owned, read.marked), (Some(&id), true, true));
                assert_eq!((read.priority, read.pod_sets), (sent.priority, sent.pod_sets.into()));
                assert_eq!(
                    (read.time_limit, read.admission_gated_by),
                    (time_limit, sent.admission_gated_by)
                );
                assert_eq!((read.imposed_time_limit, read.unsupported), (None, vec![]));
            }
        }
    }

    #[test]
    fn a_requeue_drops_the_admission_and_repeats_the_rest_of_kueues_status() {
        let evicted = Condition::new(condition::EVICTED, true, "Preempted", "", at(1));
        let ready = Condition::new(condition::PODS_READY, true, "", "", at(1));
        let read = workload::decode(&object(json!({
            "metadata": {"resourceVersion": "7"},
            "spec": {"podSets": []},
            "status": {
                "admission": {"clusterQueue": "cq", "podSetAssignments": []},
                "conditions": [evicted, ready],
                "fromALaterKueue": 1,
            },
        })))
        .unwrap();
        let requeued = Condition::new(condition::REQUEUED, true, "Preempted", "", at(2));
        let expected = json!({"conditions": [evicted, requeued], "fromALaterKueue": 1});
        let apply = admission_status(KueueVersion::V1beta2, &read, None, &[requeued]);
        assert_eq!(apply["status"], expected);
        assert_eq!(apply["metadata"]["resourceVersion"], "7");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_are_valid_short_and_never_shared_by_two_pods(name in "(a{1,3}(\\.|-{1,3})){0,40}a") {
            let [first, second] = ["1", "2"].map(|uid| {
                name_for(&PodId { name: name.clone(), uid: uid.into(), ..PodId::default() })
            });
            prop_assert!(is_object_name(&first) && first.len() <= 63, "{}", first);
            prop_assert_ne!(first, second);
        }
    }

    #[test]
    fn someone_elses_time_limit_stands_until_the_pods_own_changes() {
        let (version, limit) = (KueueVersion::V1beta2, "maximumExecutionTimeSeconds");
        let asking = |time_limit| Submission {
            queue: "lq".into(),
            priority: Priority::default(),
            time_limit,
            admission_gated_by: None,
            pod_sets: vec![PodSet::single(template("cpu=1"))],
        };
        for own in [None, Some(600)] {
            let mut capped = new(version, &pod("").id, &asking(own));
            capped["spec"][limit] = json!(60);
            let read = workload::decode(&object(capped)).unwrap();
            assert_eq!((read.time_limit, read.effective_time_limit()), (own, Some(60)));
            assert_eq!(update(version, &read, &asking(own))["spec"][limit], 60);
            assert_eq!(update(version, &read, &asking(Some(5)))["spec"][limit], 5);
        }
    }
}
