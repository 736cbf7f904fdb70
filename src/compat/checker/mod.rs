//! Whether a node can run all of a pod's images, and why not.

mod gpus;
mod platforms;
mod specs;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, cmp::Reverse};

use self::gpus::CudaCache;
use super::{
    Build, CheckResult, Config, FeatureIndex, Features, Image, NamedSpec, RuleReport, Verdict,
    platform::NodePlatform, rule::EvaluationCache,
};
use crate::model::{Cluster, Node};

/// One requirement's outcome on one node. Words cost far more than verdicts, so they come on request.
#[derive(Clone, Copy)]
struct Check<'c> {
    subject: &'c str,
    verdict: Verdict,
    /// Whether it is Unknown only until the node has published more.
    awaits_node: bool,
    detail: &'c dyn Fn() -> String,
    spec: Option<&'c NamedSpec>,
}

impl<'c> Check<'c> {
    fn new(subject: &'c str, verdict: Verdict, detail: &'c dyn Fn() -> String) -> Self {
        Self { subject, verdict, awaits_node: false, detail, spec: None }
    }
}

/// Takes each check in turn.
type Report<'r> = &'r mut dyn FnMut(Check<'_>);

/// A node, with what is looked up for it once.
#[derive(Clone, Copy)]
struct Host<'n, 'a> {
    node: &'n Node,
    platform: NodePlatform<'n>,
    features: Option<&'a Features>,
}

/// Checks one pod's images on any number of nodes.
pub struct ImageChecker<'a> {
    images: &'a [Image],
    features: &'a FeatureIndex,
    /// `None` in the simulator, which reads no config and so checks no GPU.
    cluster: Option<&'a Cluster>,
    refuses_doubts: bool,
    specs: RefCell<EvaluationCache>,
    cuda: CudaCache,
}

impl<'a> ImageChecker<'a> {
    pub fn new(images: &'a [Image], features: &'a FeatureIndex) -> Self {
        let (specs, cuda) = Default::default();
        Self { images, features, cluster: None, refuses_doubts: false, specs, cuda }
    }

    pub fn within(self, cluster: &'a Cluster) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// With `true`, what would be Doubtful is Incompatible.
    pub fn refusing_doubts(self, refuses_doubts: bool) -> Self {
        Self { refuses_doubts, ..self }
    }

    pub fn verdict(&self, node: &Node) -> Verdict {
        let mut worst = Verdict::Compatible;
        self.check_all(node, &mut |check| worst = worst.max(check.verdict));
        worst
    }

    /// Describes the first check that has the worst verdict on this node.
    pub fn why(&self, node: &Node) -> String {
        let worst = self.results(node).min_by_key(|(_, it)| Reverse(it.verdict));
        worst.map(sentence).unwrap_or_default()
    }

    /// Describes the first doubt about this node, even if another check is Unknown.
    pub fn doubt(&self, node: &Node) -> Option<String> {
        let mut has_doubt = false;
        self.check_all(node, &mut |check| has_doubt |= check.verdict == Verdict::Doubtful);
        let is_doubt = |(_, check): &(_, CheckResult)| check.verdict == Verdict::Doubtful;
        has_doubt.then(|| self.results(node).find(is_doubt).map(sentence))?
    }

    /// Whether the verdict waits for features or GPU labels that the node has yet to publish.
    pub fn awaits(&self, node: &Node) -> bool {
        let mut awaits = false;
        self.check_all(node, &mut |check| awaits |= check.awaits_node);
        awaits
    }

    /// Whether the node lacks a platform that the images are built for.
    pub fn rejects_platform(&self, node: &Node) -> bool {
        let host = NodePlatform::of(&node.labels);
        let mut inspections = self.images.iter().flat_map(|it| it.inspected.iter().flatten());
        inspections.any(|it| it.build_for(host).is_none())
    }

    /// The sum of the weights that the specs give a node.
    pub fn weight(&self, node: &Node) -> i64 {
        let (mut sum, features) = (0_i64, self.features.of(&node.name));
        self.check_all(node, &mut |check| {
            if let (Some(NamedSpec { spec: Ok(spec), .. }), Some(features)) = (check.spec, features)
            {
                sum = sum.saturating_add(spec.weight(features, &mut self.specs.borrow_mut()));
            }
        });
        sum
    }

    /// `image` is one of the checker's own.
    pub fn checks(&self, image: &'a Image, node: &Node) -> Vec<CheckResult> {
        let (host, mut results) = (self.host(node), Vec::new());
        self.check(image, host, &mut |Check { subject, verdict, detail, spec, .. }| {
            let spec = spec.and_then(|it| it.spec.as_ref().ok()).zip(host.features);
            let rules: Vec<RuleReport> = spec.map(|(it, own)| it.report(own)).unwrap_or_default();
            results.push(CheckResult { subject: subject.into(), verdict, detail: detail(), rules });
        });
        results
    }

    fn results(&self, node: &Node) -> impl Iterator<Item = (&'a Image, CheckResult)> {
        let of = move |image| self.checks(image, node).into_iter().map(move |it| (image, it));
        self.images.iter().flat_map(of)
    }

    fn host<'n>(&self, node: &'n Node) -> Host<'n, 'a> {
        let platform = NodePlatform::of(&node.labels);
        Host { node, platform, features: self.features.of(&node.name) }
    }

    fn check_all(&self, node: &Node, report: Report<'_>) {
        let host = self.host(node);
        self.images.iter().for_each(|image| self.check(image, host, report));
    }

    fn check(&self, image: &'a Image, host: Host<'_, 'a>, report: Report<'_>) {
        let report = &mut |check: Check<'_>| match check.verdict {
            Verdict::Doubtful if self.refuses_doubts => {
                report(Check { verdict: Verdict::Incompatible, ..check });
            }
            _ => report(check),
        };
        match &image.inspected {
            None => {}
            Some(Err(why)) => {
                let detail = || format!("could not be inspected: {why}");
                report(Check::new("platform", Verdict::Unknown, &detail));
            }
            Some(Ok(inspection)) => {
                let chosen = inspection.build_for(host.platform);
                platforms::check(image, inspection, chosen, host, report);
                if let Some((build, _)) = chosen.filter(|_| !image.usage.is_volume) {
                    self.check_build(image, build, host, report);
                }
            }
        }
        image.specs.iter().for_each(|spec| self.check_spec(spec, host, report));
    }

    fn check_build(
        &self,
        image: &'a Image,
        build: &'a Build,
        host: Host<'_, 'a>,
        report: Report<'_>,
    ) {
        if let Config::Malformed(why) = &build.config {
            report(Check::new("config", Verdict::Unknown, &|| format!("cannot be judged: {why}")));
        }
        self.check_cuda(image, build, host, report);
        // Builds differ in the rest, so it takes the node's architecture to pick one.
        let is_certain = host.platform.architecture.is_some();
        if let Some(need) = build.config.read().and_then(|it| it.cpu).filter(|_| is_certain) {
            platforms::check_cpu(need, host, report);
        }
        if is_certain || image.builds().all(|it| it.artifact == build.artifact) {
            match &build.artifact {
                Ok(None) => {}
                Ok(Some(spec)) => self.check_spec(spec, host, report),
                Err(why) => {
                    let detail = || format!("may have a compatibility artifact, but {why}");
                    report(Check::new("artifact", Verdict::Unknown, &detail));
                }
            }
        }
    }
}

fn sentence((image, check): (&Image, CheckResult)) -> String {
    format!("image {:?} {}", image.name, check.detail)
}
