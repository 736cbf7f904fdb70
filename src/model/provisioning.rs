//! The objects behind Kueue's ProvisioningRequest admission check.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Condition;

/// The `controllerName` of the check, which asks an autoscaler for nodes.
pub const CONTROLLER: &str = "kueue.x-k8s.io/provisioning-request";

#[derive(Debug, Default)]
pub struct Provisioning {
    /// The AdmissionChecks that Kueue's provisioning controller is to answer.
    pub checks: Vec<ProvisioningCheck>,
    /// By name.
    pub configs: BTreeMap<String, ProvisioningConfig>,
    /// `None` if the cluster serves no version of the kind that its Kueue can use.
    pub requests: Option<Vec<ProvisioningRequest>>,
}

#[derive(Debug, Default)]
pub struct ProvisioningCheck {
    pub name: String,
    pub created: Timestamp,
    /// `None` if its parameters name no ProvisioningRequestConfig.
    pub config: Option<String>,
    pub active: Option<Condition>,
}

#[derive(Debug, Default)]
pub struct ProvisioningConfig {
    /// Only a pod that asks for one of these gets a request. Empty for every pod.
    pub managed_resources: Vec<String>,
    /// The keys of the node selector that sends a pod to the nodes that were provisioned for it.
    pub selector_keys: Vec<String>,
}

#[derive(Debug, Default)]
pub struct ProvisioningRequest {
    pub namespace: String,
    pub name: String,
    pub created: Timestamp,
    pub class: String,
    pub workload_uid: String,
    /// Whether an autoscaler has set any condition.
    pub is_answered: bool,
}
