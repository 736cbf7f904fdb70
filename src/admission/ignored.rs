//! The settings of a pod that have no effect, which its owner must hear of.

use serde_json::json;

use super::reason;
use crate::model::{Kueue, Notice, Pod};

/// A sentence for each.
pub fn ignored_settings(pod: &Pod, kueue: &Kueue) -> Vec<String> {
    let mut all = pod.options().ignored.clone();
    if pod.options().time_limit.is_some() && !kueue.has_time_limits() {
        all.push("This version of Kueue has no time limits, so the pod can outlast its own".into());
    }
    if pod.released_by.is_some() {
        all.extend(pod.options().invalid.clone());
        let is_gated = pod.options().admission_gated_by.is_some();
        all.extend(is_gated.then(|| "An admission gate does not stop a released pod".into()));
    }
    let topology = json!(pod.topology);
    let fields = topology.as_object().into_iter().flat_map(|it| it.keys());
    for field in fields.filter(|it| !kueue.has_topology_field(it)) {
        all.push(format!("This version of Kueue has no topologyRequest.{field}"));
    }
    all
}

pub fn ignored_settings_notice(pod: &Pod, kueue: &Kueue) -> Option<Notice> {
    let all = ignored_settings(pod, kueue);
    (!all.is_empty() && pod.is_live() && pod.queue.is_some())
        .then(|| Notice::new(reason::SETTING_IGNORED, all.join(". ")))
}
