//! One entry of a rule's `matchFeatures`, tested on one feature of one node.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    expression::{Expression, Found},
    features::{Attributes, Feature, Name, NameTable},
};
use crate::model::{Labels, first_few};

const MOST_INSTANCES_SHOWN: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Term {
    pub feature: FeatureName,
    #[serde(skip_serializing_if = "Option::is_none")]
    match_expressions: Option<BTreeMap<Name, Expression>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    match_name: Option<Expression>,
}

/// NFD looks a feature up in lower case, and shows it to templates as written.
#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct FeatureName {
    pub written: String,
    pub key: Name,
}

impl Serialize for FeatureName {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.written)
    }
}

impl From<String> for FeatureName {
    fn from(written: String) -> Self {
        Self { key: written.to_lowercase().into(), written }
    }
}

/// What a term is tested on: a feature and, for `rule.matched`, the `vars` of earlier rules.
#[derive(Clone, Copy)]
pub struct TermInput<'a> {
    pub feature: Option<&'a Feature>,
    pub vars: Option<&'a Labels>,
}

/// The result of one comparison, for a report.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MatchResult {
    pub holds: bool,
    /// Which entry of `matchAny` it belongs to, counting from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternative: Option<usize>,
    pub feature: String,
    pub expected: String,
    pub found: String,
}

fn in_instance<'a>(instance: &'a Attributes, name: &Name) -> Found<'a> {
    instance.get(name).map_or(Found::Nothing, |it| Found::Value(it))
}

impl<'a> TermInput<'a> {
    pub fn is_published(&self) -> bool {
        self.feature.is_some() || self.vars.is_some()
    }

    fn flags(&self) -> Option<&'a NameTable<()>> {
        self.feature?.flags.as_ref()
    }

    fn attributes(&self) -> Option<&'a Attributes> {
        self.feature?.attributes.as_ref()
    }

    fn has_values(&self) -> bool {
        self.vars.is_some() || self.attributes().is_some()
    }

    fn is_keyed(&self) -> bool {
        self.has_values() || self.flags().is_some()
    }

    fn flag(&self, name: &Name) -> Found<'a> {
        self.flags().and_then(|it| it.get(name)).map_or(Found::Nothing, |()| Found::Flag)
    }

    fn value(&self, name: &Name) -> Found<'a> {
        let attribute = || Some(&**self.attributes()?.get(name)?);
        let value = self.vars.and_then(|it| it.get(name.as_str())).or_else(attribute);
        value.map_or(Found::Nothing, |it| Found::Value(it))
    }

    fn element(&self, name: &Name) -> Found<'a> {
        match self.value(name) {
            Found::Nothing => self.flag(name),
            value => value,
        }
    }

    fn keyed_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let flags = self.flags().into_iter().flat_map(NameTable::names);
        let attributes = self.attributes().into_iter().flat_map(NameTable::names);
        let vars = self.vars.into_iter().flat_map(Labels::keys).map(String::as_str);
        flags.chain(attributes).chain(vars)
    }

    fn instances(&self) -> impl Iterator<Item = &'a Attributes> + use<'a> {
        self.feature.into_iter().flat_map(|it| &it.instances).flatten().map(|it| &**it)
    }

    fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.keyed_names().chain(self.instances().flat_map(NameTable::names))
    }
}

impl Term {
    pub fn keyed_expressions(&self) -> impl Iterator<Item = (&Name, &Expression)> {
        self.match_expressions.iter().flatten()
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.keyed_expressions().map(|it| it.1).chain(&self.match_name)
    }

    pub fn has_expressions(&self) -> bool {
        self.match_expressions.is_some()
    }

    pub fn element_names(&self) -> impl Iterator<Item = &Name> {
        self.keyed_expressions().map(|it| it.0)
    }

    /// Whether the term goes through the feature's elements, and does not just look some up.
    pub fn scans(&self, feature: &Feature) -> bool {
        self.match_name.is_some() || feature.instances.is_some()
    }

    /// About how many comparisons [`Term::holds`] makes.
    pub fn cost(&self, input: TermInput<'_>) -> usize {
        let weight = |it: &Expression| 1 + it.value_count() / 8 + 4 * it.pattern_count();
        let by_key = self.keyed_expressions().map(|it| weight(it.1)).sum::<usize>()
            * (1 + input.instances().count());
        by_key + self.match_name.as_ref().map_or(0, |it| weight(it) * input.names().count())
    }

    /// The expressions must all hold among the flags and attributes, or all in one instance. As in
    /// NFD's validator, none is skipped and any error is returned. `input` must be published.
    pub fn holds(&self, input: TermInput<'_>) -> Result<bool, String> {
        if self.has_expressions() {
            let mut holds = input.is_keyed() && self.all_hold(|name| input.element(name))?;
            for instance in input.instances() {
                holds |= self.all_hold(|name| in_instance(instance, name))?;
            }
            if !holds {
                return Ok(false);
            }
        }
        let Some(wanted) = &self.match_name else { return Ok(true) };
        input.names().try_fold(false, |any, name| Ok(wanted.holds(Found::Value(name))? | any))
    }

