//! A pod that has finished, is being deleted or is gone.

use super::{Explainer, Explanation, Flow, Stage, Stop, cause, unqueued::WITHOUT_BYPASS};
use crate::{
    admission::reason,
    diagnosis::{Fix, View, age},
    model::{Phase, PodEvent, PodId},
};

/// `None` if no Event says what became of the pod.
pub fn gone(view: &View, pod: &PodId, events: &[PodEvent]) -> Option<Explanation> {
    // Events of an earlier pod with the same name do not count.
    let last = &events.iter().max_by_key(|it| it.time)?.pod_uid;
    let stop = deletion(view, events.iter().filter(|it| it.pod_uid == *last), "and is gone")?;
    Some(Explanation::new(view, pod, vec![], Err(stop)))
}

/// kube-scheduler gives the reason `Preempted` too.
fn deletion<'a>(
    view: &View,
    events: impl Iterator<Item = &'a PodEvent>,
    now: &str,
) -> Option<Box<Stop>> {
    let evictions = events.filter(|it| reason::EVICTIONS.contains(&it.reason.as_str()));
    let event = evictions.max_by_key(|it| it.time)?;
    let (what, fix) = match event.reason.as_str() {
        reason::PREEMPTED => (
            "was preempted",
            Fix::new("Create it again. With this annotation, Tollgate does that for you")
                .setting("tollgate.dev/resubmit", "true"),
        ),
        reason::PLACEMENT_TIMEOUT => {
            ("was deleted for want of a node", Fix::new("Create it again once a node has room"))
        }
        reason::BYPASSED => ("was deleted for getting round its queue", Fix::new(WITHOUT_BYPASS)),
        _ => ("was evicted", Fix::new("Create it again")),
    };
    let headline = format!("{what} {} ago, {now}", age(event.time, view.now));
    Some(Stop::at(Stage::Pod, &event.reason, headline, &event.message).fix(fix))
}

impl Explainer<'_> {
    /// `Some` for a pod that has succeeded.
    pub(super) fn ending(&mut self) -> Flow<Option<String>> {
        let pod = self.pod;
        if pod.deletion_due.is_some() {
            let own = self.input.events.iter().filter(|it| it.pod_uid == pod.id.uid);
            let stop = deletion(self.view, own, "and is stopping").unwrap_or_else(|| {
                let summary = "No Event says that Tollgate did it";
                Stop::at(Stage::Pod, cause::DELETED, "is being deleted", summary)
            });
            let advice = "It should be gone by now. See whether a finalizer keeps it";
            let finalizers = self.on_pod(advice, "get", &["-o", "jsonpath={.metadata.finalizers}"]);
            return Err(stop.fixes((pod.deletion_due < Some(self.view.now)).then_some(finalizers)));
        }
        match pod.phase {
            Phase::Live => Ok(None),
            Phase::Succeeded => Ok(Some("has succeeded".into())),
            Phase::Failed => {
                let never_ran =
                    pod.waiting.as_ref().filter(|_| pod.fails_fast && pod.node.is_none());
                let summary =
                    never_ran.map_or("It holds no quota of its own any more", |it| &it.message);
                let fix = self.on_pod("See how it ended", "describe", &[]);
                Err(Stop::at(Stage::Pod, cause::FAILED, "has failed", summary).fix(fix))
            }
        }
    }
}
