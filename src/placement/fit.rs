//! Whether one node could take a pod now.

use serde::Serialize;

use super::constraints::PodConstraints;
use crate::model::{Amounts, Node, Phase, Pod, Quantity, Taint, Template, add_to};

/// What an objection is about. These are public interface, in `tollgate bind -o json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Check {
    /// The API server would refuse the Binding, so it cannot be forced.
    Pod,
    Admission,
    Taints,
    Selectors,
    Room,
    Images,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Objection {
    pub check: Check,
    pub message: String,
    /// The same for all nodes that fail alike.
    #[serde(skip)]
    pub gist: String,
}

impl Check {
    pub fn objects(self, message: impl Into<String>) -> Objection {
        let message = message.into();
        Objection { check: self, gist: message.clone(), message }
    }
}

impl Objection {
    fn in_short(self, gist: String) -> Self {
        Self { gist, ..self }
    }
}

/// By taints, selectors and room. `residents` are the other pods that are bound to the node.
pub fn node_objections<'a>(
    pod: &Template,
    node: &Node,
    residents: impl IntoIterator<Item = &'a Pod>,
) -> Vec<Objection> {
    let mut found = taints(&PodConstraints::of(pod), node);
    found.extend(selectors(pod, node));
    found.extend(room(pod, node, residents));
    found
}

/// Whether neither taints nor selectors object.
pub fn is_open(constraints: &PodConstraints, node: &Node) -> bool {
    constraints.matches(node) && taints(constraints, node).is_empty()
}

/// What a pod takes of a node.
pub fn footprint(template: &Template) -> Amounts {
    let mut amounts = template.requests();
    amounts.insert("pods".into(), Quantity::units(1));
    amounts
}

fn taints(constraints: &PodConstraints, node: &Node) -> Vec<Objection> {
    // A controller adds this taint for a cordon, but only some time later.
    let cordon = Taint::no_schedule("node.kubernetes.io/unschedulable", "");
    let is_cordoned = node.cordoned && !constraints.tolerates(&cordon);
    let others = node.taints.iter().filter(|it| it.blocks_scheduling() && it.key != cordon.key);
    let messages = others
        .filter(|it| !constraints.tolerates(it))
        .map(|it| format!("the pod does not tolerate {it}"))
        .chain(is_cordoned.then(|| "the node is cordoned".into()));
    messages.map(|it| Check::Taints.objects(it)).collect()
}

fn selectors(pod: &Template, node: &Node) -> Vec<Objection> {
    let mut messages = Vec::new();
    for (key, wanted) in &pod.node_selector {
        match node.labels.get(key) {
            Some(value) if value == wanted => {}
            Some(value) => {
                messages.push(format!("the pod selects {key}={wanted}, and the node has {value}"))
            }
            None => messages
                .push(format!("the pod selects {key}={wanted}, and the node lacks that label")),
        }
    }
    if !pod.terms.is_empty()
        && !pod.terms.iter().any(|it| it.matches_node(&node.name, &node.labels))
    {
        messages.push("the node matches no term of the pod's required node affinity".into());
    }
    let gist = "outside the pod's node selector or affinity";
    messages.into_iter().map(|it| Check::Selectors.objects(it).in_short(gist.into())).collect()
}

fn room<'a>(
    pod: &Template,
    node: &Node,
    residents: impl IntoIterator<Item = &'a Pod>,
) -> Vec<Objection> {
    let mut used = Amounts::new();
    for resident in residents.into_iter().filter(|it| it.phase == Phase::Live) {
        add_to(&mut used, &footprint(&resident.template));
    }
    let shortage = |(resource, wanted): (String, Quantity)| {
        let [total, used] =
            [&node.allocatable, &used].map(|it| it.get(&resource).copied().unwrap_or_default());
        (wanted > Quantity::ZERO && used + wanted > total).then(|| {
            Check::Room
                .objects(format!(
                    "{resource}: the pod needs {wanted}, and {used} of the node's {total} are taken"
                ))
                .in_short(format!(
                    "too little {resource} {} for a request of {wanted}",
                    if wanted > total { "in all" } else { "free" }
                ))
        })
    };
    footprint(pod).into_iter().filter_map(shortage).collect()
}
