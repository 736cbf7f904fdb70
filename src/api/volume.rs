//! Claims, PersistentVolumes and StorageClasses, read as kube-scheduler reads them.

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use serde_json::Value;

use super::{Decoded, controller, decode_at};
use crate::model::{
    Claim, ClaimState, Labels, NodeSelectorTerm, Operator, PodClaim, Requirement, StorageClass,
    VolumeAffinity,
    volume_affinity::{REGION_LABELS, ZONE_LABELS, both},
};

/// The binding is complete, and not only asked for.
const BOUND_ANNOTATION: &str = "pv.kubernetes.io/bind-completed";
const OLD_CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

/// A pod that is not stored yet, as from a dry run, has no ephemeral claims to look for.
pub(super) fn claims_of(pod: &DynamicObject) -> Vec<PodClaim> {
    let is_stored = pod.metadata.resource_version.as_ref().is_some_and(|it| !it.is_empty());
    let claim = |volume: &Value| {
        if is_stored && volume["ephemeral"].is_object() {
            let name = format!("{}-{}", pod.name_any(), volume["name"].as_str()?);
            return Some(PodClaim { name, is_ephemeral: true });
        }
        let name = volume["persistentVolumeClaim"]["claimName"].as_str()?.into();
        Some(PodClaim { name, is_ephemeral: false })
    };
    pod.data["spec"]["volumes"].as_array().into_iter().flatten().filter_map(claim).collect()
}

pub fn decode_claim(object: &DynamicObject) -> Decoded<Claim> {
    let field = |name: &str| object.data["spec"][name].as_str();
    let annotation = |key| object.annotations().get(key).map(String::as_str);
    let class = annotation(OLD_CLASS_ANNOTATION).or(field("storageClassName"));
    let state = match field("volumeName").filter(|it| !it.is_empty()) {
        _ if object.metadata.deletion_timestamp.is_some() => ClaimState::Deleting,
        Some(volume) if annotation(BOUND_ANNOTATION).is_some() => ClaimState::Bound(volume.into()),
        // A claim that names its volume is bound at once, whatever its class.
        Some(_) => ClaimState::Pending(None),
        None => ClaimState::Pending(class.filter(|it| !it.is_empty()).map(Into::into)),
    };
    let owner = controller(object).filter(|it| it.kind == "Pod");
    Ok(Claim { state, owner: owner.map(|it| it.uid.as_str().into()) })
}

pub fn decode_volume(object: &DynamicObject) -> Decoded<VolumeAffinity> {
    let written = &object.data["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"];
    let place = "spec.nodeAffinity.required.nodeSelectorTerms";
    let mut terms: Vec<NodeSelectorTerm> =
        decode_at::<Option<_>>(place, written)?.unwrap_or_default();
    // kube-scheduler ignores a volume's `matchFields`, so a term with only those allows every node.
    if terms.iter().any(|it| it.match_expressions.is_empty() && !it.match_fields.is_empty()) {
        terms.clear();
    }
    terms.iter_mut().for_each(|it| it.match_fields.clear());
    Ok(VolumeAffinity::new(both(&terms, &by_labels(object.labels()))))
}

fn term(match_expressions: Vec<Requirement>) -> NodeSelectorTerm {
    NodeSelectorTerm { match_expressions, match_fields: vec![] }
}

/// What the VolumeZone plugin makes of a volume's zone and region labels.
fn by_labels(labels: &Labels) -> Vec<NodeSelectorTerm> {
    let pairs = [[ZONE_LABELS[0], ZONE_LABELS[1]], REGION_LABELS];
    let lacks = |key: &str| Requirement::new(key, Operator::DoesNotExist, None::<String>);
    let mut terms = Vec::new();
    for [standard, old] in pairs {
        for key in [standard, old] {
            // A regional disk lists its zones. A label with an empty entry is ignored.
            let values = labels.get(key).map(|it| Vec::from_iter(it.split("__").map(str::trim)));
            let Some(values) = values.filter(|it| !it.contains(&"")) else { continue };
            let among = |key| Requirement::new(key, Operator::In, values.iter().copied());
            let mut ways = vec![term(vec![among(key)])];
            ways.extend((key == old).then(|| term(vec![lacks(old), among(standard)])));
            terms = both(&terms, &ways);
        }
    }
    if !terms.is_empty() {
        // A node with none of these labels is taken to be in a cluster of one zone.
        terms.push(term(pairs.concat().into_iter().map(lacks).collect()));
    }
    terms
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassBody {
    volume_binding_mode: Option<String>,
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyRule>,
}

#[derive(Deserialize)]
struct TopologyRule {
    key: String,
    values: Vec<String>,
}

pub fn decode_class(object: &DynamicObject) -> Decoded<StorageClass> {
    let body: ClassBody = decode_at("", &object.data)?;
    let rule = |it: TopologyRule| Requirement::new(&it.key, Operator::In, it.values);
    let terms = body.allowed_topologies.into_iter();
    let terms = terms.map(|it| term(it.match_label_expressions.into_iter().map(rule).collect()));
    Ok(StorageClass {
        // An unknown mode may wait for the pod, so the pod must not wait for it.
        waits_for_consumer: body.volume_binding_mode.is_some_and(|it| it != "Immediate"),
        allowed_topologies: VolumeAffinity::new(terms.collect()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::object,
        model::{Node, fixtures::labels},
    };

    #[test]
    fn zone_labels_count_as_they_do_for_the_scheduler() {
        let spelt = |text: &str| {
            let text = text.replace("old=", "failure-domain.beta.kubernetes.io/zone=");
            labels(&text.replace("new=", "topology.kubernetes.io/zone="))
        };
        for (of_volume, of_node, expected) in [
            ("new=a", "new=a", true),
            ("new=a", "new=b", false),
            ("new=a__b", "new=b", true),
            ("old=a", "new=a", true),
            ("old=a", "old=b new=a", false),
            ("new=a", "old=a", false),
            ("new=a", "pool=p", true),
            ("new=a__", "new=b", true),
            ("new=a topology.kubernetes.io/region=r", "new=a", false),
        ] {
            let volume = decode_volume(&object(json!({"metadata": {"labels": spelt(of_volume)}})));
            let node = Node { labels: spelt(of_node).into(), ..Node::default() };
            assert_eq!(volume.unwrap().allows(&node), expected, "{of_volume} on {of_node}");
        }
    }

    #[test]
    fn a_claim_is_bound_only_once_its_controller_says_so() {
        let (named, done) = (json!({"volumeName": "v", "storageClassName": "c"}), BOUND_ANNOTATION);
        for (annotation, spec, expected) in [
            (done, &named, ClaimState::Bound("v".into())),
            ("other", &named, ClaimState::Pending(None)),
            ("other", &json!({"storageClassName": "c"}), ClaimState::Pending(Some("c".into()))),
            (OLD_CLASS_ANNOTATION, &json!({}), ClaimState::Pending(Some("yes".into()))),
        ] {
            let claim = json!({"metadata": {"annotations": {annotation: "yes"}}, "spec": spec});
            assert_eq!(decode_claim(&object(claim)).unwrap().state, expected);
        }
    }
}
