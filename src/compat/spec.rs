//! NFD image compatibility specs.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, de::IgnoredAny};

use super::{
    Features, RuleReport,
    expression::Expression,
    rule::{EvaluationCache, Facts, Rule, null_as_empty, null_items_as_empty},
    term::Term,
    vars_template,
};
use crate::model::Labels;

const MOST_TESTS: usize = 1000;
const MOST_PATTERNS: usize = 64;
const MOST_DEPTH: usize = 32;
const MOST_YAML_NODES: usize = 20_000;

/// Two specs are equal if they were read from the same text.
#[derive(Debug)]
pub struct Spec {
    sets: Vec<RuleSet>,
    digest: ring::digest::Digest,
}

/// Other top-level keys are allowed, as that is where people keep anchors.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SpecDocument {
    #[serde(deserialize_with = "null_items_as_empty")]
    compatibilities: Vec<RuleSet>,
    // These are here only if they were indented wrongly, and their rule would then match too much.
    match_any: Option<IgnoredAny>,
    match_features: Option<IgnoredAny>,
    match_expressions: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RuleSet {
    #[serde(deserialize_with = "null_items_as_empty")]
    rules: Vec<Rule>,
    #[serde(default, deserialize_with = "null_as_empty")]
    weight: i64,
    _tag: Option<String>,
    _description: Option<String>,
}

/// Unquoted scalars stay as typed, so `0600` is not an octal number.
pub(super) fn documents(text: &str) -> Result<Vec<SpecDocument>, Box<serde_saphyr::Error>> {
    let budget = serde_saphyr::budget! {
        max_depth: MOST_DEPTH,
        max_nodes: MOST_YAML_NODES,
        max_total_scalar_bytes: 4 * Spec::MOST_BYTES,
    };
    let options = serde_saphyr::options! { with_snippet: false, budget: budget };
    Ok(serde_saphyr::from_str_multiple_with_options(text, options)?)
}

impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        self.digest.as_ref() == other.digest.as_ref()
    }
}

impl Eq for Spec {}

impl Hash for Spec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.as_ref().hash(state);
    }
}

impl Spec {
    pub const MOST_BYTES: usize = 256 << 10;

