//! Admissions whose pods have not been seen to be released yet.
//!
//! If someone deletes such a Workload, the release may be under way, or done and not yet shown by
//! the watch on pods. The Workload is counted a little longer, until the pod can be counted instead.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{controller::cache::Cache, model::Workload, quota};

const TIME_TO_SHOW: Duration = Duration::from_secs(5);

/// By UID: the Workload as admitted, and when it was first found to be gone.
#[derive(Default)]
pub struct PendingReleases(HashMap<String, (Arc<Workload>, Option<Instant>)>);

impl PendingReleases {
    pub fn add(&mut self, admitted: Workload) {
        self.0.insert(admitted.uid.clone(), (Arc::new(admitted), None));
    }

    pub fn refresh(&mut self, cache: &Cache, now: Instant) {
        self.0.retain(|_, (workload, gone_since)| {
            match cache.latest(workload) {
                Some(current) => *workload = current.clone(),
                None => *gone_since = gone_since.or(Some(now)),
            }
            let mut pods = quota::pods_of(workload).filter_map(|it| cache.pod(it));
            workload.holds_quota()
                && gone_since.is_none_or(|it| now < it + TIME_TO_SHOW)
                && pods
                    .any(|it| it.is_live() && !it.is_released_by(workload) && !it.revokes(workload))
        });
    }

    /// The deleted Workloads whose quota still counts.
    pub fn deleted(&self) -> impl Iterator<Item = &Workload> {
        self.0.values().filter(|(_, gone_since)| gone_since.is_some()).map(|(it, _)| it.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Pod, fixtures::*};

    #[test]
    fn a_deleted_workload_is_counted_while_its_pods_release_could_still_show() {
        let admitted = workload("w", "cpu=1").admitted_to("spot");
        let released = Pod { released_by: Some("w".into()), ..pod("") };
        let revoked = Pod { revocation: pod("").revocation_of(&admitted), ..pod("") };
        for (pod, seconds, expected) in [
            (Some(pod("")), 4, 1),
            (Some(pod("")), 5, 0),
            (Some(released), 0, 0),
            (Some(revoked), 0, 0),
            (None, 0, 0),
        ] {
            let (mut cache, mut pending) = (Cache::default(), PendingReleases::default());
            cache.set_pod(0, "ns/pod", pod);
            pending.add(admitted.clone());
            let start = Instant::now();
            pending.refresh(&cache, start);
            pending.refresh(&cache, start + Duration::from_secs(seconds));
            assert_eq!(pending.deleted().count(), expected);
        }
    }
}
