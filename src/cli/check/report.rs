//! The report of `tollgate check`: each node's verdict, rule by rule.

use std::{fmt, slice};

use serde::Serialize;

use crate::{
    api::files::Nodes,
    compat::{CheckResult, Image, ImageChecker, MatchResult, RuleReport, Verdict},
    model::first_few,
};

const MOST_NODES_NAMED: usize = 5;

#[derive(Serialize)]
pub struct CheckReport<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    image: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<&'a str>,
    /// The best verdict of any node.
    pub verdict: Verdict,
    nodes: Vec<NodeReport<'a>>,
}

#[derive(Serialize)]
struct NodeReport<'a> {
    name: &'a str,
    verdict: Verdict,
    checks: Vec<CheckResult>,
}

impl<'a> CheckReport<'a> {
    pub fn new(image: &'a Image, nodes: &'a Nodes) -> Self {
        let checker = ImageChecker::new(slice::from_ref(image));
        let describe = |(name, labels): (&'a String, _)| {
            let checks = checker.checks(image, labels, nodes.features.of(name));
            let worst = checks.iter().map(|it| it.verdict).max();
            NodeReport { name, verdict: worst.unwrap_or(Verdict::Compatible), checks }
        };
        let nodes: Vec<_> = nodes.labels.iter().map(describe).collect();
        Self {
            image: &image.name,
            digest: image.inspected.iter().flatten().next().map(|it| it.digest.as_str()),
            verdict: nodes.iter().map(|it| it.verdict).min().unwrap_or(Verdict::Unknown),
            nodes,
        }
    }
}

fn mark(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Compatible => "ok  ",
        Verdict::Unknown => "?   ",
        Verdict::Incompatible => "FAIL",
    }
}

fn mark_of(holds: bool) -> &'static str {
    mark(if holds { Verdict::Compatible } else { Verdict::Incompatible })
}

/// Nodes with the same findings are listed together, the best first.
impl fmt::Display for CheckReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.image.is_empty() {
            let digest = self.digest.unwrap_or("unknown");
            writeln!(f, "Image  {}\nDigest {digest}\n", self.image.escape_debug())?;
        }
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        for node in &self.nodes {
            let name = node.name.escape_debug().to_string();
            groups.entry((node.verdict, node.to_string())).or_default().push(name);
        }
        for ((verdict, body), names) in groups {
            writeln!(f, "{verdict:?}: {}\n{body}", first_few(MOST_NODES_NAMED, names))?;
        }
        let [yes, unknown, no] = [Verdict::Compatible, Verdict::Unknown, Verdict::Incompatible]
            .map(|verdict| self.nodes.iter().filter(|it| it.verdict == verdict).count());
        writeln!(f, "Nodes: {yes} compatible, {no} incompatible, {unknown} unknown")
    }
}

impl fmt::Display for NodeReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for check in &self.checks {
            if check.rules.is_empty() {
                writeln!(f, "  {}  The image {}", mark(check.verdict), check.detail)?;
            } else {
                writeln!(f, "  {}  {}", mark(check.verdict), check.subject)?;
            }
            let has_sets = check.rules.iter().any(|it| it.set > 1);
            check.rules.iter().try_for_each(|rule| write_rule(f, rule, has_sets))?;
        }
        Ok(())
    }
}

fn write_rule(f: &mut fmt::Formatter<'_>, rule: &RuleReport, has_sets: bool) -> fmt::Result {
    let set = if has_sets { format!("set {}, ", rule.set) } else { String::new() };
    if let Some(error) = &rule.error {
        return writeln!(f, "    {}  {set}rule {:?}: {error}", mark(Verdict::Unknown), rule.name);
    }
    writeln!(f, "    {}  {set}rule {:?}", mark_of(rule.holds), rule.name)?;
    for MatchResult { holds, alternative, feature, expected, found } in &rule.findings {
        let alternative = alternative.map(|it| format!(" (alternative {it})")).unwrap_or_default();
        let expected = if expected.is_empty() { "present" } else { expected };
        writeln!(f, "      {}  {feature}{alternative}", mark_of(*holds))?;
        writeln!(f, "            expected  {expected}\n            found     {found}")?;
    }
    Ok(())
}
