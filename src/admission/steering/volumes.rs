//! What a pod's volumes mean for its Workload, besides the flavors that they rule out.

use super::FlavorOptions;
use crate::{
    admission::{PendingPod, reason},
    model::{Flavor, Notice, PodVolumes, VolumeAffinity},
    placement::VolumeFit,
};

/// Members of a group can share a pod set only if this is equal for them.
#[derive(Default, PartialEq)]
pub struct VolumeShape {
    /// The flavors that the volumes make a last resort (false), or rule out (true).
    limited: Vec<(String, bool)>,
    /// Those that the whole pod set is taken to have.
    affinities: Vec<VolumeAffinity>,
}

impl FlavorOptions<'_> {
    /// Kueue chooses the nodes of a topology-aware flavor, and an autoscaler the zone of new ones,
    /// by the Workload's node affinity. Neither looks at volumes.
    pub(super) fn volumes_to_pass_on(&self) -> PodVolumes {
        let volumes = || self.snapshot.cluster.volumes.of(self.pod);
        match (self.has_topology(), self.has_checks) {
            (true, _) => volumes(),
            (false, true) => volumes().zonal(),
            (false, false) => PodVolumes::default(),
        }
    }
}

impl PendingPod<'_> {
    /// A pod that no scheduler would place gets no quota. One that was released must be charged.
    pub fn check_claims(&self) -> Result<(), Notice> {
        match &self.evaluator.volumes.not_ready {
            Some(why) if self.pod.released_by.is_none() && !self.is_remote => {
                Err(Notice::new(reason::VOLUME_NOT_READY, why))
            }
            _ => Ok(()),
        }
    }

    pub fn unread_volumes(&self) -> Option<Notice> {
        let message = "Released without regard to its volumes, as Tollgate may not list \
                       PersistentVolumeClaims, PersistentVolumes or StorageClasses";
        self.evaluator.volumes.is_incomplete.then(|| Notice::new(reason::VOLUMES_UNREAD, message))
    }

    /// Volumes split a pod set only where they matter, as a Workload holds few pod sets.
    pub fn volume_shape(&self) -> VolumeShape {
        let Ok(options) = &self.options else { return VolumeShape::default() };
        let limit = |flavor: &&Flavor| match self.evaluator.volume_fit(flavor) {
            VolumeFit::Attachable => None,
            fit => Some((flavor.name.clone(), fit != VolumeFit::OnlyNewNodes)),
        };
        let counts_room = options.all.iter().any(|it| it.is_fixed_pool);
        let shared = if counts_room && !options.has_topology() {
            self.evaluator.volumes.clone().zonal()
        } else {
            options.volumes_to_pass_on()
        };
        VolumeShape {
            limited: options.all.iter().filter_map(limit).collect(),
            affinities: shared.affinities().cloned().collect(),
        }
    }
}
