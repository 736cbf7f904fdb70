//! Whether a node can run all of a pod's images, and why not.

use std::cell::RefCell;

use serde::Serialize;

use super::{Features, Image, Inspection, NamedSpec, RuleReport, platform::Host, rule::Workspace};
use crate::model::NodeLabels;

/// From best to worst: any incompatibility outweighs any doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    Compatible,
    Unknown,
    Incompatible,
}

/// One of the things that an image asks of a node, in words.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    /// The platform, or where a spec comes from.
    pub subject: String,
    pub verdict: Verdict,
    /// Continues a sentence that starts with the image's name.
    pub detail: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleReport>,
}

#[derive(Clone, Copy)]
enum Demand<'a> {
    Platform(&'a Inspection),
    Uninspected(&'a str),
    ArtifactUnknown(&'a str),
    Spec(&'a NamedSpec),
}

fn demands<'a>(image: &'a Image, host: Host<'_>) -> impl Iterator<Item = Demand<'a>> {
    let inspected = image.inspected.as_ref().map(Result::as_ref);
    let platform = inspected
        .map(|it| it.map_or_else(|why| Demand::Uninspected(why), |it| Demand::Platform(it)));
    // Builds can have different artifacts, so it takes the node's architecture to pick one.
    let inspection = inspected.and_then(Result::ok);
    let build = inspection.and_then(|it| it.build_for(host));
    let build = build.filter(|build| {
        host.architecture.is_some()
            || inspection.is_some_and(|it| it.builds.iter().all(|it| it.artifact == build.artifact))
    });
    let artifact = build.and_then(|it| match &it.artifact {
        Ok(found) => found.as_deref().map(Demand::Spec),
        Err(why) => Some(Demand::ArtifactUnknown(why)),
    });
    platform.into_iter().chain(artifact).chain(image.specs.iter().map(|it| Demand::Spec(it)))
}

/// Judges one pod's images on any number of nodes. Words cost far more than verdicts, so they
/// are made only on request.
pub struct ImageChecker<'a> {
    images: &'a [Image],
    workspace: RefCell<Workspace>,
}

impl<'a> ImageChecker<'a> {
    pub fn new(images: &'a [Image]) -> Self {
        Self { images, workspace: RefCell::default() }
    }

    pub fn verdict(&self, labels: &NodeLabels, features: Option<&'a Features>) -> Verdict {
        let host = Host::of(labels);
        let demands = self.images.iter().flat_map(|image| demands(image, host));
        demands.map(|it| self.meets(it, host, features).0).max().unwrap_or(Verdict::Compatible)
    }

    /// How much the specs like a node, added up over them all.
    pub fn weight(&self, labels: &NodeLabels, features: Option<&'a Features>) -> i64 {
        let demands = self.images.iter().flat_map(|image| demands(image, Host::of(labels)));
        let weigh = |demand| match (demand, features) {
            (Demand::Spec(NamedSpec { spec: Ok(spec), .. }), Some(features)) => {
                spec.weight(features, &mut self.workspace.borrow_mut())
            }
            _ => 0,
        };
        demands.map(weigh).fold(0, i64::saturating_add)
    }

    /// The first of the worst things about this node, as a sentence about an image.
    pub fn why(&self, labels: &NodeLabels, features: Option<&'a Features>) -> String {
        let checks = self.images.iter().flat_map(|image| {
            self.checks(image, labels, features).into_iter().map(move |it| (image, it))
        });
        let worst = checks
            .reduce(|first, next| if next.1.verdict > first.1.verdict { next } else { first });
        worst
            .map(|(image, check)| format!("image {:?} {}", image.name, check.detail))
            .unwrap_or_default()
    }

    /// Whether it would take the node's features to judge it.
    pub fn needs_features(&self, labels: &NodeLabels) -> bool {
        self.images
            .iter()
            .flat_map(|it| demands(it, Host::of(labels)))
            .any(|it| matches!(it, Demand::Spec(_)))
    }

    pub fn checks(
        &self,
        image: &'a Image,
        labels: &NodeLabels,
        features: Option<&'a Features>,
    ) -> Vec<Check> {
        let host = Host::of(labels);
        demands(image, host).map(|it| self.describe(it, host, features)).collect()
    }

    /// The verdict and, if a rule failed to evaluate, its error.
    fn meets(
        &self,
        demand: Demand<'a>,
        host: Host<'_>,
        features: Option<&'a Features>,
    ) -> (Verdict, Option<String>) {
        let outcome = match (demand, features) {
            (Demand::Platform(it), _) if it.build_for(host).is_none() => Ok(false),
            (Demand::Platform(_), _) if host.architecture.is_some() => Ok(true),
            (Demand::Spec(NamedSpec { spec: Ok(spec), .. }), Some(features)) => {
                spec.matches(features, &mut self.workspace.borrow_mut()).map_err(Some)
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
        demand: Demand<'a>,
        host: Host<'_>,
        features: Option<&'a Features>,
    ) -> Check {
        let (verdict, error) = self.meets(demand, host, features);
        let check = |subject: &str, detail| Check {
            subject: subject.into(),
            verdict,
            detail,
            rules: vec![],
        };
        match (demand, features) {
            (Demand::Uninspected(why), _) => {
                check("platform", format!("could not be inspected: {why}"))
            }
            (Demand::Platform(it), _) => {
                let outcome = match verdict {
                    Verdict::Compatible => format!("which suits {host}"),
                    Verdict::Unknown => "and the node has no kubernetes.io/arch label".into(),
                    Verdict::Incompatible => format!("not {host}"),
                };
                check("platform", format!("is built for {}, {outcome}", it.platforms()))
            }
            (Demand::ArtifactUnknown(why), _) => {
                check("artifact", format!("may have a compatibility artifact, but {why}"))
            }
            (Demand::Spec(NamedSpec { origin, spec: Err(why), .. }), _) => {
                check(origin, format!("has an invalid spec in {origin}: {why}"))
            }
            (Demand::Spec(NamedSpec { origin, .. }), None) => {
                check(origin, format!("has a spec in {origin}, but no node features are published"))
            }
            (Demand::Spec(NamedSpec { origin, spec: Ok(spec), .. }), Some(features)) => {
                let rules = spec.report(features);
                let detail = match (verdict, error) {
                    (_, Some(error)) => format!("cannot be judged by {origin}: {error}"),
                    (Verdict::Compatible, _) => format!("matches {origin}"),
                    _ => format!("needs {} of {origin}", lacks(&rules)),
                };
                Check { rules, ..check(origin, detail) }
            }
        }
    }
}

/// The first unmet expression of each set. If that is in a `matchAny`, of each alternative.
fn lacks(rules: &[RuleReport]) -> String {
    let mut failed: Vec<_> = rules.iter().filter(|it| !it.holds).collect();
    failed.dedup_by_key(|it| it.set);
    let describe = |rule: &RuleReport| {
        let mut unmet: Vec<_> = rule.findings.iter().filter(|it| !it.holds).collect();
        unmet.dedup_by_key(|it| it.alternative);
        if unmet.first().is_some_and(|it| it.alternative.is_none()) {
            unmet.truncate(1);
        }
        let parts: Vec<_> = unmet
            .iter()
            .map(|it| {
                format!(
                    "{} (found: {})",
                    [&*it.feature, &it.expected].join(" ").trim_end(),
                    it.found
                )
            })
            .collect();
        format!("{} for rule {:?}", parts.join(" or "), rule.name)
    };
    failed.into_iter().map(describe).collect::<Vec<_>>().join(", or ")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::{Verdict::*, *};
    use crate::{
        compat::{Build, Platform},
        model::fixtures::labels,
    };

    const NEEDS_INTEL: &str = "compatibilities: [{rules: [{name: cpu, matchFeatures: [
        {feature: cpu.model, matchExpressions: {vendor_id: {op: In, value: [Intel]}}}]}]}]";

    fn amd() -> Features {
        serde_json::from_value(
            json!({"attributes": {"cpu.model": {"elements": {"vendor_id": "AMD"}}}}),
        )
        .unwrap()
    }

    fn on(architecture: &str, images: &[Image], features: Option<&Features>) -> (Verdict, String) {
        let (judge, labels) = (
            ImageChecker::new(images),
            labels(&format!("kubernetes.io/os=linux kubernetes.io/arch={architecture}")).into(),
        );
        (judge.verdict(&labels, features), judge.why(&labels, features))
    }

    #[test]
    fn every_image_must_pass_and_a_failure_outweighs_a_doubt() {
        let [multi, unknown, arm] = ["amd64 arm64", "", "arm64"].map(Image::built_for);
        assert_eq!(on("amd64", std::slice::from_ref(&multi), None).0, Compatible);
        assert_eq!(
            on("amd64", &[multi, unknown.clone()], None),
            (Unknown, "image \"app\" could not be inspected: no answer".into())
        );
        assert_eq!(
            on("amd64", &[unknown, arm], None),
            (Incompatible, "image \"app\" is built for linux/arm64, not linux/amd64".into())
        );
    }

    #[test]
    fn a_spec_is_unknown_without_features_and_decides_even_without_platforms() {
        assert_eq!(
            on("amd64", &[Image::built_for("amd64").with_spec(NEEDS_INTEL)], None).0,
            Unknown
        );
        assert_eq!(
            on("amd64", &[Image::built_for("").with_spec(NEEDS_INTEL)], Some(&amd())),
            (Incompatible, r#"image "app" needs cpu.model vendor_id In ["Intel"] (found: "AMD") for rule "cpu" of the spec"#.into())
        );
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
        let builds = builds.map(|(architecture, artifact)| Build {
            platform: Platform::new("linux", architecture),
            artifact,
        });
        let inspection = Inspection { digest: String::new(), builds: builds.into() };
        let image = [Image { inspected: Some(Ok(Arc::new(inspection))), ..Image::built_for("") }];
        let verdicts =
            ["amd64", "arm64", "s390x", "ppc64le"].map(|it| on(it, &image, Some(&amd())).0);
        assert_eq!(verdicts, [Incompatible, Compatible, Unknown, Unknown]);
    }
}
