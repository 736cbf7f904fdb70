//! Pins a pod's images to the digests that were judged, so that a moved tag cannot change what runs.

use std::collections::BTreeMap;

use super::{PendingPod, reason};
use crate::model::{Notice, first_few};

impl PendingPod<'_> {
    /// The new name of each image, and a warning about those that cannot have one.
    pub(super) fn pins(&self) -> (BTreeMap<String, String>, Option<Notice>) {
        let (mut pins, mut unknown) = (BTreeMap::new(), Vec::new());
        // A new name would restart a container that runs already.
        if !self.pod.pins_images.unwrap_or(self.snapshot.policy.pins_images)
            || self.pod.node.is_some()
        {
            return (pins, None);
        }
        for image in self.images.iter().filter(|it| !it.name.contains('@')) {
            let inspection = image.inspected.iter().flatten().next();
            // The API server lets no volume of a pod change.
            match inspection.filter(|it| !it.digest.is_empty() && !image.usage.is_volume) {
                Some(it) => {
                    drop(pins.insert(image.name.clone(), format!("{}@{}", image.name, it.digest)))
                }
                None => unknown.push(format!("{:?}", image.name)),
            }
        }
        let warning = |names| {
            let message = format!(
                "Not pinned, as it is a volume or its registry gave no digest: {}",
                first_few(3, names)
            );
            Notice::new(reason::NOT_PINNED, message)
        };
        (pins, Some(unknown).filter(|it| !it.is_empty()).map(warning))
    }
}
