//! What is watched, and where in the cache it goes.

use std::sync::Arc;

use anyhow::Result;
use kube::{ResourceExt, api::DynamicObject};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    Admitter, Context, Settings,
    cache::{Cache, put},
    follow::{Follower, Source},
    kubernetes::Selector,
};
use crate::{
    api::{self, Decoded, kinds::Kind, names, queue_status::Observed},
    model::Workload,
};

/// Some watches, each of which holds a sender until its first list is in.
pub struct Filled(mpsc::Receiver<()>);

impl Filled {
    pub async fn wait(mut self) {
        self.0.recv().await;
    }
}

pub fn features(context: &Arc<Context>, tasks: &mut JoinSet<Result<()>>) -> Filled {
    let (namespace, (unfilled, filled)) =
        (context.settings.nfd_namespace.clone(), mpsc::channel(1));
    Watches { context, tasks, unfilled }.surrounding(
        Source { namespace, ..everywhere(Kind::NodeFeature) },
        api::compatibility::decode_node_feature,
        |cache, key, content| cache.features.set(key, content),
    );
    Filled(filled)
}

pub fn all_but_features(context: &Arc<Context>, tasks: &mut JoinSet<Result<()>>) -> Filled {
    let (settings, (unfilled, filled)) = (&context.settings, mpsc::channel(1));
    let mut watches = Watches { context, tasks, unfilled };
    compatibility(&mut watches, settings);
    if settings.admitter != Admitter::None {
        queueing(&mut watches, settings);
    }
    if settings.mirrors_specs {
        let groups = labelled(Kind::NodeFeatureGroup, &settings.nfd_namespace, names::MIRROR_LABEL);
        watches.add_on_the_side(
            groups,
            |it| Ok(it.uid().unwrap_or_default()),
            |cache, key, uid| {
                put(&mut cache.feature_groups, key.rsplit('/').next().unwrap_or(key), uid);
            },
        );
    }
    if settings.extender_addresses.is_some() || settings.mirrors_specs {
        let selector = Selector::fields(format!("spec.schedulerName={}", settings.scheduler_name));
        watches.add(
            Source { selector, ..everywhere(Kind::Pod) },
            api::pod::decode,
            |cache, key, pod| {
                cache.scheduled.remove(key);
                cache.scheduled.extend(pod.map(|it| (key.into(), Arc::new(it))));
            },
        );
    }
    Filled(filled)
}

fn everywhere(kind: Kind) -> Source {
    Source { kind, namespace: String::new(), selector: Selector::default() }
}

fn labelled(kind: Kind, namespace: &str, label: &str) -> Source {
    Source { kind, namespace: namespace.into(), selector: Selector::labels(label) }
}

fn compatibility(watches: &mut Watches<'_>, settings: &Settings) {
    watches.surrounding(everywhere(Kind::Node), api::node::decode, |cache, key, node| {
        put(&mut cache.cluster.nodes, key, node)
    });
    let specs = labelled(Kind::ConfigMap, &settings.system_namespace, names::SPEC_LABEL);
    watches.surrounding(specs, api::compatibility::decode_spec, |cache, key, binding| {
        cache.specs.remove(key);
        if let Some(binding) = binding {
            let problems =
                binding.spec.spec.as_ref().map_or_else(|it| vec![it.clone()], |it| it.defects());
            for error in problems {
                tracing::warn!(spec = key, error, "a compatibility spec has a mistake");
            }
            cache.specs.insert(key.into(), binding);
        }
        true
    });
}

