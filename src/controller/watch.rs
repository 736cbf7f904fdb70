//! What is watched, and where in the cache it goes.

use std::{collections::BTreeSet, iter::repeat, sync::Arc};

use anyhow::Result;
use kube::{ResourceExt, api::DynamicObject};
use tokio::sync::mpsc;

use super::{
    AdmitterKind, Cache, Context, ControllerSettings, Tasks, alongside, default_queues::PodChange,
    reflector::Reflector,
};
use crate::{
    admission::timeout::is_in_line,
    api::{
        self, Decoded, kinds::Kind, names, node_feature::FeatureReader, queue_status::Observed,
        slim::RawObject,
    },
    client::Selector,
    model::{Origin, Pod, Workload, condition},
    snapshot::{DecodedObject, KINDS, KindEntry, Watched, nfd_home, put},
};

/// Spawns the watches that `add` names, and returns once each has its first list in the cache.
pub async fn start(
    context: &Arc<Context>,
    tasks: &mut Tasks,
    add: impl FnOnce(&mut Watches),
) -> Result<()> {
    let (unsynced, mut synced) = mpsc::channel(1);
    add(&mut Watches { context, tasks, unsynced });
    alongside(tasks, synced.recv()).await.map(drop)
}

pub fn features(watches: &mut Watches) {
    let reader = Arc::new(FeatureReader::default());
    for (entry, namespace) in feature_watches(&watches.context.settings) {
        let reader = reader.clone();
        let decode = move |object: &RawObject| -> Decoded<DecodedObject> {
            let content = reader.read(object)?;
            Ok(Box::new(|to, key| to.features.set(key, Some(content))))
        };
        let store = |cache: &mut Cache, key: &str, object| cache.set_object(entry, key, object);
        let note_version = |cache: &mut Cache, namespace: &str, version| {
            cache.feature_versions.insert(namespace.into(), version);
        };
        let reflector = Reflector::new(entry.kind, Box::new(decode), Box::new(store));
        watches.spawn(reflector.on_progress(note_version), &namespace, Selector::default());
    }
}

/// An empty name stands for all.
pub fn feature_namespaces(settings: &ControllerSettings) -> BTreeSet<String> {
    feature_watches(settings).map(|(_, namespace)| namespace).collect()
}

fn feature_watches(
    settings: &ControllerSettings,
) -> impl Iterator<Item = (&'static KindEntry, String)> {
    let entries = KINDS.iter().filter(|it| it.watched == Watched::Last);
    entries.flat_map(|entry| repeat(entry).zip(namespaces_of(entry, settings)))
}

pub fn bound_pods(watches: &mut Watches) {
    let bound = Selector::bound_pods();
    watches.add((Kind::Pod, "", bound), api::pod::decode_bound, Cache::set_bound_pod);
}

pub fn jobs(watches: &mut Watches) {
    let queued = Selector::labels(names::KUEUE_QUEUE_LABEL);
    watches.add((Kind::Job, "", queued), api::timing::decode_job, |cache, key, job| {
        put(&mut cache.jobs, key, job);
    });
}

pub fn estimates(watches: &mut Watches) {
    let ours = Selector::fields(format!("metadata.name={}", names::ESTIMATES));
    watches.add((Kind::ConfigMap, "", ours), api::estimates::decode, |cache, key, list| {
        put(&mut cache.estimates, key.split('/').next().unwrap_or(key), list);
    });
}

/// For a namespace that has a default queue. Pods with our label are included, as they may have
/// got it from an earlier default.
pub fn pods_without_node(
    watches: &mut Watches,
    namespace: &str,
    changes: mpsc::UnboundedSender<PodChange>,
) {
    let labels = format!("!{}", names::KUEUE_QUEUE_LABEL);
    let target = (Kind::Pod, namespace, Selector { labels, fields: Some("spec.nodeName=".into()) });
    watches.add(target, api::default_queue::decode, move |_, key, pod| {
        _ = changes.send((key.into(), pod));
    });
}

pub fn for_admission_check(watches: &mut Watches) {
    let all = |kind| (kind, "", Selector::default());
    watches.add(all(Kind::Workload), api::check::decode, |cache, key, it| cache.check.set(key, it));
    watches.add(
        all(Kind::AdmissionCheck),
        api::check::decode_missing_condition,
        |cache, key, it| {
            put(&mut cache.check.inactive, key, it.flatten());
        },
    );
}

