//! Which of a pod's images are checked, and what is known about them without a registry.

use std::collections::BTreeMap;

use super::{Evidence, Image, ImagePatterns, SpecIndex, Usage, spellings};
use crate::model::{Pod, Workload};

const MOST_PATTERN_BYTES: usize = 4096;
pub const NOT_PULLED: &str = "with imagePullPolicy Never it does not come from a registry";

/// The images that a pod's placement depends on, each with whether it comes from a registry.
pub fn checked<'a>(pod: &'a Pod, unchecked: &ImagePatterns) -> BTreeMap<&'a String, bool> {
    let own = Some(&pod.unchecked_images).filter(|it| it.len() <= MOST_PATTERN_BYTES);
    let own = own.map(|it| ImagePatterns::new(it)).unwrap_or_default();
    let is_skipped =
        |image| [&own, unchecked].iter().any(|it| !it.is_empty() && it.cover(&spellings(image)));
    let mut images = BTreeMap::new();
    for (name, is_pulled) in named(pod).filter(|it| !is_skipped(it.0)) {
        *images.entry(name).or_default() |= is_pulled;
    }
    images
}

/// Like [`checked`], but with repeats and with the images that are exempt.
pub fn named(pod: &Pod) -> impl Iterator<Item = (&String, bool)> {
    let containers =
        pod.template.all_containers().map(|it| (&it.image, it.image_pull_policy != "Never"));
    containers.chain(pod.template.image_volumes.iter().map(|it| (&it.reference, it.is_pulled)))
}

/// The pod's images with the administrators' specs only, as the simulator asks no registry.
pub fn by_specs_alone(pod: &Pod, unchecked: &ImagePatterns, specs: &SpecIndex) -> Vec<Image> {
    checked(pod, unchecked)
        .into_keys()
        .map(|name| specs.image(name, Usage::of(pod, name), None))
        .collect()
}

/// The pod's images as its annotation describes them, for when a look-up would cost too much.
pub fn as_recorded(pod: &Pod, unchecked: &ImagePatterns, specs: &SpecIndex) -> Vec<Image> {
    let mut images = by_specs_alone(pod, unchecked, specs);
    images.iter_mut().for_each(|it| it.inspected = Some(Err("it was not looked up".into())));
    restore(&mut images, pod, None);
    images
}

/// Fills in failed look-ups from annotations. The pod's owner can write those, so the result must
/// never go into the cache that other pods share.
pub fn restore(images: &mut [Image], pod: &Pod, workload: Option<&Workload>) {
    if images.iter().any(|it| it.failure().is_some()) {
        let evidence = recorded(pod, workload);
        images.iter_mut().for_each(|it| evidence.restore(it));
    }
}

/// The answers of earlier look-ups, from the annotations of the pod and its Workload.
pub fn recorded(pod: &Pod, workload: Option<&Workload>) -> Evidence {
    let records = [workload.and_then(|it| it.evidence.as_deref()), pod.evidence.as_deref()];
    Evidence::parse(records.into_iter().flatten())
}
