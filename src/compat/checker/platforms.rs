//! The checks of an image's platform, as the node's runtime would choose it, and of its CPU level.

use super::{Check, Host, Report};
use crate::{
    compat::{
        Build, Image, Inspection, Usage,
        Verdict::{self, Compatible, Doubtful, Incompatible, Unknown},
        cpu::{CpuLevel, CpuNeed},
        platform::Fit,
    },
    model::ContainerRuntime,
};

/// A verdict, and what follows "is built for PLATFORMS, ". `{host}` stands for the node's platform.
type Outcome = (Verdict, &'static str);

const SUITS: Outcome = (Compatible, "which suits {host}");
const OTHER_PLATFORM: Outcome = (Incompatible, "not {host}");
const NO_CPU_FEATURES: &str = "but the node's CPU features are not published";

pub(super) fn check(
    image: &Image,
    inspection: &Inspection,
    chosen: Option<(&Build, Fit)>,
    host: Host<'_, '_>,
    report: Report<'_>,
) {
    let usage = &image.usage;
    let (verdict, words) = match chosen {
        _ if usage.is_volume && inspection.builds.iter().any(|it| !it.is_listed) => {
            (Compatible, "and as a volume it can be mounted anywhere")
        }
        Some((build, fit)) => outcome(build, fit, usage, host),
        None => OTHER_PLATFORM,
    };
    let detail =
        || match (inspection.platforms(), words.replace("{host}", &host.platform.to_string())) {
            (platforms, _) if platforms.is_empty() => "names no platform".into(),
            (platforms, words) => format!("is built for {platforms}, {words}"),
        };
    report(Check {
        awaits_node: words == NO_CPU_FEATURES,
        ..Check::new("platform", verdict, &detail)
    });
}

fn outcome(build: &Build, fit: Fit, usage: &Usage, host: Host<'_, '_>) -> Outcome {
    let runtime = host.node.runtime;
    match fit {
        Fit::Wasm if usage.has_runtime_class => {
            (Compatible, "which the pod's RuntimeClass may run")
        }
        Fit::Wasm if runtime == ContainerRuntime::CriO => {
            (Doubtful, "which CRI-O runs only if it is set up for Wasm. Name a RuntimeClass for it")
        }
        Fit::Wasm => (Incompatible, "not {host}. Name a RuntimeClass that runs Wasm"),
        Fit::Unstated => (Unknown, "and has an entry that names no platform"),
        Fit::OtherWindowsBuild if usage.has_runtime_class || usage.is_host_process => (
            Doubtful,
            "not {host}, which only Hyper-V isolation or a HostProcess container gets round. Use an image for that build",
        ),
        Fit::OtherWindowsBuild => (Incompatible, "not {host}. Use an image for that build"),
        _ if host.platform.architecture.is_none() => {
            (Unknown, "and the node has no kubernetes.io/arch label")
        }
        Fit::ThirtyTwoBit if build.is_listed && runtime == ContainerRuntime::CriO => {
            (Incompatible, "and CRI-O takes no 32-bit entry of an index on {host}")
        }
        Fit::Native | Fit::ThirtyTwoBit => SUITS,
        Fit::Tuned(level) => tuned(build, level, host),
    }
}

/// containerd and CRI-O take every CPU for the baseline, and choose from an index by that.
fn tuned(build: &Build, level: CpuLevel, host: Host<'_, '_>) -> Outcome {
    match (level.is_on(&host.node.labels, host.features), build.is_listed) {
        (_, true) if host.node.runtime != ContainerRuntime::Other => (
            Incompatible,
            "and the node's runtime takes only plain {host} from an index, whatever its CPU. Add such an entry, or name the variant's own digest",
        ),
        (Some(false), _) => (
            Incompatible,
            "and the node's CPU lacks that level. Use a newer CPU, or an image for plain {host}",
        ),
        (_, true) => (
            Doubtful,
            "and containerd and CRI-O take only plain {host} from an index. Add such an entry, or name the variant's own digest",
        ),
        (Some(true), false) => SUITS,
        (None, false) => (Unknown, NO_CPU_FEATURES),
    }
}

/// A sign is too weak to make a node that says nothing about its CPU Unknown.
pub(super) fn check_cpu(
    CpuNeed { level, source }: CpuNeed,
    host: Host<'_, '_>,
    report: Report<'_>,
) {
    let (verdict, outcome) = match level.is_on(&host.node.labels, host.features) {
        Some(true) => (Compatible, "which the node's CPU has"),
        None => (Compatible, NO_CPU_FEATURES),
        Some(false) => (
            Doubtful,
            "which the node's CPU lacks. Use a newer CPU, let its hypervisor pass the flags on, or use an older base image",
        ),
    };
    report(Check::new("cpu", verdict, &|| {
        format!("probably needs {level} (by {source}), {outcome}")
    }));
}
