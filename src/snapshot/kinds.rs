//! The kinds that make up a cluster.

use std::{collections::BTreeMap, mem, sync::LazyLock};

use kube::{ResourceExt, api::DynamicObject};

use super::{KindEntry, Listed, Scope, Stores, Watched, put, replace};
use crate::{
    api::{
        Decoded, compatibility, dra, kinds::Kind, kueue_config, names, node, queue, slim::UNLISTED,
        volume,
    },
    diagnosis::DataSource,
    model::{Cluster, DeviceClaim, Known, LocalQueue, Volumes},
};

/// In the order in which `tollgate snapshot` prints them.
pub static KINDS: LazyLock<Vec<KindEntry>> = LazyLock::new(|| {
    let labels = |it: &DynamicObject| Ok(it.labels().clone());
    let scheduler = |it: &DynamicObject| {
        Ok(it.labels().get(names::SCHEDULER_LABEL).cloned().unwrap_or_default())
    };
    vec![
        KindEntry {
            listed: Listed::OnDemand(DataSource::Namespaces),
            ..in_map(Kind::Namespace, labels, |it| &mut it.namespaces)
        },
        only_simulated(Kind::PriorityClass),
        KindEntry {
            listed: Listed::Always(DataSource::PriorityClasses),
            ..in_map(Kind::WorkloadPriorityClass, queue::decode_priority_class, |it| {
                &mut it.priority_classes
            })
        },
        KindEntry {
            watched: Watched::WithAdmitter,
            listed: Listed::Always(DataSource::ResourceFlavors),
            ..in_map(Kind::ResourceFlavor, queue::decode_flavor, |it| &mut it.flavors)
        },
        // Kueue applies these, so only forecasts and simulations need them.
        KindEntry {
            watched: Watched::Never,
            listed: Listed::OnDemand(DataSource::Cohorts),
            ..in_map(Kind::Cohort, queue::decode_cohort, |it| &mut it.cohorts)
        },
        KindEntry {
            watched: Watched::Never,
            listed: Listed::OnDemand(DataSource::Topologies),
            ..in_map(Kind::Topology, queue::decode_topology, |it| &mut it.topologies)
        },
        KindEntry {
            watched: Watched::WithAdmitter,
            listed: Listed::Always(DataSource::ClusterQueues),
            ..in_map(Kind::ClusterQueue, queue::decode_cluster_queue, |it| &mut it.cluster_queues)
        },
        KindEntry {
            scope: Scope::AllNamespaces,
            watched: Watched::WithAdmitter,
            listed: Listed::Always(DataSource::LocalQueues),
            ..KindEntry::new(Kind::LocalQueue, queue::decode_local_queue, store_local_queue)
        },
        KindEntry {
            watched: Watched::WithAdmitter,
            listed: Listed::OnDemand(DataSource::KueueConfiguration),
            ..in_map(Kind::AdmissionCheck, queue::decode_admission_check, |it| {
                &mut it.admission_checks
            })
        },
        KindEntry {
            scope: Scope::SystemNamespace,
            label: names::SPEC_LABEL,
            watched: Watched::Always,
            listed: Listed::Always(DataSource::Specs),
            ..KindEntry::new(Kind::ConfigMap, compatibility::decode_spec, |to, key, binding| {
                to.specs.set(key, binding);
                true
            })
        },
        KindEntry {
            scope: Scope::SystemNamespace,
            label: names::SCHEDULER_LABEL,
            listed: Listed::Always(DataSource::Specs),
            ..in_map(Kind::ConfigMap, scheduler, |it| &mut it.schedulers)
        },
        KindEntry {
            scope: Scope::KueueNamespace,
            ..of_kueue(
                kueue_config::CONFIG_MAP,
                KindEntry::new(Kind::ConfigMap, kueue_config::decode, |to, _, value| {
                    replace(&mut to.cluster.kueue.configuration, value)
                }),
            )
        },
        of_kueue(
            kueue_config::WORKLOAD_CRD,
            KindEntry::new(
                Kind::CustomResourceDefinition,
                kueue_config::decode_schema,
                |to, _, value| replace(&mut to.cluster.kueue.schema, value),
            ),
        ),
        KindEntry {
            watched: Watched::Always,
            listed: Listed::Always(DataSource::Nodes),
            ..in_map(Kind::Node, node::decode, |it| &mut it.nodes)
        },
        of_dra(
            (Scope::Cluster, DataSource::DeviceClasses),
            KindEntry::new(Kind::DeviceClass, dra::decode_device_class, |to, key, class| {
                let (resource, is_for_gpus) = class.unzip();
                let gpu_classes = &mut to.cluster.dra.gpu_classes;
                let changed = match is_for_gpus {
                    Some(true) => gpu_classes.insert(key.into()),
                    _ => gpu_classes.remove(key),
                };
                put(&mut to.cluster.device_classes, key, resource) || changed
            }),
        ),
        KindEntry {
            field: dra::GPU_SLICES,
            ..of_dra(
                (Scope::Cluster, DataSource::ResourceSlices),
                KindEntry::new(Kind::ResourceSlice, dra::decode_slice, |to, key, content| {
                    to.cluster.dra.set_slice(key, content)
                }),
            )
        },
        of_dra(
            (Scope::AllNamespaces, DataSource::ResourceClaims),
            KindEntry::new(Kind::ResourceClaim, dra::decode_claim, |to, key, requests| {
                to.cluster.dra.set_claim(DeviceClaim::Claim(key.into()), requests)
            }),
        ),
        of_dra(
            (Scope::AllNamespaces, DataSource::ResourceClaims),
            KindEntry::new(
                Kind::ResourceClaimTemplate,
                dra::decode_claim_template,
                |to, key, requests| {
                    to.cluster.dra.set_claim(DeviceClaim::Template(key.into()), requests)
                },
            ),
        ),
        KindEntry {
            scope: Scope::AllNamespaces,
            listed: Listed::OnDemand(DataSource::PersistentVolumeClaims),
            ..storage(Kind::PersistentVolumeClaim, volume::decode_claim, |it| &mut it.claims)
        },
        KindEntry {
            listed: Listed::OnDemand(DataSource::PersistentVolumes),
            ..storage(Kind::PersistentVolume, volume::decode_volume, |it| &mut it.volumes)
        },
        KindEntry {
            listed: Listed::OnDemand(DataSource::StorageClasses),
            ..storage(Kind::StorageClass, volume::decode_class, |it| &mut it.classes)
        },
        // These can be most of what a cluster stores, and only an image with a spec needs them.
        KindEntry {
            scope: Scope::NfdNamespace,
            watched: Watched::Last,
            listed: Listed::OnDemand(DataSource::NodeFeatures),
            ..KindEntry::new(
                Kind::NodeFeature,
                compatibility::decode_node_feature,
                |to, key, content| to.features.set(key, content),
            )
        },
    ]
});

