//! NFD rules, evaluated on one node's features.

use std::{
    collections::{BTreeMap, HashMap},
    ptr,
};

use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};

use super::{
    Features,
    features::Feature,
    term::{MatchResult, Term, TermInput},
    vars_template,
};
use crate::model::Labels;

/// The feature under which later rules see the `vars` of earlier ones.
pub const BACK_REFERENCES: &str = "rule.matched";
/// The most comparisons that one pod's specs may take over all nodes, since tenants write specs.
const BUDGET: usize = 10_000_000;

/// Unknown fields are refused: NFD reads a misspelt `matchFeatures` as a rule that always matches.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    #[serde(deserialize_with = "null_as_empty")]
    pub name: String,
    #[serde(deserialize_with = "null_as_empty")]
    match_features: Vec<Term>,
    #[serde(deserialize_with = "null_items_as_empty")]
    match_any: Vec<Alternative>,
    #[serde(deserialize_with = "null_values_as_empty")]
    pub vars: Labels,
    #[serde(deserialize_with = "null_as_empty")]
    pub vars_template: String,
    /// These matter only in a NodeFeatureRule, from which specs are often copied. `rename_all`
    /// drops the leading underscore.
    _labels: Option<IgnoredAny>,
    _labels_template: Option<IgnoredAny>,
    _annotations: Option<IgnoredAny>,
    _extended_resources: Option<IgnoredAny>,
    _taints: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Alternative {
    #[serde(deserialize_with = "null_as_empty")]
    match_features: Vec<Term>,
}

/// Go writes an empty list or map as `null`, and reads `null` as the empty value of any type.
pub fn null_as_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub(super) fn null_items_as_empty<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    let items: Vec<Option<T>> = null_as_empty(deserializer)?;
    Ok(items.into_iter().map(Option::unwrap_or_default).collect())
}

pub(super) fn null_values_as_empty<'de, D, T>(
    deserializer: D,
) -> Result<BTreeMap<String, T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    let entries: BTreeMap<String, Option<T>> = null_as_empty(deserializer)?;
    Ok(entries.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect())
}

/// How one rule fared on one node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RuleReport {
    /// Which entry of `compatibilities` it belongs to, counting from 1.
    pub set: usize,
    pub name: String,
    pub holds: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub findings: Vec<MatchResult>,
}

/// What a rule is tested on.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub features: &'a Features,
    /// `None` before the first rule.
    pub vars: Option<&'a Labels>,
}

impl<'a> Facts<'a> {
    fn for_term(&self, term: &Term) -> TermInput<'a> {
        let key = &term.feature.key;
        let vars = self.vars.filter(|_| key.as_str() == BACK_REFERENCES);
        TermInput { feature: self.features.get(key), vars }
    }
}

/// Serves one pod on all nodes. It is keyed by address, so the specs and features must outlive it.
#[derive(Default)]
pub struct EvaluationCache {
    /// Equal features share an address, so a scan is done once for all nodes that have the same.
    scans: HashMap<(*const Term, *const Feature), Result<bool, String>>,
    spent: usize,
}

impl EvaluationCache {
    fn spend(&mut self, cost: usize) -> Result<(), String> {
        self.spent = self.spent.saturating_add(cost);
        if self.spent >= BUDGET {
            return Err("the spec takes too many comparisons for this many nodes".into());
        }
        Ok(())
    }

    fn holds(&mut self, term: &Term, input: TermInput<'_>) -> Result<bool, String> {
        let scanned = input.feature.filter(|it| input.vars.is_none() && term.scans(it));
        let key = scanned.map(|feature| (ptr::from_ref(term), ptr::from_ref(feature)));
        if let Some(known) = key.and_then(|it| self.scans.get(&it)) {
            return known.clone();
        }
        self.spend(term.cost(input))?;
        let holds = term.holds(input);
        self.scans.extend(key.map(|it| (it, holds.clone())));
        holds
    }
}

impl Rule {
    /// `matchAny`'s alternatives by number, then `matchFeatures`.
    pub fn matchers(&self) -> impl Iterator<Item = (Option<usize>, &[Term])> {
        let numbered = (1..).zip(&self.match_any);
        let alternatives = numbered.map(|(number, it)| (Some(number), &it.match_features[..]));
        alternatives.chain([(None, &self.match_features[..])])
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.matchers().flat_map(|it| it.1)
    }

    pub fn always_holds(&self) -> bool {
        let has_empty_alternative = self.match_any.iter().any(|it| it.match_features.is_empty());
        self.match_features.is_empty() && (self.match_any.is_empty() || has_empty_alternative)
    }

    /// Whether the rule holds, and the `vars` that later rules see.
    pub fn evaluate(
        &self,
        facts: Facts<'_>,
        cache: &mut EvaluationCache,
    ) -> Result<(bool, Labels), String> {
        let (mut any, mut vars) = (self.match_any.is_empty(), Labels::new());
        for (alternative, terms) in self.matchers() {
            let holds = all_hold(terms, facts, cache)?;
            any |= holds && alternative.is_some();
            if !holds && alternative.is_none() {
                return Ok((false, Labels::new()));
            }
            let is_given = alternative.is_some() || !terms.is_empty();
            if holds && is_given && !self.vars_template.is_empty() {
                let matched: Vec<_> =
                    terms.iter().map(|it| (it, it.matched(facts.for_term(it)))).collect();
                let gathering: usize = terms.iter().map(|it| it.cost(facts.for_term(it))).sum();
                let iterations = vars_template::most_iterations(&matched);
                cache.spend(gathering + iterations * (1 + self.vars_template.len() / 32))?;
                vars.extend(vars_template::expand(&self.vars_template, matched)?);
            }
        }
        // NFD sets these even when only `matchAny` has failed.
        cache.spend(self.vars.len())?;
        vars.extend(self.vars.clone());
        Ok((any, vars))
    }

    /// Every comparison that the rule makes, those of `matchFeatures` first.
    pub fn findings(&self, facts: Facts<'_>) -> Vec<MatchResult> {
        let mut all = Vec::new();
        for (alternative, terms) in self.matchers() {
            let findings = terms.iter().flat_map(|it| it.findings(facts.for_term(it)));
            all.extend(findings.map(|it| MatchResult { alternative, ..it }));
        }
        all.sort_by_key(|it| it.alternative);
        all
    }
}

fn all_hold(terms: &[Term], facts: Facts<'_>, cache: &mut EvaluationCache) -> Result<bool, String> {
    let (mut all, mut previous) = (true, true);
    for term in terms {
        let input = facts.for_term(term);
        if !input.is_published() {
            all = false;
        } else if previous || term.has_expressions() {
            // After a failed term NFD skips one that has only `matchName`, and so misses its errors.
            previous = cache.holds(term, input)?;
            all &= previous;
        }
    }
    Ok(all)
}
