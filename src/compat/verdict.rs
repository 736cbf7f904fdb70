//! Whether a node can run all of a pod's images, and why not.

use std::{cell::RefCell, cmp::Reverse};

use serde::Serialize;

use super::{
    Build, Features, Image, Inspection, MatchResult, NamedSpec, RuleReport, platform::NodePlatform,
    rule::EvaluationCache,
};
use crate::model::NodeLabels;

/// From best to worst: the verdict on several checks is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    Compatible,
    Unknown,
    Incompatible,
}

/// The result of checking one of an image's requirements on one node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CheckResult {
    /// The platform, or where a spec comes from.
    pub subject: String,
    pub verdict: Verdict,
    /// Continues a sentence that starts with the image's name.
    pub detail: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleReport>,
}

#[derive(Clone, Copy)]
enum ImageNeed<'a> {
    Platform(&'a Inspection),
    Uninspected(&'a str),
    ArtifactUnknown(&'a str),
    Spec(&'a NamedSpec),
}

fn needs<'a>(image: &'a Image, host: NodePlatform<'_>) -> impl Iterator<Item = ImageNeed<'a>> {
    let (platform, build) = match &image.inspected {
        None => (None, None),
        Some(Err(why)) => (Some(ImageNeed::Uninspected(why)), None),
        Some(Ok(inspection)) => {
            (Some(ImageNeed::Platform(inspection)), pulled_build(inspection, host))
        }
    };
    let artifact = build.and_then(|build| match &build.artifact {
        Ok(found) => found.as_deref().map(ImageNeed::Spec),
        Err(why) => Some(ImageNeed::ArtifactUnknown(why)),
    });
    platform.into_iter().chain(artifact).chain(image.specs.iter().map(|it| ImageNeed::Spec(it)))
}

/// Builds can have different artifacts, so it takes the node's architecture to pick one.
fn pulled_build<'a>(inspection: &'a Inspection, host: NodePlatform<'_>) -> Option<&'a Build> {
    let all_agree =
        |build: &Build| inspection.builds.iter().all(|it| it.artifact == build.artifact);
    inspection.build_for(host).filter(|it| host.architecture.is_some() || all_agree(it))
}

/// Checks one pod's images on any number of nodes. Messages cost far more than verdicts, so they
/// are built only on request.
pub struct ImageChecker<'a> {
    images: &'a [Image],
    cache: RefCell<EvaluationCache>,
}

impl<'a> ImageChecker<'a> {
    pub fn new(images: &'a [Image]) -> Self {
        Self { images, cache: RefCell::default() }
    }

    fn needs(&self, host: NodePlatform<'_>) -> impl Iterator<Item = ImageNeed<'a>> {
        self.images.iter().flat_map(move |image| needs(image, host))
    }

    pub fn verdict(&self, labels: &NodeLabels, features: Option<&'a Features>) -> Verdict {
        let host = NodePlatform::of(labels);
        let verdicts = self.needs(host).map(|it| self.meets(it, host, features).0);
        verdicts.max().unwrap_or(Verdict::Compatible)
    }

    /// The sum of the weights that the specs give a node.
    pub fn weight(&self, labels: &NodeLabels, features: Option<&'a Features>) -> i64 {
        let weigh = |need| match (need, features) {
            (ImageNeed::Spec(NamedSpec { spec: Ok(spec), .. }), Some(features)) => {
                spec.weight(features, &mut self.cache.borrow_mut())
            }
            _ => 0,
        };
        self.needs(NodePlatform::of(labels)).map(weigh).fold(0, i64::saturating_add)
    }

    /// Describes the first check that has the worst verdict on this node.
    pub fn why(&self, labels: &NodeLabels, features: Option<&'a Features>) -> String {
        let checks = self.images.iter().flat_map(|image| {
            self.checks(image, labels, features).into_iter().map(move |it| (image, it))
        });
        let Some((image, worst)) = checks.min_by_key(|(_, it)| Reverse(it.verdict)) else {
            return String::new();
        };
        format!("image {:?} {}", image.name, worst.detail)
    }

    /// Whether a spec applies on this node, so that its verdict depends on the node's features.
    pub fn needs_features(&self, labels: &NodeLabels) -> bool {
        self.needs(NodePlatform::of(labels)).any(|it| matches!(it, ImageNeed::Spec(_)))
    }

    pub fn checks(
        &self,
        image: &'a Image,
        labels: &NodeLabels,
        features: Option<&'a Features>,
    ) -> Vec<CheckResult> {
        let host = NodePlatform::of(labels);
        needs(image, host).map(|it| self.describe(it, host, features)).collect()
    }

    /// The verdict and, if a rule failed to evaluate, its error.
    fn meets(
        &self,
        need: ImageNeed<'a>,
        host: NodePlatform<'_>,
        features: Option<&'a Features>,
    ) -> (Verdict, Option<String>) {
        let outcome = match (need, features) {
            (ImageNeed::Platform(it), _) if it.build_for(host).is_none() => Ok(false),
            (ImageNeed::Platform(_), _) if host.architecture.is_some() => Ok(true),
            (ImageNeed::Spec(NamedSpec { spec: Ok(spec), .. }), Some(features)) => {
                spec.matches(features, &mut self.cache.borrow_mut()).map_err(Some)
            }
            _ => Err(None),
        };
        match outcome {
            Ok(true) => (Verdict::Compatible, None),
            Ok(false) => (Verdict::Incompatible, None),
            Err(error) => (Verdict::Unknown, error),
        }
    }

    fn describe(
        &self,
        need: ImageNeed<'a>,
        host: NodePlatform<'_>,
        features: Option<&'a Features>,
    ) -> CheckResult {
        let (verdict, error) = self.meets(need, host, features);
        let mut rules = vec![];
        let detail = match (need, features) {
            (ImageNeed::Uninspected(why), _) => format!("could not be inspected: {why}"),
            (ImageNeed::Platform(inspection), _) => {
                let outcome = match verdict {
                    Verdict::Compatible => format!("which suits {host}"),
                    Verdict::Unknown => "and the node has no kubernetes.io/arch label".into(),
                    Verdict::Incompatible => format!("not {host}"),
                };
                format!("is built for {}, {outcome}", inspection.platforms())
            }
            (ImageNeed::ArtifactUnknown(why), _) => {
                format!("may have a compatibility artifact, but {why}")
            }
            (ImageNeed::Spec(NamedSpec { origin, spec: Err(why), .. }), _) => {
                format!("has an invalid spec in {origin}: {why}")
            }
            (ImageNeed::Spec(NamedSpec { origin, .. }), None) => {
                format!("has a spec in {origin}, but no node features are published")
            }
            (ImageNeed::Spec(NamedSpec { origin, spec: Ok(spec), .. }), Some(features)) => {
                rules = spec.report(features);
                match (verdict, error) {
                    (_, Some(error)) => format!("cannot be judged by {origin}: {error}"),
                    (Verdict::Compatible, _) => format!("matches {origin}"),
                    _ => format!("needs {} of {origin}", lacks(&rules)),
                }
            }
        };
        let subject = match need {
            ImageNeed::Platform(_) | ImageNeed::Uninspected(_) => "platform",
            ImageNeed::ArtifactUnknown(_) => "artifact",
            ImageNeed::Spec(spec) => &spec.origin,
        };
        CheckResult { subject: subject.into(), verdict, detail, rules }
    }
}

/// The first unmet expression of each set. If that is in a `matchAny`, of each alternative.
fn lacks(rules: &[RuleReport]) -> String {
    let mut failed: Vec<_> = rules.iter().filter(|it| !it.holds).collect();
    failed.dedup_by_key(|it| it.set);
    let mismatch = |MatchResult { feature, expected, found, .. }: &MatchResult| {
        format!("{} (found: {found})", format!("{feature} {expected}").trim_end())
    };
    let describe = |rule: &RuleReport| {
        let mut unmet: Vec<_> = rule.findings.iter().filter(|it| !it.holds).collect();
        unmet.dedup_by_key(|it| it.alternative);
        if unmet.first().is_some_and(|it| it.alternative.is_none()) {
            unmet.truncate(1);
        }
        let parts: Vec<_> = unmet.into_iter().map(mismatch).collect();
        format!("{} for rule {:?}", parts.join(" or "), rule.name)
    };
    failed.into_iter().map(describe).collect::<Vec<_>>().join(", or ")
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::{Verdict::*, *};
    use crate::{compat::Platform, model::fixtures::labels};

    const NEEDS_INTEL: &str = "compatibilities: [{rules: [{name: cpu, matchFeatures: [
        {feature: cpu.model, matchExpressions: {vendor_id: {op: In, value: [Intel]}}}]}]}]";

    fn amd() -> Features {
        let features = json!({"attributes": {"cpu.model": {"elements": {"vendor_id": "AMD"}}}});
        serde_json::from_value(features).unwrap()
    }

    fn on(architecture: &str, images: &[Image], features: Option<&Features>) -> (Verdict, String) {
        let labels = labels(&format!("kubernetes.io/os=linux kubernetes.io/arch={architecture}"));
        let (checker, labels) = (ImageChecker::new(images), labels.into());
        (checker.verdict(&labels, features), checker.why(&labels, features))
    }

    #[test]
    fn every_image_must_pass_and_a_failure_outweighs_a_doubt() {
        let [multi, unknown, arm] = ["amd64 arm64", "", "arm64"].map(Image::built_for);
        assert_eq!(on("amd64", std::slice::from_ref(&multi), None).0, Compatible);
        let why = "image \"app\" could not be inspected: no answer";
        assert_eq!(on("amd64", &[multi, unknown.clone()], None), (Unknown, why.into()));
        let why = "image \"app\" is built for linux/arm64, not linux/amd64";
        assert_eq!(on("amd64", &[unknown, arm], None), (Incompatible, why.into()));
    }

    #[test]
    fn a_spec_is_unknown_without_features_and_decides_even_without_platforms() {
        let image = |architectures| [Image::built_for(architectures).with_spec(NEEDS_INTEL)];
        assert_eq!(on("amd64", &image("amd64"), None).0, Unknown);
        let why = r#"image "app" needs cpu.model vendor_id In ["Intel"] (found: "AMD") for rule "cpu" of the spec"#;
        assert_eq!(on("amd64", &image(""), Some(&amd())), (Incompatible, why.into()));
    }

    #[test]
    fn a_node_is_judged_by_the_artifact_of_the_build_that_it_would_pull() {
        let spec = |text| Ok(Image::built_for("").with_spec(text).specs.pop());
        let builds = [
            ("386", Ok(None)),
            ("amd64", spec(NEEDS_INTEL)),
            ("arm64", Ok(None)),
            ("s390x", Err("it answered 403".into())),
            ("ppc64le", spec("[")),
        ];
        let build = |(arch, artifact)| Build { platform: Platform::new("linux", arch), artifact };
        let inspected = Some(Inspection::without_digest(builds.map(build).into()));
        let image = [Image { inspected, ..Image::built_for("") }];
        let verdicts =
            ["amd64", "arm64", "s390x", "ppc64le"].map(|it| on(it, &image, Some(&amd())).0);
        assert_eq!(verdicts, [Incompatible, Compatible, Unknown, Unknown]);
    }
}
