//! Keeps the cache in step with the API server.

use std::{collections::HashSet, mem, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use kube::{
    ResourceExt,
    api::DynamicObject,
    runtime::watcher::{self, Event},
};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    Admitter, Context,
    cache::{Cache, put},
};
use crate::{
    api::{self, Decoded, kinds::Kind, names, queue_status::Observed},
    model::namespaced,
};

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Also how long a CRD that is installed later, such as NFD's, can go unnoticed.
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// Starts every watch. The returned future ends when each has delivered its first list.
pub fn start(
    context: &Arc<Context>,
    tasks: &mut JoinSet<Result<()>>,
) -> impl Future<Output = ()> + use<> {
    let (unfilled, mut all_filled) = mpsc::channel::<()>(1);
    let mut watches = Watches { context, tasks, unfilled };
    let settings = &context.settings;
    let embedded = settings.admitter == Admitter::Embedded;
    let everywhere = |kind| Source { kind, namespace: String::new(), selector: String::new() };

    // Selectors cannot say "or", so each queue label needs a watch.
    let selectors = [
        names::QUEUE_LABEL.into(),
        format!("{},!{}", names::KUEUE_QUEUE_LABEL, names::QUEUE_LABEL),
    ];
    for (label, selector) in selectors.into_iter().enumerate() {
        let source = Source { selector, ..everywhere(Kind::Pod) };
        watches
            .add(source, api::pod::decode, move |cache, key, pod| cache.set_pod(label, key, pod));
    }
    watches.add(everywhere(Kind::Workload), api::workload::decode, move |cache, key, workload| {
        cache.set_workload(key, workload.filter(|it| embedded || it.pod.is_some()));
    });

    watches.surrounding(everywhere(Kind::Node), api::node::decode, |cache, key, node| {
        put(&mut cache.cluster.nodes, key, node)
    });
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

    let features =
        Source { namespace: settings.nfd_namespace.clone(), ..everywhere(Kind::NodeFeature) };
    watches.surrounding(
        features,
        api::compatibility::decode_node_feature,
        |cache, key, content| cache.features.set(key, content),
    );
    let specs = Source {
        kind: Kind::ConfigMap,
        namespace: settings.system_namespace.clone(),
        selector: names::SPEC_LABEL.into(),
    };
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

    if embedded {
        watches.add(
            everywhere(Kind::Namespace),
            |it| Ok(it.labels().clone()),
            |cache, key, labels| {
                put(&mut cache.cluster.namespaces, key, labels);
            },
        );
    }
    async move { all_filled.recv().await.unwrap_or_default() }
}

fn observing<T>(
    decode: fn(&DynamicObject) -> Decoded<T>,
) -> impl Fn(&DynamicObject) -> Decoded<(T, Observed)> {
    move |object| Ok((decode(object)?, Observed::of(object)))
}

/// Status is kept apart from the queue, so that a change of status alone wakes no pod.
fn note_status<T>(cache: &mut Cache, key: &str, seen: Option<(T, Observed)>) -> Option<T> {
    cache.queue_statuses.remove(key);
    let (queue, status) = seen?;
    cache.queue_statuses.insert(key.into(), status);
    Some(queue)
}

struct Source {
    kind: Kind,
    /// Empty for all.
    namespace: String,
    selector: String,
}

struct Watches<'a> {
    context: &'a Arc<Context>,
    tasks: &'a mut JoinSet<Result<()>>,
    /// Each watch holds a clone until its first list is in.
    unfilled: mpsc::Sender<()>,
}

impl Watches<'_> {
    /// For things around the pods. `store` says whether anything changed.
    fn surrounding<T: 'static>(
        &mut self,
        source: Source,
        decode: impl Fn(&DynamicObject) -> Decoded<T> + Send + 'static,
        store: fn(&mut Cache, &str, Option<T>) -> bool,
    ) {
        self.add(source, decode, move |cache, key, value| {
            let changed = store(cache, key, value);
            cache.wake_unsettled_if(changed);
        });
    }

    fn add<T>(
        &mut self,
        source: Source,
        decode: impl Fn(&DynamicObject) -> Decoded<T> + Send + 'static,
        store: impl Fn(&mut Cache, &str, Option<T>) + Send + 'static,
    ) {
        let (context, kind) = (self.context.clone(), source.kind);
        let deliver = move |key: &str, object: Option<&DynamicObject>| {
            let value = object.map(&decode).transpose().unwrap_or_else(|error| {
                tracing::warn!(
                    ?kind,
                    name = key,
                    error = error.to_string(),
                    "ignoring an object that cannot be read"
                );
                None
            });
            context.cache.update(|cache| store(cache, key, value));
        };
        self.tasks.spawn(follow(
            self.context.clone(),
            source,
            self.unfilled.clone(),
            Box::new(deliver),
        ));
    }
}

/// Takes an object's key and the object, or `None` if it is gone.
type Deliver = Box<dyn FnMut(&str, Option<&DynamicObject>) + Send>;

async fn follow(
    context: Arc<Context>,
    source: Source,
    unfilled: mpsc::Sender<()>,
    mut deliver: Deliver,
) -> Result<()> {
    let Source { kind, namespace, selector } = source;
    let config = watcher::Config::default().labels(&selector);
    let mut events = pin!(watcher::watcher(context.kubernetes.api(kind, &namespace), config));
    let key = |object: &DynamicObject| match object.namespace() {
        Some(namespace) => namespaced(&namespace, &object.name_any()),
        None => object.name_any(),
    };
    let (mut present, mut unconfirmed) = (HashSet::<String>::new(), HashSet::new());
    let (mut unfilled, mut retry) = (Some(unfilled), FIRST_RETRY);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => {
                unconfirmed.extend(mem::take(&mut present));
                continue;
            }
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let key = key(&object);
                deliver(&key, Some(&object));
                unconfirmed.remove(&key);
                present.insert(key);
            }
            Ok(Event::Delete(object)) => {
                present.remove(&key(&object));
                deliver(&key(&object), None);
            }
            // What a new list lacks was deleted while we were not watching.
            Ok(Event::InitDone) => {
                unconfirmed.drain().for_each(|key| deliver(&key, None));
                unfilled.take();
            }
            Err(error) => {
                match status_code(&error) {
                    Some(404) if kind.may_be_absent() => drop(unfilled.take()),
                    Some(410) => tracing::debug!(?kind, "the watch expired; listing again"),
                    _ => {
                        context.metrics.errors.inc();
                        tracing::warn!(?kind, error = error.to_string(), "cannot watch; retrying");
                    }
                }
                tokio::time::sleep(retry).await;
                retry = SLOWEST_RETRY.min(retry * 2);
                continue;
            }
        }
        retry = FIRST_RETRY;
    }
    Ok(())
}

fn status_code(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}
