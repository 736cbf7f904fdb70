//! Whether one kind of GPU meets a container's CUDA needs. docs/cuda.md has these rules as a table.

use super::{CudaNeeds, Stated, driver_for, least_capability};
use crate::{
    compat::Verdict::{self, Compatible, Doubtful, Incompatible, Unknown},
    model::{Gpu, Version},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub verdict: Verdict,
    /// Continues a sentence that starts with the image's name.
    pub detail: String,
}

impl Finding {
    fn new(verdict: Verdict, detail: String) -> Option<Self> {
        Some(Self { verdict, detail })
    }
}

impl CudaNeeds {
    /// A driver that is not stated fails nothing here.
    pub fn judge(&self, gpu: &Gpu) -> Finding {
        let faults = [self.card(gpu), self.driver(gpu), self.stated(gpu), self.kernels(gpu)];
        let worst = faults.into_iter().flatten().rev().max_by_key(|it| it.verdict);
        match worst {
            Some(Finding { verdict: Incompatible, detail }) if self.may_be_overridden => Finding {
                verdict: Doubtful,
                detail: format!("{detail}. The pod's envFrom or valueFrom may say otherwise"),
            },
            Some(fault) => fault,
            None => {
                let outcome = match gpu.cuda {
                    Some(_) => format!("which runs on {}", driver_of(gpu)),
                    None => "but no NVIDIA driver version is published for the node".into(),
                };
                Finding { verdict: Compatible, detail: format!("{}, {outcome}", self.summary()) }
            }
        }
    }

    fn summary(&self) -> String {
        match &self.version {
            Some(Stated { value, source, .. }) => format!("needs CUDA {value} (by {source})"),
            None => "needs CUDA".into(),
        }
    }

    /// A hint is too weak to refuse a node.
    fn refusal(&self) -> Verdict {
        if self.is_hinted { Doubtful } else { Incompatible }
    }

    /// Whether the image's CUDA knows the GPU at all.
    fn card(&self, gpu: &Gpu) -> Option<Finding> {
        let (cuda, capability, needs) =
            (self.version.as_ref()?.value, gpu.capability?, self.summary());
        if let Some(least) = least_capability(cuda).filter(|it| capability.highest < *it) {
            let older = cuda.major() - 1;
            let detail = format!(
                "{needs}, which takes compute capability {least} or higher, and the node's GPU has {capability}. \
                 Use a newer GPU, or an image built for CUDA {older}"
            );
            return Finding::new(self.refusal(), detail);
        }
        let first = match capability.lowest {
            it if it.major() < 10 => return None,
            it if it == Version::new(it.major(), 0) => Version::new(12, 8),
            _ => Version::new(12, 9),
        };
        let has_code = self.kernels.iter().any(|it| it.value.has_code_for(capability));
        let detail = format!(
            "{needs}, which is older than the node's GPU of compute capability {capability}, and runs there only through PTX. \
             Use an image built for CUDA {first} or newer"
        );
        Finding::new(Doubtful, detail).filter(|_| cuda < first && !has_code)
    }

    /// Within a major version an older driver will do. Across them only `cuda-compat` helps.
    fn driver(&self, gpu: &Gpu) -> Option<Finding> {
        let (cuda, supported) = (self.version.as_ref()?.value, gpu.cuda?.highest);
        let is_refused = self.requirements.iter().any(|it| it.value.may_hold(gpu) == Ok(false));
        let start = format!("{}, and the node has {}", self.summary(), driver_of(gpu));
        if supported.major() >= cuda.major() {
            let fix = if supported < cuda {
                format!(". Use {}", driver_for(cuda))
            } else {
                String::new()
            };
            let detail = format!(
                "{start}. That usually works, but NVIDIA's runtime refuses it in legacy mode{fix}"
            );
            return Finding::new(Doubtful, detail).filter(|_| is_refused);
        }
        let (driver, older) = (driver_for(Version::new(cuda.major(), 0)), supported.major());
        let fix = format!("Use {driver}, or an image built for CUDA {older}");
        if is_refused || gpu.brand.is_consumer() {
            return Finding::new(self.refusal(), format!("{start}. {fix}"));
        }
        Finding::new(Doubtful, format!("{start}. That works only if cuda-compat is loaded. {fix}"))
    }

    /// NVIDIA's own expressions hold on any driver that is new enough. One that does not has terms
    /// that the image's author added.
    fn stated(&self, gpu: &Gpu) -> Option<Finding> {
        let fault = |Stated { value, source, text }: &Stated<super::Requirement>| match (
            value.may_hold(gpu),
            value.may_hold(&Gpu { cuda: None, ..*gpu }),
        ) {
            (Err(why), _) => Finding::new(Unknown, format!("cannot be judged by {source}: {why}")),
            (_, Ok(false)) => {
                let capability = gpu.capability.map(|it| format!(", at compute capability {it}"));
                let found = driver_of(gpu) + &capability.unwrap_or_default();
                let fix = "Use a GPU and a driver for which that holds";
                let detail = format!("needs {text} (by {source}), and the node has {found}. {fix}");
                Finding::new(Incompatible, detail)
            }
            _ => None,
        };
        self.requirements.iter().filter_map(fault).max_by_key(|it| it.verdict)
    }

    fn kernels(&self, gpu: &Gpu) -> Option<Finding> {
        let (Stated { value, source, text }, capability) =
            (self.kernels.as_ref()?, gpu.capability?);
        let detail = format!(
            "has kernels for compute capability {text} (by {source}), and the node's GPU has {capability}. \
             Use one of those GPUs, or an image built for this one"
        );
        Finding::new(if self.are_kernels_certain { Incompatible } else { Doubtful }, detail)
            .filter(|_| !value.has_code_for(capability) && !value.has_ptx_for(capability))
    }
}

fn driver_of(gpu: &Gpu) -> String {
    match (gpu.driver, gpu.cuda) {
        (Some(driver), Some(cuda)) => format!("driver {driver}, for CUDA {cuda}"),
        (None, Some(cuda)) => format!("a driver for CUDA {cuda}"),
        (_, None) => "a driver that is not stated".into(),
    }
}
