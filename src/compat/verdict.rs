//! Whether one node can run all of a pod's images.

use std::sync::Arc;

use super::{Features, Platform, SpecBinding, platform};
use crate::model::Labels;

/// The platforms that an image is built for, or why they are not known.
pub type Platforms = Result<Arc<[Platform]>, String>;

/// What is known about one of a pod's images.
#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    pub platforms: Platforms,
    /// All of them must hold.
    pub specs: Vec<Arc<SpecBinding>>,
}

impl Image {
    pub fn is_known_to_restrict(&self) -> bool {
        self.platforms.is_ok() || !self.specs.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Compatible,
    Unknown(String),
    Incompatible(String),
}

/// Any incompatibility outweighs any doubt.
pub fn judge(images: &[Image], labels: &Labels, features: Option<&Features>) -> Verdict {
    let mut outcome = Verdict::Compatible;
    for image in images {
        let specs = image.specs.iter().map(|binding| judge_spec(binding, features));
        for verdict in std::iter::once(judge_platform(&image.platforms, labels)).chain(specs) {
            let about_image = |why| format!("image {:?} {why}", image.name);
            match verdict {
                Verdict::Incompatible(why) => return Verdict::Incompatible(about_image(why)),
                Verdict::Unknown(why) if outcome == Verdict::Compatible => {
                    outcome = Verdict::Unknown(about_image(why));
                }
                _ => {}
            }
        }
    }
    outcome
}

fn judge_platform(platforms: &Platforms, labels: &Labels) -> Verdict {
    let platforms = match platforms {
        Ok(platforms) => platforms,
        Err(why) => return Verdict::Unknown(format!("could not be inspected: {why}")),
    };
    let (os, architecture) = platform::stated_in(labels);
    if !platforms.iter().any(|it| it.suits(labels)) {
        let built: Vec<_> = platforms.iter().map(Platform::to_string).collect();
        let [os, architecture] = [os, architecture].map(|it| it.map_or("*", String::as_str));
        return Verdict::Incompatible(format!(
            "is built for {}, not {os}/{architecture}",
            built.join(", ")
        ));
    }
    match architecture {
        Some(_) => Verdict::Compatible,
        None => {
            Verdict::Unknown("cannot be judged on a node with no kubernetes.io/arch label".into())
        }
    }
}

fn judge_spec(binding: &SpecBinding, features: Option<&Features>) -> Verdict {
    let origin = &binding.origin;
    let Some(features) = features else {
        return Verdict::Unknown(format!(
            "has a spec in {origin}, but no node features are published"
        ));
    };
    match binding.spec.as_ref().map_err(String::clone).and_then(|spec| spec.mismatch(features)) {
        Ok(None) => Verdict::Compatible,
        Ok(Some(lack)) => Verdict::Incompatible(format!("needs {lack} of {origin}")),
        Err(why) => Verdict::Unknown(format!("cannot be judged by {origin}: {why}")),
    }
}

#[cfg(test)]
impl Image {
    /// A Linux image for these architectures; with none, one that could not be inspected.
    pub fn built_for(architectures: &str) -> Self {
        let platforms: Arc<[_]> =
            architectures.split_whitespace().map(|it| Platform::new("linux", it)).collect();
        let platforms = if platforms.is_empty() { Err("no answer".into()) } else { Ok(platforms) };
        Self { name: "app".into(), platforms, specs: vec![] }
    }

    pub fn with_spec(mut self, text: &str) -> Self {
        self.specs.push(Arc::new(SpecBinding::new(
            "the spec".into(),
            "*",
            super::Spec::parse(text),
        )));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::labels;

    fn on_amd64(images: &[Image], features: Option<&Features>) -> Verdict {
        judge(images, &labels("kubernetes.io/os=linux kubernetes.io/arch=amd64"), features)
    }

    #[test]
    fn every_image_must_pass_and_a_failure_outweighs_a_doubt() {
        let [multi, unknown, arm] = ["amd64 arm64", "", "arm64"].map(Image::built_for);
        assert_eq!(on_amd64(std::slice::from_ref(&multi), None), Verdict::Compatible);
        assert_eq!(
            on_amd64(&[multi, unknown.clone()], None),
            Verdict::Unknown("image \"app\" could not be inspected: no answer".into())
        );
        assert_eq!(
            on_amd64(&[unknown, arm], None),
            Verdict::Incompatible("image \"app\" is built for linux/arm64, not linux/amd64".into())
        );
    }

    #[test]
    fn a_spec_is_unknown_without_features_and_decides_even_without_platforms() {
        let spec =
            "compatibilities: [{rules: [{name: gpu, matchFeatures: [{feature: pci.device}]}]}]";
        let known = [Image::built_for("amd64").with_spec(spec)];
        assert!(matches!(on_amd64(&known, None), Verdict::Unknown(_)));
        let uninspected = [Image::built_for("").with_spec(spec)];
        assert!(matches!(
            on_amd64(&uninspected, Some(&Features::default())),
            Verdict::Incompatible(_)
        ));
    }
}
