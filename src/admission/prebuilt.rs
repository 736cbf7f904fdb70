//! A Workload that someone else has made for a pod or group, as MultiKueue does on a worker cluster.
//!
//! Tollgate adopts it, but never changes its spec, and could not make it again if it deleted it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{ReconcileInput, WorkloadAction, reason};
use crate::model::{Condition, Notice, Origin, Pod, Workload, condition};

/// Kueue's reasons for a Workload that does not match its pods, and for one that cannot start them.
pub const OUT_OF_SYNC: &str = "OutOfSync";
pub const FAILED_TO_START: &str = "FailedToStart";

const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// The Workload of this name, if it can be adopted. One with an owner may hold quota for other pods.
pub fn adoptable<'a>(input: &'a ReconcileInput, name: &str) -> Result<&'a Arc<Workload>, Notice> {
    let fault = match input.prebuilt.as_ref().filter(|it| it.name == name && !it.deleting) {
        Some(it) if it.is(condition::FINISHED) => return Err(finished(it)),
        Some(it) if it.origin == Origin::Unclaimed => return Ok(it),
        Some(_) => "belongs to something else",
        None => "does not exist",
    };
    Err(Notice::new(reason::WORKLOAD_NOT_FOUND, format!("Its prebuilt Workload {name} {fault}")))
}

/// How the Workload differs from the lone pod that names it, if it does.
pub fn mismatch(workload: &Workload, pod: &Pod) -> Option<String> {
    if workload.is_sized_for(&pod.template) {
        return None;
    }
    let (reserved, own) = (workload.requests(), pod.template.requests());
    let mut names = reserved.keys().chain(own.keys());
    Some(match names.find(|it| reserved.get(*it) != own.get(*it)) {
        Some(name) => {
            let [reserved, own] =
                [&reserved, &own].map(|it| it.get(name).copied().unwrap_or_default());
            format!("it asks for {reserved} {name}, and the pod for {own}")
        }
        None => "it does not have one pod set with the pod's containers and a count of 1".into(),
    })
}

/// When a Workload that holds quota is abandoned, if `why` still keeps its pods from starting. That
/// cannot be undone, so a cause that may pass gets some time, and a registry's outage all it needs.
pub fn gives_up_at(workload: &Workload, why: &Notice) -> Option<Timestamp> {
    let reserved = workload.condition(condition::QUOTA_RESERVED);
    let since = reserved.map_or(workload.created, |it| it.last_transition_time);
    match why.reason.as_str() {
        reason::UNKNOWN_COMPATIBILITY => None,
        reason::VOLUME_NOT_READY | reason::QUEUE_NOT_READY | reason::INVALID_SPEC => {
            since.checked_add(PATIENCE).ok()
        }
        _ => Some(Timestamp::MIN),
    }
}

/// Frees the quota of a Workload that will never release its pods.
pub fn abandon(reason: &str, message: &str, now: Timestamp) -> WorkloadAction {
    WorkloadAction::Abandon(Condition::new(condition::FINISHED, true, reason, message, now))
}

/// For a live pod whose Workload has finished, and is not Tollgate's to submit again.
pub fn finished(workload: &Workload) -> Notice {
    let why = workload.condition(condition::FINISHED).map_or("", |it| &it.message);
    let message =
        format!("Workload {} has finished, so the pod will not start: {why}", workload.name);
    Notice::new(reason::WORKLOAD_FINISHED, message)
}

/// A finished Workload would end the job on its manager cluster. After an eviction, the job has to
/// queue again there, which it does if the Workload is gone.
pub fn ending(workload: &Workload, finished: Condition) -> WorkloadAction {
    if workload.is_remote_copy && workload.eviction().is_some() && !workload.deleting {
        WorkloadAction::Delete("it was evicted, and its manager cluster has to requeue it")
    } else {
        WorkloadAction::SetCondition(finished)
    }
}
