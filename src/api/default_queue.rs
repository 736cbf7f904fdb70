//! Reading a pod for its namespace's default queue, and giving it that queue.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{Decoded, names, pod};
use crate::model::default_queue::Candidate;

/// On a pod: the default queue that it was given.
const DEFAULTED_ANNOTATION: &str = "tollgate.dev/defaulted-queue";

pub fn decode(object: &DynamicObject) -> Decoded<Candidate> {
    let (labels, annotations) = (object.labels(), object.annotations());
    let queue = labels.get(names::QUEUE_LABEL).or(labels.get(names::KUEUE_QUEUE_LABEL));
    // Our own label would claim a Job's pod, which nobody has asked for. Kueue's does not.
    let mut supposed = object.clone();
    supposed.labels_mut().remove(names::QUEUE_LABEL);
    supposed.labels_mut().insert(names::KUEUE_QUEUE_LABEL.into(), "default".into());
    let pod = pod::decode(&supposed)?;
    Ok(Candidate {
        queue: queue.cloned(),
        defaulted_to: annotations.get(DEFAULTED_ANNOTATION).cloned(),
        is_exempt: pod.exemption.is_some()
            || labels.contains_key(names::KUEUE_QUEUE_LABEL)
            || (annotations.contains_key(names::KUEUE_WORKLOAD_ANNOTATION)
                && !pod.names_its_workload),
        lacks_node: pod.lacks_node(),
        is_released: pod.released_by.is_some(),
        version: pod.version,
        created: pod.created,
        id: pod.id,
    })
}

/// A merge patch. It fails on a pod that has changed, as by getting a node.
pub fn labelling(pod: &Candidate, queue: &str) -> Value {
    json!({"metadata": {
        "uid": pod.id.uid,
        "resourceVersion": pod.version.to_string(),
        "labels": {names::QUEUE_LABEL: queue},
        "annotations": {DEFAULTED_ANNOTATION: queue},
    }})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::object, model::fixtures::labels};

    fn needs_new(pod: &Value) -> bool {
        decode(&object(pod.clone())).unwrap().needs("new")
    }

    #[test]
    fn only_a_pod_that_names_no_queue_of_its_own_gets_the_default() {
        let old = "tollgate.dev/defaulted-queue=old";
        for (pod_labels, annotations, expected) in [
            ("", "", true),
            ("", old, true),
            ("tollgate.dev/queue=old", old, true),
            ("tollgate.dev/queue=old", &format!("{old} tollgate.dev/workload-uid=w"), false),
            ("tollgate.dev/queue=new", "tollgate.dev/defaulted-queue=new", false),
            ("tollgate.dev/queue=own", old, false),
            ("tollgate.dev/queue=own", "", false),
            ("kueue.x-k8s.io/queue-name=old", old, false),
            ("kueue.x-k8s.io/managed=true", "", false),
            ("", "kueue.x-k8s.io/workload=w", false),
            ("", "kueue.x-k8s.io/pod-suspending-parent=deployment", false),
            ("", "kubernetes.io/config.mirror=x", false),
        ] {
            let metadata =
                json!({"labels": labels(pod_labels), "annotations": labels(annotations)});
            assert_eq!(needs_new(&json!({"metadata": metadata})), expected, "{metadata}");
        }
    }

    #[test]
    fn a_pod_whose_owner_kueue_may_be_charging_does_not() {
        for (api_version, kind, expected) in [
            ("apps/v1", "ReplicaSet", true),
            ("v1", "Pod", true),
            ("apps/v1", "DaemonSet", false),
            ("batch/v1", "Job", false),
            ("kubeflow.org/v1", "PyTorchJob", false),
            ("ray.io/v1", "RayCluster", false),
        ] {
            let owner = json!({"apiVersion": api_version, "kind": kind, "name": "o", "uid": "u", "controller": true});
            assert_eq!(needs_new(&json!({"metadata": {"ownerReferences": [owner]}})), expected);
        }
    }

    #[test]
    fn nor_does_one_that_has_a_node_or_has_ended() {
        for pod in [
            json!({"metadata": {}, "spec": {"nodeName": "n"}}),
            json!({"metadata": {}, "status": {"phase": "Failed"}}),
            json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
        ] {
            assert!(!needs_new(&pod), "{pod}");
        }
    }
}
