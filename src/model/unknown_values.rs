//! Enum values of a later Kubernetes, named for the embedded admitter and the simulator to refuse.

use super::{
    Operator, Requirement, Taint, Template, Toleration,
    taint::{EFFECTS, OPERATORS},
};

/// Continues "sets", as in `spec.stopPolicy to "Pause"`.
pub fn setting(path: &str, value: &str) -> String {
    format!("{path} to {value:?}")
}

fn unless_among(known: &[&str], path: &str, field: &str, value: &str) -> Option<String> {
    let is_known = value.is_empty() || known.contains(&value);
    (!is_known).then(|| setting(&format!("{path}[].{field}"), value))
}

pub fn in_taints(path: &str, taints: &[Taint]) -> Vec<String> {
    taints.iter().filter_map(|it| unless_among(&EFFECTS, path, "effect", &it.effect)).collect()
}

pub fn in_tolerations(path: &str, tolerations: &[Toleration]) -> Vec<String> {
    let unknown = |it: &Toleration| {
        let operator = unless_among(&OPERATORS, path, "operator", &it.operator);
        [operator, unless_among(&EFFECTS, path, "effect", &it.effect)]
    };
    tolerations.iter().flat_map(unknown).flatten().collect()
}

pub fn in_requirements<'a>(
    path: &str,
    requirements: impl IntoIterator<Item = &'a Requirement>,
) -> Vec<String> {
    let unknown = |it: &Requirement| match &it.operator {
        Operator::Unknown(name) => Some(setting(&format!("{path}[].operator"), name)),
        _ => None,
    };
    requirements.into_iter().filter_map(unknown).collect()
}

/// The paths are those of a pod.
pub fn in_template(template: &Template) -> Vec<String> {
    let terms = template.terms.iter();
    let rules = terms.flat_map(|it| it.match_expressions.iter().chain(&it.match_fields));
    let mut all = in_tolerations("spec.tolerations", &template.tolerations);
    all.extend(in_requirements("spec.affinity.nodeAffinity", rules));
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{REQUIRED_AFFINITY, fixtures::taint};

    #[test]
    fn a_template_keeps_unknown_values_and_names_them() {
        let rule = json!({"key": "kernel", "operator": "SemverGt", "values": ["6.1.0"]});
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
        let written = json!({
            "containers": [],
            "affinity": {"nodeAffinity": {REQUIRED_AFFINITY: terms}},
            "tolerations": [
                {"key": "sla", "operator": "Gt", "value": "900"},
                {"key": "driver", "operator": "SemverLt", "value": "2.0.0", "effect": "NoAdmit"},
            ],
        });
        let template: Template = serde_json::from_value(written.clone()).unwrap();
        assert_eq!(json!(template), written);
        let expected = [
            r#"spec.tolerations[].operator to "SemverLt""#,
            r#"spec.tolerations[].effect to "NoAdmit""#,
            r#"spec.affinity.nodeAffinity[].operator to "SemverGt""#,
        ];
        assert_eq!(in_template(&template), expected);
    }

    #[test]
    fn an_unknown_operator_opens_no_flavor_and_an_unknown_effect_closes_no_node() {
        let (known, later) = (taint("driver=2"), taint("driver=2:NoAdmit"));
        let own = Toleration { operator: "SemverLt".into(), ..Toleration::equal(&known) };
        assert_eq!((own.tolerates(&known), own.may_tolerate(&known)), (false, true));
        assert!(!own.may_tolerate(&taint("other=2")));
        assert_eq!((later.blocks_scheduling(), later.is_permanent()), (true, false));
    }
}
