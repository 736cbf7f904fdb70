//! NFD rules, evaluated on one node's features.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    Features,
    expression::{Expression, Found},
    features::{Flag, Instance},
};
use crate::model::Labels;

/// The feature under which later rules see the `vars` of earlier ones.
const BACK_REFERENCES: &str = "rule.matched";

/// Unknown fields are refused: NFD reads a misspelt `matchFeatures` as a rule that always matches.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    pub name: String,
    match_features: Vec<FeatureTerm>,
    match_any: Vec<Alternative>,
    pub vars: Labels,
    vars_template: String,
    /// Meaningful only in a NodeFeatureRule, from which specs are often copied.
    #[serde(rename = "labels")]
    _labels: Option<IgnoredAny>,
    #[serde(rename = "labelsTemplate")]
    _labels_template: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Alternative {
    match_features: Vec<FeatureTerm>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FeatureTerm {
    feature: String,
    match_expressions: Option<BTreeMap<String, Expression>>,
    match_name: Option<Expression>,
}

/// What a rule looks at.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub features: &'a Features,
    /// `None` before the first rule.
    pub vars: Option<&'a Labels>,
}

/// `None` for a match, or what the node lacks. The error says why the rule cannot be judged.
pub type Mismatch = Result<Option<String>, String>;

impl Rule {
    pub fn defect(&self) -> Option<&str> {
        let alternatives = self.match_any.iter().flat_map(|it| &it.match_features);
        self.match_features
            .iter()
            .chain(alternatives)
            .flat_map(|term| term.expressions().map(|(_, it)| it).chain(&term.match_name))
            .find_map(Expression::defect)
    }

    /// Nothing is short-circuited: as in NFD's validator, any error beats both other outcomes.
    pub fn mismatch(&self, facts: Facts<'_>) -> Mismatch {
        let alternatives = self
            .match_any
            .iter()
            .map(|it| first_mismatch(&it.match_features, facts))
            .collect::<Result<Vec<_>, _>>()?;
        let required = first_mismatch(&self.match_features, facts)?;
        let none_holds = alternatives.into_iter().collect::<Option<Vec<_>>>();
        let mismatch =
            required.or(none_holds.filter(|all| !all.is_empty()).map(|all| all.join(", or ")));
        if mismatch.is_none() && !self.vars_template.is_empty() {
            return Err("varsTemplate is not supported".into());
        }
        Ok(mismatch)
    }
}

fn first_mismatch(terms: &[FeatureTerm], facts: Facts<'_>) -> Mismatch {
    let mut first = None;
    for term in terms {
        first = first.or(term.mismatch(facts)?);
    }
    Ok(first)
}

/// One feature on one node. A feature can be of several types at once.
struct Feature<'a> {
    flags: Option<&'a BTreeMap<String, Flag>>,
    attributes: Option<&'a Labels>,
    instances: Option<&'a Vec<Instance>>,
}

impl<'a> Feature<'a> {
    fn named(name: &str, facts: Facts<'a>) -> Option<Self> {
        let Features { flags, attributes, instances } = facts.features;
        let (flags, attributes, instances) =
            (flags.get(name), attributes.get(name), instances.get(name));
        let vars = facts.vars.filter(|_| name == BACK_REFERENCES);
        let present =
            flags.is_some() || attributes.is_some() || instances.is_some() || vars.is_some();
        present.then(|| Self {
            flags: flags.and_then(|it| it.elements.as_ref()),
            attributes: vars.or(attributes.and_then(|it| it.elements.as_ref())),
            instances: instances.and_then(|it| it.elements.as_ref()),
        })
    }

    fn element(&self, name: &str) -> Found<'a> {
        match self.attributes.and_then(|it| it.get(name)) {
            Some(value) => Found::Value(value),
            None if self.flags.is_some_and(|it| it.contains_key(name)) => Found::Flag,
            None => Found::Nothing,
        }
    }

    fn instances(&self) -> impl Iterator<Item = &'a Labels> {
        self.instances.into_iter().flatten().map(|it| &it.attributes)
    }

    fn names(&self) -> impl Iterator<Item = &'a String> {
        let flags = self.flags.into_iter().flat_map(BTreeMap::keys);
        flags.chain(self.attributes.into_iter().chain(self.instances()).flat_map(Labels::keys))
    }
}

impl FeatureTerm {
    fn expressions(&self) -> impl Iterator<Item = (&String, &Expression)> {
        self.match_expressions.iter().flatten()
    }

    fn mismatch(&self, facts: Facts<'_>) -> Mismatch {
        let name = self.feature.escape_debug();
        let Some(feature) = Feature::named(&self.feature.to_lowercase(), facts) else {
            return Ok(Some(format!("feature {name} (not published)")));
        };
        if self.match_expressions.is_some()
            && let Some(unmet) = self.unmet_expression(&feature)?
        {
            return Ok(Some(format!("{name} {unmet}")));
        }
        let Some(wanted) = &self.match_name else { return Ok(None) };
        let mut any = false;
        for element in feature.names() {
            any |= wanted.holds(Found::Value(element))?;
        }
        Ok((!any).then(|| format!("{name} with an element name {wanted}")))
    }

    /// The expressions must all hold among the flags and attributes, or all in one instance.
    fn unmet_expression(&self, feature: &Feature<'_>) -> Mismatch {
        let keyed = feature.flags.is_some() || feature.attributes.is_some();
        let unmet = self.first_unmet(|name| feature.element(name))?;
        let mut holds = keyed && unmet.is_none();
        for instance in feature.instances() {
            let element =
                |name: &str| instance.get(name).map_or(Found::Nothing, |it| Found::Value(it));
            holds |= self.first_unmet(element)?.is_none();
        }
        let describe =
            |(name, test): (&String, &Expression)| format!("{} {test}", name.escape_debug());
        Ok((!holds).then(|| match unmet.filter(|_| keyed) {
            Some(expression) => match feature.element(expression.0) {
                Found::Nothing => format!("{} (absent)", describe(expression)),
                Found::Flag => format!("{} (present)", describe(expression)),
                Found::Value(value) => format!("{} (found {value:?})", describe(expression)),
            },
            None => {
                let all: Vec<_> = self.expressions().map(describe).collect();
                format!("{} (no such instance)", all.join(" and "))
            }
        }))
    }

    fn first_unmet<'a>(
        &self,
        element: impl Fn(&str) -> Found<'a>,
    ) -> Result<Option<(&String, &Expression)>, String> {
        let mut first = None;
        for (name, expression) in self.expressions() {
            if !expression.holds(element(name))? {
                first.get_or_insert((name, expression));
            }
        }
        Ok(first)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Cases judged by NFD's own evaluator.
    #[test]
    fn rules_agree_with_nfd_except_that_templates_are_not_judged() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/nfd-vectors.jsonl");
        let vectors = std::fs::read_to_string(path).unwrap();
        let mut disagreements = Vec::new();
        for line in vectors.lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let features = Features::deserialize(&case["features"]).unwrap();
            let facts = Facts { features: &features, vars: None };
            let found = match Rule::deserialize(&case["rule"]).map(|rule| rule.mismatch(facts)) {
                Ok(Ok(None)) => "match",
                Ok(Ok(Some(_))) => "no-match",
                _ => "error",
            };
            let needs_template =
                case["rule"]["varsTemplate"].is_string() && case["expect"] == "match";
            if found != if needs_template { "error" } else { case["expect"].as_str().unwrap() } {
                disagreements.push(format!("{}: {found}", case["name"]));
            }
        }
        assert_eq!(vectors.lines().count(), 600);
        assert_eq!(disagreements, Vec::<String>::new());
    }
}
