//! What is watched, and where in the cache it goes.

use std::sync::Arc;

use anyhow::Result;
use kube::{ResourceExt, api::DynamicObject};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    Admitter, Context, Settings,
    cache::{Cache, put},
    follow::{Follower, Source},
};
use crate::{
    admission::timeout::is_in_line,
    api::{self, Decoded, kinds::Kind, names, queue_status::Observed},
    client::Selector,
    model::{Pod, Workload},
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
        Cache::set_features,
    );
    Filled(filled)
}

pub fn residents(context: &Arc<Context>, tasks: &mut JoinSet<Result<()>>) -> Filled {
    let (unfilled, filled) = mpsc::channel(1);
    let selector =
        Selector::fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed".into());
    Watches { context, tasks, unfilled }.add(
        Source { selector, ..everywhere(Kind::Pod) },
        api::pod::decode_resident,
        Cache::set_resident,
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
    watches.surrounding(everywhere(Kind::Node), api::node::decode, Cache::set_node);
    watches.surrounding(
        everywhere(Kind::DeviceClass),
        api::node::decode_device_class,
        |cache, key, resource| put(&mut cache.cluster.device_classes, key, resource),
    );
    let specs = labelled(Kind::ConfigMap, &settings.system_namespace, names::SPEC_LABEL);
    watches.surrounding(specs, api::compatibility::decode_spec, |cache, key, binding| {
        if let Some(binding) = &binding {
            let problems =
                binding.spec.spec.as_ref().map_or_else(|it| vec![it.clone()], |it| it.defects());
            for error in problems {
                tracing::warn!(spec = key, error, "a compatibility spec has a mistake");
            }
        }
        cache.specs.set(key, binding);
        true
    });
}

fn queueing(watches: &mut Watches<'_>, settings: &Settings) {
    let embedded = settings.admitter == Admitter::Embedded;
    for (label, selector) in names::queue_selectors().into_iter().enumerate() {
        let source = labelled(Kind::Pod, "", &selector);
        watches.add(source, with_object_if_disrupted, move |cache, key, seen| {
            let (pod, object) = seen.unzip();
            if let (Some(pod), Some(Some(object))) = (&pod, object) {
                cache.note_disruption(pod, *object);
            }
            cache.set_pod(label, key, pod);
        });
    }
    watches.add(everywhere(Kind::Workload), api::workload::decode, move |cache, key, workload| {
        let is_ours = |it: &Workload| it.pod.is_some() || it.group.is_some();
        let slim = |it: Workload| if embedded || is_ours(&it) { it } else { of_a_job(it) };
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
        everywhere(Kind::AdmissionCheck),
        api::queue::decode_admission_check,
        |cache, key, controller| put(&mut cache.cluster.admission_checks, key, controller),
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

    watches.add(
        everywhere(Kind::Namespace),
        |it| Ok(it.labels().clone()),
        |cache, key, labels| {
            cache.queueing_generation += 1;
            put(&mut cache.cluster.namespaces, key, labels);
        },
    );
}

fn with_object_if_disrupted(object: &DynamicObject) -> Decoded<(Pod, Option<Box<DynamicObject>>)> {
    let pod = api::pod::decode(object)?;
    let is_due_back = pod.is_disrupted && pod.would_return() && pod.released_by.is_some();
    Ok((pod, is_due_back.then(|| object.clone().into())))
}

/// Of a job's Workload, we need only its name and what it holds or waits for.
fn of_a_job(mut workload: Workload) -> Workload {
    if !is_in_line(&workload) {
        workload.pod_sets = vec![];
    }
    workload.conditions.iter_mut().for_each(|it| it.message = String::new());
    Workload { checks: vec![], other_status: Default::default(), ..workload }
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
