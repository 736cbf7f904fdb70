//! What a registry has said about images, in a form that a pod or a Workload can keep.
//!
//! A process that starts during a registry's outage has nothing else to go on.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Build, Image, Inspection, Platform};

/// The suffix on the platform of a build that has a compatibility artifact.
const HAS_SPEC: &str = "+spec";
/// The suffix for a build whose artifacts could not be listed.
const MAY_HAVE_SPEC: &str = "+unknown";

/// The platforms of each image, by the image's name. An image that was never inspected is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence(BTreeMap<String, Vec<String>>);

impl Evidence {
    pub fn of<'a>(images: impl IntoIterator<Item = &'a Image>) -> Self {
        let entry = |image: &Image| {
            let inspection = image.inspected.as_ref()?.as_ref().ok()?;
            let describe = |build: &Build| {
                let suffix = match build.artifact {
                    Ok(None) => "",
                    Err(_) if !image.spec_is_lost => MAY_HAVE_SPEC,
                    _ => HAS_SPEC,
                };
                format!("{}{suffix}", build.platform)
            };
            let mut builds: Vec<_> = inspection.builds.iter().map(describe).collect();
            builds.dedup();
            Some((image.name.clone(), builds))
        };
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
        let (Some(recorded), Some(inspected)) = (self.0.get(&image.name), &image.inspected) else {
            return;
        };
        let recorded: Vec<_> = recorded.iter().map(|text| parse_build(text)).collect();
        let (digest, mut builds) = match inspected {
            Ok(inspection) => (inspection.digest.clone(), inspection.builds.clone()),
            Err(why) => {
                let build = |platform| Build { platform, artifact: Err(why.clone()) };
                (String::new(), recorded.iter().map(|it| build(it.0.clone())).collect())
            }
        };
        for build in builds.iter_mut().filter(|build| build.artifact.is_err()) {
            let suffixes = recorded.iter().filter(|(platform, _)| *platform == build.platform);
            match suffixes.map(|(_, suffix)| *suffix).max_by_key(|suffix| *suffix == HAS_SPEC) {
                Some(HAS_SPEC) => image.spec_is_lost = true,
                Some("") => build.artifact = Ok(None),
                _ => {}
            }
        }
        image.inspected = Some(Ok(Arc::new(Inspection { digest, builds })));
    }
}

fn parse_build(text: &str) -> (Platform, &str) {
    let (name, suffix) = text.split_at(text.find('+').unwrap_or(text.len()));
    let (os, architecture) = name.split_once('/').unwrap_or((name, ""));
    (Platform::new(os, architecture), suffix)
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
        let (record, mut image) = (Evidence::of([known]).to_string(), Image::built_for(""));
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
    fn another_image_or_a_damaged_record_restores_nothing() {
        for record in [r#"{"other":["linux/arm64"]}"#, r#"{"app":"#, "[]", ""] {
            let mut image = Image::built_for("");
            Evidence::parse([record]).restore(&mut image);
            assert_eq!(image, Image::built_for(""), "{record}");
        }
    }
}