pub fn all_but_features(watches: &mut Watches) {
    let (context, settings) = (watches.context, &watches.context.settings);
    watches.add_kinds(Watched::Always);
    if settings.admitter != AdmitterKind::None {
        watches.add_kinds(Watched::WithAdmitter);
    }
    if settings.queues_pods() {
        watches.add_kinds(Watched::WhenQueueing);
        pods_and_workloads(watches, settings);
    }
    if settings.mirrors_specs {
        // No decision depends on these, so readiness does not wait for them.
        let mut unawaited = Watches { context, tasks: watches.tasks, unsynced: mpsc::channel(1).0 };
        let ours = Selector::labels(names::MIRROR_LABEL);
        let target = (Kind::NodeFeatureGroup, nfd_home(&settings.nfd_namespace), ours);
        let uid = |it: &DynamicObject| Ok(it.uid().unwrap_or_default());
        unawaited.add(target, uid, |cache, key, uid| {
            put(&mut cache.feature_groups, key.rsplit('/').next().unwrap_or(key), uid);
        });
    }
    if settings.extender_addresses.is_some() || settings.mirrors_specs {
        let selector = Selector::fields(format!("spec.schedulerName={}", settings.scheduler_name));
        watches.add((Kind::Pod, "", selector), api::pod::decode, |cache, key, pod| {
            cache.scheduled.remove(key);
            cache.scheduled.extend(pod.map(|it| (key.into(), Arc::new(it))));
        });
    }
}

fn pods_and_workloads(watches: &mut Watches, settings: &ControllerSettings) {
    let embedded = settings.admitter == AdmitterKind::Embedded;
    for (label, selector) in names::queue_selectors().into_iter().enumerate() {
        let target = (Kind::Pod, "", Selector::labels(selector));
        watches.add(target, with_object_if_disrupted, move |cache, key, seen| {
            let (pod, object) = seen.unzip();
            if let (Some(pod), Some(Some(object))) = (&pod, object) {
                cache.note_disruption(pod, *object);
            }
            cache.set_pod(label, key, pod);
        });
    }
    let workloads = (Kind::Workload, "", Selector::default());
    let decode = |object: &DynamicObject| {
        Ok((api::workload::decode(object)?, object.labels().contains_key(names::CHECK_LABEL)))
    };
    watches.add(workloads, decode, move |cache, key, seen| {
        let (workload, is_edited) = seen.unzip();
        let is_live = workload.as_ref().is_some_and(|it| !it.is(condition::FINISHED));
        cache.check.has_seen_edits |= is_live && is_edited == Some(true);
        let may_be_ours = |it: &Workload| {
            it.pod.is_some() || it.group.is_some() || it.origin == Origin::Unclaimed
        };
        let slim = |it: Workload| if embedded || may_be_ours(&it) { it } else { slim_foreign(it) };
        cache.set_workload(key, workload.map(slim));
    });
    let ours = Selector::labels(names::POD_UID_LABEL);
    let saved_pods = (Kind::PodTemplate, &*settings.system_namespace, ours);
    watches.add(saved_pods, api::saved_pod::decode_id, Cache::set_saved);
}

fn with_object_if_disrupted(object: &DynamicObject) -> Decoded<(Pod, Option<Box<DynamicObject>>)> {
    let pod = api::pod::decode(object)?;
    let is_due_back = pod.is_disrupted && pod.would_return() && pod.released_by.is_some();
    Ok((pod, is_due_back.then(|| object.clone().into())))
}

/// Of another controller's Workload, we need only its name and what it holds or waits for.
fn slim_foreign(mut workload: Workload) -> Workload {
    if !is_in_line(&workload) && !workload.holds_quota() {
        workload.pod_sets = Default::default();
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

fn namespaces_of(entry: &KindEntry, settings: &ControllerSettings) -> Vec<String> {
    let ControllerSettings { system_namespace, nfd_namespace, kueue_namespace, .. } = settings;
    entry.namespaces(system_namespace, nfd_namespace, kueue_namespace)
}

pub struct Watches<'a> {
    context: &'a Arc<Context>,
    tasks: &'a mut Tasks,
    /// Each watch holds a clone until its first list is in the cache.
    unsynced: mpsc::Sender<()>,
}

impl Watches<'_> {
    fn add_kinds(&mut self, watched: Watched) {
        for entry in KINDS.iter().filter(|it| it.watched == watched) {
            for namespace in namespaces_of(entry, &self.context.settings) {
                self.add_kind(entry, &namespace);
            }
        }
    }

    fn add_kind(&mut self, entry: &'static KindEntry, namespace: &str) {
        let is_queue = entry.kind.is_queue();
        self.add(
            (
                entry.kind,
                namespace,
                Selector { labels: entry.label.into(), fields: entry.fields() },
            ),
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

    /// An empty namespace means all of them.
    fn add<T: Send + 'static>(
        &mut self,
        (kind, namespace, selector): (Kind, &str, Selector),
        decode: impl Fn(&DynamicObject) -> Decoded<T> + Send + Sync + 'static,
        store: impl Fn(&mut Cache, &str, Option<T>) + Send + Sync + 'static,
    ) {
        let decode = Box::new(move |it: &RawObject| decode(&it.parse()?));
        self.spawn(Reflector::new(kind, decode, Box::new(store)), namespace, selector);
    }

    fn spawn<T: Send + 'static>(
        &mut self,
        reflector: Reflector<T>,
        namespace: &str,
        selector: Selector,
    ) {
        let (context, unsynced) = (self.context.clone(), self.unsynced.clone());
        self.tasks.spawn(reflector.run(context, namespace.into(), selector, unsynced));
    }
}