fn queueing(watches: &mut Watches<'_>, settings: &Settings) {
    let embedded = settings.admitter == Admitter::Embedded;
    for (label, selector) in names::queue_selectors().into_iter().enumerate() {
        let source = labelled(Kind::Pod, "", &selector);
        watches
            .add(source, api::pod::decode, move |cache, key, pod| cache.set_pod(label, key, pod));
    }
    watches.add(everywhere(Kind::Workload), api::workload::decode, move |cache, key, workload| {
        let is_ours = |it: &Workload| it.pod.is_some() || it.group.is_some();
        let slim = |it: Workload| if embedded || is_ours(&it) { it } else { only_named(it) };
        cache.set_workload(key, workload.map(slim));
    });
    let saved_pods = labelled(Kind::PodTemplate, &settings.system_namespace, names::POD_UID_LABEL);
    watches.add(saved_pods, api::saved_pod::decode_id, Cache::set_saved);

    watches.surrounding(
        everywhere(Kind::ResourceFlavor),
        api::queue::decode_flavor,
        |cache, key, flavor| put(&mut cache.cluster.flavors, key, flavor),
    );
    watches.surrounding(
        everywhere(Kind::WorkloadPriorityClass),
        api::queue::decode_priority_class,
        |cache, key, value| put(&mut cache.cluster.priority_classes, key, value),
    );
    watches.surrounding(
        everywhere(Kind::ClusterQueue),
        observing(api::queue::decode_cluster_queue),
        |cache, key, queue| {
            let queue = note_status(cache, key, queue);
            put(&mut cache.cluster.cluster_queues, key, queue)
        },
    );
    watches.surrounding(
        everywhere(Kind::LocalQueue),
        observing(api::queue::decode_local_queue),
        |cache, key, queue| {
            let queue = note_status(cache, key, queue);
            put(&mut cache.cluster.local_queues, key, queue)
        },
    );

    watches.surrounding(
        labelled(Kind::ConfigMap, &settings.system_namespace, names::SCHEDULER_LABEL),
        |it| Ok(it.labels().get(names::SCHEDULER_LABEL).cloned().unwrap_or_default()),
        |cache, key, name| put(&mut cache.cluster.schedulers, key, name),
    );

    if embedded {
        watches.add(
            everywhere(Kind::Namespace),
            |it| Ok(it.labels().clone()),
            |cache, key, labels| {
                cache.queueing_generation += 1;
                put(&mut cache.cluster.namespaces, key, labels);
            },
        );
    }
}

/// Of a job's Workload, all we need is to say that it displaced a pod.
fn only_named(workload: Workload) -> Workload {
    let Workload { namespace, name, uid, owner, priority, .. } = workload;
    Workload { namespace, name, uid, owner, priority, ..Workload::default() }
}

fn observing<T>(
    decode: fn(&DynamicObject) -> Decoded<T>,
) -> impl Fn(&DynamicObject) -> Decoded<(T, Observed)> {
    move |object| Ok((decode(object)?, Observed::of(object)))
}

/// Status is kept apart from the queue, so that a change of status alone wakes no pod.
fn note_status<T>(cache: &mut Cache, key: &str, seen: Option<(T, Observed)>) -> Option<T> {
    cache.queueing_generation += 1;
    cache.queue_statuses.remove(key);
    let (queue, status) = seen?;
    cache.queue_statuses.insert(key.into(), status);
    Some(queue)
}

struct Watches<'a> {
    context: &'a Arc<Context>,
    tasks: &'a mut JoinSet<Result<()>>,
    unfilled: mpsc::Sender<()>,
}

impl Watches<'_> {
    /// For things around the pods. `store` says whether anything changed.
    fn surrounding<T: Send + 'static>(
        &mut self,
        source: Source,
        decode: impl Fn(&DynamicObject) -> Decoded<T> + Send + Sync + 'static,
        store: fn(&mut Cache, &str, Option<T>) -> bool,
    ) {
        self.add(source, decode, move |cache, key, value| {
            let changed = store(cache, key, value);
            cache.wake_unsettled_if(changed);
        });
    }

    /// For things that no decision depends on, and so readiness does not wait for.
    fn add_on_the_side<T: Send + 'static>(
        &mut self,
        source: Source,
        decode: fn(&DynamicObject) -> Decoded<T>,
        store: fn(&mut Cache, &str, Option<T>),
    ) {
        let unheeded = mpsc::channel(1).0;
        Watches { context: self.context, tasks: self.tasks, unfilled: unheeded }
            .add(source, decode, store);
    }

    fn add<T: Send + 'static>(
        &mut self,
        source: Source,
        decode: impl Fn(&DynamicObject) -> Decoded<T> + Send + Sync + 'static,
        store: impl Fn(&mut Cache, &str, Option<T>) + Send + Sync + 'static,
    ) {
        let follower =
            Follower::new(self.context.clone(), source, Box::new(decode), Box::new(store));
        self.tasks.spawn(follower.run(self.unfilled.clone()));
    }
}
