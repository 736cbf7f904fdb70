//! Taints and tolerations.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const NO_SCHEDULE: &str = "NoSchedule";
pub(super) const EFFECTS: [&str; 3] = [NO_SCHEDULE, "PreferNoSchedule", "NoExecute"];
pub(super) const OPERATORS: [&str; 4] = ["Equal", "Exists", "Gt", "Lt"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
}

impl Taint {
    pub fn no_schedule(key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into(), effect: NO_SCHEDULE.into() }
    }

    /// An unknown effect might, so it reserves a flavor and counts against a node's room.
    pub fn blocks_scheduling(&self) -> bool {
        self.effect != "PreferNoSchedule"
    }

    /// Whether it keeps pods away for good. The taints for node conditions (not ready, under
    /// pressure, starting) come and go, and a pod released now may land once they have gone.
    /// Nor can an unknown effect be relied on.
    pub fn is_permanent(&self) -> bool {
        self.blocks_scheduling()
            && EFFECTS.contains(&self.effect.as_str())
            && !self.key.starts_with("node.kubernetes.io/")
            && self.key != "node.cloudprovider.kubernetes.io/uninitialized"
    }
}

/// The form that `kubectl taint` takes.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// Empty fields are omitted as the API server omits them, so a list can be sent back as a guard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Tolerates exactly this taint.
    pub fn equal(taint: &Taint) -> Self {
        Self {
            key: taint.key.clone(),
            operator: "Equal".into(),
            value: taint.value.clone(),
            effect: taint.effect.clone(),
            toleration_seconds: None,
        }
    }

    /// Tolerates this taint's key and effect with any value.
    pub fn exists(taint: &Taint) -> Self {
        Self { operator: "Exists".into(), value: String::new(), ..Self::equal(taint) }
    }

    pub fn takes_any_value(&self) -> bool {
        self.operator == "Exists"
    }

    /// Whether it is of the two kinds that the API server gives to every pod.
    pub fn is_for_a_failing_node(&self) -> bool {
        let keys = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
        self.effect == "NoExecute" && keys.contains(&self.key.as_str())
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let numbers = || taint.value.parse::<i64>().ok().zip(self.value.parse::<i64>().ok());
        self.spans(&taint.key, &taint.effect)
            && match self.operator.as_str() {
                "Exists" => true,
                "Gt" => numbers().is_some_and(|(found, bound)| found > bound),
                "Lt" => numbers().is_some_and(|(found, bound)| found < bound),
                "" | "Equal" => self.value == taint.value,
                _ => false,
            }
    }

    /// Like [`Self::tolerates`], but an unknown operator gets the benefit of the doubt.
    pub fn may_tolerate(&self, taint: &Taint) -> bool {
        let is_known = self.operator.is_empty() || OPERATORS.contains(&self.operator.as_str());
        if is_known { self.tolerates(taint) } else { self.spans(&taint.key, &taint.effect) }
    }

    /// Whether adding `other` beside this one would change nothing.
    pub fn covers(&self, other: &Self) -> bool {
        let is_equality = |it: &Self| matches!(it.operator.as_str(), "" | "Equal");
        let same_value = self.value == other.value
            && (self.operator == other.operator || (is_equality(self) && is_equality(other)));
        self.spans(&other.key, &other.effect)
            && (self.takes_any_value() || same_value)
            && (self.toleration_seconds.is_none()
                || self.toleration_seconds == other.toleration_seconds)
    }

    fn spans(&self, key: &str, effect: &str) -> bool {
        (self.key.is_empty() || self.key == key)
            && (self.effect.is_empty() || self.effect == effect)
    }
}

pub fn tolerated(taint: &Taint, tolerations: &[Toleration]) -> bool {
    tolerations.iter().any(|toleration| toleration.tolerates(taint))
}

#[cfg(test)]
mod tests {
    use crate::model::fixtures::{taint, toleration};

    #[test]
    fn key_value_and_effect_must_each_match_or_be_left_open() {
        let spot = taint("tier=spot:NoSchedule");
        for (text, expected) in [
            ("tier=spot:NoSchedule", true),
            ("tier=spot:", true),
            ("tier:NoSchedule", true),
            (":", true),
            ("tier=regular:NoSchedule", false),
            ("tier=:NoSchedule", false),
            ("tier=spot:NoExecute", false),
            ("zone:", false),
        ] {
            assert_eq!(toleration(text).tolerates(&spot), expected, "{text}");
        }
    }

    #[test]
    fn a_broader_toleration_covers_a_narrower_one_and_not_the_reverse() {
        for (broad, narrow) in [("tier:", "tier=spot:"), ("tier=spot:", "tier=spot:NoSchedule")] {
            assert!(toleration(broad).covers(&toleration(narrow)));
            assert!(!toleration(narrow).covers(&toleration(broad)));
        }
        assert!(!toleration("tier=:").covers(&toleration("tier:")));
    }
}
