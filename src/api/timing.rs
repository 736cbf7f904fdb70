//! Reads what pods, Jobs and Workloads say about run times.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::{Decoded, controller, names::RUN_FOR_ANNOTATION, pod_status::PodStatus};
use crate::model::{DeclaredTimes, JobTiming, PodTiming, distribution::Distribution};

const USUAL_GRACE_SECONDS: u32 = 30;

fn count(value: &Value) -> Option<u32> {
    value.as_u64().map(|it| it.try_into().unwrap_or(u32::MAX))
}

/// A run time that cannot be read counts as absent. The pod's owner is told, as of any such setting.
fn declared(spec: &Value, run_for: Option<&str>) -> DeclaredTimes {
    let run_for = run_for.and_then(|it| it.parse::<Distribution>().ok());
    DeclaredTimes {
        active_deadline_seconds: count(&spec["activeDeadlineSeconds"]),
        run_for_seconds: run_for.and_then(|it| ((it.mean() + 500) / 1000).try_into().ok()),
    }
}

fn of_object(object: &DynamicObject) -> DeclaredTimes {
    declared(&object.data["spec"], object.annotations().get(RUN_FOR_ANNOTATION).map(String::as_str))
}

pub(super) fn of_pod(pod: &DynamicObject, status: &PodStatus) -> PodTiming {
    let grace = count(&pod.data["spec"]["terminationGracePeriodSeconds"]);
    PodTiming {
        declared: of_object(pod),
        grace_seconds: grace.unwrap_or(USUAL_GRACE_SECONDS),
        started: status.start_time,
        finished: status.end(),
    }
}

pub(super) fn of_pod_sets(workload: &DynamicObject) -> DeclaredTimes {
    let sets = workload.data["spec"]["podSets"].as_array().into_iter().flatten();
    DeclaredTimes::longest(sets.map(|set| {
        let template = &set["template"];
        declared(
            &template["spec"],
            template["metadata"]["annotations"][RUN_FOR_ANNOTATION].as_str(),
        )
    }))
}

pub fn decode_job(job: &DynamicObject) -> Decoded<JobTiming> {
    let spec = &job.data["spec"];
    let parallelism = count(&spec["parallelism"]).unwrap_or(1).max(1);
    Ok(JobTiming {
        declared: of_object(job),
        waves: count(&spec["completions"]).map_or(1, |it| it.div_ceil(parallelism)),
        owner: controller(job).map(|it| it.uid.clone()),
    })
}