/// A kind that is stored in one of the maps of [`Cluster`].
fn in_map<T: PartialEq + Send + Sync + 'static>(
    kind: Kind,
    decode: fn(&DynamicObject) -> Decoded<T>,
    map: fn(&mut Cluster) -> &mut BTreeMap<String, T>,
) -> KindEntry {
    KindEntry::new(kind, decode, move |to, key, value| put(map(to.cluster), key, value))
}

/// Kueue rewrites a queue's past usage every few minutes, and that is no reason for a resync.
fn store_local_queue(to: Stores<'_>, key: &str, queue: Option<LocalQueue>) -> bool {
    let queues = &mut to.cluster.local_queues;
    if let (Some(old), Some(new)) = (queues.get_mut(key), &queue) {
        old.consumed.clone_from(&new.consumed);
    }
    put(queues, key, queue)
}

/// One such object concerns only the pods that use it, which [`Volumes::take_changes`] leads to.
/// So only a change in whether the kind can be listed counts as a change of the cluster.
fn storage<T: PartialEq + Send + Sync + 'static>(
    kind: Kind,
    decode: fn(&DynamicObject) -> Decoded<T>,
    table: fn(&mut Volumes) -> &mut Known<T>,
) -> KindEntry {
    let entry = KindEntry::new(kind, decode, move |to, key, value| {
        let table = table(&mut to.cluster.volumes);
        if key == UNLISTED {
            return mem::replace(&mut table.is_partial, value.is_some()) != value.is_some();
        }
        table.set(key, value);
        false
    });
    KindEntry { is_simulated: false, ..entry }
}

fn of_dra((scope, source): (Scope, DataSource), entry: KindEntry) -> KindEntry {
    let (watched, listed) = (Watched::Always, Listed::OnDemand(source));
    // These two decide what Kueue charges for devices.
    let is_simulated = matches!(entry.kind, Kind::DeviceClass | Kind::ResourceClaimTemplate);
    KindEntry { scope, watched, listed, is_simulated, ..entry }
}

/// One object that describes the Kueue that is installed.
fn of_kueue(object_name: &'static str, entry: KindEntry) -> KindEntry {
    let listed = Listed::OnDemand(DataSource::KueueConfiguration);
    KindEntry { object_name, listed, is_simulated: false, ..entry }
}

/// A kind that no decision needs, and that the simulator interprets by itself.
fn only_simulated(kind: Kind) -> KindEntry {
    KindEntry { watched: Watched::Never, ..KindEntry::new(kind, |_| Ok(()), |_, _, _| false) }
}
