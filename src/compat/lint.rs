//! Mistakes in a spec, and places where NFD would read it differently.

use std::fmt;

use serde::Serialize;
use serde_saphyr::{
    Error,
    granit_parser::{Event, Parser, ScalarStyle},
};

use super::{Spec, expression::Expression, rule::Rule, spec::documents};

/// What NFD's own sources publish. Others may come from a third party, or be misspelt.
const KNOWN_FEATURES: &str = "\
    cpu.coprocessor cpu.cpuid cpu.cstate cpu.model cpu.pstate cpu.rdt cpu.security cpu.sst \
    cpu.topology kernel.config kernel.enabledmodule kernel.kvm kernel.loadedmodule kernel.selinux \
    kernel.version local.feature local.label memory.hugepages memory.numa memory.nv memory.swap \
    network.device network.virtual pci.device rule.matched storage.block system.dmiid system.name \
    system.osrelease usb.device";
/// The kernel writes these names with underscores. Built-in modules, which are only in
/// `kernel.enabledmodule`, keep the dashes of their files.
const LOADED_MODULES: &str = "kernel.loadedmodule";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LintLevel {
    /// Tollgate cannot use the spec, or a rule of it.
    Error,
    /// The spec is usable, but may not do what its author meant, or NFD may read it differently.
    Warning,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Problem {
    pub severity: LintLevel,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == LintLevel::Error { "error" } else { "warning" };
        write!(f, "{severity}: {}", self.message)
    }
}

pub fn lint(text: &str) -> Vec<Problem> {
    let problem = |severity| move |message| Problem { severity, message };
    let (errors, mut warnings) = match Spec::parse(text) {
        Ok(spec) => (spec.defects(), doubtful_rules(&spec)),
        Err(why) if text.len() > Spec::MOST_BYTES => return vec![problem(LintLevel::Error)(why)],
        Err(why) => (vec![why + documents(text).err().map_or("", |it| nfds_reading(&it))], vec![]),
    };
    warnings.extend(coerced_scalars(text));
    let errors = errors.into_iter().map(problem(LintLevel::Error));
    errors.chain(warnings.into_iter().map(problem(LintLevel::Warning))).collect()
}

fn nfds_reading(error: &Error) -> &'static str {
    match error {
        Error::SerdeUnknownField { .. } => {
            ". NFD would ignore the field, unless only its case is wrong, and the rule might then match every node"
        }
        Error::DuplicateMappingKey { .. } => ". NFD would use the last one",
        Error::AliasError { error, .. } => nfds_reading(error),
        _ => "",
    }
}

fn doubtful_rules(spec: &Spec) -> Vec<String> {
    let mut warnings = Vec::new();
    if spec.sets().any(<[_]>::is_empty) {
        warnings.push("a set has no rules, so every node matches the spec".into());
    }
    for rule in spec.rules() {
        warnings.extend(doubts(rule).into_iter().map(|it| format!("rule {:?}: {it}", rule.name)));
    }
    warnings
}

fn doubts(rule: &Rule) -> Vec<String> {
    let sets_vars = !rule.vars.is_empty() || !rule.vars_template.is_empty();
    let mut doubts =
        Vec::from_iter((rule.always_holds() && !sets_vars).then(|| "it matches every node".into()));
    for term in rule.terms() {
        let feature = term.feature.key.as_str();
        if !KNOWN_FEATURES.split(' ').any(|it| it == feature) {
            doubts.push(format!("NFD itself publishes no feature {feature:?}"));
        }
        if term.expressions().all(Expression::is_blank) {
            doubts.push(format!("it tests nothing about {feature:?}"));
        }
        let mut tests = term.keyed_expressions();
        if tests.any(|(name, test)| test.needs_a_value() && is_flag(feature, name.as_str())) {
            doubts.push(format!("{feature:?} has no values; use Exists or DoesNotExist"));
        }
        let modules =
            term.element_names().filter(|_| feature == LOADED_MODULES).map(|it| it.as_str());
        for name in modules.filter(|it| it.contains('-')) {
            let listed = name.replace('-', "_");
            doubts.push(format!("the kernel lists module {name:?} as {listed:?}"));
        }
    }
    doubts
}

fn is_flag(feature: &str, element: &str) -> bool {
    match feature {
        "cpu.cpuid" => element != "AVX10_VERSION",
        _ => [LOADED_MODULES, "kernel.enabledmodule"].contains(&feature),
    }
}

/// NFD reads unquoted scalars, keys too, by YAML 1.1, and only then makes strings of them.
fn coerced_scalars(text: &str) -> Vec<String> {
    let (mut warnings, mut is_weight) = (Vec::new(), false);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let Event::Scalar(typed, style, .., tag) = event else { continue };
        let is_coerced = style == ScalarStyle::Plain && tag.is_none() && !is_weight;
        if let Some(read) = in_yaml_1_1(&typed).filter(|it| is_coerced && *it != typed) {
            let place = format!("the unquoted {typed} at line {}", span.start.line());
            warnings.push(format!("NFD would read {place} as \"{read}\"; write \"{typed}\""));
        }
        is_weight = typed == "weight";
    }
    warnings
}

