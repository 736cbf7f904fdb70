//! The report of `tollgate check`: what the image needs, and each node's verdict, rule by rule.

use std::{fmt, slice};

use serde::Serialize;

use crate::{
    api::files::Nodes,
    compat::{
        CheckResult, Image, ImageChecker, InferredNeed, MatchResult, PlatformNeeds, RuleReport,
        Usage, Verdict,
    },
    model::{Node, first_few},
};

const MOST_NODES_NAMED: usize = 5;

#[derive(Serialize)]
pub struct CheckReport<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    image: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<&'a str>,
    /// Why the image could not be inspected.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    platforms: Vec<PlatformNeeds>,
    /// The best verdict of any node.
    #[serde(flatten)]
    pub verdict: Verdict,
    nodes: Vec<NodeReport<'a>>,
}

#[derive(Serialize)]
struct NodeReport<'a> {
    name: &'a str,
    #[serde(flatten)]
    verdict: Verdict,
    checks: Vec<CheckResult>,
}

impl<'a> CheckReport<'a> {
    /// CUDA is checked on the nodes that have a GPU. The others can run the image without one.
    pub fn new(image: &'a Image, all: &'a Nodes, only_gpus: bool, refuses_doubts: bool) -> Self {
        let (cluster, without_gpu) =
            (&all.cluster, Image { usage: Usage::default(), ..image.clone() });
        let has_gpu = |node: &Node| node.gpu.is_some() || cluster.offers_gpus(node);
        let checkers = [&without_gpu, image].map(|it| {
            let checker = ImageChecker::new(slice::from_ref(it), &all.features).within(cluster);
            (it, checker.refusing_doubts(refuses_doubts))
        });
        let describe = |node: &'a Node| {
            let (image, checker) = &checkers[usize::from(has_gpu(node))];
            NodeReport {
                name: &node.name,
                verdict: checker.verdict(node),
                checks: checker.checks(image, node),
            }
        };
        let chosen = cluster.nodes.values().filter(|it| !only_gpus || has_gpu(it));
        let nodes: Vec<_> = chosen.map(describe).collect();
        Self {
            image: &image.name,
            digest: image.inspected.iter().flatten().next().map(|it| it.digest.as_str()),
            error: image.inspected.as_ref().and_then(|it| it.as_ref().err()).map(String::as_str),
            platforms: image.needs(),
            verdict: nodes.iter().map(|it| it.verdict).min().unwrap_or(Verdict::Unknown),
            nodes,
        }
    }
}

fn mark(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Compatible => "ok  ",
        Verdict::Doubtful => "warn",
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
        // With nodes, their checks say the rest.
        let is_shown = |it: &&PlatformNeeds| self.nodes.is_empty() || !it.needs.is_empty();
        self.platforms.iter().filter(is_shown).try_for_each(|it| write_needs(f, it))?;
        if self.nodes.is_empty() {
            self.error
                .iter()
                .try_for_each(|why| writeln!(f, "It could not be inspected: {why}\n"))?;
            return writeln!(f, "Nodes: none to compare it with");
        }
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        for node in &self.nodes {
            let name = node.name.escape_debug().to_string();
            groups.entry((node.verdict, node.to_string())).or_default().push(name);
        }
        for ((verdict, body), names) in groups {
            writeln!(f, "{verdict:?}: {}\n{body}", first_few(MOST_NODES_NAMED, names))?;
        }
        let [yes, doubtful, unknown, no] =
            [Verdict::Compatible, Verdict::Doubtful, Verdict::Unknown, Verdict::Incompatible]
                .map(|verdict| self.nodes.iter().filter(|it| it.verdict == verdict).count());
        let doubtful = if doubtful > 0 { format!(", {doubtful} doubtful") } else { String::new() };
        writeln!(f, "Nodes: {yes} compatible, {no} incompatible, {unknown} unknown{doubtful}")
    }
}

fn write_needs(f: &mut fmt::Formatter<'_>, build: &PlatformNeeds) -> fmt::Result {
    writeln!(f, "For platform {}, it needs", build.platform)?;
    for InferredNeed { need, source, met_by } in &build.needs {
        writeln!(f, "  {need}\n    from    {source}\n    met by  {met_by}")?;
    }
    match &build.unread {
        Some(why) => writeln!(f, "  perhaps more, as its config is not known: {why}\n"),
        None if build.needs.is_empty() => writeln!(f, "  only that platform\n"),
        None => writeln!(f),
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
