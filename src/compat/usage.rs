//! How a pod uses one of its images, as far as that changes what the image needs.

use crate::model::{
    Container, DeviceClaim, Pod, Quantity, gpu::is_gpu_resource, namespaced, pod_inputs::CudaEnv,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Usage {
    /// Whether it is only mounted as a volume, so that it has to be pulled but never runs.
    pub is_volume: bool,
    /// A RuntimeClass may run Wasm, or isolate a Windows container in a virtual machine.
    pub has_runtime_class: bool,
    pub is_host_process: bool,
    /// One for each container that asks for an NVIDIA resource or for a claim.
    pub gpus: Vec<GpuUse>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GpuUse {
    /// Empty if the container requests an NVIDIA resource. Otherwise these may be for any device.
    pub claims: Vec<DeviceClaim>,
    pub env: CudaEnv,
    pub has_hidden_env: bool,
}

impl Usage {
    pub fn of(pod: &Pod, image: &str) -> Self {
        let template = &pod.template;
        let users = || template.all_containers().filter(|it| it.image == image);
        let mut gpus = Vec::from_iter(users().filter_map(|it| GpuUse::of(pod, it)));
        gpus.dedup();
        Self {
            is_volume: users().next().is_none(),
            has_runtime_class: template.runtime_class_name.is_some(),
            is_host_process: template.is_host_process || users().any(|it| it.is_host_process),
            gpus,
        }
    }

    /// That of a plain container with a GPU.
    pub fn with_gpu() -> Self {
        Self { gpus: vec![GpuUse::default()], ..Self::default() }
    }
}

impl GpuUse {
    fn of(pod: &Pod, container: &Container) -> Option<Self> {
        let resources = &container.resources;
        let mut amounts = resources.requests.iter().chain(&resources.limits);
        let requests =
            amounts.any(|(name, amount)| is_gpu_resource(name) && *amount > Quantity::ZERO);
        let claim = |used: &serde_json::Value| {
            let entry =
                pod.template.resource_claims.iter().find(|it| it["name"] == used["name"])?;
            let key = |field: &str| Some(namespaced(&pod.id.namespace, entry[field].as_str()?));
            let template = key("resourceClaimTemplateName").map(DeviceClaim::Template);
            template.or(key("resourceClaimName").map(DeviceClaim::Claim))
        };
        let claims =
            Vec::from_iter(resources.claims.iter().filter(|_| !requests).filter_map(claim));
        (requests || !claims.is_empty()).then(|| Self {
            claims,
            env: container.cuda_env.clone(),
            has_hidden_env: container.has_hidden_env,
        })
    }
}
