//! The priority of a pod's Workload.

use super::{WorkloadAction, reason};
use crate::model::{Cluster, Notice, Pod, Priority, PriorityClass, Workload};

const DEFAULT_CLASS: &str = "default";

pub fn of(pod: &Pod, cluster: &Cluster) -> Result<Priority, Notice> {
    let has_default = cluster.kueue.defaults_priority_class()
        && cluster.priority_classes.contains_key(DEFAULT_CLASS);
    let Some(name) =
        pod.workload_priority_class.as_deref().or(has_default.then_some(DEFAULT_CLASS))
    else {
        let class = pod.priority_class.clone().map_or(PriorityClass::None, PriorityClass::Pod);
        return Ok(Priority { value: pod.priority, class });
    };
    let Some(&value) = cluster.priority_classes.get(name) else {
        let message = format!("WorkloadPriorityClass {name:?} does not exist");
        return Err(Notice::new(reason::PRIORITY_CLASS_NOT_FOUND, message));
    };
    Ok(Priority { value, class: PriorityClass::Workload(name.into()) })
}

/// Whether the Workload has the class that one of its pods names. The default class applies only as
/// a Workload is created, so a pod that names none matches with or without it.
pub fn is_current<'a>(
    workload: &Workload,
    mut pods: impl Iterator<Item = &'a Pod>,
    wanted: &Priority,
) -> bool {
    let class = workload.priority.workload_class();
    class == wanted.workload_class()
        || (class.is_none_or(|it| it == DEFAULT_CLASS)
            && pods.all(|it| it.workload_priority_class.is_none()))
}

/// Follows a change of class on pods that hold quota. Kueue allows one WorkloadPriorityClass to
/// replace another, and nothing else. A value that was edited under the same class stays.
pub fn change<'a>(
    workload: &Workload,
    pods: impl Iterator<Item = &'a Pod>,
    cluster: &Cluster,
) -> Option<WorkloadAction> {
    let current = workload.priority.workload_class().filter(|_| !workload.is_prebuilt())?;
    let pods = Vec::from_iter(pods);
    let priorities = pods.iter().map(|it| of(it, cluster).ok()).collect::<Option<Vec<_>>>()?;
    let wanted = priorities.into_iter().rev().max_by_key(|it| it.value)?;
    let is_named = |class| pods.iter().any(|it| it.workload_priority_class.as_ref() == Some(class));
    let is_new = wanted.workload_class().is_some_and(|it| it != current && is_named(it));
    (is_new
        && !is_named(current)
        && wanted.value != workload.priority.value
        && workload.permits_running())
    .then_some(WorkloadAction::SetPriority(wanted))
}
