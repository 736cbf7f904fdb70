//! The tolerations that open a flavor's nodes to a pod.

use crate::model::{Flavor, Taint, Toleration};

/// `key=value` with each effect that the flavors declare for the key, or else NoSchedule.
/// The effect is always written out, as an empty one would tolerate NoExecute too.
fn taints_for(flavors: &[&Flavor], key: &str, value: &str) -> Vec<Taint> {
    let declared = flavors.iter().flat_map(|it| &it.node_taints).filter(|it| it.key == key);
    let taints: Vec<_> = declared.map(|it| Taint { value: value.into(), ..it.clone() }).collect();
    if taints.is_empty() { vec![Taint::no_schedule(key, value)] } else { taints }
}

/// For the flavors' labels, taints and own tolerations. The admission taint is left out even if a
/// flavor lists it, because which of its values to tolerate depends on the pod's images.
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

/// For one class of nodes, or for all.
pub fn admission_tolerations(
    flavors: &[&Flavor],
    key: &str,
    class: Option<&str>,
) -> Vec<Toleration> {
    let tolerate = if class.is_some() { Toleration::equal } else { Toleration::exists };
    taints_for(flavors, key, class.unwrap_or_default()).iter().map(tolerate).collect()
}
