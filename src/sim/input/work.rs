//! Turns a scenario's pods and jobs into manifests of pods.

use std::{collections::HashSet, sync::Arc};

use kube::ResourceExt;

use super::{
    Catalog, Error, Fault, Origin, PodManifest,
    catalog::check_names,
    document::ManifestObject,
    jobs::{Job, JobSet},
    notes::Notes,
    pod_notes::pod_notes,
    pods::{MOST_PODS, form_groups},
};
use crate::{
    api::names,
    model::{Cluster, namespaced},
};

pub struct WorkLoader<'a> {
    pub cluster: &'a Cluster,
    pub catalog: &'a Catalog,
    pub notes: &'a mut Notes,
}

impl WorkLoader<'_> {
    pub fn load(&mut self, objects: Vec<ManifestObject>) -> Result<Vec<PodManifest>, Error> {
        let key = |object: &ManifestObject, kind: &str, name: &str| {
            format!("{kind} {}", namespaced(&object.body.namespace().unwrap_or_default(), name))
        };
        let owners = objects.iter().filter(|it| it.kind != "Workload");
        let given =
            HashSet::<_>::from_iter(owners.map(|it| key(it, &it.kind, &it.body.name_any())));
        let (mut manifests, mut origins, mut count) = (Vec::new(), Vec::new(), 0);
        for mut object in objects {
            let mut owners = object.body.owner_references().iter();
            if owners.any(|it| given.contains(&key(&object, &it.kind, &it.name))) {
                self.notes.add(&object.origin, "ignoring it, as its owner is given too");
                continue;
            }
            let found =
                if object.kind == "Pod" { self.lone(&mut object) } else { self.job(&object) };
            for manifest in found.map_err(|it| object.origin.error(it))? {
                count += manifest.count();
                if count > MOST_PODS as usize {
                    return Err(object
                        .origin
                        .error(Fault(format!("this makes over {MOST_PODS} pods in all"))));
                }
                self.note_faults(&object.origin, &manifest);
                manifests.push(manifest);
                origins.push(object.origin.clone());
            }
        }
        form_groups(&mut manifests).map_err(|(index, fault)| origins[index].error(fault))?;
        Ok(manifests)
    }

    fn lone(&mut self, object: &mut ManifestObject) -> Result<Vec<PodManifest>, Fault> {
        let mut manifest = self.complete(object)?;
        if !manifest.pod.is_live() {
            self.notes.add(&object.origin, "ignoring it, as its status says that it has finished");
            return Ok(vec![]);
        }
        if manifest.is_kueues && !self.is_managed(object) {
            (manifest.is_kueues, Arc::make_mut(&mut manifest.pod).queue) = (false, None);
        }
        if manifest.is_kueues {
            self.note_integration(object);
        }
        Ok(vec![manifest])
    }

    fn note_integration(&mut self, object: &ManifestObject) {
        let (kind, kueue) = (object.kind.to_lowercase(), self.cluster.kueue.configuration.as_ref());
        let all = kueue.map_or(&[][..], |it| &it.frameworks);
        if kind != "workload"
            && !all.is_empty()
            && all.iter().all(|it| it.rsplit('/').next() != Some(&kind))
        {
            let text = format!(
                "it is queued here, although Kueue's configuration has the {kind} integration off"
            );
            self.notes.add(&object.origin, text);
        }
    }

    fn complete(&mut self, pod: &mut ManifestObject) -> Result<PodManifest, Fault> {
        let manifest = self.catalog.complete(pod, self.notes)?;
        for text in pod_notes(&pod.body).into_iter().filter(|_| manifest.pod.is_live()) {
            self.notes.add_times(&pod.origin, text, manifest.arrivals.len().max(1));
        }
        Ok(manifest)
    }

    /// A namespace that is not given is taken to be one that Kueue manages.
    fn is_managed(&mut self, object: &ManifestObject) -> bool {
        let labels = object.body.namespace().and_then(|it| self.cluster.namespaces.get(&it));
        let known = self.cluster.kueue.managed_namespaces().zip(labels);
        let is_managed = known.is_none_or(|(selector, labels)| selector.matches(labels));
        if !is_managed {
            let text = "it is not queued, as Kueue's managedJobsNamespaceSelector leaves out its namespace";
            self.notes.add(&object.origin, text);
        }
        is_managed
    }

    /// The LocalQueue in which Kueue queues the job, if it does.
    fn queue_of(&mut self, object: &ManifestObject, job: &Job) -> Option<String> {
        if let Some(workload) = &job.workload {
            return Some(workload.queue.clone());
        }
        let of_pods = |key: &str| job.sets.first()?.template["metadata"]["labels"][key].as_str();
        let own = object.body.labels().get(names::KUEUE_QUEUE_LABEL).map(String::as_str);
        let own = own
            .or_else(|| of_pods(names::KUEUE_QUEUE_LABEL).filter(|_| object.kind == "Deployment"));
        let default = namespaced(&object.body.namespace().unwrap_or_default(), "default");
        let configuration = self.cluster.kueue.configuration.as_ref();
        let queue = match own {
            Some(queue) => queue,
            None if of_pods(names::QUEUE_LABEL).is_some() => return None,
            None if self.cluster.local_queues.contains_key(&default) => "default",
            None if configuration.is_some_and(|it| it.manages_jobs_without_queue_name) => "(none)",
            None => return None,
        };
        self.is_managed(object).then(|| queue.into())
    }

    fn job(&mut self, object: &ManifestObject) -> Result<Vec<PodManifest>, Fault> {
        check_names(object)?;
        if [names::POD_UID_LABEL, names::GROUP_LABEL]
            .iter()
            .any(|it| object.body.labels().contains_key(*it))
        {
            self.notes.add(&object.origin, "ignoring it, as Tollgate makes it for its pods");
            return Ok(vec![]);
        }
        let mut job = Job::of(object)?;
        if job.sets.is_empty() && job.notes.is_empty() {
            job.notes.push("ignoring it, as it has no pods".into());
        }
        self.notes.unsupported(&object.origin, job.unsupported.drain(..));
        job.notes.drain(..).for_each(|it| self.notes.add(&object.origin, it));
        let queue = self.queue_of(object, &job);
        if queue.is_some() {
            self.note_integration(object);
        } else if object.body.data["spec"]["suspend"] == true {
            self.notes.add(&object.origin, "ignoring it, as it is suspended and in no queue");
            return Ok(vec![]);
        }
        let mut manifests = Vec::new();
        for set in &job.sets {
            let mut pod = set.as_pod(object, queue.as_deref());
            if queue.is_none() {
                pod.body.labels_mut().remove(names::KUEUE_QUEUE_LABEL);
            }
            let in_template = |Fault(it)| {
                Fault(if it.starts_with("spec") { format!("{}.{it}", set.path) } else { it })
            };
            let mut manifest = self.complete(&mut pod).map_err(in_template)?;
            manifest.is_kueues = queue.is_some();
            shape_as_job(&mut manifest, object, &job, set);
            manifests.push(manifest);
        }
        // The job has one priority, which Kueue takes from the first pod set that has a class.
        let of_class =
            manifests.iter().find(|it| it.pod.priority_class.is_some()).or(manifests.first());
        let priority = job.workload.map(|it| it.priority.value).or(of_class.map(|it| it.priority));
        manifests
            .iter_mut()
            .filter(|it| it.is_kueues)
            .for_each(|it| it.priority = priority.unwrap_or_default());
        Ok(manifests)
    }

    fn note_faults(&mut self, origin: &Origin, manifest: &PodManifest) {
        let mut notes = Vec::from_iter(self.missing_flavor_note(manifest));
        if manifest.runs_for_ever() && !manifest.is_background() {
            let key = names::RUN_FOR_ANNOTATION;
            notes.push(format!("it runs for ever, as it has no simSpec or {key}"));
        }
        let readiness = self.cluster.kueue.configuration.as_ref().map(|it| &it.wait_for_pods_ready);
        if manifest.group_size > 1 && !manifest.is_kueues && readiness.is_some_and(Option::is_some)
        {
            notes.push(
                "the timeout of waitForPodsReady is not simulated for Tollgate's groups".into(),
            );
        }
        notes.into_iter().for_each(|it| self.notes.add(origin, it));
    }

    /// A running pod can have a flavor that its queue lacks, as when a comparison renames one.
    fn missing_flavor_note(&self, manifest: &PodManifest) -> Option<String> {
        let (pod, admission) = (&manifest.pod, manifest.job.iter().flat_map(|it| &it.admission));
        let queue = self.cluster.route(&pod.id.namespace, pod.queue.as_ref()?).ok();
        let is_offered = |name: &&String| {
            queue.iter().flat_map(|it| it.1.quotas()).any(|it| it.flavor == **name)
        };
        let lost = pod
            .released_towards
            .iter()
            .chain(admission.flat_map(|it| it.usage.keys()))
            .find(|it| !is_offered(it))?;
        Some(format!("it is not charged for flavor {lost}, which its queue no longer has"))
    }
}

fn shape_as_job(manifest: &mut PodManifest, object: &ManifestObject, job: &Job, set: &JobSet) {
    let pod = Arc::make_mut(&mut manifest.pod);
    // A job's controller replaces its pods. Nothing replaces a pod that has its own Workload.
    let owners = object.body.owner_references();
    pod.resubmit = owners.is_empty() || owners.iter().any(|it| it.kind != "Pod");
    if job.workload.is_some() {
        // The Workload of one of Kueue's own pods repeats that pod's gates.
        pod.scheduling_gates.retain(|it| !it.starts_with("kueue.x-k8s.io/"));
        pod.topology.clone_from(&set.topology);
    }
    if object.kind == "Deployment" {
        // Each of its pods queues alone, and none finishes unless it says so.
        let says = [names::RUN_FOR_ANNOTATION, names::PHASES_ANNOTATION]
            .map(|it| manifest.annotations.contains_key(it));
        manifest.run_for.take_if(|_| says == [false; 2]);
        manifest.copies = Some(manifest.copies.unwrap_or(1).saturating_mul(set.part.parallelism));
    } else {
        manifest.job = Some(Box::new(set.part.clone()));
    }
}