    /// Reads YAML or JSON.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > Self::MOST_BYTES {
            return Err(format!("the spec is over {} KiB", Self::MOST_BYTES >> 10));
        }
        let documents = documents(text)
            .map_err(|it| it.render_with_formatter(&serde_saphyr::UserMessageFormatter))?;
        let [document] = <[_; 1]>::try_from(documents)
            .map_err(|it| format!("a spec is one YAML document, not {}", it.len()))?;
        if document.match_any.or(document.match_features).or(document.match_expressions).is_some() {
            let why =
                "matchAny, matchFeatures or matchExpressions is outside every rule; indent it";
            return Err(why.into());
        }
        let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
        let spec = Self { sets: document.compatibilities, digest };

        let tests = spec.rules().count() + spec.terms().count() + spec.expressions().count();
        if spec.sets.is_empty() {
            Err("compatibilities is empty, so no node could match".into())
        } else if tests > MOST_TESTS {
            Err(format!("the spec has over {MOST_TESTS} rules, terms and expressions"))
        } else if spec.expressions().map(Expression::pattern_count).sum::<usize>() > MOST_PATTERNS {
            Err(format!("the spec has over {MOST_PATTERNS} regular expressions"))
        } else {
            Ok(spec)
        }
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.sets.iter().flat_map(|it| &it.rules)
    }

    pub(super) fn sets(&self) -> impl Iterator<Item = &[Rule]> {
        self.sets.iter().map(|it| &it.rules[..])
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = &Term> {
        self.rules().flat_map(Rule::terms)
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.terms().flat_map(Term::expressions)
    }

    /// Mistakes that, as in NFD, are errors only on a node that reaches them.
    pub fn defects(&self) -> Vec<String> {
        let mut all = Vec::new();
        for rule in self.rules() {
            let defects = rule.terms().flat_map(Term::expressions).filter_map(Expression::defect);
            let defects = defects.cloned().chain(vars_template::defect(&rule.vars_template));
            all.extend(defects.map(|it| format!("rule {:?}: {it}", rule.name)));
        }
        all
    }

    /// Whether all the rules of some set hold. An error in any rule is returned even so.
    pub(super) fn matches(
        &self,
        features: &Features,
        cache: &mut EvaluationCache,
    ) -> Result<bool, String> {
        self.walk(features, cache, |_, _, _, _| {})
    }

    /// The highest weight of the sets that match.
    pub(super) fn weight(&self, features: &Features, cache: &mut EvaluationCache) -> i64 {
        if self.sets.iter().all(|it| it.weight == 0) {
            return 0;
        }
        let mut weights: Vec<_> = self.sets.iter().map(|it| Some(it.weight)).collect();
        let walked = self.walk(features, cache, |set, _, _, outcome| {
            weights[set - 1].take_if(|_| outcome != Ok(true));
        });
        walked.ok().and(weights.into_iter().flatten().max()).unwrap_or(0)
    }

    /// Every rule's outcome, up to the first error.
    pub(super) fn report(&self, features: &Features) -> Vec<RuleReport> {
        let mut reports = Vec::new();
        // The error is in the last report.
        let _ =
            self.walk(features, &mut EvaluationCache::default(), |set, rule, facts, outcome| {
                let (holds, error) = (outcome == Ok(true), outcome.err().cloned());
                let (name, findings) = (rule.name.clone(), rule.findings(facts));
                reports.push(RuleReport { set, name, holds, error, findings });
            });
        reports
    }

    fn walk(
        &self,
        features: &Features,
        cache: &mut EvaluationCache,
        mut visit: impl FnMut(usize, &Rule, Facts<'_>, Result<bool, &String>),
    ) -> Result<bool, String> {
        let (mut any, mut vars) = (false, None::<Labels>);
        for (index, set) in self.sets.iter().enumerate() {
            let mut all = true;
            for rule in &set.rules {
                let facts = Facts { features, vars: vars.as_ref() };
                let outcome = rule.evaluate(facts, cache);
                visit(index + 1, rule, facts, outcome.as_ref().map(|it| it.0));
                let (holds, new_vars) =
                    outcome.map_err(|error| format!("rule {:?}: {error}", rule.name))?;
                vars.get_or_insert_default().extend(new_vars);
                all &= holds;
            }
            any |= all;
        }
        Ok(any)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const BRIDGE: &str = "\
version: v1alpha1
compatibilities:
- rules:
  - name: bridge
    matchFeatures:
    - feature: pci.device
      matchExpressions:
        class: {op: In, value: [0600]}
        vendor: {op: In, value: [8086]}
    - feature: cpu.model
      matchExpressions:
        vendor_id: {op: In, value: [Intel]}
        stepping: {op: In, value: [5.10]}
";

    fn node(cpu: &str, pci_class: &str) -> Features {
        let device = json!({"attributes": {"class": pci_class, "vendor": "8086"}});
        serde_json::from_value(json!({
            "attributes": {"cpu.model": {"elements": {"vendor_id": cpu, "stepping": "5.10"}}},
            "instances": {"pci.device": {"elements": [device]}},
        }))
        .unwrap()
    }

    fn with_rules(rules: Value) -> String {
        json!({"compatibilities": [{"rules": rules}]}).to_string()
    }

    fn matches(spec: &str, features: &Features) -> Result<bool, String> {
        Spec::parse(spec)?.matches(features, &mut EvaluationCache::default())
    }

    /// Cases judged by NFD's own evaluator.
    #[test]
    fn all_600_vectors_agree_with_nfd_and_the_findings_agree_with_the_outcome() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/nfd-vectors.jsonl");
        let vectors = std::fs::read_to_string(path).unwrap();
        assert_eq!(vectors.lines().count(), 600);
        for line in vectors.lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let features = Features::deserialize(&case["features"]).unwrap();
            let (name, spec) = (&case["name"], with_rules(json!([case["rule"]])));
            let outcome = matches(&spec, &features);
            let found =
                outcome.as_ref().map_or("error", |&it| if it { "match" } else { "no-match" });
            assert_eq!(found, case["expect"], "{name}: {outcome:?}");

            if let (Ok(holds), true) = (outcome, case["rule"]["matchAny"].is_null()) {
                let findings = &Spec::parse(&spec).unwrap().report(&features)[0].findings;
                assert_eq!(findings.iter().all(|it| it.holds), holds, "{name}: {findings:?}");
            }
        }
    }

    #[test]
    fn a_spec_reads_the_same_however_it_was_saved() {
        let anchors = "x-in: &in {op: In}\nx-class: &class [0600]\ncompatibilities:";
        let anchored = BRIDGE
            .replace("compatibilities:", anchors)
            .replace("{op: In, value: [0600]}", "{<<: *in, value: *class}");
        for text in [
            BRIDGE.to_owned(),
            BRIDGE.replace('\n', "\r\n"),
            format!("\u{feff}{BRIDGE}"),
            format!("# bridges\n---\n{BRIDGE}\n\n"),
            format!("{BRIDGE}---\n"),
            BRIDGE.replace("0600", "\"0600\""),
            anchored,
        ] {
            assert_eq!(matches(&text, &node("Intel", "0600")), Ok(true), "{text:?}");
            assert_eq!(matches(&text, &node("Intel", "384")), Ok(false), "{text:?}");
        }
    }

    #[test]
    fn null_is_empty_as_in_go() {
        let term = json!({
            "feature": "cpu.model",
            "matchExpressions": {"vendor_id": {"op": "In", "value": ["Intel"]}},
            "matchName": null,
        });
        let rules = json!([
            {"name": null, "vars": null, "varsTemplate": null, "matchFeatures": [term], "matchAny": null},
            {"labels": null, "matchFeatures": null, "matchAny": [{"matchFeatures": null}]},
            {"annotations": null, "extendedResources": null, "taints": null},
        ]);
        let set = json!({"rules": rules, "weight": null, "tag": null, "description": null});
        let spec = json!({"compatibilities": [set]}).to_string();
        assert_eq!(["Intel", "AMD"].map(|it| matches(&spec, &node(it, ""))), [Ok(true), Ok(false)]);
        assert_eq!(matches("compatibilities: [{rules: null}]", &node("", "")), Ok(true));
    }

    #[test]
    fn mistakes_are_errors_that_name_the_place() {
        let intel = "{op: In, value: [Intel]}";
        for (from, to, expected) in [
            ("matchFeatures", "matchFeature", ["matchFeature", "line 5"]),
            (intel, "{op: Is, value: [Intel]}", ["unknown op \"Is\"", "line 12"]),
            (intel, "{op: In, value: Intel}", ["sequence", "line 12"]),
            (intel, "", ["is empty", "line 12"]),
            (intel, "{op: Gt, value: [Intel]}", ["not an integer", "bridge"]),
            ("stepping", "vendor_id", ["duplicate", "line 13"]),
            (BRIDGE, "compatibilities: []", ["compatibilities", "empty"]),
            ("compatibilities", "compatibility", ["missing", "compatibilities"]),
        ] {
            let error = matches(&BRIDGE.replace(from, to), &node("Intel", "0600")).unwrap_err();
            assert!(expected.iter().all(|part| error.contains(part)), "{error}");
        }
    }

    #[test]
    fn a_spec_past_a_limit_is_refused() {
        let term = json!({"feature": "a", "matchName": {"op": "InRegexp", "value": vec!["a"; 65]}});
        let bomb: String =
            (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        for (text, expected) in [
            (" ".repeat(Spec::MOST_BYTES + 1), "over 256 KiB"),
            (with_rules(json!(vec![json!({}); 1001])), "over 1000 rules"),
            (with_rules(json!([{"matchFeatures": [term]}])), "over 64 regular"),
            (format!("a: {}{}\n{BRIDGE}", "[".repeat(40), "]".repeat(40)), "limit"),
            (format!("a0: &a0 [x]\n{bomb}{BRIDGE}"), "limit"),
        ] {
            let error = Spec::parse(&text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn one_set_is_enough_and_later_rules_see_the_vars_of_earlier_sets() {
        let spec = "compatibilities:
- rules:
  - {name: never, matchFeatures: [{feature: absent}], vars: {never: x}}
  - name: intel
    vars: {intel: true}
    matchFeatures: [{feature: cpu.model, matchExpressions: {vendor_id: {op: In, value: [Intel]}}}]
  - name: count
    varsTemplate: 'bridges={{ len .pci.device }}'
    matchFeatures: [{feature: pci.device, matchExpressions: {class: {op: In, value: [0600]}}}]
- rules:
  - matchFeatures:
    - feature: rule.matched
      matchExpressions: {intel: {op: IsTrue}, bridges: {op: Ge, value: [1]}, never: {op: DoesNotExist}}";
        let outcomes = [("Intel", "0600"), ("AMD", "0600"), ("Intel", "0200")]
            .map(|(cpu, class)| matches(spec, &node(cpu, class)));
        assert_eq!(outcomes, [Ok(true), Ok(false), Ok(false)]);
    }

    #[test]
    fn a_costly_spec_runs_out_of_budget_and_is_not_judged() {
        let costly = json!({"op": "In", "value": vec!["a"; 15_000]});
        let term = json!({"feature": "cpu.model", "matchExpressions": {"absent": costly}});
        let spec = Spec::parse(&with_rules(json!([{"matchFeatures": [term]}]))).unwrap();
        let (features, mut cache) = (node("AMD", ""), EvaluationCache::default());
        let outcomes: Vec<_> = (0..6000).map(|_| spec.matches(&features, &mut cache)).collect();
        assert_eq!(outcomes[0], Ok(false));
        assert!(outcomes[5999].as_ref().unwrap_err().contains("too many comparisons"));
    }
}
