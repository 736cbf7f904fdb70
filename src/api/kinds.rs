//! The kinds of object that Tollgate reads or writes.

use kube::api::{ApiResource, GroupVersionKind};

pub const KUEUE_GROUP: &str = "kueue.x-k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KueueVersion {
    V1beta1,
    V1beta2,
}

impl KueueVersion {
    /// Where both are served, v1beta1 goes through a conversion webhook and is deprecated.
    pub const BY_PREFERENCE: [Self; 2] = [Self::V1beta2, Self::V1beta1];

    pub fn name(self) -> &'static str {
        match self {
            Self::V1beta1 => "v1beta1",
            Self::V1beta2 => "v1beta2",
        }
    }

    pub fn api_version(self) -> String {
        format!("{KUEUE_GROUP}/{}", self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    ConfigMap,
    CustomResourceDefinition,
    DeviceClass,
    Event,
    Job,
    Lease,
    LocalQueue,
    MutatingAdmissionPolicyBinding,
    MutatingAdmissionPolicyBindingV1beta1,
    MutatingWebhookConfiguration,
    Namespace,
    Node,
    NodeFeature,
    NodeFeatureGroup,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodTemplate,
    PriorityClass,
    ProvisioningRequest,
    ProvisioningRequestConfig,
    ProvisioningRequestV1beta1,
    /// As Kueue served these two before 0.13 and 0.14.
    CohortV1alpha1,
    TopologyV1alpha1,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceFlavor,
    ResourceSlice,
    Secret,
    ServiceAccount,
    StorageClass,
    SubjectAccessReview,
    Topology,
    ValidatingAdmissionPolicyBinding,
    ValidatingWebhookConfiguration,
    Workload,
    WorkloadPriorityClass,
}

impl Kind {
    /// The part of Kueue's API that Tollgate uses, and that the embedded admitter's CRDs define.
    pub const OF_KUEUE: [Self; 5] = [
        Self::ClusterQueue,
        Self::LocalQueue,
        Self::ResourceFlavor,
        Self::Workload,
        Self::WorkloadPriorityClass,
    ];

    pub fn resource(self, kueue: KueueVersion) -> ApiResource {
        use Kind::*;
        let (group, version) = match self {
            ConfigMap | Event | Namespace | Node | Pod | PodTemplate | Secret => ("", "v1"),
            ServiceAccount => ("", "v1"),
            CustomResourceDefinition => ("apiextensions.k8s.io", "v1"),
            DeviceClass | ResourceClaim | ResourceClaimTemplate | ResourceSlice => {
                ("resource.k8s.io", "v1")
            }
            CohortV1alpha1 | TopologyV1alpha1 => (KUEUE_GROUP, "v1alpha1"),
            Job => ("batch", "v1"),
            Lease => ("coordination.k8s.io", "v1"),
            MutatingAdmissionPolicyBindingV1beta1 => ("admissionregistration.k8s.io", "v1beta1"),
            NodeFeature | NodeFeatureGroup => ("nfd.k8s-sigs.io", "v1alpha1"),
            PersistentVolume | PersistentVolumeClaim => ("", "v1"),
            PriorityClass => ("scheduling.k8s.io", "v1"),
            ProvisioningRequest => ("autoscaling.x-k8s.io", "v1"),
            ProvisioningRequestV1beta1 => ("autoscaling.x-k8s.io", "v1beta1"),
            StorageClass => ("storage.k8s.io", "v1"),
            SubjectAccessReview => ("authorization.k8s.io", "v1"),
            MutatingAdmissionPolicyBinding
            | MutatingWebhookConfiguration
            | ValidatingAdmissionPolicyBinding
            | ValidatingWebhookConfiguration => ("admissionregistration.k8s.io", "v1"),
            _ => (KUEUE_GROUP, kueue.name()),
        };
        let name = format!("{self:?}").replace("V1beta1", "").replace("V1alpha1", "");
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &name))
    }

    /// This kind, and then the version in which an older Kueue serves it.
    pub fn and_earlier(self) -> impl Iterator<Item = Self> {
        let earlier = match self {
            Self::Cohort => Some(Self::CohortV1alpha1),
            Self::Topology => Some(Self::TopologyV1alpha1),
            _ => None,
        };
        [self].into_iter().chain(earlier)
    }

    pub fn is_queue(self) -> bool {
        matches!(self, Self::ClusterQueue | Self::LocalQueue)
    }

    pub fn is_storage(self) -> bool {
        matches!(self, Self::PersistentVolume | Self::PersistentVolumeClaim | Self::StorageClass)
    }

    pub fn is_dra(self) -> bool {
        use Kind::*;
        matches!(self, DeviceClass | ResourceClaim | ResourceClaimTemplate | ResourceSlice)
    }

    /// How many to list at a time, for pages of about a megabyte.
    pub fn page_size(self) -> u32 {
        if self == Self::NodeFeature { 10 } else { 250 }
    }

    /// NFD may not be installed, Kueue 0.4 has no priority classes, and the embedded admitter has
    /// no admission checks. DRA's v1 came with Kubernetes 1.34.
    pub fn may_be_absent(self) -> bool {
        matches!(self, Self::NodeFeature | Self::NodeFeatureGroup | Self::WorkloadPriorityClass)
            || self == Self::AdmissionCheck
            || self.is_dra()
    }
}
