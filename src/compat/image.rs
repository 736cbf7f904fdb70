//! What is known about an image, from its registry and from administrators.

use std::{cell::LazyCell, cmp::Reverse, collections::BTreeMap, sync::Arc};

use wildmatch::WildMatch;

use super::{
    Config, ImageConfig, Platform, Spec, Usage,
    platform::{Fit, NodePlatform},
    spellings,
};

/// Longer than any valid image reference.
const LONGEST_NAME: usize = 600;

/// A spec, or what is wrong with it, and where to find it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct NamedSpec {
    /// Where it is, in words for a message.
    pub origin: String,
    /// The name of the ConfigMap that holds it in the cluster, if one does.
    pub config_map: Option<String>,
    pub spec: Result<Spec, String>,
}

impl NamedSpec {
    pub fn new(origin: impl Into<String>, spec: Result<Spec, String>) -> Arc<Self> {
        Arc::new(Self { origin: origin.into(), config_map: None, spec })
    }
}

/// An image's manifest for one platform.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Build {
    pub platform: Platform,
    /// Its newest compatibility artifact, if it has one. The error says why that is not known.
    pub artifact: Result<Option<Arc<NamedSpec>>, String>,
    /// Whether an index lists it. A runtime pulls a lone manifest whatever its platform.
    pub is_listed: bool,
    pub config: Config,
}

impl Build {
    /// An entry of an index, with no artifact.
    pub fn new(platform: Platform) -> Self {
        Self { platform, artifact: Ok(None), is_listed: true, config: Config::Unread }
    }

    /// The place among `platforms` of the one that a runtime would pull, or else of the closest.
    pub fn choose<'a>(
        platforms: impl Iterator<Item = &'a Platform>,
        host: NodePlatform<'_>,
    ) -> Option<(usize, Fit)> {
        let rank = |(place, it): (usize, &Platform)| {
            Some((it.fit(host)?, Reverse(it.windows_build()), place))
        };
        platforms.enumerate().filter_map(rank).min().map(|(fit, _, place)| (place, fit))
    }
}

/// What a registry says about an image.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Inspection {
    pub digest: String,
    pub builds: Vec<Build>,
}

/// The error says why the registry's answer is not known.
pub type Inspected = Result<Arc<Inspection>, String>;

impl Inspection {
    pub fn without_digest(builds: Vec<Build>) -> Inspected {
        Ok(Arc::new(Self { digest: String::new(), builds }))
    }

    /// The build that a container runtime would pull. If the node's architecture is not known,
    /// this is any build that might run there.
    pub(super) fn build_for(&self, host: NodePlatform<'_>) -> Option<(&Build, Fit)> {
        let (place, fit) = Build::choose(self.builds.iter().map(|it| &it.platform), host)?;
        Some((&self.builds[place], fit))
    }

    pub fn platforms(&self) -> String {
        let stated = self.builds.iter().filter(|it| it.platform.is_stated());
        let mut names: Vec<_> = stated.map(|it| it.platform.to_string()).collect();
        names.sort();
        names.dedup();
        names.join(", ")
    }
}

/// One of a pod's images.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Image {
    pub name: String,
    /// `None` if there is no image to inspect, only specs.
    pub inspected: Option<Inspected>,
    /// The administrators' specs. A node must match these as well as the image's own artifact.
    pub specs: Vec<Arc<NamedSpec>>,
    /// Whether an earlier look-up found an artifact that the latest one could not read.
    pub spec_is_lost: bool,
    /// The same for CUDA needs in its config.
    pub cuda_is_lost: bool,
    pub usage: Usage,
}

impl Image {
    pub fn is_known_to_restrict(&self) -> bool {
        matches!(self.inspected, Some(Ok(_))) || !self.specs.is_empty()
    }

    pub fn builds(&self) -> impl Iterator<Item = &Build> + Clone {
        self.inspected.iter().flatten().flat_map(|it| &it.builds)
    }

    pub fn configs(&self) -> impl Iterator<Item = &ImageConfig> {
        self.builds().filter_map(|it| it.config.read())
    }

    /// Whether a verdict on it may depend on NodeFeatures.
    pub fn needs_features(&self) -> bool {
        self.all_specs().next().is_some()
            || self.configs().any(|it| it.cpu.is_some())
            || self.builds().any(|it| it.platform.level().is_some())
    }

    /// Whether it could be Doubtful on some node.
    pub fn may_be_doubtful(&self) -> bool {
        let has_signs =
            |it: &ImageConfig| it.cpu.is_some() || (it.has_needs() && !self.usage.gpus.is_empty());
        self.configs().any(has_signs)
            || self.builds().any(|it| it.config != Config::Unread && it.platform.may_be_doubtful())
    }

    /// Why the look-up of the image, or of an artifact or a config, failed, if it did.
    pub fn failure(&self) -> Option<&String> {
        match self.inspected.as_ref()? {
            Ok(inspection) => inspection.builds.iter().find_map(|build| match &build.config {
                Config::Failed(why) => Some(why),
                Config::Withheld(why) if !self.usage.gpus.is_empty() => Some(why),
                _ => build.artifact.as_ref().err(),
            }),
            Err(why) => Some(why),
        }
    }

    /// Why the pod must be held: a release without the spec could open nodes that it rules out.
    pub fn lost_spec(&self) -> Option<String> {
        let (name, why) = (&self.name, self.failure()?);
        let lost =
            [(self.spec_is_lost, "a compatibility artifact"), (self.cuda_is_lost, "CUDA needs")];
        let (_, what) = lost.into_iter().find(|it| it.0)?;
        Some(format!("Image {name:?} has {what} that cannot be read now: {why}"))
    }

