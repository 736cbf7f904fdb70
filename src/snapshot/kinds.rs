//! The kinds that make up a cluster.

use std::sync::LazyLock;

use kube::ResourceExt;

use super::{KindEntry, Listed, Scope, Watched, put};
use crate::{
    api::{compatibility, kinds::Kind, names, node, queue},
    diagnosis::DataSource,
};

/// In the order in which `tollgate snapshot` prints them.
pub static KINDS: LazyLock<Vec<KindEntry>> = LazyLock::new(|| {
    vec![
        KindEntry::new(
            Kind::Namespace,
            Listed::OnDemand(DataSource::Namespaces),
            |it| Ok(it.labels().clone()),
            |to, key, labels| put(&mut to.cluster.namespaces, key, labels),
        ),
        KindEntry::only_simulated(Kind::PriorityClass),
        KindEntry::new(
            Kind::WorkloadPriorityClass,
            Listed::Always(DataSource::PriorityClasses),
            queue::decode_priority_class,
            |to, key, value| put(&mut to.cluster.priority_classes, key, value),
        ),
        KindEntry::new(
            Kind::ResourceFlavor,
            Listed::Always(DataSource::ResourceFlavors),
            queue::decode_flavor,
            |to, key, flavor| put(&mut to.cluster.flavors, key, flavor),
        ),
        KindEntry::only_simulated(Kind::Cohort),
        KindEntry::new(
            Kind::ClusterQueue,
            Listed::Always(DataSource::ClusterQueues),
            queue::decode_cluster_queue,
            |to, key, queue| put(&mut to.cluster.cluster_queues, key, queue),
        ),
        KindEntry {
            scope: Scope::AllNamespaces,
            ..KindEntry::new(
                Kind::LocalQueue,
                Listed::Always(DataSource::LocalQueues),
                queue::decode_local_queue,
                |to, key, queue| put(&mut to.cluster.local_queues, key, queue),
            )
        },
        KindEntry {
            is_simulated: false,
            ..KindEntry::new(
                Kind::AdmissionCheck,
                Listed::Never,
                queue::decode_admission_check,
                |to, key, controller| put(&mut to.cluster.admission_checks, key, controller),
            )
        },
        KindEntry {
            scope: Scope::SystemNamespace,
            label: names::SPEC_LABEL,
            watched: Watched::Always,
            ..KindEntry::new(
                Kind::ConfigMap,
                Listed::Always(DataSource::Specs),
                compatibility::decode_spec,
                |to, key, binding| {
                    to.specs.set(key, binding);
                    true
                },
            )
        },
        KindEntry {
            scope: Scope::SystemNamespace,
            label: names::SCHEDULER_LABEL,
            ..KindEntry::new(
                Kind::ConfigMap,
                Listed::Always(DataSource::Specs),
                |it| Ok(it.labels().get(names::SCHEDULER_LABEL).cloned().unwrap_or_default()),
                |to, key, name| put(&mut to.cluster.schedulers, key, name),
            )
        },
        KindEntry {
            watched: Watched::Always,
            ..KindEntry::new(
                Kind::Node,
                Listed::Always(DataSource::Nodes),
                node::decode,
                |to, key, node| put(&mut to.cluster.nodes, key, node),
            )
        },
        KindEntry {
            watched: Watched::Always,
            is_simulated: false,
            ..KindEntry::new(
                Kind::DeviceClass,
                Listed::OnDemand(DataSource::DeviceClasses),
                node::decode_device_class,
                |to, key, resource| put(&mut to.cluster.device_classes, key, resource),
            )
        },
        // These can be most of what a cluster stores, and only an image with a spec needs them.
        KindEntry {
            scope: Scope::NfdNamespace,
            watched: Watched::Last,
            ..KindEntry::new(
                Kind::NodeFeature,
                Listed::OnDemand(DataSource::NodeFeatures),
                compatibility::decode_node_feature,
                |to, key, content| to.features.set(key, content),
            )
        },
    ]
});
