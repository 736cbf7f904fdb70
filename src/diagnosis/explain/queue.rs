//! From a queue label to a ClusterQueue that can admit the pod.

use super::{Explainer, Flow, Stage, StepState, Stop, cause};
use crate::{
    admission::reason,
    diagnosis::{DataSource, Fix, nearest, words::some},
    model::{
        ClusterQueue, LocalQueue, StopPolicy, default_queue::DEFAULT_QUEUE_LABEL, namespaced,
        unknown_values,
    },
};

impl<'a> Explainer<'a> {
    /// The names of the LocalQueues in the pod's namespace.
    pub(super) fn local_queues(&self) -> Vec<&'a str> {
        let all = self.view.cluster.local_queues.values();
        all.filter(|it| it.namespace == self.pod.id.namespace).map(|it| it.name.as_str()).collect()
    }

    /// `None` if the ClusterQueue cannot be seen.
    pub(super) fn queue(&mut self) -> Flow<Option<&'a ClusterQueue>> {
        let (view, namespace) = (self.view, &self.pod.id.namespace);
        let name = self.pod.queue.as_deref().unwrap_or_default();
        if !view.has_queueing_api {
            let install = ["apply", "-k", "config/embedded"];
            let summary = "The cluster does not serve Kueue's API";
            let stop =
                Stop::at(Stage::Queue, cause::NO_SUCH_QUEUE, "has no queue to wait in", summary);
            return Err(stop.fix(view.fix("Install Kueue, or Tollgate's own admitter", &install)));
        }
        if !view.sees(&[DataSource::LocalQueues]) {
            self.add(Stage::Queue, StepState::Unknown, format!("It names LocalQueue {name}"));
            return Ok(None);
        }
        let key = namespaced(namespace, name);
        let local = view.cluster.local_queues.get(&key).ok_or_else(|| self.no_such_queue(name))?;
        if local.stop_policy != StopPolicy::None {
            let fix = view.resume(&["localqueue", name, "-n", namespace]);
            return Err(stopped("LocalQueue", name, local.stop_policy, &local.unsupported).fix(fix));
        }
        let is_visible = view.sees(&[DataSource::ClusterQueues]);
        let queue = is_visible.then(|| self.cluster_queue(local)).transpose()?;
        if let Some(why) = view.inactive(&local.cluster_queue).or(view.inactive(&key)) {
            let describe = ["describe", "clusterqueue", &local.cluster_queue];
            let fix = view.fix("An administrator can see why, and mend it", &describe);
            return Err(inactive(why).fix(fix));
        }
        self.pass(Stage::Queue, format!("{name}, of ClusterQueue {}", local.cluster_queue));
        let (template, taint_key) = (&self.pod.template, &view.policy.admission_taint_key);
        let flavors = view.flavors_of(queue.filter(|_| self.job.is_none())).into_iter();
        self.detail(flavors.filter_map(|it| it.waived_taint(template, taint_key)));
        self.volume_holds()?;
        self.unknown_values()?;
        Ok(queue)
    }

    /// The embedded admitter refuses these, and what Kueue makes of them cannot be foreseen.
    fn unknown_values(&self) -> Flow {
        let unknown = unknown_values::in_template(&self.pod.template);
        let is_embedded = self.view.is_embedded == Some(true);
        if unknown.is_empty() || !(is_embedded || self.is_draft) {
            return Ok(());
        }
        let why = format!("It sets {}, which Tollgate does not know", some(unknown));
        Err(if is_embedded {
            Stop::at(Stage::Pod, cause::REFUSED, "is refused by the embedded admitter", why)
        } else {
            Stop::at(Stage::Pod, cause::UNSEEN, "may or may not run", why).in_doubt()
        })
    }

    /// If the volumes cannot be seen, only the controller knows whether they hold the pod.
    fn volume_holds(&self) -> Flow {
        let reasons = [reason::VOLUME_NOT_READY, reason::NO_MATCHING_FLAVOR, reason::CANNOT_STEER];
        let reported = self.pod.waiting.as_ref().filter(|it| reasons.contains(&&*it.reason));
        match reported.filter(|_| self.volumes().is_incomplete) {
            Some(notice) => Err(self.held(notice, None)),
            None => self.claims(Stage::Pod),
        }
    }

    fn no_such_queue(&self, name: &str) -> Box<Stop> {
        let (namespace, queues) = (&self.pod.id.namespace, self.local_queues());
        let close = nearest(name, queues.iter().copied());
        let fix = match close.or(queues.first().copied()) {
            Some(queue) => self.set_queue(&format!("Use {queue}"), queue),
            None => Fix::new(
                "Have an administrator create a LocalQueue there, as in examples/queue.yaml",
            ),
        };
        let of_namespace = close.filter(|_| self.default_queue() == Some(name)).map(|queue| {
            let label = format!("{DEFAULT_QUEUE_LABEL}={queue}");
            let command = ["label", "namespace", namespace, &label, "--overwrite"];
            self.view.fix("Have an administrator mend the namespace's default queue", &command)
        });
        let others = match close {
            Some(close) => format!("Did you mean {close}?"),
            None if queues.is_empty() => "It has none at all".into(),
            None => format!("It has {}", some(&queues)),
        };
        let summary = format!("Namespace {namespace} has no LocalQueue {name:?}. {others}");
        Stop::at(Stage::Queue, cause::NO_SUCH_QUEUE, "names a queue that does not exist", summary)
            .fixes(of_namespace)
            .fix(fix)
    }

    fn cluster_queue(&self, local: &LocalQueue) -> Flow<&'a ClusterQueue> {
        let (view, name, namespace) = (self.view, local.cluster_queue.as_str(), &local.namespace);

        let (_, queue) = view.cluster.route(namespace, &local.name).map_err(|missing| {
            let close = nearest(name, view.cluster.cluster_queues.keys().map(String::as_str));
            let again = Fix::new("Create the LocalQueue again, with");
            let point = close.map(|it| again.setting("clusterQueue", it));
            inactive(&missing).fixes(point).fix(Fix::new(format!("Create ClusterQueue {name}")))
        })?;
        if queue.stop_policy != StopPolicy::None {
            return Err(stopped("ClusterQueue", name, queue.stop_policy, &queue.unsupported)
                .fix(view.resume(&["clusterqueue", name])));
        }
        if view.sees(&[DataSource::ResourceFlavors])
            && let Err(missing) = view.cluster.flavors_of(queue)
        {
            let fix = view.edit_queue("Create that flavor, or take it out of the queue", name);
            return Err(inactive(&format!("ClusterQueue {name} is inactive: {missing}")).fix(fix));
        }
        let (selector, labels) =
            (&queue.namespace_selector, view.cluster.namespaces.get(namespace));
        if selector.as_ref().is_none_or(|it| labels.is_some_and(|labels| !it.matches(labels))) {
            let summary = format!(
                "The namespaceSelector of ClusterQueue {name} does not select namespace {namespace}"
            );
            let fix =
                view.edit_queue("Change the selector. This one selects every namespace", name);
            let headline = "may not use its queue";
            return Err(Stop::at(Stage::Queue, cause::NAMESPACE_NOT_SELECTED, headline, summary)
                .fix(fix.writing("namespaceSelector: {}")));
        }
        Ok(queue)
    }
}

fn stopped(kind: &str, name: &str, policy: StopPolicy, unsupported: &[String]) -> Box<Stop> {
    let summary = match unsupported.iter().find(|it| it.starts_with("spec.stopPolicy")) {
        Some(unknown) => format!("{kind} {name} sets {unknown}, which is taken for {policy:?}"),
        None => format!("{kind} {name} has stopPolicy: {policy:?}"),
    };
    Stop::at(Stage::Queue, cause::QUEUE_STOPPED, "is held by a stopped queue", summary)
}

fn inactive(why: &str) -> Box<Stop> {
    Stop::at(Stage::Queue, cause::QUEUE_INACTIVE, "is held by an inactive queue", why)
}
