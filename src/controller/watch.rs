//! What is watched, and where in the cache it goes.

use std::sync::Arc;

use anyhow::Result;
use kube::{ResourceExt, api::DynamicObject};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    AdmitterKind, Context, ControllerSettings,
    cache::Cache,
    reflector::{Reflector, WatchTarget},
};
use crate::{
    admission::timeout::is_in_line,
    api::{self, Decoded, kinds::Kind, names, queue_status::Observed},
    client::Selector,
    model::{Pod, Workload},
    snapshot::{KINDS, KindEntry, Watched, put},
};

/// Some watches, each of which holds a sender until its first list is in.
pub struct Filled(mpsc::Receiver<()>);

impl Filled {
    pub async fn wait(mut self) {
        self.0.recv().await;
    }
}

pub fn features(context: &Arc<Context>, tasks: &mut JoinSet<Result<()>>) -> Filled {
    let (unfilled, filled) = mpsc::channel(1);
    Watches { context, tasks, unfilled }.add_kinds(Watched::Last);
    Filled(filled)
}

pub fn residents(context: &Arc<Context>, tasks: &mut JoinSet<Result<()>>) -> Filled {
    let (unfilled, filled) = mpsc::channel(1);
    let selector =
        Selector::fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed".into());
    Watches { context, tasks, unfilled }.add(
        WatchTarget { selector, ..everywhere(Kind::Pod) },
        api::pod::decode_resident,
        Cache::set_bound_pod,
    );
    Filled(filled)
}

pub fn all_but_features(context: &Arc<Context>, tasks: &mut JoinSet<Result<()>>) -> Filled {
    let (settings, (unfilled, filled)) = (&context.settings, mpsc::channel(1));
    let mut watches = Watches { context, tasks, unfilled };
    watches.add_kinds(Watched::Always);
    if settings.admitter != AdmitterKind::None {
        watches.add_kinds(Watched::WhenQueueing);
        pods_and_workloads(&mut watches, settings);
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
            WatchTarget { selector, ..everywhere(Kind::Pod) },
            api::pod::decode,
            |cache, key, pod| {
                cache.scheduled.remove(key);
                cache.scheduled.extend(pod.map(|it| (key.into(), Arc::new(it))));
            },
        );
    }
    Filled(filled)
}

fn everywhere(kind: Kind) -> WatchTarget {
    WatchTarget { kind, namespace: String::new(), selector: Selector::default() }
}

fn labelled(kind: Kind, namespace: &str, label: &str) -> WatchTarget {
    WatchTarget { kind, namespace: namespace.into(), selector: Selector::labels(label) }
}

fn pods_and_workloads(watches: &mut Watches<'_>, settings: &ControllerSettings) {
    let embedded = settings.admitter == AdmitterKind::Embedded;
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

fn warn_of_mistakes_in_spec(cache: &Cache, key: &str) {
    let Some(binding) = cache.specs.get(key) else { return };
    for error in binding.spec.spec.as_ref().map_or_else(|it| vec![it.clone()], |it| it.defects()) {
        tracing::warn!(spec = key, error, "a compatibility spec has a mistake");
    }
}

struct Watches<'a> {
    context: &'a Arc<Context>,
    tasks: &'a mut JoinSet<Result<()>>,
    unfilled: mpsc::Sender<()>,
}

impl Watches<'_> {
    fn add_kinds(&mut self, watched: Watched) {
        KINDS.iter().filter(|it| it.watched == watched).for_each(|it| self.add_kind(it));
    }

    fn add_kind(&mut self, entry: &'static KindEntry) {
        let ControllerSettings { system_namespace, nfd_namespace, .. } = &self.context.settings;
        let namespace = entry.namespace(system_namespace, nfd_namespace);
        let is_queue = entry.kind.is_queue();
        self.add(
            labelled(entry.kind, namespace, entry.label),
            move |object| Ok((entry.decode(object)?, is_queue.then(|| Observed::of(object)))),
            move |cache, key, seen| {
                let (update, status) = seen.unzip();
                cache.set_object(entry, key, update);
                if is_queue {
                    cache.set_queue_status(key, status.flatten());
                } else if entry.label == names::SPEC_LABEL {
                    warn_of_mistakes_in_spec(cache, key);
                }
            },
        );
    }

    /// For things that no decision depends on, and so readiness does not wait for.
    fn add_on_the_side<T: Send + 'static>(
        &mut self,
        source: WatchTarget,
        decode: fn(&DynamicObject) -> Decoded<T>,
        store: fn(&mut Cache, &str, Option<T>),
    ) {
        let unheeded = mpsc::channel(1).0;
        Watches { context: self.context, tasks: self.tasks, unfilled: unheeded }
            .add(source, decode, store);
    }

    fn add<T: Send + 'static>(
        &mut self,
        source: WatchTarget,
        decode: impl Fn(&DynamicObject) -> Decoded<T> + Send + Sync + 'static,
        store: impl Fn(&mut Cache, &str, Option<T>) + Send + Sync + 'static,
    ) {
        let reflector = Reflector::new(source.kind, Box::new(decode), Box::new(store));
        self.tasks.spawn(reflector.run(self.context.clone(), source, self.unfilled.clone()));
    }
}