/// The string that NFD ends up with, if the scalar is a boolean or a number.
fn in_yaml_1_1(typed: &str) -> Option<String> {
    let lower = typed.to_lowercase();
    let is_usual_case =
        typed == lower || typed == typed.to_uppercase() || typed.get(1..) == lower.get(1..);
    match lower.as_str() {
        "y" | "yes" | "on" | "true" if is_usual_case => return Some("true".into()),
        "n" | "no" | "off" | "false" if is_usual_case => return Some("false".into()),
        _ => {}
    }
    let unsigned = lower.strip_prefix(['-', '+']).unwrap_or(&lower);
    if !unsigned.starts_with(|it: char| it.is_ascii_digit() || it == '.') {
        return None;
    }
    let (sign, digits) = (if lower.starts_with('-') { -1 } else { 1 }, unsigned.replace('_', ""));
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let strip = |(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix));
    let (body, radix) = prefixes.into_iter().find_map(strip)?;
    if let Ok(integer) = u64::from_str_radix(body, radix) {
        return Some((sign * i128::from(integer)).to_string());
    }
    // Go prints the shortest form of the 32-bit float, with an exponent once it is large or small.
    let float = digits.parse::<f64>().ok().filter(|it| it.is_finite())? as f32 * sign as f32;
    let scientific = format!("{float:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return Some(".inf".into()) };
    Some(match exponent.parse::<i32>().ok()? {
        -4..6 => float.to_string(),
        exponent => format!("{mantissa}e{exponent:+03}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(terms: &str) -> Vec<String> {
        let text = format!("compatibilities:\n- weight: +10\n  rules:\n  - name: r\n    {terms}");
        lint(&text).iter().map(Problem::to_string).collect()
    }

    fn with_class(test: &str) -> String {
        format!("matchFeatures: [{{feature: pci.device, matchExpressions: {{class: {test}}}}}]")
    }

    #[test]
    fn scalars_are_coerced_as_nfd_was_seen_to() {
        for (typed, read) in [
            ("0600", "384"),
            ("0200", "128"),
            ("0108", "108"),
            ("5.10", "5.1"),
            ("1e02", "100"),
            ("y", "true"),
            ("on", "true"),
            ("8086", "8086"),
            ("0", "0"),
        ] {
            assert_eq!(in_yaml_1_1(typed).as_deref(), Some(read), "{typed}");
        }
        for typed in ["10de", "1b36", "5.10.2", "Intel", "", "-", "inf", "yES"] {
            assert_eq!(in_yaml_1_1(typed), None, "{typed}");
        }
    }

    #[test]
    fn each_problem_names_its_place() {
        assert_eq!(messages(&with_class("{op: In, value: ['0600', 8086, true]}")), [""; 0]);
        for (terms, expected) in [
            (
                &*with_class("{op: In, value: [0600]}"),
                r#"warning: NFD would read the unquoted 0600 at line 5 as "384"; write "0600""#,
            ),
            (&with_class("{op: Gt, value: [x]}"), r#"error: rule "r": "x" is not an integer"#),
            ("matchAny: []", r#"warning: rule "r": it matches every node"#),
            (
                "matchFeatures: [{feature: cpu.modle, matchName: {op: Exists}}]",
                r#"warning: rule "r": NFD itself publishes no feature "cpu.modle""#,
            ),
            (&with_class("{}"), r#"warning: rule "r": it tests nothing about "pci.device""#),
            (
                "matchFeatures: [{feature: cpu.cpuid, matchExpressions: {AVX: {op: IsTrue}}}]",
                r#"warning: rule "r": "cpu.cpuid" has no values; use Exists or DoesNotExist"#,
            ),
            (
                "\nmatchAny: []",
                "error: matchAny, matchFeatures or matchExpressions is outside every rule; indent it",
            ),
            (
                "matchFeatures: [{feature: kernel.loadedmodule, matchExpressions: {vfio-pci: {op: Exists}}}]",
                r#"warning: rule "r": the kernel lists module "vfio-pci" as "vfio_pci""#,
            ),
        ] {
            assert_eq!(messages(terms), [expected]);
        }
    }

    #[test]
    fn what_real_nodes_publish_and_vendors_write_draws_no_warning() {
        for terms in [
            "matchFeatures: [{feature: kernel.enabledmodule, matchExpressions: {vfio-pci: {op: Exists}}}]",
            "matchFeatures: [{feature: cpu.cpuid, matchExpressions: {AVX10_VERSION: {op: Ge, value: [2]}}}]",
            &format!(
                "{}\n    extendedResources: {{a: '@b'}}\n    taints: [{{key: c}}]",
                with_class("{op: Exists}")
            ),
        ] {
            assert_eq!(messages(terms), [""; 0]);
        }
    }

    #[test]
    fn a_stray_null_that_opens_every_node_draws_a_warning() {
        for terms in
            ["matchAny: [null]", &with_class("{op: null}"), "vars: {a: b}\n  -", "vars: {a: b}\n-"]
        {
            assert_eq!(messages(terms).len(), 1, "{terms}");
        }
    }

    #[test]
    fn what_nfd_would_do_follows_from_the_kind_of_error_and_not_from_its_words() {
        for (terms, expected) in [
            ("matchFeature: []", Some("ignore")),
            ("name: again", Some("use")),
            ("vars: &a {x: z}\n    matchAny: [*a]", Some("ignore")),
            (&with_class("{op: duplicate}"), None),
            (&with_class("{op: unknown field}"), None),
        ] {
            let error = &messages(terms)[0];
            let verb = error.split_once("NFD would ").and_then(|it| it.1.split(' ').next());
            assert!(error.contains("line 5") && verb == expected, "{error}");
        }
    }
}
