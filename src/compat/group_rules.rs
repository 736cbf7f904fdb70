//! A spec as the rules of a NodeFeatureGroup.
//!
//! A spec's set needs all its rules to hold, and a group only one, so each set becomes one rule.

use serde::Serialize;

use super::{
    Spec,
    rule::{BACK_REFERENCES, Rule},
    term::Term,
};

/// A rule has only one `matchAny`, so merging rules takes every combination of their alternatives.
const MOST_COMBINATIONS: usize = 64;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupRule<'a> {
    name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    match_features: Vec<&'a Term>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    match_any: Vec<MatchAnyElement<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MatchAnyElement<'a> {
    match_features: Vec<&'a Term>,
}

impl Spec {
    /// The error says why no NodeFeatureGroup can select the same nodes.
    pub fn group_rules(&self) -> Result<Vec<GroupRule<'_>>, String> {
        if self.terms().any(|it| it.feature.key.as_str() == BACK_REFERENCES) {
            return Err(format!("a rule refers to another through {BACK_REFERENCES}"));
        }
        if self.expressions().any(|it| it.is_blank()) {
            return Err("an expression has no op".into());
        }
        if let Some(defect) = self.defects().pop() {
            return Err(defect);
        }
        self.sets().map(all_of).collect()
    }
}

fn all_of(rules: &[Rule]) -> Result<GroupRule<'_>, String> {
    let (mut required, mut combinations) = (Vec::new(), vec![Vec::new()]);
    for rule in rules {
        let (alternatives, always): (Vec<_>, Vec<_>) =
            rule.matchers().partition(|it| it.0.is_some());
        required.extend(always.into_iter().flat_map(|it| it.1));
        if combinations.len() > 1 && combinations.len() * alternatives.len() > MOST_COMBINATIONS {
            let why = format!("a set's matchAny lists make over {MOST_COMBINATIONS} combinations");
            return Err(why);
        }
        if !alternatives.is_empty() {
            let pairs = combinations
                .iter()
                .flat_map(|terms| alternatives.iter().map(move |it| (terms, it.1)));
            combinations =
                pairs.map(|(terms, more)| terms.iter().copied().chain(more).collect()).collect();
        }
    }
    if combinations.iter().any(Vec::is_empty) {
        combinations.clear();
    }
    Ok(GroupRule {
        name: rules.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(" and "),
        match_features: required,
        match_any: combinations
            .into_iter()
            .map(|match_features| MatchAnyElement { match_features })
            .collect(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        compat::{Features, rule::EvaluationCache},
        model::fixtures::seeded,
    };

    fn spec(sets: impl IntoIterator<Item = Value>) -> Spec {
        let sets: Value = sets.into_iter().map(|rules| json!({"rules": rules})).collect();
        Spec::parse(&json!({"compatibilities": sets}).to_string()).unwrap()
    }

    /// Puts each group rule in a set of its own, because a group needs only one to hold.
    fn as_group(original: &Spec) -> Spec {
        spec(original.group_rules().unwrap().iter().map(|it| json!([it])))
    }

    fn terms() -> impl Strategy<Value = Value> {
        let term = ("[a-c]", "Exists|DoesNotExist").prop_map(|(module, op)| {
            json!({"feature": "kernel.loadedmodule", "matchExpressions": {module: {"op": op}}})
        });
        vec(term, 0..3).prop_map(Value::from)
    }

    fn rule() -> impl Strategy<Value = Value> {
        let any = vec(terms().prop_map(|it| json!({"matchFeatures": it})), 0..4);
        (terms(), any).prop_map(|(all, any)| json!({"matchFeatures": all, "matchAny": any}))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..seeded() })]

        #[test]
        fn the_group_takes_the_nodes_that_the_spec_does(sets in vec(vec(rule(), 0..4), 1..3)) {
            let original = spec(sets.into_iter().map(Value::from));
            let group = as_group(&original);
            for modules in ["", "a", "b", "c", "ab", "ac", "bc", "abc"] {
                let loaded: serde_json::Map<_, _> = modules.chars().map(|it| (it.into(), json!({}))).collect();
                let node = json!({"flags": {"kernel.loadedmodule": {"elements": loaded}}});
                let node: Features = serde_json::from_value(node).unwrap();
                let [left, right] = [&original, &group].map(|it| it.matches(&node, &mut EvaluationCache::default()));
                prop_assert_eq!(left, right);
            }
        }
    }

    #[test]
    fn expressions_are_written_as_they_were_read() {
        let terms = json!([
            {"feature": "Kernel.version", "matchExpressions": {"full": {"op": "Ge", "value": ["5.10"], "type": "version"}}},
            {"feature": "cpu.cpuid", "matchName": {"op": "InRegexp", "value": ["^AVX"]}},
            {"feature": "pci.device", "matchExpressions": {}},
        ]);
        let rules = json!([{"name": "r", "matchFeatures": terms}]);
        assert_eq!(json!(spec([rules.clone()]).group_rules().unwrap()), rules);
    }

    #[test]
    fn a_spec_that_no_group_can_express_is_refused_with_the_cause() {
        let term = |feature, test| json!([{"feature": feature, "matchExpressions": {"a": test}}]);
        let exists = || json!({"op": "Exists"});
        let nine = json!({"matchAny": vec![json!({"matchFeatures": term("a.b", exists())}); 9]});
        for (rules, cause) in [
            (json!([{"matchFeatures": term("rule.matched", exists())}]), "refers to another"),
            (json!([{"matchFeatures": term("a.b", json!({}))}]), "no op"),
            (json!([{"matchFeatures": term("a.b", json!({"op": "In"}))}]), "at least one value"),
            (json!([nine, nine]), "over 64 combinations"),
        ] {
            let error = spec([rules]).group_rules().err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
}
