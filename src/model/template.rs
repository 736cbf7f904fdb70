//! The part of a pod spec that decides its size and where it may run.
//!
//! This is all that a Workload gets. The rest of a spec costs API server time, and the Workload
//! CRD refuses things that pods allow, such as two environment variables of one name.

use serde::{Deserialize, Serialize};

use super::{
    Amounts, Labels, NodeSelectorTerm, Toleration, add_to,
    pod_inputs::{self, CudaEnv, ImageVolume},
    quantity::combine,
};

pub const REQUIRED_AFFINITY: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Template {
    pub containers: Vec<Container>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub init_containers: Vec<Container>,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub overhead: Amounts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_class_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_claims: Vec<serde_json::Value>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    /// The alternatives of the required node affinity. None at all allows every node.
    #[serde(
        rename = "affinity",
        with = "required_affinity",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub terms: Vec<NodeSelectorTerm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    #[serde(rename = "volumes", deserialize_with = "pod_inputs::image_volumes", skip_serializing)]
    pub image_volumes: Vec<ImageVolume>,
    #[serde(rename = "securityContext", deserialize_with = "pod_inputs::is_host_process")]
    #[serde(skip_serializing)]
    pub is_host_process: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    #[serde(skip_serializing)]
    pub image: String,
    #[serde(skip_serializing)]
    pub image_pull_policy: String,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_policy: Option<String>,
    #[serde(rename = "env", deserialize_with = "pod_inputs::cuda_env", skip_serializing)]
    pub cuda_env: CudaEnv,
    #[serde(rename = "envFrom", deserialize_with = "pod_inputs::may_set_cuda_env")]
    #[serde(skip_serializing)]
    pub has_hidden_env: bool,
    #[serde(rename = "securityContext", deserialize_with = "pod_inputs::is_host_process")]
    #[serde(skip_serializing)]
    pub is_host_process: bool,
}

/// Limits are kept because Kueue applies LimitRange defaults again, and a default limit below
/// the request would leave the Workload pending.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub requests: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub limits: Amounts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<serde_json::Value>,
}

fn is_default(resources: &Resources) -> bool {
    *resources == Resources::default()
}

impl Resources {
    /// A limit stands in for an absent request.
    pub fn effective(&self) -> Amounts {
        let mut amounts = self.limits.clone();
        amounts.extend(self.requests.clone());
        amounts
    }
}

impl Template {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// A copy without the containers' names, or anything else that only the image check reads.
    pub fn without_images(&self) -> Self {
        let bare = |containers: &[Container]| {
            let copy = |it: &Container| Container {
                resources: it.resources.clone(),
                restart_policy: it.restart_policy.clone(),
                ..Container::default()
            };
            containers.iter().map(copy).collect()
        };
        Self {
            containers: bare(&self.containers),
            init_containers: bare(&self.init_containers),
            image_volumes: vec![],
            is_host_process: false,
            ..self.clone()
        }
    }

    /// What the pod needs at its peak, by kube-scheduler's formula.
    pub fn requests(&self) -> Amounts {
        let mut running = Amounts::new();
        let mut peak = Amounts::new();
        for container in &self.init_containers {
            let mut needed = container.resources.effective();
            add_to(&mut needed, &running);
            combine(&mut peak, &needed, Ord::max);
            if container.restart_policy.as_deref() == Some("Always") {
                running = needed;
            }
        }
        for container in &self.containers {
            add_to(&mut running, &container.resources.effective());
        }
        combine(&mut peak, &running, Ord::max);
        peak.extend(self.resources.requests.clone());
        add_to(&mut peak, &self.overhead);
        peak
    }

    /// Those of `wanted` that would add something. The API server appends duplicates without
    /// complaint, and none can ever be removed.
    pub fn lacking(&self, wanted: &[Toleration]) -> Vec<Toleration> {
        let mut added: Vec<Toleration> = Vec::new();
        for toleration in wanted {
            if !self.tolerations.iter().chain(&added).any(|it| it.covers(toleration)) {
                added.push(toleration.clone());
            }
        }
        added
    }

