//! GPU nodes whose drivers cannot be checked, or that tolerations cannot tell apart.

use super::{
    Finding, Probes, Severity,
    nodes::{classes, job_nodes, names, split},
};
use crate::{
    diagnosis::{Fix, View},
    model::Node,
};

pub fn drivers(view: &View, _: &Probes) -> Vec<Finding> {
    let mut silent = job_nodes(view);
    silent.retain(|it| it.advertises_gpus() && !it.states_driver());
    let mut findings = Vec::new();
    if !silent.is_empty() {
        let summary = format!(
            "GPU node {} states no driver version, so no image's CUDA version is checked there",
            names(&silent)
        );
        let fix = Fix::new(
            "Run GPU Feature Discovery, and let it tolerate the job nodes' taints. Or set this label in the pool's template",
        );
        findings.push(
            Severity::Advice
                .of(summary, [fix.writing("nvidia.com/cuda.driver-version.full: VERSION")]),
        );
    }
    let cuda_major = |node: &Node| Some(node.gpu.as_ref()?.cuda?.highest.major().to_string());
    for (few, many) in classes(view).iter().filter_map(|it| split(it, &cuda_major)) {
        let summary = format!(
            "Node {} has the same taints as {}, and a driver for another major version of CUDA. A pod that only one side can run is held",
            names(&few),
            names(&many)
        );
        findings.push(Severity::Advice.of(summary, [view.split_class(&few)]));
    }
    findings
}
