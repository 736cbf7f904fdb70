//! Label and node selectors.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NodeLabels;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// From a later Kubernetes. It is kept, so that it can be written back.
    #[serde(untagged)]
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    pub key: String,
    #[schemars(with = "String", extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]))]
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Requirement {
    pub fn new<V: Into<String>>(
        key: &str,
        operator: Operator,
        values: impl IntoIterator<Item = V>,
    ) -> Self {
        Self { key: key.into(), operator, values: values.into_iter().map(Into::into).collect() }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    /// Whether it is met by a label of this value, or by none. An unknown operator rules no node
    /// out, as the pod's images have to be checked wherever it might land.
    pub fn accepts(&self, found: Option<&String>) -> bool {
        let listed = found.is_some_and(|value| self.values.contains(value));
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = || number(found).zip(number(self.values.first()));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => found.is_some(),
            Operator::DoesNotExist => found.is_none(),
            Operator::Gt => numbers().is_some_and(|(found, bound)| found > bound),
            Operator::Lt => numbers().is_some_and(|(found, bound)| found < bound),
            Operator::Unknown(_) => true,
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, operator, values } = self;
        match (operator, &values[..]) {
            (Operator::In, [only]) => write!(f, "{key}={only}"),
            (_, []) => write!(f, "{key} {operator:?}"),
            _ => write!(f, "{key} {operator:?} [{}]", values.join(", ")),
        }
    }
}

/// One alternative of a required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

impl NodeSelectorTerm {
    /// Both must hold. An empty `self` stands for no rule here, unlike in a pod.
    pub fn and(&self, other: &Self) -> Self {
        Self {
            match_expressions: [&self.match_expressions[..], &other.match_expressions].concat(),
            match_fields: [&self.match_fields[..], &other.match_fields].concat(),
        }
    }

    /// As kube-scheduler reads a term: an empty one matches nothing, and the only field is the name.
    pub fn matches_node(&self, name: &String, labels: &NodeLabels) -> bool {
        *self != Self::default()
            && self.match_expressions.iter().all(|it| it.accepts(labels.get(&it.key)))
            && self.match_fields.iter().all(|it| it.accepts(Some(name)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|it| it.matches(labels))
    }
}

#[cfg(test)]
mod tests {
    use super::{Operator::*, *};
    use crate::model::fixtures::{labels, requirement};

    #[test]
    fn operators_follow_kubernetes() {
        let node = labels("tier=spot cores=8");
        for (key, operator, values, expected) in [
            ("tier", In, "spot regular", true),
            ("zone", In, "a", false),
            ("tier", NotIn, "spot", false),
            ("zone", NotIn, "a", true),
            ("tier", Exists, "", true),
            ("tier", DoesNotExist, "", false),
            ("cores", Gt, "7", true),
            ("cores", Gt, "8", false),
            ("cores", Lt, "10", true),
            ("tier", Lt, "10", false),
        ] {
            let found = requirement(key, operator.clone(), values).matches(&node);
            assert_eq!(found, expected, "{key} {operator:?} {values}");
        }
    }

    #[test]
    fn an_empty_term_matches_no_node_and_a_field_matches_its_name() {
        let name = "n1".to_owned();
        let named = |values| NodeSelectorTerm {
            match_fields: vec![requirement("metadata.name", In, values)],
            ..NodeSelectorTerm::default()
        };
        assert!(!NodeSelectorTerm::default().matches_node(&name, &NodeLabels::default()));
        assert!(named("n1").matches_node(&name, &NodeLabels::default()));
        assert!(!named("n2").matches_node(&name, &NodeLabels::default()));
    }
}
