//! What a registry has said about images, in a form that a pod or a Workload can keep.
//!
//! A process that starts during a registry's outage has nothing else to go on.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Build, Config, CudaNeeds, Image, ImageConfig, Inspection, Platform,
    cpu::{CpuLevel, CpuNeed},
};

// Marks that follow a build's platform, each after a `+`. A CPU level's name is one too.
const HAS_SPEC: &str = "spec";
/// Its artifacts could not be listed.
const MAY_HAVE_SPEC: &str = "unknown";
/// Its config has needs that concern a container with a GPU.
const HAS_CUDA: &str = "cuda";
/// Its config could not be fetched.
const MAY_HAVE_CUDA: &str = "no-config";
/// No node has its platform.
const IS_UNREAD: &str = "unread";
/// No index lists it.
const IS_ALONE: &str = "alone";

/// The platforms of each image, by the image's name. An image that was never inspected is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence(BTreeMap<String, Vec<String>>);

impl Evidence {
    pub fn of<'a>(images: impl IntoIterator<Item = &'a Image>) -> Self {
        let entry = |image: &Image| {
            let inspection = image.inspected.as_ref()?.as_ref().ok()?;
            let mut builds: Vec<_> =
                inspection.builds.iter().map(|it| describe(image, it)).collect();
            builds.dedup();
            Some((image.name.clone(), builds))
        };
        // Members of a group can use one image in several ways. The one with a GPU says the most.
        let mut images = Vec::from_iter(images);
        images.sort_by_key(|it| !it.usage.gpus.is_empty());
        Self(images.into_iter().filter_map(entry).collect())
    }

    /// If two records name an image, the later wins. A record that cannot be parsed is ignored.
    pub fn parse<'a>(records: impl IntoIterator<Item = &'a str>) -> Self {
        let parsed = records.into_iter().filter_map(|text| serde_json::from_str::<Self>(text).ok());
        Self(parsed.flat_map(|record| record.0).collect())
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|(image, builds)| self.0.get(image) == Some(builds))
    }

    /// Fills in the parts of a look-up that failed. It never overrides what the registry answered.
    pub fn restore(&self, image: &mut Image) {
        // A release may have pinned the image since the record was made.
        let unpinned = image.name.split('@').next().unwrap_or_default();
        let recorded = self.0.get(&image.name).or(self.0.get(unpinned));
        let (Some(recorded), Some(inspected)) = (recorded, &image.inspected) else { return };
        let recorded: Vec<_> = recorded.iter().map(|text| parse_build(text)).collect();
        let (digest, mut builds) = match inspected {
            Ok(inspection) => (inspection.digest.clone(), inspection.builds.clone()),
            Err(why) => {
                let build = |(platform, marks): &(Platform, Vec<&str>)| Build {
                    platform: platform.clone(),
                    artifact: Err(why.clone()),
                    is_listed: !marks.contains(&IS_ALONE),
                    config: Config::Failed(why.clone()),
                };
                (String::new(), recorded.iter().map(build).collect())
            }
        };
        for build in &mut builds {
            let own = recorded.iter().filter(|(platform, _)| *platform == build.platform);
            let Some(marks) = own.map(|it| it.1.clone()).reduce(|a, b| [a, b].concat()) else {
                continue;
            };
            if build.artifact.is_err() && marks.contains(&HAS_SPEC) {
                image.spec_is_lost = true;
            } else if build.artifact.is_err() && !marks.contains(&MAY_HAVE_SPEC) {
                build.artifact = Ok(None);
            }
            let (has_failed, has_gpu) = (
                matches!(build.config, Config::Failed(_) | Config::Withheld(_)),
                !image.usage.gpus.is_empty(),
            );
            if has_failed && has_gpu && marks.contains(&HAS_CUDA) {
                image.cuda_is_lost = true;
            } else if has_failed && marks.contains(&IS_UNREAD) {
                build.config = Config::Unread;
            } else if has_failed && !(has_gpu && marks.contains(&MAY_HAVE_CUDA)) {
                let level = marks.iter().find_map(|it| CpuLevel::named(it));
                let cpu = level.map(|level| CpuNeed { level, source: "an earlier look-up" });
                build.config = Config::Read(ImageConfig::with_cpu(cpu).into());
            }
        }
        image.inspected = Some(Ok(Arc::new(Inspection { digest, builds })));
    }
}