    /// A copy without the name and digest, on which no verdict depends.
    pub fn anonymous(&self) -> Self {
        let inspected = self.inspected.as_ref().map(|inspected| match inspected {
            Ok(inspection) => Inspection::without_digest(inspection.builds.clone()),
            Err(_) => Err(String::new()),
        });
        Self { inspected, specs: self.specs.clone(), usage: self.usage.clone(), ..Self::default() }
    }

    /// Every spec that applies to it on some platform.
    pub fn all_specs(&self) -> impl Iterator<Item = &Arc<NamedSpec>> {
        let builds = self.builds().filter(|_| !self.usage.is_volume);
        builds.flat_map(|it| it.artifact.iter().flatten()).chain(&self.specs)
    }

    /// An administrator can mend a ConfigMap at once, so a mistake there holds pods back. A broken
    /// artifact only makes the verdict Unknown.
    pub fn invalid_spec(&self) -> Option<String> {
        let (origin, why) =
            self.specs.iter().find_map(|it| Some((&it.origin, it.spec.as_ref().err()?)))?;
        Some(format!("Image {:?} has an invalid spec in {origin}: {why}", self.name))
    }
}

/// Image names in which `*` stands for anything.
#[derive(Clone, Debug, Default)]
pub struct ImagePatterns(Vec<WildMatch>);

impl ImagePatterns {
    /// Patterns are separated by white space or commas, which no image name holds, and may be
    /// written as a YAML list. `#` starts a comment.
    pub fn new(text: &str) -> Self {
        let patterns = text
            .lines()
            .flat_map(|line| line.split('#').next())
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || c == ',' || c == '\u{feff}'))
            .map(|pattern| pattern.trim_matches(['"', '\'', '[', ']']))
            .filter(|pattern| !matches!(*pattern, "" | "-"));
        Self(patterns.map(WildMatch::new).collect())
    }

    pub fn as_written(&self) -> Vec<String> {
        self.0.iter().map(WildMatch::pattern).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `spellings` are the equivalent names of one image.
    pub fn cover(&self, spellings: &[String]) -> bool {
        // Matching is quadratic, and a pod's owner can choose both sides.
        let mut plausible = spellings.iter().filter(|it| it.len() <= LONGEST_NAME);
        plausible.any(|name| self.0.iter().any(|pattern| pattern.matches(name)))
    }
}

/// An administrator's spec and the images that it applies to.
#[derive(Debug)]
pub struct SpecBinding {
    pub images: ImagePatterns,
    pub spec: Arc<NamedSpec>,
}

/// The administrators' specs, by the key of the ConfigMap that holds each.
#[derive(Debug, Default)]
pub struct SpecIndex(BTreeMap<String, SpecBinding>);

impl SpecIndex {
    pub fn get(&self, key: &str) -> Option<&SpecBinding> {
        self.0.get(key)
    }

    pub fn set(&mut self, key: &str, binding: Option<SpecBinding>) {
        self.0.remove(key);
        self.0.extend(binding.map(|it| (key.into(), it)));
    }

    pub fn iter(&self) -> impl Iterator<Item = &SpecBinding> {
        self.0.values()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The image of this name, with the specs that apply to it. None applies to a volume.
    pub fn image(&self, name: &str, usage: Usage, inspected: Option<Inspected>) -> Image {
        let spellings = LazyCell::new(|| spellings(name));
        let bindings = self.iter().filter(|it| !usage.is_volume && it.images.cover(&spellings));
        let specs = bindings.map(|it| it.spec.clone()).collect();
        Image { name: name.into(), inspected, specs, usage, ..Image::default() }
    }
}

#[cfg(test)]
impl Image {
    /// An image for these platforms or Linux architectures; with none, one that could not be inspected.
    pub fn built_for(architectures: &str) -> Self {
        let platform = |it: &str| {
            Platform::parse(&if it.contains('/') { it.into() } else { format!("linux/{it}") })
        };
        let build = |it| Build { config: Config::Read(Arc::default()), ..Build::new(platform(it)) };
        let builds: Vec<_> = architectures.split_whitespace().map(build).collect();
        let inspected = if builds.is_empty() {
            Err("no answer".into())
        } else {
            Inspection::without_digest(builds)
        };
        Self { name: "app".into(), inspected: Some(inspected), ..Self::default() }
    }

    pub fn with_artifact(self, text: &str) -> Self {
        let spec = NamedSpec::new("artifact", Spec::parse(text));
        self.with_builds(|it| it.artifact = Ok(Some(spec.clone())))
    }

    pub fn with_builds(self, change: impl FnMut(&mut Build)) -> Self {
        let mut builds = self.inspected.unwrap().unwrap().builds.clone();
        builds.iter_mut().for_each(change);
        Self { inspected: Some(Inspection::without_digest(builds)), ..self }
    }

    /// An amd64 image with these variables, in a container that has a GPU.
    pub fn for_cuda(env: &[&str]) -> Self {
        let config = Config::Read(ImageConfig::with_env(env).into());
        let image = Self::built_for("amd64").with_builds(|it| it.config = config.clone());
        Self { usage: Usage::with_gpu(), ..image }
    }

    pub fn with_spec(mut self, text: &str) -> Self {
        self.specs.push(NamedSpec::new("the spec", Spec::parse(text)));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_may_be_written_as_lines_or_as_a_list() {
        for text in [
            "a/*\nb:1",
            "\u{feff}a/*\r\nb:1\r\n",
            "a/*, b:1",
            "# c\n- \"a/*\"\n- b:1 # c",
            "[\"a/*\", b:1]",
        ] {
            let covered = |image: &str| ImagePatterns::new(text).cover(&[image.into()]);
            let found = ["a/x/y:2", "b:1", "b:11", "c"].map(covered);
            assert_eq!(found, [true, true, false, false], "{text:?}");
        }
    }
}