    fn all_hold<'a>(&self, element: impl Fn(&Name) -> Found<'a>) -> Result<bool, String> {
        self.keyed_expressions()
            .try_fold(true, |all, (name, it)| Ok(it.holds(element(name))? & all))
    }

    fn accepts(&self, instance: &Attributes) -> bool {
        self.all_hold(|name| in_instance(instance, name)) == Ok(true)
    }

    /// What a `varsTemplate` sees of a term that holds.
    pub fn matched(&self, input: TermInput<'_>) -> Vec<Labels> {
        let element = |name: &str, found: Found<'_>| -> Labels {
            let value = match found {
                Found::Flag => None,
                Found::Value(value) => Some(("Value".into(), value.into())),
                Found::Nothing => Some(("Value".into(), String::new())),
            };
            [("Name".into(), name.into())].into_iter().chain(value).collect()
        };
        let whole = |instance: &Attributes| {
            instance.iter().map(|(name, value)| (name.into(), String::clone(value))).collect()
        };
        let mut matched: Vec<Labels> = Vec::new();
        if self.has_expressions() {
            // Flags and attributes are tested apart, so one expression can match twice.
            for (name, test) in self.keyed_expressions() {
                let flag = input.flags().map(|_| input.flag(name));
                if flag.is_some_and(|it| test.accepts(it)) {
                    matched.push(element(name.as_str(), Found::Flag));
                }
                let value = input.has_values().then(|| input.value(name));
                let value = value.filter(|it| test.accepts(*it));
                matched.extend(value.map(|it| element(name.as_str(), it)));
            }
            matched.extend(input.instances().filter(|it| self.accepts(it)).map(whole));
        }
        if let Some(wanted) = &self.match_name {
            let named = |name: &str| wanted.accepts(Found::Value(name));
            let names: BTreeSet<_> = input.keyed_names().filter(|it| named(it)).collect();
            for name in names.into_iter().map(|it| Name::from(it.to_owned())) {
                let both = [input.flag(&name), input.value(&name)].into_iter();
                let present = both.filter(|it| !matches!(it, Found::Nothing));
                matched.extend(present.map(|it| element(name.as_str(), it)));
            }
            matched.extend(input.instances().filter(|it| it.names().any(named)).map(whole));
        }
        matched
    }

    /// The comparisons behind [`Term::holds`], with what was expected and what was found.
    pub fn findings(&self, input: TermInput<'_>) -> Vec<MatchResult> {
        let finding = |holds, expected: String, found: String| {
            let feature = self.feature.written.escape_debug().to_string();
            MatchResult { holds, alternative: None, feature, expected, found }
        };
        let describe =
            |(name, test): (&Name, &Expression)| format!("{} {test}", name.as_str().escape_debug());
        let together = || self.keyed_expressions().map(describe).collect::<Vec<_>>().join(" and ");
        if !input.is_published() {
            return vec![finding(false, together(), "no such feature".into())];
        }
        let fitting = input.instances().find(|it| self.accepts(it));
        let tests_elements = self.keyed_expressions().next().is_some();
        let mut findings = Vec::new();
        if tests_elements && input.is_keyed() && fitting.is_none() {
            for (name, test) in self.keyed_expressions() {
                let found = input.element(name);
                let wanted = describe((name, test));
                findings.push(finding(test.accepts(found), wanted, found.to_string()));
            }
        } else if tests_elements || (self.has_expressions() && !input.is_keyed()) {
            let shown = fitting.map_or_else(|| input.instances().collect(), |it| vec![it]);
            findings.push(finding(fitting.is_some(), together(), self.summarise(&shown)));
        }
        if let Some(wanted) = &self.match_name {
            let name = input.names().filter(|it| wanted.accepts(Found::Value(it))).min();
            let found = name.map_or("no such name".into(), |it| format!("{it:?}"));
            findings.push(finding(name.is_some(), format!("a name {wanted}"), found));
        }
        if findings.is_empty() {
            findings.push(finding(true, String::new(), "present".into()));
        }
        findings
    }

    /// The different values that instances have for this term's elements.
    fn summarise(&self, instances: &[&Attributes]) -> String {
        let values = |instance| {
            let values = self.element_names().map(|it| in_instance(instance, it).to_string());
            Vec::from_iter(values).join("/")
        };
        let distinct: BTreeSet<_> = instances.iter().map(|&it| values(it)).collect();
        if distinct.is_empty() {
            "no instances".into()
        } else {
            first_few(MOST_INSTANCES_SHOWN, distinct)
        }
    }
}
