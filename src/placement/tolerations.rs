//! The tolerations that open a flavor's nodes to a pod.

use super::{ClusterSnapshot, PodConstraints};
use crate::model::{Flavor, Node, Taint, Template, Toleration, tolerated};

/// `key=value` with each effect that the flavors declare for the key, or else NoSchedule.
/// The effect is always written out, as an empty one would tolerate NoExecute too.
fn taints_for(flavors: &[&Flavor], key: &str, value: &str) -> Vec<Taint> {
    let declared = flavors.iter().flat_map(|it| &it.node_taints).filter(|it| it.key == key);
    let taints: Vec<_> = declared.map(|it| Taint { value: value.into(), ..it.clone() }).collect();
    if taints.is_empty() { vec![Taint::no_schedule(key, value)] } else { taints }
}

/// Tolerations for the flavors' labels and taints, and the flavors' own tolerations. The admission
/// taint is left out even if a flavor lists it, because which of its values to tolerate depends on
/// the pod's images.
pub fn flavor_tolerations(flavors: &[&Flavor], admission_key: &str) -> Vec<Toleration> {
    let mut all = Vec::new();
    for &flavor in flavors {
        let labels =
            flavor.node_labels.iter().flat_map(|(key, value)| taints_for(&[flavor], key, value));
        all.extend(labels.chain(flavor.node_taints.clone()).map(|it| Toleration::equal(&it)));
        all.extend(flavor.tolerations.iter().cloned());
    }
    all.retain(|it| it.key != admission_key);
    all
}

/// Tolerations for the admission taint of one class of nodes, or of all classes.
pub fn admission_tolerations(
    flavors: &[&Flavor],
    key: &str,
    class: Option<&str>,
) -> Vec<Toleration> {
    let tolerate = if class.is_some() { Toleration::equal } else { Toleration::exists };
    taints_for(flavors, key, class.unwrap_or_default()).iter().map(tolerate).collect()
}

/// Whether the tolerations that a release towards `flavor` adds are enough for `node`.
pub fn is_open_to(flavor: &Flavor, node: &Node, admission_key: &str) -> bool {
    let mut added = flavor_tolerations(&[flavor], admission_key);
    added.extend(admission_tolerations(&[flavor], admission_key, None));
    node.permanent_taints().all(|it| tolerated(it, &added))
}

/// A node that lacks the admission taint, and so would take the pod without any admission.
pub fn untainted_node(snapshot: ClusterSnapshot<'_>, template: &Template) -> Option<String> {
    let constraints = PodConstraints::within(snapshot.cluster, template);
    snapshot.memo.untainted_nodes.get_or_compute(constraints.clone(), || {
        let mut nodes = snapshot.cluster.nodes.values().zip(&snapshot.taint_groups().untainted);
        let (node, _) = nodes.find(|it| *it.1 && constraints.can_reach(it.0, &[]))?;
        Some(node.name.clone())
    })
}