    /// The terms with `rule` added to each. Terms are alternatives, so it cannot stand beside them.
    pub fn terms_and(&self, rule: &NodeSelectorTerm) -> Vec<NodeSelectorTerm> {
        let none = NodeSelectorTerm::default();
        if self.terms.is_empty() && *rule != none {
            return vec![rule.clone()];
        }
        // An empty term matches no node, and must stay so.
        self.terms.iter().map(|it| if *it == none { it.clone() } else { it.and(rule) }).collect()
    }

    /// Whether this Workload template asks for what `pod` does. Totals cannot be compared, because
    /// the CRDs of older Kueue versions prune sidecar markers and pod-level resources.
    pub fn is_sized_for(&self, pod: &Self) -> bool {
        let sizes = |containers: &[Container]| -> Vec<Amounts> {
            containers.iter().map(|it| it.resources.effective()).collect()
        };
        sizes(&self.containers) == sizes(&pod.containers)
            && sizes(&self.init_containers) == sizes(&pod.init_containers)
            && (is_default(&self.resources) || self.resources == pod.resources)
    }
}

/// Spares the model the three levels of nesting around the terms.
mod required_affinity {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
    use serde_json::{Value, json};

    use super::{NodeSelectorTerm, REQUIRED_AFFINITY as REQUIRED};

    pub fn serialize<S: Serializer>(
        terms: &[NodeSelectorTerm],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<NodeSelectorTerm>, D::Error> {
        let affinity = Value::deserialize(deserializer)?;
        Option::deserialize(&affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"])
            .map(Option::unwrap_or_default)
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::fixtures::amounts;

    fn template(spec: Value) -> Template {
        serde_json::from_value(spec).unwrap()
    }

    fn app(cpu: u32) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn requests_follow_the_schedulers_formula() {
        let sidecar =
            |cpu| json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}});
        for (spec, expected) in [
            (json!({"containers": [{}]}), ""),
            (json!({"containers": [app(1), app(2)]}), "cpu=3"),
            (json!({"containers": [{"resources": {"limits": {"cpu": 2}}}]}), "cpu=2"),
            (json!({"containers": [app(1)], "initContainers": [app(4), app(2)]}), "cpu=4"),
            (json!({"containers": [app(1)], "initContainers": [sidecar(2)]}), "cpu=3"),
            (json!({"containers": [app(1)], "initContainers": [sidecar(2), app(4)]}), "cpu=6"),
            (json!({"containers": [app(1)], "initContainers": [app(4), sidecar(2)]}), "cpu=4"),
            (json!({"containers": [app(1)], "overhead": {"cpu": "250m"}}), "cpu=1250m"),
            (json!({"containers": [app(1)], "resources": {"requests": {"cpu": 5}}}), "cpu=5"),
        ] {
            assert_eq!(template(spec.clone()).requests(), amounts(expected), "{spec}");
        }
    }

    #[test]
    fn only_size_and_placement_are_written_out() {
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}],
        }});
        let resources = json!({"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}});
        let pod = template(json!({
            "containers": [{"name": "c", "image": "i", "env": [{"name": "A"}], "resources": resources}],
            "affinity": {"nodeAffinity": required, "podAffinity": {}},
            "volumes": [{"name": "v"}],
        }));
        let (containers, affinity) =
            (json!([{"name": "c", "resources": resources}]), json!({"nodeAffinity": required}));
        assert_eq!(json!(pod), json!({"containers": containers, "affinity": affinity}));
    }

    #[test]
    fn a_pruned_copy_is_still_sized_for_the_pod_and_a_smaller_one_is_not() {
        let mut pod = template(json!({"containers": [app(2)], "initContainers": [app(1)]}));
        let pruned = pod.clone();
        pod.init_containers[0].restart_policy = Some("Always".into());
        pod.resources.requests = amounts("cpu=4");
        assert!(pruned.is_sized_for(&pod));
        let smaller = template(json!({"containers": [app(1)], "initContainers": [app(1)]}));
        assert!(!smaller.is_sized_for(&pod));
    }
}
