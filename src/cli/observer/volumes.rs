//! Reads one pod's volumes by name. A cluster can have tens of thousands, and few may list them.

use super::{Decode, Observer};
use crate::{
    api::{kinds::Kind, volume},
    diagnosis::DataSource::{self, PersistentVolumeClaims, PersistentVolumes, StorageClasses},
    model::{ClaimState, Pod, is_object_name, namespaced},
};

impl Observer<'_> {
    pub(super) async fn read_volumes(&mut self, pod: &Pod) {
        let namespace = pod.id.namespace.as_str();
        for own in &pod.claims {
            let target = (Kind::PersistentVolumeClaim, namespace, own.name.as_str());
            let claim = self.fetch(PersistentVolumeClaims, target, volume::decode_claim).await;
            let Some(claim) = claim else { continue };
            if let Some(claim) = &claim {
                self.read_volume_or_class(&claim.state).await;
            }
            self.view.cluster.volumes.claims.set(&namespaced(namespace, &own.name), claim);
        }
    }

    async fn read_volume_or_class(&mut self, claim: &ClaimState) {
        match claim {
            ClaimState::Bound(name) => {
                let target = (Kind::PersistentVolume, "", &**name);
                if let Some(it) = self.fetch(PersistentVolumes, target, volume::decode_volume).await
                {
                    self.view.cluster.volumes.volumes.set(name, it);
                }
            }
            ClaimState::Pending(Some(name)) => {
                let target = (Kind::StorageClass, "", &**name);
                if let Some(it) = self.fetch(StorageClasses, target, volume::decode_class).await {
                    self.view.cluster.volumes.classes.set(name, it);
                }
            }
            ClaimState::Pending(None) | ClaimState::Deleting => {}
        }
    }

    /// `None` if it cannot be read, and `Some(None)` if it does not exist.
    async fn fetch<T>(
        &mut self,
        source: DataSource,
        (kind, namespace, name): (Kind, &str, &str),
        decode: Decode<T>,
    ) -> Option<Option<T>> {
        // A pod or claim may name anything here, and the name goes into a URL.
        if !is_object_name(name) {
            return Some(None);
        }
        let outcome = self.kubernetes.object(kind, namespace, name).read(decode).await;
        self.seen(source, outcome)
    }
}
