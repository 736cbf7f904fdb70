//! NFD image compatibility specs, and the images that an administrator ties them to.

use serde::Deserialize;
use wildmatch::WildMatch;

use super::{
    Features,
    rule::{Facts, Mismatch, Rule},
};
use crate::model::Labels;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    #[serde(default, rename = "version")]
    _version: String,
    compatibilities: Vec<RuleSet>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleSet {
    rules: Vec<Rule>,
    #[serde(default, rename = "weight")]
    _weight: i64,
    #[serde(default, rename = "tag")]
    _tag: String,
    #[serde(default, rename = "description")]
    _description: String,
}

impl Spec {
    /// Reads YAML or JSON. Unquoted scalars stay as typed, so `0600` is not an octal number.
    pub fn parse(text: &str) -> Result<Self, String> {
        let options = serde_saphyr::options! { with_snippet: false };
        let spec: Self = serde_saphyr::from_str_with_options(text, options)
            .map_err(|error| error.to_string())?;
        if spec.compatibilities.is_empty() {
            return Err("compatibilities is empty, so no node could match".into());
        }
        for rule in spec.compatibilities.iter().flat_map(|set| &set.rules) {
            if let Some(defect) = rule.defect() {
                return Err(format!("rule {:?}: {defect}", rule.name));
            }
        }
        Ok(spec)
    }

    /// A node matches if all the rules of any one set do.
    pub fn mismatch(&self, features: &Features) -> Mismatch {
        let mut vars: Option<Labels> = None;
        let mut unmet = Vec::new();
        for set in &self.compatibilities {
            let mut first = None;
            for rule in &set.rules {
                let name = &rule.name;
                let mismatch = rule
                    .mismatch(Facts { features, vars: vars.as_ref() })
                    .map_err(|error| format!("rule {name:?}: {error}"))?;
                let vars = vars.get_or_insert_default();
                match mismatch {
                    None => vars.extend(rule.vars.clone()),
                    Some(lack) => first = first.or(Some(format!("{lack} for rule {name:?}"))),
                }
            }
            match first {
                None => return Ok(None),
                Some(lack) => unmet.push(lack),
            }
        }
        Ok(Some(unmet.join(", or ")))
    }
}

/// A spec and the images that it applies to.
#[derive(Debug)]
pub struct SpecBinding {
    /// Where an administrator finds it, for messages.
    pub origin: String,
    patterns: Vec<WildMatch>,
    pub spec: Result<Spec, String>,
}

impl SpecBinding {
    /// `patterns` are separated by white space or commas, which no image name holds.
    /// `#` starts a comment.
    pub fn new(origin: String, patterns: &str, spec: Result<Spec, String>) -> Self {
        let patterns = patterns
            .lines()
            .flat_map(|line| line.split('#').next())
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || c == ',' || c == '\u{feff}'))
            .map(|pattern| pattern.trim_matches(['"', '\'']))
            .filter(|pattern| !matches!(*pattern, "" | "-"))
            .map(WildMatch::new)
            .collect();
        Self { origin, patterns, spec }
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// `spellings` are the equivalent names of one image.
    pub fn applies_to(&self, spellings: &[String]) -> bool {
        spellings.iter().any(|name| self.patterns.iter().any(|pattern| pattern.matches(name)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
";

    fn node(cpu: &str, pci_class: &str) -> Features {
        serde_json::from_value(json!({
            "attributes": {"cpu.model": {"elements": {"vendor_id": cpu}}},
            "instances": {"pci.device": {"elements": [{"attributes": {"class": pci_class, "vendor": "8086"}}]}},
        }))
        .unwrap()
    }

    #[test]
    fn a_spec_reads_the_same_however_it_was_saved() {
        for text in [
            BRIDGE.to_owned(),
            BRIDGE.replace('\n', "\r\n"),
            format!("\u{feff}{BRIDGE}"),
            format!("# bridges\n---\n{BRIDGE}\n\n"),
            BRIDGE.replace("0600", "\"0600\""),
        ] {
            let spec = Spec::parse(&text).unwrap();
            assert_eq!(spec.mismatch(&node("Intel", "0600")), Ok(None), "{text:?}");
            assert!(spec.mismatch(&node("Intel", "384")).unwrap().is_some(), "{text:?}");
        }
    }

    #[test]
    fn a_mismatch_names_the_rule_and_what_the_node_has() {
        assert_eq!(
            Spec::parse(BRIDGE).unwrap().mismatch(&node("AMD", "0600")).unwrap().unwrap(),
            r#"cpu.model vendor_id In ["Intel"] (found "AMD") for rule "bridge""#
        );
    }

    #[test]
    fn mistakes_are_errors_that_name_the_place() {
        for (from, to, expected) in [
            ("matchFeatures", "matchFeature", ["matchFeature", "line 5"]),
            ("op: In, value: [Intel]", "op: Is, value: [Intel]", ["unknown op \"Is\"", "line 12"]),
            ("op: In, value: [Intel]", "op: Gt, value: [Intel]", ["not an integer", "bridge"]),
            (BRIDGE, "compatibilities: []", ["compatibilities", "empty"]),
        ] {
            let error = Spec::parse(&BRIDGE.replace(from, to)).unwrap_err();
            assert!(expected.iter().all(|part| error.contains(part)), "{error}");
        }
    }

    #[test]
    fn one_set_is_enough_and_later_rules_see_earlier_vars() {
        let spec = Spec::parse(
            "compatibilities:
- rules:
  - {name: never, matchFeatures: [{feature: absent}]}
- rules:
  - name: intel
    vars: {intel: 'true'}
    matchFeatures: [{feature: cpu.model, matchExpressions: {vendor_id: {op: In, value: [Intel]}}}]
  - {name: seen, matchFeatures: [{feature: rule.matched, matchExpressions: {intel: {op: IsTrue}}}]}",
        )
        .unwrap();
        assert_eq!(spec.mismatch(&node("Intel", "")), Ok(None));
        assert!(spec.mismatch(&node("AMD", "")).unwrap().is_some());
    }

    #[test]
    fn patterns_may_be_written_as_lines_or_as_a_list() {
        for text in ["a/*\nb:1", "\u{feff}a/*\r\nb:1\r\n", "a/*, b:1", "# c\n- \"a/*\"\n- b:1 # c"]
        {
            let binding = SpecBinding::new(String::new(), text, Spec::parse(BRIDGE));
            let applies = |image: &str| binding.applies_to(&[image.into()]);
            assert_eq!(
                ["a/x/y:2", "b:1", "b:11", "c"].map(applies),
                [true, true, false, false],
                "{text:?}"
            );
        }
    }
}