fn describe(image: &Image, build: &Build) -> String {
    let usage = &image.usage;
    let artifact = match build.artifact {
        _ if usage.is_volume => None,
        Ok(None) => None,
        Err(_) if !image.spec_is_lost => Some(MAY_HAVE_SPEC),
        _ => Some(HAS_SPEC),
    };
    let cuda = match &build.config {
        _ if usage.gpus.is_empty() => None,
        Config::Read(config) => {
            usage.gpus.iter().any(|it| CudaNeeds::of(config, it).is_some()).then_some(HAS_CUDA)
        }
        Config::Failed(_) | Config::Withheld(_) if image.cuda_is_lost => Some(HAS_CUDA),
        Config::Unread => Some(IS_UNREAD),
        _ => Some(MAY_HAVE_CUDA),
    };
    let is_alone = !build.is_listed && (usage.is_volume || build.platform.depends_on_listing());
    let level = build.config.read().and_then(|it| it.cpu).map(|it| it.level.to_string());
    let marks = [artifact, cuda, is_alone.then_some(IS_ALONE), level.as_deref()];
    marks.into_iter().flatten().fold(build.platform.to_string(), |text, mark| text + "+" + mark)
}

fn parse_build(text: &str) -> (Platform, Vec<&str>) {
    let mut parts = text.split('+');
    (Platform::parse(parts.next().unwrap_or_default()), parts.collect())
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::json!(self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_an_outage(known: &Image) -> Image {
        let record = Evidence::of([known]).to_string();
        let mut image = Image { usage: known.usage.clone(), ..Image::built_for("") };
        Evidence::parse([&*record]).restore(&mut image);
        image
    }

    #[test]
    fn platforms_outlast_an_outage_and_an_answer_outweighs_them() {
        let known = Image::built_for("arm64 s390x");
        let evidence = Evidence::of([&known]);
        assert_eq!(evidence.to_string(), r#"{"app":["linux/arm64","linux/s390x"]}"#);
        assert_eq!(after_an_outage(&known), known);

        let mut pushed_again = Image::built_for("amd64");
        evidence.restore(&mut pushed_again);
        assert_eq!(pushed_again, Image::built_for("amd64"));
        assert!(!evidence.includes(&Evidence::of([&pushed_again])));
    }

    #[test]
    fn a_spec_that_cannot_be_read_again_is_lost_and_still_on_record() {
        let known = Image::built_for("amd64").with_artifact("");
        let restored = after_an_outage(&known);
        assert!(restored.spec_is_lost);
        assert_eq!(Evidence::of([&restored]), Evidence::of([&known]));
    }

    #[test]
    fn cuda_needs_that_cannot_be_read_again_hold_only_a_pod_with_a_gpu() {
        let known = Image::for_cuda(&["CUDA_VERSION=13.0"]);
        let restored = after_an_outage(&known);
        assert!(restored.lost_spec().unwrap().contains("CUDA needs"));
        assert_eq!(Evidence::of([&restored]), Evidence::of([&known]));
        let mut withheld =
            known.clone().with_builds(|it| it.config = Config::Withheld("403".into()));
        Evidence::of([&known]).restore(&mut withheld);
        assert!(
            withheld.lost_spec().is_some() && Evidence::of([&withheld]) == Evidence::of([&known])
        );
        for known in [Image { usage: Default::default(), ..known }, Image::for_cuda(&[])] {
            assert_eq!(after_an_outage(&known).failure(), None);
        }
    }

    #[test]
    fn variants_windows_builds_and_cpu_levels_outlast_an_outage() {
        let cpu = Some(CpuNeed { level: CpuLevel::X86V3, source: "an earlier look-up" });
        for known in [
            Image::built_for("linux/amd64/v3 windows/amd64:10.0.17763"),
            Image::built_for("linux/amd64/v3").with_builds(|it| it.is_listed = false),
            Image::built_for("amd64")
                .with_builds(|it| it.config = Config::Read(ImageConfig::with_cpu(cpu).into())),
        ] {
            assert_eq!(after_an_outage(&known), known);
        }
    }

    #[test]
    fn another_image_or_a_damaged_record_restores_nothing() {
        for record in [r#"{"other":["linux/arm64"]}"#, r#"{"app":"#, "[]", ""] {
            let mut image = Image::built_for("");
            Evidence::parse([record]).restore(&mut image);
            assert_eq!(image, Image::built_for(""), "{record}");
        }
    }
}
